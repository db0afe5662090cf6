//! Deleting everywhere, and forgetting locally.

use tidesync::{Error, Reader, Replica, Review, automerge::Automerge};
use tidesync_sync::wire::Message;

use crate::support::{
    cli::keystroke,
    proxy::{Proxy, Step, Way},
    *,
};

async fn is_deleted(replica: &Replica, doc: &str) -> bool {
    matches!(replica.doc(doc).await, Err(Error::Deleted(_)))
}

async fn names(replica: &Replica) -> Vec<String> {
    let docs = replica.list("default").await.unwrap();
    docs.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn s22_forgetting_is_local_and_deleting_is_everywhere() {
    let folder = Folder::new();
    let ((relay, url), a) = (folder.relay("relay").await, folder.open("a").await);
    push(&a, "x", [1]).await;
    push(&a, "y", [1]).await;
    assert!(matches!(a.forget("x").await, Err(Error::Undelivered(_))));
    sync(&a, &url).await;
    let b = folder.synced("b", &url).await;
    b.pause();
    let late = push(&b, "y", [2]).await;

    a.forget("x").await.unwrap();
    soon(a.delete("y").await.unwrap().delivered())
        .await
        .unwrap();
    b.resume();
    assert!(
        matches!(soon(late.delivered()).await, Err(Error::Refused(why)) if why.contains("deleted"))
    );
    let letter = b.dead_letters().await.unwrap().remove(0);
    let kept = Automerge::load(&b.export(letter.key).await.unwrap()).unwrap();
    let elsewhere = tidesync::Dial::new(&url).name("other").spaces(["work"]);
    let round = b.sync_once(elsewhere, Default::default()).await;
    assert_eq!(round, Ok(tidesync::SyncOutcome::Done));
    let copy = b.discard(letter.key).await.unwrap().unwrap();
    assert_eq!(items(&b, &copy.to_string()).await, [1, 2]);
    let heads = b
        .doc(copy)
        .await
        .unwrap()
        .read(|view| Ok(view.heads()))
        .await;
    assert_eq!(heads, Ok(kept.get_heads()));
    soon(push(&b, "x", [2]).await.delivered()).await.unwrap();
    for replica in [a, b, relay] {
        close(replica).await;
    }

    let (relay, url) = folder.relay("relay").await;
    let (b, a) = (
        folder.synced("b", &url).await,
        folder.synced("a", &url).await,
    );
    for replica in [&a, &b, &relay] {
        assert!(is_deleted(replica, "y").await);
    }
    assert_eq!(names(&relay).await, ["x"]);
    assert_eq!(
        (names(&a).await, a.status().await.unwrap().documents),
        (Vec::new(), 0)
    );
    assert_eq!(items(&a, "x").await, [1, 2]);
    push(&b, "x", [3]).await;
    assert_converged(&[&a, &b], "x").await;
}

#[tokio::test]
async fn a_deletion_outlasts_a_wiped_relay_and_a_restored_device() {
    let folder = Folder::new();
    let ((_relay, url), a) = (folder.relay("relay").await, folder.open("a").await);
    push(&a, "x", [1]).await;
    sync(&a, &url).await;
    close(a).await;
    folder.copy("a", "restored");
    let a = folder.synced("a", &url).await;
    let held = a.doc("x").await.unwrap();
    soon(a.delete("x").await.unwrap().delivered())
        .await
        .unwrap();
    assert!(matches!(
        held.edit(|d| d.push("/items", 2)).await,
        Err(Error::Deleted(_))
    ));

    let (wiped, url) = folder.relay("wiped").await;
    let restored = folder.synced("restored", &url).await;
    assert_eq!(items(&wiped, "x").await, [1]);
    sync(&a, &url).await;
    eventually(async || is_deleted(&restored, "x").await).await;
    assert!(is_deleted(&wiped, "x").await);
    assert_eq!(restored.status().await.unwrap().dead, 0);
}

#[tokio::test]
async fn creating_a_deleted_name_again_starts_an_empty_generation() {
    let folder = Folder::new();
    let ((_relay, url), a) = (folder.relay("relay").await, folder.open("a").await);
    push(&a, "x", [1]).await;
    sync(&a, &url).await;
    let (b, c) = (
        folder.synced("b", &url).await,
        folder.synced("c", &url).await,
    );
    let held = c.doc("x").await.unwrap();
    for (replica, number) in [(&a, 2), (&b, 3)] {
        replica.pause();
        replica.delete("x").await.unwrap();
        assert_eq!(
            json(&replica.recreate("x").await.unwrap()).await,
            serde_json::json!({})
        );
        push(replica, "x", [number]).await;
    }
    a.resume();
    b.resume();
    assert_converged(&[&a, &b, &c], "x").await;
    eventually(async || sorted(items(&c, "x").await) == [2, 3]).await;
    assert_eq!(json(&held).await["items"].as_array().unwrap().len(), 2);
    assert_eq!(status_where(&b, |status| status.synced).await.dead, 0);
}

#[tokio::test]
async fn content_that_was_never_sent_stays_unsent_and_its_room_is_freed() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    push(&relay, "x", [1]).await;
    let (a, proxy) = (folder.open("a").await, Proxy::to(&url).await);
    let doc = a.doc("x").await.unwrap();
    let edit = doc
        .edit(|d| d.put("/photo", random_bytes(1, 1 << 20)))
        .await
        .unwrap();
    doc.edit(|d| d.put("/note", "zebra")).await.unwrap();
    a.delete("x").await.unwrap();
    assert_eq!(edit.delivered().await, Err(Error::Discarded));
    sync(&a, &proxy.url).await;

    assert!(is_deleted(&relay, "x").await);
    assert!(
        proxy
            .seen()
            .entries(Way::ToListener)
            .iter()
            .all(|(_, entry)| entry.payload.len() < 20)
    );
    a.compact().await.unwrap();
    let file = std::fs::read(folder.db("a")).unwrap();
    assert!(file.len() < 200_000 && !file.windows(5).any(|bytes| bytes == b"zebra"));
    assert_eq!(
        Reader::open(folder.db("a")).unwrap().check(|_, _| {}),
        Ok(Vec::new())
    );
}

#[tokio::test]
async fn discarding_a_refused_deletion_brings_the_document_back() {
    let folder = Folder::new();
    let listen = any_port().review(|offer| match offer.deletes {
        true => Review::Refuse("keep it".into()),
        false => Review::Accept,
    });
    let ((_relay, url), a) = (
        folder.relay_with("relay", listen).await,
        folder.open("a").await,
    );
    push(&a, "x", [1]).await;
    sync(&a, &url).await;
    let deletion = a.delete("x").await.unwrap();
    assert_eq!(
        soon(deletion.delivered()).await,
        Err(Error::Refused("keep it".into()))
    );
    a.discard(a.dead_letters().await.unwrap()[0].key)
        .await
        .unwrap();
    status_where(&a, |status| status.synced && status.documents == 1).await;
    assert_eq!(items(&a, "x").await, [1]);
}

#[tokio::test]
async fn a_damaged_document_can_be_deleted() {
    let folder = Folder::new();
    let a = folder.open("a").await;
    push(&a, "x", [1]).await;
    close(a).await;
    folder
        .sql("a")
        .execute("UPDATE log SET summary = x'00', body = x'00'", [])
        .unwrap();
    let a = folder.open("a").await;
    assert!(matches!(a.doc("x").await, Err(Error::Damaged { .. })));
    a.delete("x").await.unwrap();
    a.recreate("x").await.unwrap();
    push(&a, "x", [2]).await;
    assert_eq!(items(&a, "x").await, [2]);
}

#[tokio::test]
async fn the_command_line_deletes_forgets_and_creates_again() {
    let folder = Folder::new();
    let (_relay, url) = folder.serve("relay").await;
    folder
        .run("a", &["rm", "x"])
        .await
        .fails(1, "there is no store");
    for doc in ["x", "y"] {
        folder
            .run_with(
                "a",
                &["edit", doc, "--remote", &url],
                keystroke(0) + &keystroke(1),
            )
            .await
            .ok();
    }
    let mut watch = folder.start("b", &["watch", "x", "/body", "--remote", &url]);
    watch.skip_to("\"xx\"").await;
    folder
        .run("a", &["rm", "typo"])
        .await
        .fails(1, "there is no document typo");
    folder.run("a", &["rm", "x"]).await.ok();
    folder.run("a", &["forget", "y"]).await.ok();
    folder
        .run("a", &["get", "x"])
        .await
        .fails(1, "x was deleted");
    assert_eq!(
        folder.run("a", &["status", "--json"]).await.json()["pending"],
        1
    );
    folder.run("a", &["sync", &url]).await.ok();
    assert_eq!(watch.line().await.unwrap(), "null");
    assert_eq!(folder.run("a", &["ls"]).await.ok(), "");
    assert_eq!(
        folder.run("nowhere", &["ls", "--remote", &url]).await.ok(),
        "y\n"
    );
    assert!(!folder.db("nowhere").exists());

    folder
        .run_with("c", &["edit", "x", "--remote", &url], keystroke(0))
        .await
        .ok();
    watch.skip_to("\"x\"").await;
    folder.run("d", &["sync", &url, "--doc", "y"]).await.ok();
    assert_eq!(folder.run("d", &["ls"]).await.ok(), "y\n");
}

#[tokio::test]
async fn a_listeners_edit_that_meets_a_deletion_is_a_dead_letter_and_never_delivered() {
    let folder = Folder::new();
    let (listener, url) = folder.relay("listener").await;
    push(&listener, "x", [1]).await;
    let dialler = folder.synced("dialler", &url).await;
    let proxy = Proxy::to(&url).await;
    dialler.pause();
    let late = push(&listener, "x", [2]).await;
    dialler.delete("x").await.unwrap();
    // The edit arrives and the tombstone does not, so the next connection begins with a report.
    proxy.set_rule(|way, message| match (way, message) {
        (Way::ToListener, Message::Entry(_)) => Step::Hold,
        _ => Step::Pass,
    });
    dialler.connect(&proxy.url).unwrap();
    dialler.resume();
    let pulled = "SELECT pulled FROM links WHERE remote = 1";
    let end = folder.count("listener", "SELECT count(*) FROM log");
    eventually(async || folder.count("dialler", pulled) == end).await;
    sync(&dialler, &url).await;
    assert!(matches!(
        soon(late.delivered()).await,
        Err(Error::Refused(_))
    ));
    assert_eq!(listener.dead_letters().await.unwrap().len(), 1);
}

#[tokio::test]
async fn deleting_a_forgotten_document_finds_its_newer_generation() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    push(&relay, "x", [1]).await;
    let a = folder.synced("a", &url).await;
    a.forget("x").await.unwrap();
    relay.delete("x").await.unwrap();
    relay.recreate("x").await.unwrap();
    push(&relay, "x", [2]).await;
    sync(&a, &url).await;
    a.delete("x").await.unwrap();
    sync(&a, &url).await;
    assert_eq!(
        (names(&a).await, items(&a, "x").await),
        (vec!["x".into()], vec![2])
    );
}
