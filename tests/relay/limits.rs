//! Each limit, just under and just over.

use std::time::{Duration, Instant};

use futures::{SinkExt, StreamExt};
use tidesync::{
    Config, Error, Handlers, Limits, Quota, Reply,
    automerge::{Automerge, ROOT, transaction::Transactable},
};
use tidesync_doc::Batch;
use tidesync_queue::{RECORD_OVERHEAD, Store};
use tidesync_sync::wire::Outcome;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Message as Ws;

use super::*;
use crate::support::raw::RawPeer;

/// One change with so many operations, each of which puts these bytes.
fn change(ops: usize, bytes: &[u8]) -> Batch {
    let mut doc = Automerge::new();
    let mut edit = doc.transaction();
    (0..ops).for_each(|key| edit.put(ROOT, key.to_string(), bytes.to_vec()).unwrap());
    edit.commit();
    batch_of(&doc)
}

fn with_quota(quota: Quota) -> Listen {
    any_port().limits(Limits {
        quota,
        ..Limits::default()
    })
}

#[tokio::test]
async fn what_meets_a_limit_is_stored_and_one_more_is_refused_by_name() {
    type Set = fn(&mut Quota, &mut Config, u64);
    // Zeros, so that the change is far smaller on the wire than it is decompressed.
    let (first, second) = (change(3, &random_bytes(1, 500)), change(10, &[0; 5000]));
    let stored = |batch: &Batch| batch.pack().len() as u64 + RECORD_OVERHEAD;
    let bytes = stored(&first) + stored(&second);
    let table: [(Set, u64, &str, &str); 5] = [
        (
            |quota, _, n| quota.change_ops_max = n,
            10,
            "x",
            "a change would have 10 operations",
        ),
        (
            |quota, _, n| quota.document_ops_max = n,
            15,
            "x",
            "the document would have 15 operations",
        ),
        (
            |quota, _, n| quota.document_bytes_max = n,
            bytes,
            "x",
            "the document would have",
        ),
        // A space counts the checksum of what it holds.
        (
            |quota, _, n| quota.space_bytes_max = n,
            bytes + 4,
            "y",
            "the space would have",
        ),
        (
            |_, config, n| config.change_bytes_max = n as usize,
            second.size() as u64,
            "x",
            "the entry takes",
        ),
    ];
    for (set, needed, name, cause) in table {
        for limit in [needed, needed - 1] {
            let (folder, mut quota, mut config) = (Folder::new(), Quota::default(), quick());
            set(&mut quota, &mut config, limit);
            let relay = folder.open_with("relay", config).await;
            let mut peer =
                RawPeer::subscribed(&relay.listen(with_quota(quota)).await.unwrap().url()).await;
            assert_eq!(peer.offer(&doc("x"), &first).await, Outcome::Stored);
            match peer.offer(&doc(name), &second).await {
                Outcome::Stored => assert_eq!(limit, needed, "{cause}"),
                Outcome::Refused(why) => assert!(
                    limit < needed && why.contains(cause) && why.contains(&limit.to_string()),
                    "{why}"
                ),
                other => panic!("{other:?}"),
            }
            assert_eq!(
                peer.offer(&doc("x"), &first).await,
                Outcome::Stored,
                "a repeat takes no room"
            );
        }
    }
}

#[tokio::test]
async fn a_full_space_stays_full_after_a_restart_and_has_room_after_a_deletion() {
    let (folder, quota) = (
        Folder::new(),
        Quota {
            space_bytes_max: 50_000,
            ..Quota::default()
        },
    );
    let a = folder.open("a").await;
    let fill = async |name: &str| {
        let (doc, bytes) = (
            a.doc(name).await.unwrap(),
            random_bytes(name.len() as u64, 30_000),
        );
        doc.edit(|d| d.put("/blob", bytes)).await.unwrap()
    };
    let (relay, url) = folder.relay_with("relay", with_quota(quota)).await;
    a.connect(Dial::new(url).spaces(["default", "other"]))
        .unwrap();
    soon(fill("x").await.delivered()).await.unwrap();
    relay.close(Duration::from_secs(60)).await.unwrap();

    let (_relay, url) = folder.relay_with("relay", with_quota(quota)).await;
    a.connect(Dial::new(url).spaces(["default", "other"]))
        .unwrap();
    let late = fill("yy").await;
    assert!(
        matches!(soon(late.delivered()).await, Err(Error::Refused(why)) if why.contains("the space"))
    );
    soon(fill("other/z").await.delivered()).await.unwrap();
    soon(a.delete("x").await.unwrap().delivered())
        .await
        .unwrap();
    a.retry(a.dead_letters().await.unwrap()[0].key)
        .await
        .unwrap();
    soon(late.delivered()).await.unwrap();
}

#[tokio::test]
async fn a_spaces_count_follows_folding_compaction_and_deletion() {
    let folder = Folder::new();
    let ((relay, url), a) = (folder.relay("relay").await, folder.open("a").await);
    sync(&a, &url).await;
    push(&a, "x", 0..700).await;
    soon(push(&a, "y", 0..300).await.delivered()).await.unwrap();
    soon(a.delete("y").await.unwrap().delivered())
        .await
        .unwrap();
    soon(relay.compact()).await.unwrap();
    let store = Store::open_to_read(&folder.db("relay")).unwrap();
    let space = store.space("default").unwrap().unwrap();
    let rows = store.documents_after(space, None, 10).unwrap();
    let counted = rows
        .iter()
        .map(|row| store.document_bytes(space, row.key).unwrap());
    assert_eq!(store.space_bytes(space).unwrap(), counted.sum::<u64>());
    assert_eq!(folder.count("relay", "SELECT count(*) FROM snapshots"), 1);
}

#[tokio::test]
async fn one_connection_too_many_is_turned_away_until_another_leaves() {
    let folder = Folder::new();
    let limits = Limits {
        connections_max: 2,
        ..Limits::default()
    };
    let (_relay, url) = folder.relay_with("relay", any_port().limits(limits)).await;
    let (first, _second) = (
        RawPeer::subscribed(&url).await,
        RawPeer::subscribed(&url).await,
    );
    let a = folder.open("a").await;
    let receipt = push(&a, "x", [1]).await;
    a.connect(&url).unwrap();
    status_where(&a, |s| {
        s.last_error.as_ref().is_some_and(|e| e.contains("503"))
    })
    .await;
    drop(first);
    soon(receipt.delivered()).await.unwrap();
}

#[tokio::test]
async fn a_handshake_that_stalls_is_ended_and_one_that_does_not_outlives_the_limit() {
    let (folder, limit) = (Folder::new(), Duration::from_secs(2));
    let relay = folder
        .open_with(
            "relay",
            Config {
                handshake_timeout: limit,
                ..quick()
            },
        )
        .await;
    let listener = relay.listen(any_port()).await.unwrap();
    let (mut prompt, began) = (RawPeer::subscribed(&listener.url()).await, Instant::now());
    let mut mute = tokio::net::TcpStream::connect(listener.address())
        .await
        .unwrap();
    let reason = RawPeer::connect(&listener.url()).await.close_reason().await;
    assert!(
        reason.contains("too long") && began.elapsed() >= limit,
        "{reason}"
    );
    let _ = soon(mute.read_to_end(&mut Vec::new())).await;
    assert_eq!(
        prompt.offer(&doc("x"), &change(1, b"")).await,
        Outcome::Stored
    );
}

#[tokio::test]
async fn a_flood_is_read_at_the_rate_and_holds_no_one_else_up() {
    let folder = Folder::new();
    let limits = Limits {
        messages_per_second: 100,
        ..Limits::default()
    };
    let (_relay, url) = folder.relay_with("relay", any_port().limits(limits)).await;
    let began = Instant::now();
    let (mut sink, mut stream) = RawPeer::subscribed(&url).await.socket.split();
    // Ten minutes' worth, which fits in the sockets' buffers.
    tokio::spawn(async move {
        for number in 0..60_000u32 {
            let _ = sink
                .send(Ws::Ping(number.to_be_bytes().to_vec().into()))
                .await;
        }
        std::future::pending::<()>().await;
    });
    let mut answered = 0;
    while answered < 200 {
        if let Ws::Pong(number) = soon(stream.next()).await.unwrap().unwrap() {
            answered = u32::from_be_bytes((*number).try_into().unwrap());
            let allowed = 100.0 * (1.0 + began.elapsed().as_secs_f64());
            assert!(f64::from(answered) <= allowed + 1.0, "{answered} were read");
        }
    }
    let a = folder.synced("a", &url).await;
    soon(push(&a, "x", 0..5).await.delivered()).await.unwrap();
}

#[tokio::test]
async fn pings_keep_neither_an_unfinished_frame_nor_a_peer_that_does_not_read() {
    let folder = Folder::new();
    let relay = folder
        .open_with(
            "relay",
            Config {
                heartbeat_timeout: Duration::from_secs(1),
                ..quick()
            },
        )
        .await;
    let url = relay.listen(any_port()).await.unwrap().url();
    let ping_until_cut_off = async |mut peer: RawPeer| {
        eventually(async || {
            peer.socket
                .send(Ws::Ping(Default::default()))
                .await
                .is_err()
        })
        .await;
    };
    let mut peer = RawPeer::subscribed(&url).await;
    peer.socket.send(Ws::binary(vec![1; 100])).await.unwrap();
    ping_until_cut_off(peer).await;

    let (doc, bytes) = (relay.doc("x").await.unwrap(), random_bytes(1, 20 << 20));
    doc.edit(|d| d.put("/blob", bytes)).await.unwrap();
    ping_until_cut_off(RawPeer::subscribed(&url).await).await;
}

#[tokio::test]
async fn a_body_that_trickles_is_ended_and_a_steady_one_outlives_the_limit() {
    let (folder, limit) = (Folder::new(), Duration::from_secs(2));
    let config = Config {
        heartbeat_timeout: limit,
        ..quick()
    };
    let relay = folder.open_with("relay", config).await;
    let handlers = Handlers::default().on("job", |_, _| Reply::json(&()));
    let listener = relay.listen(any_port().handlers(handlers)).await.unwrap();
    // Never silent for long, and twice the limit in all.
    let post_in_parts_of = async |bytes: usize| {
        let stream = tokio::net::TcpStream::connect(listener.address());
        let (mut reader, mut writer) = stream.await.unwrap().into_split();
        let (parts, mut status) = (40, [0; 12]);
        let head = format!(
            "POST /job HTTP/1.1\r\nidempotency-key: {bytes}\r\ncontent-length: {}\r\n\r\n",
            parts * bytes
        );
        writer.write_all(head.as_bytes()).await.unwrap();
        let send = async {
            let mut ticks = tokio::time::interval(limit / 20);
            for _ in 0..parts {
                ticks.tick().await;
                let _ = writer.write_all(&vec![0; bytes]).await;
            }
        };
        let ((), read) = soon(async { tokio::join!(send, reader.read_exact(&mut status)) }).await;
        read.unwrap();
        String::from_utf8_lossy(&status[9..]).into_owned()
    };
    let (trickle, steady) = tokio::join!(post_in_parts_of(1), post_in_parts_of(32 << 10));
    assert_eq!((&*trickle, &*steady), ("408", "200"));
}
