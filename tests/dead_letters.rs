//! What cannot be delivered is kept, shown, and retried or discarded by the app.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::StreamExt;
use tidesync::{
    Dial, DocRef, EntryState, Error, Replica, Review,
    automerge::{Automerge, ROOT, ReadDoc},
};

use crate::support::*;

/// A relay that refuses changes to `x` while its switch is on.
async fn picky_relay(folder: &Folder) -> (Replica, String, Arc<AtomicBool>) {
    let (switch, x) = (
        Arc::new(AtomicBool::new(false)),
        "x".parse::<DocRef>().unwrap(),
    );
    let refusing = switch.clone();
    let listen =
        any_port().review(
            move |offer| match *offer.doc == x && refusing.load(Ordering::SeqCst) {
                true => Review::Refuse("x is read-only".into()),
                false => Review::Accept,
            },
        );
    let (relay, url) = folder.relay_with("relay", listen).await;
    (relay, url, switch)
}

#[tokio::test]
async fn s08_a_dead_letter_holds_back_only_its_document_until_retried() {
    let folder = Folder::new();
    let (relay, url, refusing) = picky_relay(&folder).await;
    let a = folder.open("a").await;
    a.doc("x").await.unwrap();
    sync(&a, &url).await;
    close(a).await;
    let a = folder.open("a").await;
    for number in 0..3 {
        push(&a, "x", [number]).await;
        push(&a, "y", [number]).await;
    }
    refusing.store(true, Ordering::SeqCst);
    let mut letters = a.watch_dead_letters();
    assert_eq!(letters.next().await.unwrap(), []);
    assert!(soon(a.connect(&url).unwrap().synced()).await.is_err());
    assert_eq!(soon(letters.next()).await.unwrap().len(), 1);
    close(a).await;

    let a = folder.open("a").await;
    let remote = a.connect(&url).unwrap();
    assert!(soon(remote.synced()).await.is_err());
    assert_eq!(items(&relay, "y").await, [0, 1, 2]);
    assert_eq!(
        (items(&a, "x").await, items(&relay, "x").await),
        (vec![0, 1, 2], vec![])
    );
    let outbox = a.outbox(10).await.unwrap();
    let listed = outbox.iter().map(|e| {
        (
            e.doc.as_ref().unwrap().to_string(),
            e.state,
            e.attempts,
            e.reason.as_deref(),
        )
    });
    let waiting = ("x".to_owned(), EntryState::Waiting, 0, None);
    let dead = ("x".to_owned(), EntryState::Dead, 1, Some("x is read-only"));
    assert_eq!(Vec::from_iter(listed), [dead, waiting.clone(), waiting]);
    let status = a.status().await.unwrap();
    assert_eq!((status.synced, status.dead, status.pending), (false, 1, 3));

    let exported = Automerge::load(&a.export(outbox[0].key).await.unwrap()).unwrap();
    assert_eq!(
        exported.length(exported.get(ROOT, "items").unwrap().unwrap().1),
        3
    );
    refusing.store(false, Ordering::SeqCst);
    a.retry(outbox[0].key).await.unwrap();
    soon(remote.synced()).await.unwrap();
    assert_eq!(items(&relay, "x").await, [0, 1, 2]);
    assert_eq!(
        a.retry(outbox[0].key).await,
        Err(Error::NoSuchLetter(outbox[0].key))
    );
}

#[tokio::test]
async fn discarding_offline_keeps_a_copy_and_rebuilds_the_document() {
    // The longer run has its refused edits inside a snapshot.
    for refused in [3, 400] {
        let folder = Folder::new();
        let (relay, url, refusing) = picky_relay(&folder).await;
        let (a, b) = (
            folder.synced("a", &url).await,
            folder.synced("b", &url).await,
        );
        let kept = push(&a, "x", [-1]).await;
        soon(kept.delivered()).await.unwrap();
        a.pause();
        status_where(&relay, |status| status.peers == 1).await;
        assert_converged(&[&a, &b], "x").await;
        soon(push(&b, "x", [-2]).await.delivered()).await.unwrap();
        refusing.store(true, Ordering::SeqCst);
        let (doc, dropped) = (a.doc("x").await.unwrap(), push(&a, "x", 0..refused).await);
        a.resume();
        assert!(matches!(
            soon(dropped.delivered()).await,
            Err(Error::Refused(_))
        ));
        doc_where(&doc, |json| {
            json["items"].as_array().unwrap().contains(&(-2).into())
        })
        .await;
        let (local_version, ()) = (items(&a, "x").await, a.compact().await.unwrap());
        a.pause();

        let key = a.dead_letters().await.unwrap()[0].key;
        let copy = a.discard(key).await.unwrap().unwrap().to_string();
        assert_eq!(
            (dropped.delivered().await, kept.delivered().await),
            (Err(Error::Discarded), Ok(()))
        );
        assert_eq!(
            (items(&a, &copy).await, items(&a, "x").await),
            (local_version, vec![-1, -2])
        );
        let status = a.status().await.unwrap();
        assert_eq!((status.pending, status.dead), (0, 0));

        a.resume();
        status_where(&a, |status| status.synced).await;
        refusing.store(false, Ordering::SeqCst);
        soon(doc.edit(|d| d.push("/items", 7)).await.unwrap().delivered())
            .await
            .unwrap();
        assert_converged(&[&a, &b, &relay], "x").await;
        assert_eq!(items(&b, "x").await, [-1, -2, 7]);
        assert_eq!(relay.status().await.unwrap().documents, 1);
    }
}

#[tokio::test]
async fn discarding_leaves_what_another_peer_holds() {
    let folder = Folder::new();
    let (relay, url, refusing) = picky_relay(&folder).await;
    let (_other, other_url) = folder.relay("other").await;
    refusing.store(true, Ordering::SeqCst);
    let a = folder.open("a").await;
    let remote = a.connect(&url).unwrap();
    a.connect(Dial::new(other_url).name("other")).unwrap();
    let receipt = push(&a, "x", 0..3).await;
    soon(receipt.delivered_to("other")).await.unwrap();
    status_where(&a, |status| status.dead == 1).await;

    assert_eq!(
        a.discard(a.dead_letters().await.unwrap()[0].key).await,
        Ok(None)
    );
    refusing.store(false, Ordering::SeqCst);
    soon(remote.synced()).await.unwrap();
    assert_eq!(items(&a, "x").await, [0, 1, 2]);
    assert_eq!(receipt.delivered().await, Err(Error::Discarded));
    assert_eq!(receipt.delivered_to("other").await, Ok(()));

    let later = soon(push(&a, "x", [3]).await.delivered()).await;
    assert_eq!(
        later,
        Err(Error::Refused("it builds on discarded changes".into()))
    );
    assert!(!relay.contains("x").await.unwrap());
}

#[tokio::test]
async fn refused_changes_from_elsewhere_are_parked_and_make_no_dead_letter() {
    let folder = Folder::new();
    let (relay, url, refusing) = picky_relay(&folder).await;
    let (middle, middle_url) = folder.relay("middle").await;
    refusing.store(true, Ordering::SeqCst);
    middle.connect(&url).unwrap();
    push(&folder.synced("a", &middle_url).await, "x", 0..3)
        .await
        .delivered()
        .await
        .unwrap();
    let status = status_where(&middle, |status| status.parked == 1).await;
    assert_eq!((status.dead, status.pending, status.synced), (0, 0, false));

    refusing.store(false, Ordering::SeqCst);
    status_where(&middle, |status| status.synced).await;
    assert_eq!(items(&relay, "x").await, [0, 1, 2]);
}

#[tokio::test]
async fn a_refused_creation_and_then_an_edit_are_told_at_once() {
    let folder = Folder::new();
    let (_relay, url, refusing) = picky_relay(&folder).await;
    refusing.store(true, Ordering::SeqCst);
    let mut config = quick();
    // Parked changes are offered again after this.
    config.retry.cap = std::time::Duration::from_secs(3600);
    let a = folder.open_with("a", config).await;
    a.connect(url).unwrap();
    let refused = Err(Error::Refused("x is read-only".into()));
    let created = a.doc("x").await.unwrap().edit(|_| Ok(())).await.unwrap();
    assert_eq!(soon(created.delivered()).await, refused);
    assert_eq!(soon(push(&a, "x", [1]).await.delivered()).await, refused);
}

#[tokio::test]
async fn the_queue_commands_list_export_retry_and_discard() {
    let folder = Folder::new();
    let (_relay, url, refusing) = picky_relay(&folder).await;
    refusing.store(true, Ordering::SeqCst);
    let edited = folder
        .run_with("a", &["edit", "x", "--remote", &url], cli::keystroke(0))
        .await;
    edited.fails(3, "x is read-only");
    folder
        .run("a", &["sync", &url])
        .await
        .fails(3, "x was not delivered: x is read-only");
    assert_eq!(
        folder.run("a", &["status", "--json"]).await.json()["dead"],
        1
    );
    let table = folder.run("a", &["queue", "list"]).await.ok();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[1..4], ["dead", "x", "origin"]);

    let file = folder.path().join("x.automerge");
    let export = [
        "queue",
        "export",
        row[0],
        "--output",
        file.to_str().unwrap(),
    ];
    folder.run("a", &export).await.ok();
    folder.run("a", &export).await.fails(1, "exists");
    assert!(
        Automerge::load(&std::fs::read(file).unwrap())
            .unwrap()
            .get(ROOT, "body")
            .unwrap()
            .is_some()
    );

    folder.copy("a", "b");
    let copy = folder.run("b", &["queue", "discard", row[0]]).await.ok();
    assert_eq!(
        folder.run("b", &["get", copy.trim(), "/body"]).await.json(),
        "x"
    );
    assert_eq!(folder.run("b", &["get", "x"]).await.ok(), "{}\n");
    folder.run("b", &["sync", &url]).await.ok();

    refusing.store(false, Ordering::SeqCst);
    folder.run("a", &["queue", "retry", "--all"]).await.ok();
    folder.run("a", &["sync", &url]).await.ok();
    assert_eq!(folder.run("a", &["queue", "list"]).await.ok(), "");
    assert_eq!(
        folder.run("relay", &["get", "x", "/body"]).await.json(),
        "x"
    );
}
