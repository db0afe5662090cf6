//! Change events for a path and for a space.

use futures::{FutureExt, Stream, StreamExt};
use tidesync::{Action, Change, Origin, Patch, SpaceChange};

use crate::support::*;

fn put(origin: Origin, path: &str, value: i64) -> Change {
    let (path, action) = (path.to_owned(), Action::Put(value.into()));
    let patches = [Patch { path, action }].into();
    Change::Patched { origin, patches }
}

async fn next(changes: &mut (impl Stream<Item = SpaceChange> + Unpin)) -> (String, Change) {
    match soon(changes.next()).await.unwrap() {
        SpaceChange::Document { doc, change } => (doc.to_string(), change),
        SpaceChange::Reset => panic!("the listener lagged"),
    }
}

#[tokio::test]
async fn a_path_s_listener_hears_only_of_that_path() {
    let folder = Folder::new();
    let doc = folder.open("a").await.doc("d").await.unwrap();
    assert!(doc.changes_at("no pointer").is_err());
    let mut changes = doc.changes_at("/mine").unwrap();
    doc.edit(|d| d.put("/other", 1)).await.unwrap();
    (doc.edit(|d| d.put("/other", 2).and(d.put("/mine", 3)))
        .await)
        .unwrap();
    assert_eq!(changes.next().await, Some(put(Origin::Local, "/mine", 3)));
    assert_eq!(changes.next().now_or_never(), None);
}

#[tokio::test]
async fn a_space_s_listener_hears_of_documents_that_are_not_loaded() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let writer = folder.synced("writer", &url).await;
    let doc = writer.doc("d").await.unwrap();
    let write = async |path: &str, n: i64| {
        let receipt = doc.edit(|d| d.put(path, n)).await.unwrap();
        soon(receipt.delivered()).await.unwrap();
    };
    write("/earlier", 0).await;
    let mut changes = relay.changes("default").await.unwrap();
    write("/m", 1).await;
    write("/n", 2).await;
    assert_eq!(relay.loaded_documents(), 0, "only taking a change loads");
    let (name, Change::Patched { origin, patches }) = next(&mut changes).await else {
        panic!("it has no patches")
    };
    let paths: Vec<_> = patches.iter().map(|patch| &*patch.path).collect();
    assert_eq!(
        (&*name, origin, paths),
        ("d", Origin::Remote, vec!["/m", "/n"])
    );

    write("/n", 3).await;
    assert_eq!(next(&mut changes).await.1, put(Origin::Remote, "/n", 3));
    for name in ["elsewhere/d", "own"] {
        let doc = relay.doc(name).await.unwrap();
        doc.edit(|d| d.put("/n", 4)).await.unwrap();
    }
    assert_eq!(
        next(&mut changes).await,
        ("own".into(), put(Origin::Local, "/n", 4))
    );
    close(relay).await;
    assert_eq!(soon(changes.next()).await, None);
}

#[tokio::test]
async fn each_change_is_told_once_while_documents_come_and_go() {
    const DOCUMENTS: usize = 50;
    const ROUNDS: usize = 6;
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let writer = folder.synced("writer", &url).await;
    let mut changes = relay.changes("default").await.unwrap();
    let write = async {
        for name in (0..DOCUMENTS).cycle().take(DOCUMENTS * ROUNDS) {
            let doc = writer.doc(name).await.unwrap();
            doc.edit(|d| d.push("/items", 1)).await.unwrap();
        }
        writer
            .doc("end")
            .await
            .unwrap()
            .edit(|d| d.put("/n", 1))
            .await
            .unwrap();
    };
    let listen = async {
        let (mut counts, mut has_ended) = (vec![0; DOCUMENTS], false);
        while !has_ended || counts.iter().any(|count| *count < ROUNDS) {
            let (name, Change::Patched { patches, .. }) = next(&mut changes).await else {
                panic!("a document was reset")
            };
            has_ended |= name == "end";
            for patch in patches.iter() {
                if let Action::Insert { index, values } = &patch.action {
                    let count = &mut counts[name.parse::<usize>().unwrap()];
                    assert_eq!(*index, *count, "{name}");
                    *count += values.len();
                }
            }
        }
        counts
    };
    assert_eq!(tokio::join!(write, listen).1, [ROUNDS; DOCUMENTS]);
}

#[tokio::test]
async fn a_space_s_listener_that_lags_is_told_so_and_goes_on() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let mut changes = relay.changes("default").await.unwrap();
    let doc = relay.doc("busy").await.unwrap();
    for n in 0..5000 {
        (doc.edit_pipelined(|d| d.put(&format!("/{n}"), n)).await).unwrap();
    }
    assert_eq!(soon(changes.next()).await, Some(SpaceChange::Reset));
    doc.edit(|d| d.put("/n", 1)).await.unwrap();
    assert_eq!(next(&mut changes).await.1, put(Origin::Local, "/n", 1));

    let writer = folder.open("writer").await;
    for name in 0..4100 {
        writer.doc(name).await.unwrap();
    }
    sync(&writer, &url).await;
    assert_eq!(soon(changes.next()).await, Some(SpaceChange::Reset));
}

#[tokio::test]
async fn a_document_that_arrives_whole_or_is_deleted_is_reset() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let writer = folder.open("writer").await;
    let doc = writer.doc("d").await.unwrap();
    for position in 0..20_000 {
        let typing = doc.edit_pipelined(|d| d.splice("/t", position, 0, "x"));
        typing.await.unwrap();
    }
    writer.compact().await.unwrap();
    sync(&writer, &url).await;
    close(writer).await;
    relay.compact().await.unwrap();

    let fresh = folder.open("fresh").await;
    let mut changes = fresh.changes("default").await.unwrap();
    sync(&fresh, &url).await;
    assert_eq!(next(&mut changes).await, ("d".into(), Change::Reset));
    relay.delete("d").await.unwrap();
    assert_eq!(next(&mut changes).await, ("d".into(), Change::Reset));
    assert!(!fresh.contains("d").await.unwrap());
}

/// As in a `select!` loop whose other branch reads the document.
#[tokio::test]
async fn a_watcher_that_is_not_being_polled_does_not_keep_the_document_locked() {
    let folder = Folder::new();
    let doc = folder.open("a").await.doc("d").await.unwrap();
    let mut values = doc.watch::<Option<i64>>("/n");
    eventually(async || {
        let polled = doc.read(|_| Ok(values.next().now_or_never()));
        polled.await.unwrap().is_some()
    })
    .await;
}
