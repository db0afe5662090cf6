//! Processes that are killed, and stores that are damaged or already in use.

use std::time::Instant;

use tidesync::{Error, Reader};
use tidesync_sync::wire::Message;
use tokio::io::AsyncWriteExt;

use crate::support::{
    cli::keystroke,
    proxy::{Proxy, Step},
    *,
};

#[tokio::test]
async fn s01_every_edit_that_was_reported_saved_survives_a_kill_with_its_entry() {
    let (folder, mut random, mut length) = (Folder::new(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..20 {
        let mut editor = folder.start("a", &["edit", "notes"]);
        let mut input = editor.child.stdin.take().unwrap();
        tokio::spawn(async move {
            for length in length.. {
                input.write_all(keystroke(length).as_bytes()).await.ok()?;
            }
            Some(())
        });
        let (kill_at, mut printed) = (random.usize(1..400), 0);
        while let Some(line) = editor.line().await {
            printed = line.strip_prefix("saved ").unwrap().parse().unwrap();
            if printed >= kill_at {
                editor.kill().await;
            }
        }

        let mut reader = Reader::open(folder.db("a")).unwrap();
        let stored = reader
            .read(&"notes".parse().unwrap(), |view| view.length("/body"))
            .unwrap();
        assert!(stored >= length + printed && printed >= kill_at);
        assert_eq!(reader.status().unwrap().pending, stored as u64);
        length = stored;
    }
    let (_relay, url) = folder.relay("relay").await;
    folder.run("a", &["sync", &url]).await.ok();
    assert_eq!(
        folder.run("relay", &["get", "notes", "/body"]).await.json(),
        "x".repeat(length)
    );
}

#[tokio::test]
async fn s02_a_killed_relay_has_all_that_it_acknowledged() {
    let folder = Folder::new();
    let (mut relay, url) = folder.serve("relay").await;
    let (a, proxy) = (folder.open("a").await, Proxy::to(&url).await);
    let mut entries = 0;
    proxy.set_rule(move |_, message| {
        entries += usize::from(matches!(message, Message::Entry(_)));
        if entries > 120 && matches!(message, Message::Entry(_)) {
            Step::Hold
        } else {
            Step::Pass
        }
    });
    sync(&a, &proxy.url).await;
    let halfway = push(&a, "notes", 0..100).await;
    push(&a, "notes", 100..200).await;
    soon(halfway.delivered()).await.unwrap();
    relay.kill().await;
    let pending = a.close(Default::default()).await.unwrap().pending as usize;
    assert!((80..=100).contains(&pending), "{pending}");

    let (_relay, url) = folder.serve("relay").await;
    let b = folder.synced("b", &url).await;
    assert_eq!(
        items(&b, "notes").await[..200 - pending],
        Vec::from_iter(0..200 - pending as i64)
    );
    let a = folder.synced("a", &url).await;
    assert_converged(&[&a, &b], "notes").await;
    assert_eq!(items(&b, "notes").await, Vec::from_iter(0..200));
}

#[tokio::test]
async fn s03_unsent_work_drains_at_start_with_no_document_opened() {
    let folder = Folder::new();
    let a = folder.open("a").await;
    for number in 0..30 {
        push(&a, &format!("doc-{number}"), [number]).await;
    }
    close(a).await;
    let (_lost_relay, url) = folder.relay("lost").await;
    let proxy = Proxy::to(&url).await;
    proxy.hold_answers();
    let mut syncing = folder.start("a", &["sync", &proxy.url]);
    eventually(async || proxy.seen().answers() > 0).await;
    syncing.kill().await;

    let (relay, url) = folder.relay("relay").await;
    let a = folder.open("a").await;
    assert_eq!(a.status().await.unwrap().pending, 30);
    sync(&a, &url).await;
    assert_eq!((a.loaded_documents(), relay.loaded_documents()), (0, 0));
    for number in 0..30 {
        assert_eq!(items(&relay, &format!("doc-{number}")).await, [number]);
    }
}

#[tokio::test]
async fn s04_one_damaged_document_is_an_error_about_itself() {
    let damage = [
        "UPDATE log SET body = unhex('ff' || substr(hex(body), 3)) WHERE place = (SELECT max(place) FROM log)",
        "UPDATE log SET body = x'' WHERE doc = 3",
        "UPDATE snapshots SET body = substr(body, 1, 40)",
    ];
    for (damage, edits) in damage.into_iter().zip([2, 2, 400]) {
        let folder = Folder::new();
        let (relay, url) = folder.relay("relay").await;
        let a = folder.synced("a", &url).await;
        push(&a, "x", [1]).await;
        push(&a, "y", [2]).await;
        soon(push(&a, "z", 0..edits).await.delivered())
            .await
            .unwrap();
        relay.compact().await.unwrap();
        close(relay).await;
        assert!(folder.sql("relay").execute(damage, []).unwrap() > 0);

        let (relay, url) = folder.relay("relay").await;
        let b = folder.open("b").await;
        let stuck = soon(b.connect(&url).unwrap().synced()).await.unwrap_err();
        assert!(
            stuck.to_string().contains("copy of z is damaged"),
            "{stuck}"
        );
        assert_eq!(
            (items(&b, "x").await, items(&b, "y").await),
            (vec![1], vec![2])
        );
        for replica in [&b, &relay] {
            for opened in [replica.find("z").await, replica.doc("z").await] {
                assert!(
                    matches!(&opened, Err(Error::Damaged { doc, .. }) if doc.name() == Some("z")),
                    "{opened:?}"
                );
            }
        }
        let status = b.status().await.unwrap();
        assert_eq!((status.synced, status.parked), (false, 1));
        folder
            .run("b", &["get", "z"])
            .await
            .fails(1, "document z cannot be read");

        let checked = folder.run("relay", &["check"]).await;
        checked.fails(1, "damaged");
        assert_eq!(checked.out, "z: stored bytes do not match their checksum\n");
    }
}

#[tokio::test]
async fn s29_a_second_writer_is_told_that_the_store_is_in_use() {
    let folder = Folder::new();
    let mut first = folder.start("a", &["edit", "notes"]);
    first.write(&keystroke(0)).await;
    first.skip_to("saved 1").await;

    let began = Instant::now();
    let refused = tidesync::Replica::open(folder.db("a")).await.unwrap_err();
    assert!(refused.to_string().contains("store in use") && began.elapsed().as_secs() < 5);
    folder
        .run("a", &["edit", "notes"])
        .await
        .fails(1, "store in use");
    std::os::unix::fs::symlink(folder.db("a"), folder.db("link")).unwrap();
    folder
        .run("link", &["edit", "notes"])
        .await
        .fails(1, "store in use");

    first.write(&keystroke(1)).await;
    first.skip_to("saved 2").await;
    first.kill().await;
    folder
        .run_with("a", &["edit", "notes"], keystroke(2))
        .await
        .ok();
    assert_eq!(
        folder.run("a", &["get", "notes", "/body"]).await.json(),
        "xxx"
    );
}
