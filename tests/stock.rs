//! The relay's port as automerge-repo's clients see it. `tests/interop` has the real ones.

use std::sync::atomic::{AtomicU32, Ordering};

use futures::{SinkExt, StreamExt};
use tidesync::{
    Config, Error, Listen, Review,
    automerge::{
        Automerge, Change, ROOT, ReadDoc,
        sync::{Message, MessageVersion},
        transaction::Transactable,
    },
};
use tidesync_testkit::stock::{StockPeer, message, sync as sync_message};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
};
use tokio_tungstenite::tungstenite::{
    Message as Ws,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::support::{
    stock::{StockClient, bare},
    *,
};

/// A sync message that carries these chunks, whatever they are.
fn carrying(heads: &Automerge, chunks: Vec<Vec<u8>>) -> Vec<u8> {
    let data = Message {
        heads: heads.get_heads(),
        need: Vec::new(),
        have: Vec::new(),
        changes: chunks.into(),
        flags: None,
        version: MessageVersion::V1,
    };
    sync_message(&bare("notes"), data.encode())
}

fn with_changes(count: i64) -> (Automerge, Vec<Vec<u8>>) {
    let mut peer = StockPeer::default();
    (0..count).for_each(|n| peer.put("", &n.to_string(), n));
    let doc = peer.docs.remove("").unwrap();
    let changes = doc.get_changes(&[]);
    (doc, changes.iter().map(|c| c.raw_bytes().into()).collect())
}

fn with_blob(bytes: Vec<u8>) -> (Automerge, Change) {
    let mut doc = Automerge::new();
    let mut edit = doc.transaction();
    edit.put(ROOT, "blob", bytes).unwrap();
    edit.commit();
    let change = doc.get_last_local_change().unwrap();
    (doc, change)
}

#[tokio::test]
async fn a_stock_client_is_sent_only_what_it_lacks_and_no_document_is_opened() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let (a, id) = (folder.synced("a", &url).await, bare("notes"));
    soon(push(&a, "notes", 0..2000).await.delivered())
        .await
        .unwrap();
    soon(relay.compact()).await.unwrap();
    let mut client = StockClient::new(&url).await;
    client.sync(&id).await;
    assert!(client.peer.received_bytes < 30_000, "not a snapshot");

    // Both sides go on apart, and the relay comes back with no graph in memory.
    let mut peer = client.peer;
    peer.put(&id, "theirs", 1);
    peer.received_bytes = 0;
    soon(push(&a, "notes", 0..2).await.delivered())
        .await
        .unwrap();
    close(relay).await;
    let (relay, url) = folder.relay("relay").await;
    let mut client = StockClient::with(&url, peer).await;
    client.sync(&id).await;
    assert!((1..600).contains(&client.peer.received_bytes));
    assert_eq!(relay.loaded_documents(), 0);
    let json = json(&relay.find("notes").await.unwrap()).await;
    assert_eq!(json["theirs"], 1);
    assert_eq!(json["items"].as_array().unwrap().len(), 2002);
}

#[tokio::test]
async fn changes_are_taken_in_any_order_and_any_form() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let mut client = StockClient::new(&url).await;
    let (doc, mut changes) = with_changes(5);
    let first = changes.remove(0);
    changes.reverse();
    client.send(carrying(&doc, changes)).await;
    let asked = client.next_of("request").await;
    let need = Message::decode(asked["data"].as_bytes().unwrap())
        .unwrap()
        .need;
    assert!(need.contains(&Change::from_bytes(first.clone()).unwrap().hash()));
    assert!(!relay.contains("notes").await.unwrap());

    let (whole, _) = with_changes(3);
    let (_, mut large) = with_blob(vec![7; 1000]);
    let deflated = large.bytes().to_vec();
    assert_eq!(deflated[8], 2);
    let chunks = vec![[whole.save(), deflated].concat(), first];
    client.send(carrying(&doc, chunks)).await;
    eventually(async || relay.contains("notes").await.unwrap()).await;
    let doc = relay.find("notes").await.unwrap();
    let count = async || doc.to_automerge().await.unwrap().get_changes(&[]).len();
    eventually(async || count().await == 9).await;
}

#[tokio::test]
async fn early_changes_are_stored_once_anyone_brings_what_they_depend_on() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let (mut early, mut other) = (StockClient::new(&url).await, StockClient::new(&url).await);
    let (doc, mut changes) = with_changes(2);
    early.send(carrying(&doc, changes.split_off(1))).await;
    early.next_of("request").await;
    other.send(carrying(&Automerge::new(), changes)).await;
    eventually(async || relay.contains("notes").await.unwrap()).await;
    doc_where(&relay.find("notes").await.unwrap(), |json| json["1"] == 1).await;
}

#[tokio::test]
async fn a_large_message_may_come_slowly_and_in_fragments() {
    let folder = Folder::new();
    let config = Config {
        heartbeat_timeout: std::time::Duration::from_secs(2),
        ..quick()
    };
    let relay = folder.open_with("relay", config).await;
    let url = relay.listen(any_port()).await.unwrap().url();
    let mut client = StockClient::new(&url).await;
    let (doc, change) = with_blob(random_bytes(1, 3 << 20));
    let bytes = carrying(&doc, vec![change.raw_bytes().into()]);
    let (start, rest) = bytes.split_at(7);
    let start = Frame::message(start.to_vec(), OpCode::Data(Data::Binary), false);
    client.socket.send(Ws::Frame(start)).await.unwrap();
    client
        .socket
        .send(Ws::Ping("between".into()))
        .await
        .unwrap();

    // One frame, which takes longer than a peer may be silent.
    let mut rest = Frame::message(rest.to_vec(), OpCode::Data(Data::Continue), true);
    rest.header_mut().mask = Some([1, 2, 3, 4]);
    let mut raw = Vec::new();
    rest.format(&mut raw).unwrap();
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(100));
    for part in raw.chunks(100_001) {
        pace.tick().await;
        client.socket.get_mut().write_all(part).await.unwrap();
    }
    client.next_of("sync").await;
    let stored = relay.find("notes").await.unwrap().to_automerge().await;
    assert_eq!(stored.unwrap().get_heads(), doc.get_heads());
}

#[tokio::test]
async fn a_client_that_reads_a_large_message_slowly_is_not_taken_for_silent() {
    let folder = Folder::new();
    let config = Config {
        heartbeat_timeout: std::time::Duration::from_secs(2),
        ..quick()
    };
    let relay = folder.open_with("relay", config).await;
    let address = relay.listen(any_port()).await.unwrap().address();
    let (plain, _) = with_blob(random_bytes(1, 3 << 20));
    relay.import("notes", &plain).await.unwrap();

    let slow = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}", slow.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = slow.accept().await?.0.into_split();
        let (from_relay, mut to_relay) = TcpStream::connect(address).await?.into_split();
        tokio::spawn(async move { copy(&mut from_client, &mut to_relay).await });
        let mut pace = tokio::time::interval(std::time::Duration::from_millis(100));
        let (mut from_relay, mut part) = (from_relay, vec![0; 64 << 10]);
        while let count @ 1.. = from_relay.read(&mut part).await? {
            pace.tick().await;
            to_client.write_all(&part[..count]).await?;
        }
        std::io::Result::Ok(())
    });
    let mut client = StockClient::new(&url).await;
    client.sync(&bare("notes")).await;
    client.round_trip().await;
    assert_eq!(relay.status().await.unwrap().peers, 1);
}

#[tokio::test]
async fn a_review_delays_or_refuses_a_stock_clients_changes() {
    let (folder, offers) = (Folder::new(), AtomicU32::new(0));
    let listen = any_port().review(move |_| match offers.fetch_add(1, Ordering::SeqCst) {
        0 | 1 => Review::Retry {
            reason: "not yet".into(),
            after: None,
        },
        2 => Review::Accept,
        _ => Review::Refuse("no more".into()),
    });
    let (relay, url) = folder.relay_with("relay", listen).await;
    let (mut client, id) = (StockClient::new(&url).await, bare("notes"));
    client.peer.put(&id, "kept", 1);
    client.sync(&id).await;

    client.peer.put(&id, "refused", 1);
    client.round_trip().await;
    assert!(!client.peer.is_level(&id));
    assert!(
        relay
            .status()
            .await
            .unwrap()
            .last_error
            .unwrap()
            .contains("no more")
    );
    let doc = relay.find("notes").await.unwrap();
    assert_eq!(json(&doc).await, serde_json::json!({"kept": 1}));

    doc.edit(|d| d.put("/read", 1)).await.unwrap();
    while client.peer.docs[&id].get(ROOT, "read").unwrap().is_none() {
        client.next().await;
    }
}

#[tokio::test]
async fn only_a_space_that_is_served_can_be_joined() {
    let folder = Folder::new();
    let listen = Listen::new("127.0.0.1:0").spaces(["default", "my work"]);
    let (relay, url) = folder.relay_with("relay", listen).await;
    for path in ["private", "~local", "a/b", "%ff"] {
        let client = StockClient::joining(&format!("{url}/{path}"), StockPeer::default()).await;
        assert!(client.error().await.contains("space"), "{path}");
    }
    push(&relay, "my work/notes", 0..1).await;
    let mut client = StockClient::new(&format!("{url}/my%20work/?token=x")).await;
    client.sync(&bare("my work/notes")).await;
}

#[tokio::test]
async fn a_damaged_document_is_unavailable_and_the_rest_syncs() {
    let folder = Folder::new();
    let relay = folder.open("relay").await;
    push(&relay, "notes", 0..1).await;
    close(relay).await;
    (folder
        .sql("relay")
        .execute("UPDATE log SET body = x'00'", []))
    .unwrap();
    let (relay, url) = folder.relay("relay").await;
    push(&relay, "sound", 0..1).await;
    let mut client = StockClient::new(&url).await;
    client.peer.open(&bare("notes"));
    client.next_of("doc-unavailable").await;
    client.sync(&bare("sound")).await;
    assert!(client.peer.docs[&bare("notes")].is_empty());
}

#[tokio::test]
async fn bad_stock_messages_end_their_connection_with_an_error() {
    let folder = Folder::new();
    let config = Config {
        change_bytes_max: 1 << 20,
        ..quick()
    };
    let relay = folder.open_with("relay", config).await;
    let url = relay.listen(any_port()).await.unwrap().url();
    let mut bystander = StockClient::new(&url).await;
    let (id, (doc, changes)) = (bare("notes"), with_changes(1));
    let mut flipped = changes[0].clone();
    *flipped.last_mut().unwrap() ^= 1;
    let bomb = with_blob(vec![0; 12 << 20]).1.bytes().to_vec();
    let filter = |bytes: &[u8]| {
        let data = [&[0x42, 0, 0, 1, 0, bytes.len() as u8], bytes, &[0]].concat();
        sync_message(&id, data)
    };
    let bundle = doc.bundle(doc.get_heads()).unwrap().bytes().to_vec();

    for (bad, reason) in [
        (vec![0xff; 9], "CBOR"),
        (
            [vec![0xa1, 0x61, b'x'], vec![0x81; 100_000]].concat(),
            "CBOR",
        ),
        (message("join", &[]), "out of order"),
        (message("sync", &[]), "document id"),
        (
            sync_message(&"1".repeat(100_000), vec![0x42]),
            "document id",
        ),
        (sync_message(&id, Vec::new()), "ends too early"),
        (
            sync_message(&id, vec![0x42, 0xff, 0xff, 0xff, 0x7f]),
            "ends too early",
        ),
        (filter(&[1, 0, 7]), "Bloom"),
        (filter(&[1, 8, 0xff, 0xff, 0xff, 0xff, 0x0f, 0xff]), "Bloom"),
        (filter(&[9, 10, 7, 0]), "Bloom"),
        (
            carrying(&doc, vec![changes[0].clone(), flipped]),
            "bad changes",
        ),
        (
            carrying(&doc, vec![changes[0][..30].into()]),
            "ends too early",
        ),
        (carrying(&doc, vec![bomb]), "more than 9437184 bytes"),
        (
            carrying(&doc, vec![doc.save(), doc.save()]),
            "whole document",
        ),
        (carrying(&doc, vec![bundle]), "unknown type"),
        (vec![0; 10 << 20], "over the limit"),
    ] {
        let mut client = StockClient::new(&url).await;
        client.send(bad).await;
        let given = client.error().await;
        assert!(given.contains(reason), "{given:?} is not {reason:?}");
    }

    // Changes whose dependencies never come are not held without bound.
    let mut client = StockClient::new(&url).await;
    let (mut orphans, _) = with_changes(1);
    for seed in 0..25 {
        let mut edit = orphans.transaction();
        edit.put(ROOT, "blob", random_bytes(seed, 900_000)).unwrap();
        edit.commit();
        let orphan = orphans.get_last_local_change().unwrap();
        client
            .send(carrying(&orphans, vec![orphan.raw_bytes().into()]))
            .await;
    }
    assert!(client.error().await.contains("cannot be stored yet"));
    // Nor are heads that no change ever has.
    let mut client = StockClient::new(&url).await;
    let heads = [
        &[0x42, 0x80, 0x80, 4][..],
        &random_bytes(1, 32 << 16),
        &[0, 0, 0],
    ]
    .concat();
    for name in 0..12 {
        client
            .send(sync_message(&bare(&name.to_string()), heads.clone()))
            .await;
    }
    assert!(client.error().await.contains("cannot be stored yet"));
    assert_eq!(relay.status().await.unwrap().documents, 0);

    // These are odd, and allowed.
    bystander.send(message("remote-heads-changed", &[])).await;
    bystander.send(message("from-the-future", &[])).await;
    bystander.send(sync_message("no16ByteId", vec![0x42])).await;
    let answer = bystander.next_of("doc-unavailable").await;
    assert_eq!(answer["documentId"], "no16ByteId".into());

    let (mut socket, _) = tokio_tungstenite::connect_async(&url).await.unwrap();
    let later = tidesync_testkit::stock::Cbor::Array(vec!["2".into()]);
    let join = message("join", &[("supportedProtocolVersions", later)]);
    socket.send(Ws::binary(join)).await.unwrap();
    let answer = soon(socket.next()).await.unwrap().unwrap().into_data();
    assert_eq!(
        tidesync_testkit::stock::fields(&answer)["type"],
        "error".into()
    );
}

#[tokio::test]
async fn a_stock_client_neither_revives_a_document_nor_joins_its_next_generation() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    push(&relay, "notes", 0..2).await;
    let (mut old, id) = (StockClient::new(&url).await, bare("notes"));
    old.sync(&id).await;
    relay.delete("notes").await.unwrap();
    old.next_of("doc-unavailable").await;
    old.peer.put(&id, "old", 1);
    let (history, heads) = (old.peer.docs[&id].clone(), old.peer.docs[&id].get_heads());
    let changes = history.get_changes(&[]);
    let changes: Vec<Vec<u8>> = changes.iter().map(|c| c.raw_bytes().into()).collect();
    old.send(carrying(&history, changes.clone())).await;
    old.round_trip().await;
    assert!(matches!(relay.find("notes").await, Err(Error::Deleted(_))));
    assert!(matches!(
        relay.import("notes", &history).await,
        Err(Error::Deleted(_))
    ));

    let doc = relay.recreate("notes").await.unwrap();
    push(&relay, "notes", 7..8).await;
    old.round_trip().await;
    let mut old = StockClient::with(&url, old.peer).await;
    old.peer.open(&id);
    old.next_of("doc-unavailable").await;
    assert_eq!(old.peer.docs[&id].get_heads(), heads);
    for chunks in [changes, vec![history.save()]] {
        let mut pushy = StockClient::new(&url).await;
        pushy.send(carrying(&history, chunks)).await;
        pushy.next_of("doc-unavailable").await;
    }
    let imported = relay.import("notes", &history).await;
    assert!(matches!(imported, Err(Error::NotImported { .. })));

    // A client of the new generation comes and goes as with any document.
    let mut new = StockClient::new(&url).await;
    new.sync(&id).await;
    new.peer.put(&id, "new", 1);
    push(&relay, "notes", 8..9).await;
    let mut new = StockClient::with(&url, new.peer).await;
    new.sync(&id).await;
    new.peer.put(&id, "imported", 1);
    relay.import("notes", &new.peer.docs[&id]).await.unwrap();
    let expected = serde_json::json!({"items": [7, 8], "new": 1, "imported": 1});
    assert_eq!(json(&doc).await, expected);
}

#[tokio::test]
async fn ephemeral_messages_reach_a_documents_followers_and_its_presence() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let presence = relay.doc("notes").await.unwrap().presence();
    let mut messages = presence.messages::<Vec<u8>>();
    let (mut a, mut b) = (StockClient::new(&url).await, StockClient::new(&url).await);
    a.sync(&bare("notes")).await;
    b.sync(&bare("notes")).await;
    let ephemeral = |sender: &str, count: u8, data: &[u8]| {
        let fields = [
            ("senderId", sender.into()),
            ("documentId", bare("notes").into()),
            ("sessionId", "session".into()),
            ("count", count.into()),
            ("data", data.into()),
        ];
        message("ephemeral", &fields)
    };
    a.send(ephemeral("an echo", 1, &[0x41, 1])).await;
    a.send(ephemeral("stock", 2, &[0xff])).await;
    a.send(ephemeral("stock", 3, &[0x41, 3])).await;
    let passed = b.next_of("ephemeral").await;
    assert_eq!(
        (&passed["count"], &passed["data"]),
        (&3.into(), &vec![0x41u8, 3].into())
    );
    assert_eq!(soon(messages.next()).await, Some(("stock".into(), vec![3])));

    // Neither hears of the other again, nor of its leaving, which is no message of an app's.
    drop(a);
    status_where(&relay, |status| status.peers == 1).await;
    presence.send(&4).unwrap();
    let passed = b.next_of("ephemeral").await;
    assert_eq!(
        (&passed["senderId"], &passed["data"]),
        (&presence.id().into(), &vec![4u8].into())
    );
}
