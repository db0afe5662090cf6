//! What one relay takes, the others have.

use futures::{StreamExt, future::join_all};
use tidesync::{
    Dial, Error, Level, Rights, Space, SpaceChange, Tokens,
    automerge::{ROOT, ReadDoc},
};
use tidesync_doc::Batch;
use tidesync_sync::wire::{Content, Outcome};
use tidesync_testkit::invalid::{self, Flaw};

use super::*;
use crate::containment::{flawed, honest_start, insist};
use crate::support::{
    proxy::{Proxy, Way},
    raw::RawPeer,
    stock::{StockClient, bare},
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_device_moves_between_relays_with_its_cursor() {
    let (server, folder) = site();
    let ((_one, first), (_two, second)) = (relay(&server).await, relay(&server).await);
    let (a, b) = (
        folder.synced("a", &first).await,
        folder.synced("b", &second).await,
    );
    for number in 0..20 {
        deliver([&a, &b][number as usize % 2], "notes", [number]).await;
        comes_to_hold([&b, &a][number as usize % 2], "notes", 0..=number).await;
    }
    soon(a.connect(&first).unwrap().synced()).await.unwrap();
    a.pause();
    deliver(&b, "notes", [20]).await;

    let proxy = Proxy::to(&second).await;
    let moved = a.connect(&proxy.url).unwrap();
    a.resume();
    soon(moved.synced()).await.unwrap();
    comes_to_hold(&a, "notes", 0..=20).await;
    let seen = proxy.seen();
    assert!(seen.entries(Way::ToListener).is_empty());
    assert!(
        matches!(seen.entries(Way::ToDialler)[..], [(_, entry)] if entry.content == Content::Changes)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn with_every_notification_lost_edits_still_arrive() {
    let (server, folder) = site();
    server
        .sql("REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC")
        .unwrap();
    let ((_one, first), (two, second)) = (relay(&server).await, relay(&server).await);
    let (a, b) = (
        folder.synced("a", &first).await,
        folder.synced("b", &second).await,
    );
    for number in 0..2 {
        deliver(&a, "notes", [number]).await;
        comes_to_hold(&b, "notes", 0..=number).await;
        comes_to_hold(&two, "notes", 0..=number).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_relays_own_edits_and_stock_clients_cross_too() {
    let (server, folder) = site();
    let ((one, first), (two, second)) = (relay(&server).await, relay(&server).await);
    let (mut stock, id) = (StockClient::new(&second).await, bare("notes"));
    stock.peer.open(&id);
    stock.round_trip().await;
    let mut arrivals = two.changes(Space::default()).await.unwrap();

    deliver(&one, "notes", [0]).await;
    let arrival = soon(arrivals.next()).await.unwrap();
    assert!(matches!(arrival, SpaceChange::Document { doc, .. } if doc.name() == Some("notes")));
    deliver(&two, "notes", [1]).await;
    comes_to_hold(&one, "notes", 0..2).await;
    assert_eq!(one.status().await.unwrap().pending, 0);

    let has_items =
        |stock: &StockClient| stock.peer.docs[&id].get(ROOT, "items").unwrap().is_some();
    while !has_items(&stock) {
        stock.next().await;
    }
    stock.peer.put(&id, "stock", 7);
    stock.round_trip().await;
    let a = folder.synced("a", &first).await;
    doc_where(&a.doc("notes").await.unwrap(), |json| json["stock"] == 7).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deletion_holds_at_a_relay_that_knew_the_document() {
    let (server, folder) = site();
    server
        .sql("REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC")
        .unwrap();
    let ((_one, first), (two, second)) = (relay(&server).await, relay(&server).await);
    let (a, b) = (
        folder.synced("a", &first).await,
        folder.synced("b", &second).await,
    );
    deliver(&b, "notes", [1]).await;
    comes_to_hold(&two, "notes", [1]).await;
    sync(&a, &first).await;
    soon(a.delete("notes").await.unwrap().delivered())
        .await
        .unwrap();

    // Unless the deletion has reached it by now, the edit is sent, and meets it.
    if let Ok(doc) = b.doc("notes").await
        && let Ok(late) = doc.edit(|d| d.push("/items", 2)).await
    {
        assert!(matches!(
            soon(late.delivered()).await,
            Err(Error::Refused(_))
        ));
    }
    assert!(matches!(two.find("notes").await, Err(Error::Deleted(_))));
    a.recreate("notes").await.unwrap();
    deliver(&a, "notes", [3]).await;
    assert_eq!(
        items(&folder.synced("c", &second).await, "notes").await,
        [3]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_token_works_and_ends_at_every_relay() {
    let (server, folder) = site();
    let mut tokens = Tokens::open(server.url()).unwrap();
    let token = tokens
        .add(&Rights::of("ann").grant(Level::Write, Space::default()))
        .unwrap();
    let (mut relays, mut devices) = (Vec::new(), Vec::new());
    for number in 0..2 {
        let (relay, url) = relay_with(&server, any_port().tokens()).await;
        let device = folder.open(&number.to_string()).await;
        device.connect(Dial::new(url).token(&token)).unwrap();
        deliver(&device, "notes", [number]).await;
        relays.push(relay);
        devices.push(device);
    }
    tokens.revoke(&token).unwrap();
    for device in &devices {
        push(device, "notes", [9]).await;
        status_where(device, |status| status.remotes[0].needs_sign_in).await;
    }
    assert_eq!(sorted(stored_items(&server, "notes")), [0, 1]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn presence_crosses_relays_and_a_newcomer_need_not_wait_for_a_heartbeat() {
    use crate::presence::{join, sees};
    let (server, folder) = site();
    let ((_one, first), (_two, second)) = (relay(&server).await, relay(&server).await);
    let (a, b) = (
        folder.synced("a", &first).await,
        folder.synced("b", &second).await,
    );
    eventually(async || server.sql("SELECT count(*) FROM pg_stat_activity WHERE query LIKE '%pg_notify(%' AND usename = 'tidesync'").unwrap() == "2").await;
    // More than one notification holds, and in equal pieces.
    let long = "x".repeat(16_300);
    let ann = join(&a, "notes", &long).await;
    sees(
        &folder
            .synced("c", &first)
            .await
            .doc("notes")
            .await
            .unwrap()
            .presence(),
        &[&long],
    )
    .await;

    let bob = join(&b, "notes", "Bob").await;
    sees(&ann, &["Bob"]).await;
    let mut messages = bob.messages::<String>();
    ann.send("hello").unwrap();
    assert_eq!(soon(messages.next()).await.unwrap().1, "hello");
    assert_eq!(Vec::from_iter(bob.peers::<String>().into_values()), [long]);
    b.pause();
    sees(&ann, &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn relays_compact_one_document_at_once_while_it_is_written() {
    let (server, folder) = site();
    let relays = [relay(&server).await, relay(&server).await];
    let write = async |side: usize| {
        let ((relay, url), first) = (&relays[side], side as i64 * 900);
        let device = folder.synced(&side.to_string(), url).await;
        for round in 0..3 {
            deliver(&device, "notes", (0..300).map(|n| first + round * 300 + n)).await;
            soon(relay.compact_all()).await.unwrap();
        }
        device
    };
    let devices = join_all([write(0), write(1)]).await;
    let fresh = folder.synced("fresh", &relays[0].1).await;
    for device in devices.iter().chain([&fresh]) {
        comes_to_hold(device, "notes", 0..1800).await;
    }
    assert_eq!(
        server
            .sql("SELECT count(*) FROM tidesync_store.snapshots")
            .unwrap(),
        "1"
    );
    assert!(
        server
            .sql("SELECT count(*) FROM tidesync_store.log")
            .unwrap()
            .parse::<u32>()
            .unwrap()
            < 300
    );
    run_on(&server.url(), &["check"]).await.ok();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn setting_a_change_aside_loses_nothing_that_another_relay_took_meanwhile() {
    let (server, folder) = site();
    let ((one, first), (_two, second)) = (relay(&server).await, relay(&server).await);
    let a = folder.synced("a", &first).await;
    let doc = a.doc("notes").await.unwrap();
    let start = doc.edit(|d| {
        (0..20_000)
            .try_for_each(|n| d.push("/filler", n))
            .and_then(|()| d.push("/items", 0))
            .and_then(|()| d.splice("/body", 0, 0, "abc"))
    });
    soon(start.await.unwrap().delivered()).await.unwrap();
    let mut honest = doc.read(|view| Ok(view.automerge().fork())).await.unwrap();
    close(a).await;
    let bad =
        Batch::from_chunks(invalid::change(&honest, Flaw::UnknownObject).raw_bytes()).unwrap();
    assert_eq!(
        RawPeer::subscribed(&first)
            .await
            .offer(doc.id(), &bad)
            .await,
        Outcome::Stored
    );

    // This peer keeps nothing, so no healing can hide a loss.
    let (mut peer, mut taken) = (RawPeer::subscribed(&second).await, 0);
    let opening = tokio::spawn(async move { one.doc("notes").await.map(|_| one) });
    while !opening.is_finished() {
        let before = honest.get_heads();
        honest
            .transact(|tx| {
                tidesync::automerge::transaction::Transactable::put(tx, ROOT, taken.to_string(), 1)
            })
            .unwrap();
        let batch = Batch::from_chunks(&honest.save_after(&before)).unwrap();
        eventually(async || peer.offer(doc.id(), &batch).await == Outcome::Stored).await;
        taken += 1;
    }
    let fresh = folder.synced("fresh", &second).await;
    let json = json(&fresh.doc("notes").await.unwrap()).await;
    assert!(taken > 1 && (0..taken).all(|key| json[key.to_string()] == 1));
    assert!(json.get(invalid::KEY).is_none());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_relays_own_edit_of_an_invalid_change_is_set_aside_with_it() {
    let server = Server::new().unwrap();
    let (relay, url) = relay(&server).await;
    let doc = honest_start(&relay).await;
    let (bad, mut peer) = (
        flawed(&doc, Flaw::UnknownPredecessor).await,
        RawPeer::subscribed(&url).await,
    );
    assert_eq!(peer.offer(doc.id(), &bad).await, Outcome::Stored);
    doc.edit(|d| d.delete(&format!("/{}", invalid::KEY)))
        .await
        .unwrap();
    for number in 1..300 {
        insist(&doc, number).await;
    }
    soon(relay.compact()).await.unwrap();
    assert!(matches!(
        peer.offer(doc.id(), &bad).await,
        Outcome::Invalid(_)
    ));
    assert_eq!(stored_items(&server, "notes"), Vec::from_iter(0..300));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_commit_is_announced_to_siblings() {
    use tidesync_queue::Shared;
    let (server, folder) = site();
    let ((_relay, url), (tell, mut told)) = (
        relay(&server).await,
        tokio::sync::watch::channel(Vec::new()),
    );
    let mut sibling = tidesync_postgres::Postgres::open(&server.url()).unwrap();
    sibling.listen(Box::new(move |word| drop(tell.send(word))));
    let a = folder.synced("a", &url).await;
    // The sibling may not be listening yet.
    eventually(async || {
        deliver(&a, "notes", [1]).await;
        told.has_changed().unwrap()
    })
    .await;
    assert!(
        told.borrow_and_update()
            .windows(7)
            .any(|bytes| bytes == b"default")
    );
}
