//! A malformed, oversized or out-of-order message closes its connection with a reason, stores
//! nothing, and harms no one else.

use futures::SinkExt;
use tidesync::{Config, DocRef, Uuid};
use tidesync_doc::genesis;
use tidesync_sync::wire::{Content, Entry, Message, Outcome};
use tokio_tungstenite::tungstenite::Message as Ws;

use crate::support::{
    raw::{RawPeer, entry, frame},
    *,
};

#[tokio::test]
async fn bad_messages_close_their_connection_with_a_reason() {
    let folder = Folder::new();
    let relay = folder
        .open_with(
            "relay",
            Config {
                change_bytes_max: 1 << 20,
                ..quick()
            },
        )
        .await;
    let url = relay.listen(any_port()).await.unwrap().url();
    let bystander = folder.synced("a", &url).await;
    let doc: DocRef = "notes".parse().unwrap();
    let good = entry(&doc, &genesis(&doc, 0));
    let framed = |entry| frame(&Message::Entry(entry));
    let mut damaged = good.payload.to_vec();
    damaged[0] ^= 1;
    // A stream that claims to decompress to 2 GiB.
    let bomb = vec![0, 0, 0, 0, 0x81, 0x80, 0x80, 0x80, 0x10, 1, 0];
    let report = |pos| {
        frame(&Message::Report {
            channel: 0,
            pos,
            except: Vec::new(),
        })
    };

    for (bad, reason) in [
        (vec![0xff; 40], "malformed"),
        (framed(good.clone())[..50].to_vec(), "malformed"),
        ([framed(good.clone()), vec![0xff]].concat(), "malformed"),
        (
            framed(Entry {
                payload: damaged.into(),
                ..good.clone()
            }),
            "checksum",
        ),
        (
            framed(Entry {
                payload: bomb.into(),
                ..good.clone()
            }),
            "more than 9437184 bytes",
        ),
        (
            framed(Entry {
                content: Content::Snapshot(None),
                ..good.clone()
            }),
            "bad changes",
        ),
        (
            framed(Entry {
                payload: vec![0; 10 << 20].into(),
                ..good.clone()
            }),
            "over the limit",
        ),
        (report(0).repeat(5000), "4096 messages"),
        (
            framed(Entry {
                channel: 1,
                ..good.clone()
            }),
            "not subscribed",
        ),
        (report(99), "ahead of what was sent"),
        (
            frame(&Message::Answer {
                key: Uuid::nil(),
                outcome: Outcome::Stored,
            }),
            "out of order",
        ),
    ] {
        let mut peer = RawPeer::subscribed(&url).await;
        peer.send_frame(&bad).await;
        let given = peer.close_reason().await;
        assert!(given.contains(reason), "{given:?} is not {reason:?}");
    }
    for (bad, reason) in [
        (Ws::text("hello"), "not binary"),
        (Ws::binary(vec![0; 1 << 20]), "too long"),
        (Ws::binary(framed(good.clone())), "handshake"),
    ] {
        let mut peer = RawPeer::connect(&url).await;
        peer.socket.send(bad).await.unwrap();
        let given = peer.close_reason().await;
        assert!(given.contains(reason), "{given:?} is not {reason:?}");
    }

    assert_eq!(relay.status().await.unwrap().documents, 0);
    assert!(bystander.status().await.unwrap().synced);
    assert_eq!(
        RawPeer::subscribed(&url)
            .await
            .offer(&doc, &genesis(&doc, 0))
            .await,
        Outcome::Stored
    );
}

#[tokio::test]
async fn a_change_with_an_unknown_dependency_is_not_stored() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.open("a").await;
    push(&a, "notes", 0..2).await;
    let doc = a.doc("notes").await.unwrap();
    let last = doc
        .read(|view| Ok(view.automerge().get_last_local_change()))
        .await;
    let batch = tidesync_doc::Batch::from_chunks(last.unwrap().unwrap().raw_bytes()).unwrap();
    let outcome = RawPeer::subscribed(&url)
        .await
        .offer(doc.id(), &batch)
        .await;
    assert_eq!(outcome, Outcome::Missing(Default::default()));
    assert!(!relay.contains("notes").await.unwrap());
}
