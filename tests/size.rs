//! Large edits, many documents and long histories.

use futures::future::join_all;
use tidesync::{Config, DocError, Error, Reader, Replica, Value};
use tidesync_sync::wire::Message;

use crate::support::{
    proxy::{Proxy, Way},
    *,
};

async fn create_many(replica: &Replica, numbers: std::ops::Range<u64>, bytes: usize) {
    let create = async |number| {
        let doc = replica.doc(format!("doc-{number}")).await.unwrap();
        doc.edit(|d| d.put("/data", random_bytes(number, bytes)))
            .await
            .unwrap();
    };
    join_all(numbers.map(create)).await;
}

#[tokio::test]
async fn s15_a_heavy_backlog_is_cut_by_bytes() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let (a, proxy) = (folder.open("a").await, Proxy::to(&url).await);
    let doc = a.doc("photos").await.unwrap();
    let photo = |seed| random_bytes(seed, 300 << 10);
    for seed in 0..100 {
        doc.edit_pipelined(|d| d.push("/items", photo(seed)))
            .await
            .unwrap();
    }
    sync(&a, &proxy.url).await;
    let b = folder.synced("b", &proxy.url).await;

    let expected = Value::List((0..100).map(|seed| photo(seed).into()).collect());
    assert!(b.find("photos").await.unwrap().get("/items").await.unwrap() == Some(expected));
    let seen = proxy.seen();
    assert!(seen.largest_message <= 1 << 20);
    assert!(
        seen.entries(Way::ToListener)
            .iter()
            .all(|(_, entry)| entry.payload.len() <= 1 << 20)
    );
}

#[tokio::test]
async fn s16_a_large_edit_travels_in_pieces_or_is_refused_with_its_size() {
    let folder = Folder::new();
    let limited = |change_bytes_max| Config {
        change_bytes_max,
        ..quick()
    };
    let large = random_bytes(1, 3 << 20);
    for (name, limit) in [("roomy", 64 << 20), ("strict", 1 << 20)] {
        let relay = folder.open_with(name, limited(limit)).await;
        let proxy = Proxy::to(&relay.listen(any_port()).await.unwrap().url()).await;
        let a = folder.open(&format!("to-{name}")).await;
        let receipt = a
            .doc("x")
            .await
            .unwrap()
            .edit(|d| d.put("/data", &large[..]))
            .await
            .unwrap();
        a.connect(&proxy.url).unwrap();
        soon(push(&a, "y", [1]).await.delivered()).await.unwrap();
        match (name, soon(receipt.delivered()).await) {
            ("roomy", Ok(())) => {
                let stored = relay.find("x").await.unwrap().get("/data").await.unwrap();
                assert!(stored == Some(large.clone().into()));
            }
            ("strict", Err(Error::Refused(reason))) => {
                assert!(
                    reason.contains("takes 3145") && reason.contains("1048576"),
                    "{reason}"
                );
            }
            other => panic!("{other:?}"),
        }
        let seen = proxy.seen();
        assert!(seen.connections == 1 && seen.largest_message <= 1 << 20);
    }

    let a = folder.open_with("a", limited(1 << 20)).await;
    let doc = a.doc("x").await.unwrap();
    let refused = doc.edit(|d| d.put("/data", large)).await.unwrap_err();
    assert!(matches!(
        refused,
        Error::Doc(DocError::TooLarge {
            size: 3_145_728..,
            limit: 1_048_576
        })
    ));
    doc.edit(|d| d.put("/small", 1)).await.unwrap();
    assert_eq!(
        (
            json(&doc).await.to_string(),
            a.status().await.unwrap().pending
        ),
        (r#"{"small":1}"#.into(), 1)
    );
}

fn resident_kib(process: &cli::Process) -> u64 {
    let status = format!("/proc/{}/status", process.child.id().unwrap());
    let status = std::fs::read_to_string(status).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.unwrap().replace("kB", "").trim().parse().unwrap()
}

#[tokio::test]
async fn a_connection_keeps_no_room_for_the_backlog_that_it_was_sent() {
    let folder = Folder::new();
    let (relay, url) = folder.serve("relay").await;
    let a = folder.open("a").await;
    create_many(&a, 0..1, 60_000).await;
    sync(&a, &url).await;
    let (mut readers, mut resident) = (Vec::new(), Vec::new());
    for _ in 0..150 {
        let mut reader = raw::RawPeer::subscribed(&url).await;
        let is_large =
            |reply: &Message| matches!(reply, Message::Entry(it) if it.payload.len() > 60_000);
        assert!(reader.exchange(&[]).await.iter().any(is_large));
        readers.push(reader);
        resident.push(resident_kib(&relay));
    }
    let each = resident[149].saturating_sub(resident[49]) / 100;
    assert!(each < 50, "a connection holds {each} KiB");
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn s17_relay_memory_does_not_grow_with_documents() {
    let folder = Folder::new();
    let (relay, url) = folder.serve("relay").await;
    let (a, mut early) = (folder.open("a").await, 0);
    for round in 0..100 {
        create_many(&a, round * 100..(round + 1) * 100, 10 << 10).await;
        let remote = a.connect(&url).unwrap();
        soon(remote.synced()).await.unwrap();
        remote.disconnect();
        if round == 19 {
            early = resident_kib(&relay);
        }
    }
    assert!(
        resident_kib(&relay) * 2 < early * 3,
        "{early} KiB became {}",
        resident_kib(&relay)
    );
    let b = folder.open("b").await;
    b.connect(&url).unwrap();
    let first = soon(b.find("doc-0"))
        .await
        .unwrap()
        .get("/data")
        .await
        .unwrap();
    assert!(first == Some(random_bytes(0, 10 << 10).into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn s18_catching_up_touches_only_what_changed() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let a = folder.open("a").await;
    create_many(&a, 0..5000, 10).await;
    sync(&a, &url).await;
    close(a).await;
    let b = folder.synced("b", &url).await;
    for name in ["doc-0", "doc-77", "doc-4999"] {
        soon(push(&b, name, [1]).await.delivered()).await.unwrap();
    }

    let proxy = Proxy::to(&url).await;
    let a = folder.synced("a", &proxy.url).await;
    let seen = proxy.seen();
    assert_eq!(
        (
            seen.entries(Way::ToDialler).len(),
            seen.entries(Way::ToListener).len()
        ),
        (3, 0)
    );
    assert_eq!(
        (a.loaded_documents(), items(&a, "doc-77").await),
        (0, vec![1])
    );
}

/// The benchmark times the opening. This checks what makes it quick: little but a snapshot.
#[tokio::test(flavor = "multi_thread")]
async fn s19_a_long_history_is_stored_as_one_snapshot() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.synced("a", &url).await;
    let doc = a.doc("long").await.unwrap();
    for length in 0..50_000 {
        doc.edit_pipelined(|d| d.splice("/body", length, 0, "x"))
            .await
            .unwrap();
    }
    for (name, replica) in [("a", a), ("relay", relay)] {
        assert_eq!(
            soon(replica.close(std::time::Duration::MAX))
                .await
                .unwrap()
                .pending,
            0
        );
        let tail = "SELECT total(work) FROM log WHERE place & 0xffffffffff > (SELECT covers FROM snapshots)";
        assert!(folder.count(name, &format!("SELECT CAST(({tail}) AS INTEGER)")) <= 2000);
        assert!(folder.db(name).metadata().unwrap().len() < 150_000);
        let length = Reader::open(folder.db(name))
            .unwrap()
            .read(doc.id(), |view| view.length("/body"));
        assert_eq!(length, Ok(50_000));
    }
}
