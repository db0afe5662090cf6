//! Replicas that dial a stock server.

use tidesync::{Confirmation, Error};

use crate::{
    peers::{Kind, Peer, Role, insert, shows},
    support::{cli::keystroke, *},
    with_each_kind,
};

with_each_kind!(
    edits_converge_through_offline_periods_and_are_only_seen,
    what_a_server_loses_is_sent_again,
    a_server_that_takes_no_changes_makes_a_dead_letter,
    commands_finish_and_say_seen,
);

async fn edits_converge_through_offline_periods_and_are_only_seen(kind: Kind) {
    let folder = Folder::new();
    let (_server, url) = Peer::server(kind, Role::Server, &folder.path().join("server")).await;
    let mut client = Peer::client(kind, &folder.path().join("client"), &url).await;
    let id = client.create("😀a 🇳🇿b").await;

    let rust = folder.open("rust").await;
    let remote = rust.connect(&url).unwrap();
    assert!(matches!(
        soon(rust.find("nothing")).await,
        Err(Error::NotFound(_))
    ));
    eventually(async || rust.find(&id).await.is_ok()).await;
    let doc = rust.find(&id).await.unwrap();
    for _ in 0..10 {
        tokio::join!(client.insert(&id, "a", "é"), insert(&doc, "b", "🌊"));
    }
    let text = |a: &str, b: &str| format!("😀a{a}{} 🇳🇿b{b}{}", "é".repeat(10), "🌊".repeat(10));
    let live = text("", "");
    tokio::join!(client.shows(&id, &live), shows(&doc, &live));
    soon(remote.synced()).await.unwrap();

    remote.pause();
    status_where(&rust, |status| !status.synced).await;
    let (_, receipt) = tokio::join!(client.insert(&id, "a", "1"), insert(&doc, "b", "2"));
    assert_eq!(rust.status().await.unwrap().pending, 1);
    remote.resume();
    soon(receipt.seen()).await.unwrap();
    assert_eq!(soon(receipt.delivered()).await, Err(Error::OnlySeen));
    let last = text("1", "2");
    tokio::join!(client.shows(&id, &last), shows(&doc, &last));
    let status = status_where(&rust, |status| status.synced).await;
    assert_eq!(
        (status.pending, status.remotes[0].confirms),
        (0, Confirmation::Seen)
    );
}

async fn what_a_server_loses_is_sent_again(kind: Kind) {
    let folder = Folder::new();
    let rust = folder.open("rust").await;
    let mut ids = Vec::new();
    for number in 0..300 {
        let doc = rust.doc(number).await.unwrap();
        let edit = doc.edit_pipelined(|d| d.splice("/body", 0, 0, &format!("{number} 🦀")));
        edit.await.unwrap();
        ids.push(doc.id().id().to_string());
    }
    for store in ["first", "wiped"] {
        let (mut server, url) = Peer::server(kind, Role::Server, &folder.path().join(store)).await;
        sync(&rust, &url).await;
        for (number, id) in ids.iter().enumerate() {
            assert_eq!(server.text(id).await, Some(format!("{number} 🦀")));
        }
        if kind == Kind::Samod {
            server.stop().await;
        }
    }

    // Nor does a tidesync relay under the same name inherit what was only seen.
    let (relay, url) = folder.relay("relay").await;
    sync(&rust, &url).await;
    assert_eq!(relay.status().await.unwrap().documents, 300);
    assert_eq!(
        rust.status().await.unwrap().remotes[0].confirms,
        Confirmation::Delivered
    );
}

async fn a_server_that_takes_no_changes_makes_a_dead_letter(kind: Kind) {
    let folder = Folder::new();
    let store = folder.path().join("server");
    let (mut server, url) = Peer::server(kind, Role::GuardedServer, &store).await;
    let id = server.create("theirs").await;
    let rust = folder.open("rust").await;
    let remote = rust.connect(&url).unwrap();
    let mut receipts = vec![push(&rust, "ours", 0..2).await];
    if kind == Kind::Samod {
        let doc = soon(rust.find(&id)).await.unwrap();
        receipts.push(insert(&doc, "theirs", " and ours").await);
    }
    for receipt in &receipts {
        assert!(matches!(soon(receipt.seen()).await, Err(Error::Refused(_))));
    }
    assert!(matches!(
        soon(remote.synced()).await,
        Err(Error::NeedsAttention(_))
    ));
    assert_eq!(rust.status().await.unwrap().dead, receipts.len() as u64);

    let (_open, url) = Peer::server(kind, Role::Server, &folder.path().join("open")).await;
    sync(&rust, &url).await;
    assert_eq!(rust.status().await.unwrap().dead, 0);
    soon(receipts[0].seen()).await.unwrap();
}

async fn commands_finish_and_say_seen(kind: Kind) {
    let folder = Folder::new();
    let (mut server, url) = Peer::server(kind, Role::Server, &folder.path().join("server")).await;
    let mut watch = folder.start("watch", &["watch", "notes", "/body", "--remote", &url]);
    assert_eq!(watch.line().await.unwrap(), "null");

    let edit = ["edit", "notes", "--remote", &url];
    let printed = folder.run_with("a", &edit, keystroke(0)).await.ok();
    assert!(
        printed.contains("seen 1\n") && !printed.contains("delivered"),
        "{printed}"
    );
    watch.skip_to(r#""x""#).await;

    // A store that lacks the document fetches it before it edits.
    folder.run_with("b", &edit, keystroke(1)).await.ok();
    folder
        .run_with("a", &["edit", "notes"], keystroke(0))
        .await
        .ok();
    let synced = folder.run("a", &["sync", &url]).await;
    assert!(
        synced.code == Some(0) && synced.err.contains("seen"),
        "{synced:?}"
    );
    assert_eq!(
        folder.run("a", &["get", "notes", "/body"]).await.json(),
        "xxx"
    );
    let status = folder.run("a", &["status", "--json"]).await.json();
    assert_eq!(status["pending"], 0);
    assert_eq!(status["remotes"][0]["confirms"], "seen");

    let id = server.create("by id").await;
    folder.run("c", &["sync", &url, "--doc", &id]).await.ok();
    assert_eq!(
        folder.run("c", &["get", &id, "/body"]).await.json(),
        "by id"
    );
}
