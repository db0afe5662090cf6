//! Running a relay from the command line.

use rustix::process::Signal;
use serde_json::Value as Json;
use tokio::io::AsyncReadExt;

use super::*;
use crate::support::cli::{Process, keystroke};

async fn serve(folder: &Folder, store: &str, more: &[&str]) -> (Process, String) {
    let mut relay = folder.start(
        store,
        &[&["serve", "--listen", "127.0.0.1:0"], more].concat(),
    );
    let url = relay.line().await.unwrap().replace("listening on ", "");
    (relay, url)
}

async fn add_token(folder: &Folder, args: &[&str]) -> String {
    folder
        .run("relay", &[&["token", "add"], args].concat())
        .await
        .ok()
        .trim()
        .into()
}

#[tokio::test]
async fn tokens_are_managed_beside_a_relay_and_never_logged() {
    let folder = Folder::new();
    folder
        .run("relay", &["token", "list"])
        .await
        .fails(1, "relay.db");
    folder
        .run("relay", &["token", "add"])
        .await
        .fails(2, "--space");
    let watcher = add_token(
        &folder,
        &["--all-spaces", "--read-only", "--subject", "monitor"],
    )
    .await;
    folder
        .run("relay", &["serve", "--listen", "127.0.0.1:0"])
        .await
        .fails(1, "--auth");
    let (mut relay, url) = serve(
        &folder,
        "relay",
        &["--auth", "--log", "trace", "--log-format", "json"],
    )
    .await;
    let mut stderr = relay.child.stderr.take().unwrap();
    let logs = tokio::spawn(async move {
        let mut logs = String::new();
        stderr.read_to_string(&mut logs).await.map(|_| logs)
    });

    let token = add_token(&folder, &["--space", "default", "--expires", "30d"]).await;
    folder
        .run_with("a", &["edit", "x", "--remote", &url], keystroke(0))
        .await
        .fails(3, "a token is needed");
    folder
        .run("a", &["sync", &url, "--token", "wrong"])
        .await
        .fails(3, "the token is wrong");
    let ran = folder
        .run("a", &["sync", &url, "--token", &token, "--log", "trace"])
        .await;
    assert!(ran.code == Some(0) && !ran.err.contains(&token), "{ran:?}");
    let in_url = format!("{url}/?token={token}");
    assert_eq!(
        folder.run("b", &["ls", "--remote", &in_url]).await.ok(),
        "x\n"
    );

    assert_eq!(http(&url, "GET /health", "").await, (200, "ok\n".into()));
    assert_eq!(http(&url, "GET /metrics", "").await.0, 401);
    let (_, metrics) = http(
        &url,
        "GET /metrics",
        &format!("authorization: bearer {watcher}\r\n"),
    )
    .await;
    assert!(
        metrics.contains("\ntidesync_documents 1\n")
            && !metrics.contains("\ntidesync_sign_in_failures_total 0\n"),
        "{metrics}"
    );

    let listed = folder.run("relay", &["token", "list"]).await.ok();
    let line = listed
        .lines()
        .find(|line| line.contains("write default/*  until 2"))
        .unwrap();
    folder
        .run("relay", &["token", "revoke", &line[..12]])
        .await
        .ok();
    folder
        .run("a", &["sync", &url, "--token", &token])
        .await
        .fails(3, "revoked");
    let watched = folder
        .run("c", &["watch", "x", "--remote", &url, "--token", &token])
        .await;
    assert_eq!((watched.code, &*watched.out), (Some(3), ""));
    assert_eq!(relay.stop(Signal::TERM).await, Some(0));
    let logs = logs.await.unwrap().unwrap();
    let lines: Vec<Json> = logs.lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().any(|line| line["subject"] == "default"));
    assert!(![listed, logs].concat().contains(&token[5..]));
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate_for_the_right_name() {
    let folder = Folder::new();
    let write = |name: &str, pem: String| {
        let path = folder.path().join(name);
        // As a Windows editor saves it.
        std::fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let (cert, key) = (
        write("cert.pem", ours.cert.pem()),
        write("key.pem", ours.signing_key.serialize_pem()),
    );
    let other = write("other.pem", other.cert.pem());
    folder
        .run("relay", &["serve", "--tls-cert", &other, "--tls-key", &key])
        .await
        .fails(1, "TLS failed");
    assert!(!folder.db("relay").exists());
    let (_relay, by_address) =
        serve(&folder, "relay", &["--tls-cert", &cert, "--tls-key", &key]).await;
    let url = by_address.replace("127.0.0.1", "localhost");

    folder
        .run_with(
            "a",
            &["edit", "x", "--remote", &url, "--ca", &cert],
            keystroke(0),
        )
        .await
        .ok();
    assert_eq!(
        folder
            .run("b", &["ls", "--remote", &url, "--ca", &cert])
            .await
            .ok(),
        "x\n"
    );
    for args in [
        &[&*url][..],
        &[&url, "--ca", &other],
        &[&by_address, "--ca", &cert],
    ] {
        folder
            .run("b", &[&["ls", "--remote"], args].concat())
            .await
            .fails(1, "TLS failed");
    }
    // The relay has no handlers, and says so over TLS.
    folder.run("c", &["send", "/job", "1"]).await.ok();
    folder
        .run(
            "c",
            &["sync", &url.replace("wss:", "https:"), "--ca", &cert],
        )
        .await
        .fails(3, "404");
}

#[tokio::test]
async fn an_edit_for_a_space_that_is_not_served_needs_attention() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay_with("relay", Listen::new("127.0.0.1:0")).await;
    let edit = ["edit", "team/x", "--remote", &url];
    let ran = folder.run_with("a", &edit, keystroke(0)).await;
    ran.fails(3, "does not serve the space team");
    assert_eq!(
        folder.run("a", &["get", "team/x", "/body"]).await.json(),
        "x"
    );
}

#[tokio::test]
async fn an_untrusted_certificate_needs_attention() {
    let folder = Folder::new();
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let (chain, key) = (ours.cert.pem(), ours.signing_key.serialize_pem());
    let listen = any_port().tls(chain.as_bytes(), key.as_bytes()).unwrap();
    let (_relay, by_address) = folder.relay_with("relay", listen).await;
    let url = by_address.replace("127.0.0.1", "localhost");
    let [right, wrong] =
        [("right.pem", chain), ("wrong.pem", other.cert.pem())].map(|(name, pem)| {
            let path = folder.path().join(name);
            std::fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        });

    folder.run("a", &["send", "/job", "1"]).await.ok();
    for args in [
        &["sync", &url][..],
        &["sync", &url, "--ca", &wrong],
        &["sync", &by_address, "--ca", &right],
        &["sync", &url.replace("wss:", "https:"), "--ca", &wrong],
        &["edit", "x", "--remote", &url, "--ca", &wrong],
    ] {
        let args = [args, &["--timeout", "20"]].concat();
        let ran = folder.run_with("a", &args, keystroke(0)).await;
        ran.fails(3, "certificate");
        assert!(!ran.err.contains("queue list"), "{ran:?}");
    }
    let status = folder.run("a", &["status", "--json"]).await.json();
    assert!(status["pending"] == 2 && status["dead"] == 0, "{status}");

    // A handshake that fails for another reason may work later.
    let (_plain, url) = folder.relay("plain").await;
    let url = url.replace("ws:", "wss:");
    let sync = ["sync", &url, "--ca", &right, "--timeout", "0.5"];
    folder.run("a", &sync).await.fails(75, "not finished");
}

#[tokio::test]
async fn a_backup_taken_under_load_restores_and_heals() {
    let folder = Folder::new();
    let (mut relay, url) = folder.serve("relay").await;
    let (a, copy) = (folder.synced("a", &url).await, folder.db("copy"));
    soon(push(&a, "x", 0..50).await.delivered()).await.unwrap();
    let (args, mut count) = (["backup", copy.to_str().unwrap()], 50);
    let write = async {
        loop {
            // Counted first, since an edit is made even if the wait for it is cut short.
            count += 1;
            push(&a, "x", [count - 1]).await;
        }
    };
    tokio::select! {
        ran = folder.run("relay", &args) => drop(ran.ok()),
        _ = write => {}
    }
    soon(push(&a, "x", count..count + 10).await.delivered())
        .await
        .unwrap();
    folder.run("relay", &args).await.fails(1, "exists");
    relay.kill().await;

    folder.run("copy", &["check"]).await.ok();
    let kept = folder.run("copy", &["get", "x", "/items"]).await.json();
    let (kept, all) = (kept.as_array().unwrap().len(), items(&a, "x").await);
    assert!((50..all.len()).contains(&kept));
    let (_relay, url) = folder.serve("copy").await;
    sync(&a, &url).await;
    assert_eq!(items(&folder.synced("fresh", &url).await, "x").await, all);
}

#[tokio::test]
async fn compact_finishes_what_a_killed_relay_left() {
    let folder = Folder::new();
    folder.run("relay", &["compact"]).await.fails(1, "relay.db");
    let (mut relay, url) = folder.serve("relay").await;
    let a = folder.open("a").await;
    push(&a, "x", 0..1000).await;
    sync(&a, &url).await;
    relay.kill().await;
    assert!(
        folder
            .run("relay", &["compact"])
            .await
            .ok()
            .starts_with("compacted from")
    );
    assert_eq!(folder.count("relay", "SELECT count(*) FROM snapshots"), 1);
    assert_eq!(
        folder
            .run("relay", &["get", "x", "/items/999"])
            .await
            .json(),
        999
    );
}
