//! Documents through the library: names, text, events, compaction and eviction.

use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use tidesync::{
    Action, Change, Config, DocError, Error, Origin,
    automerge::{
        ROOT,
        transaction::{CommitOptions, Transactable},
    },
};
use tidesync_doc::Batch;
use tidesync_sync::wire::Content;

use crate::support::{
    proxy::{Proxy, Way},
    raw::RawPeer,
    *,
};

#[tokio::test]
async fn documents_are_created_listed_and_opened_by_name_or_id() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let a = folder.open("a").await;
    let (named, unnamed) = (
        a.doc("notes").await.unwrap(),
        a.create("default").await.unwrap(),
    );
    unnamed.edit(|d| d.put("/n", 1)).await.unwrap();
    a.doc("work/notes").await.unwrap();
    // A device that knows only the id creates the same document.
    let b = folder.open("b").await;
    push(&b, &named.id().id().to_string(), [7]).await;
    sync(&a, &url).await;
    sync(&b, &url).await;

    let listed: Vec<_> = b
        .list("default")
        .await
        .unwrap()
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(listed, ["notes".to_owned(), unnamed.id().to_string()]);
    assert_eq!(
        json(&b.find(&listed[1]).await.unwrap()).await,
        json!({"n": 1})
    );
    doc_where(&named, |json| json["items"] == json!([7])).await;
    assert_eq!(a.list("work").await.unwrap().len(), 1);
    assert!(matches!(a.doc("a/b/c").await, Err(Error::Name(_))));
}

#[tokio::test]
async fn one_name_and_its_containers_created_apart_are_one() {
    let folder = Folder::new();
    let (a, url) = folder.relay("a").await;
    let b = folder.open("b").await;
    for (replica, name, first) in [(&a, "a", 0), (&b, "b", 2)] {
        let doc = replica.doc("shopping").await.unwrap();
        doc.edit(|d| d.put("", json!({"items": [], "settings": {name: true}})))
            .await
            .unwrap();
        push(replica, "shopping", first..first + 2).await;
    }
    sync(&b, &url).await;
    assert_converged(&[&a, &b], "shopping").await;
    assert_eq!(sorted(items(&a, "shopping").await), [0, 1, 2, 3]);
    assert_eq!(
        json(&b.doc("shopping").await.unwrap()).await["settings"],
        json!({"a": true, "b": true})
    );
    assert_eq!(a.status().await.unwrap().documents, 1);
}

#[tokio::test]
async fn s24_text_offsets_count_code_points() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let a = folder.open("a").await;
    a.doc("text")
        .await
        .unwrap()
        .edit(|d| d.splice("/body", 0, 0, "a😀é🇳🇿z"))
        .await
        .unwrap();
    sync(&a, &url).await;
    close(folder.synced("b", &url).await).await;
    close(a).await;

    for (name, (position, delete, text)) in [("a", (2, 0, "!")), ("b", (5, 1, ""))] {
        let replica = folder.open(name).await;
        let doc = replica.doc("text").await.unwrap();
        doc.edit(|d| d.splice("/body", position, delete, text))
            .await
            .unwrap();
        sync(&replica, &url).await;
        close(replica).await;
    }
    let (a, b) = (folder.synced("a", &url).await, folder.open("b").await);
    assert_converged(&[&a, &b], "text").await;
    let doc = b.doc("text").await.unwrap();
    assert_eq!(doc.text("/body").await.unwrap(), "a😀!é🇳🇿");

    let past_the_end = doc
        .edit(|d| d.splice("/body", 7, 0, "x"))
        .await
        .unwrap_err();
    assert!(matches!(
        past_the_end,
        Error::Doc(DocError::OutOfRange {
            position: 7,
            length: 6,
            ..
        })
    ));
    assert_eq!(b.outbox(9).await.unwrap(), []);
}

#[tokio::test]
async fn s25_a_later_write_wins_whatever_the_clocks_say() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let b = folder.synced("b", &url).await;
    let doc = b.doc("notes").await.unwrap();
    soon(push(&b, "notes", [0]).await.delivered())
        .await
        .unwrap();
    let mut a = doc.read(|view| Ok(view.automerge().fork())).await.unwrap();
    let mut tx = a.transaction();
    tx.put(ROOT, "title", "A's").unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    tx.commit_with(CommitOptions::default().with_time(now + 3600));
    let change = Batch::from_chunks(a.get_last_local_change().unwrap().raw_bytes()).unwrap();
    RawPeer::subscribed(&url)
        .await
        .offer(doc.id(), &change)
        .await;

    doc_where(&doc, |json| json["title"] == "A's").await;
    doc.edit(|d| d.put("/title", "B's")).await.unwrap();
    assert_converged(&[&b, &relay], "notes").await;
    assert_eq!(json(&doc).await["title"], "B's");
}

#[tokio::test]
async fn a_failed_edit_leaves_no_trace_even_after_creating_a_container() {
    let folder = Folder::new();
    let a = folder.open("a").await;
    let doc = a.doc("notes").await.unwrap();
    let earlier = doc.edit_pipelined(|d| d.put("/kept", 1)).await.unwrap();
    let failed = doc
        .edit(|d| {
            d.splice("/body", 0, 0, "x")
                .and_then(|()| d.delete("/gone"))
        })
        .await;
    assert_eq!(
        failed.unwrap_err(),
        DocError::Missing("/gone".into()).into()
    );
    let panicking = doc.clone();
    let panicked = tokio::spawn(async move {
        panicking
            .edit(|d| d.put("/n", 1).map(|()| panic!("the app's own")))
            .await
    });
    assert!(panicked.await.is_err());

    earlier.saved().await.unwrap();
    assert_eq!(
        (json(&doc).await, a.status().await.unwrap().pending),
        (json!({"kept": 1}), 1)
    );
}

#[tokio::test]
async fn changes_stream_with_their_origin_and_a_slow_listener_is_told() {
    let folder = Folder::new();
    let (a, url) = folder.relay("a").await;
    let doc = a.doc("notes").await.unwrap();
    let mut changes = doc.changes();
    doc.edit(|d| d.put("/here", 1)).await.unwrap();
    let b = folder.synced("b", &url).await;
    b.doc("notes")
        .await
        .unwrap()
        .edit(|d| d.put("/there", 2))
        .await
        .unwrap();
    for (from, path, value) in [(Origin::Local, "/here", 1), (Origin::Remote, "/there", 2)] {
        let Some(Change::Patched { origin, patches }) = soon(changes.next()).await else {
            panic!()
        };
        assert_eq!(
            (origin, &*patches[0].path, &patches[0].action),
            (from, path, &Action::Put(value.into()))
        );
    }
    for number in 0..1000 {
        doc.edit_pipelined(|d| d.put("/here", number))
            .await
            .unwrap();
    }
    assert_eq!(changes.next().await, Some(Change::Reset));
    close(a).await;
    assert_eq!(soon(changes.next()).await, None);
}

#[tokio::test]
async fn after_compaction_fresh_old_and_recent_cursors_all_catch_up() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.synced("a", &url).await;
    soon(push(&a, "notes", 0..10).await.delivered())
        .await
        .unwrap();
    close(folder.synced("old", &url).await).await;
    soon(push(&a, "notes", 10..995).await.delivered())
        .await
        .unwrap();
    close(folder.synced("recent", &url).await).await;
    soon(push(&a, "notes", 995..1000).await.delivered())
        .await
        .unwrap();
    relay.compact().await.unwrap();
    close(relay).await;
    assert!(folder.count("relay", "SELECT count(*) FROM log") < 30);

    // The old device's edit depends on a change that is now deep inside the snapshot.
    let old = folder.open("old").await;
    push(&old, "notes", [1000]).await;
    close(old).await;
    let (_relay, url) = folder.relay("relay").await;
    for (name, gets_snapshot, count) in [
        ("recent", false, 1000),
        ("fresh", true, 1000),
        ("old", true, 1001),
    ] {
        let proxy = Proxy::to(&url).await;
        let replica = folder.synced(name, &proxy.url).await;
        assert_eq!(
            sorted(items(&replica, "notes").await),
            Vec::from_iter(0..count)
        );
        let seen = proxy.seen();
        let snapshot = Content::Snapshot(Some("notes".into()));
        assert_eq!(
            seen.entries(Way::ToDialler)[0].1.content == snapshot,
            gets_snapshot,
            "{name}"
        );
    }
    assert_eq!(
        items(&folder.synced("a2", &url).await, "notes").await.len(),
        1001
    );
}

#[tokio::test]
async fn idle_documents_leave_memory_and_held_ones_stay() {
    let folder = Folder::new();
    let a = folder
        .open_with(
            "a",
            Config {
                keep_loaded: Duration::from_millis(50),
                ..quick()
            },
        )
        .await;
    let held = a.doc("held").await.unwrap();
    for number in 0..100 {
        push(&a, &format!("doc-{number}"), [number]).await;
        assert!(a.loaded_documents() <= 34);
    }
    eventually(async || a.loaded_documents() == 1).await;
    push(&a, "held", [1]).await;
    assert_eq!(
        (json(&held).await, items(&a, "doc-3").await),
        (json!({"items": [1]}), vec![3])
    );
}
