//! Typed documents, text units and undo, through real replicas.

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tidesync::{Config, Counter, DocError, Error, Text, TextUnit};

use crate::support::*;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Note {
    body: Text,
    views: Counter,
}

#[tokio::test]
async fn a_watcher_sees_each_side_s_updates_and_outlasts_a_mismatch() {
    let folder = Folder::new();
    let (a, url) = folder.relay("a").await;
    let b = folder.open("b").await;
    let (ours, theirs) = (a.doc("note").await.unwrap(), b.doc("note").await.unwrap());
    for doc in [&ours, &theirs] {
        doc.edit(|d| d.template(&Note::default())).await.unwrap();
        (doc.update("", |note: &mut Note| note.views += 1).await).unwrap();
    }
    let mut notes = ours.watch::<Note>("");
    let mut next = async || soon(notes.next()).await.unwrap();
    assert_eq!(next().await.unwrap().views, Counter(1));
    sync(&b, &url).await;
    assert_eq!(next().await.unwrap().views, Counter(2));

    theirs.edit(|d| d.put("/body", 7)).await.unwrap();
    let error = next().await.unwrap_err();
    assert!(matches!(error, Error::Doc(DocError::Type { path, .. }) if path == "/body"));
    theirs.edit(|d| d.put("/body", "hi")).await.unwrap();
    assert_eq!(next().await.unwrap().body, "hi".into());
    close(a).await;
    assert!(soon(notes.next()).await.is_none());
}

#[tokio::test]
async fn the_text_unit_holds_after_compaction_and_a_restart() {
    let folder = Folder::new();
    let config = Config {
        text_unit: TextUnit::Utf16,
        ..quick()
    };
    for expected in ["😀", "😀😀", "😀😀😀"] {
        let replica = folder.open_with("a", config.clone()).await;
        let doc = replica.doc("note").await.unwrap();
        let end = expected.encode_utf16().count() - 2;
        doc.edit(|d| d.splice("/t", end, 0, "😀")).await.unwrap();
        assert_eq!(doc.text("/t").await.unwrap(), expected);
        let filler = "x".repeat(10_000);
        (doc.edit(|d| d.splice("/filler", 0, 0, &filler)).await).unwrap();
        replica.compact().await.unwrap();
        close(replica).await;
    }
    assert_eq!(folder.count("a", "SELECT count(*) FROM snapshots"), 1);
}

#[tokio::test]
async fn an_undo_is_saved_and_delivered_like_any_edit() {
    let folder = Folder::new();
    let (a, url) = folder.relay("a").await;
    let b = folder.synced("b", &url).await;
    let (ours, theirs) = (b.doc("note").await.unwrap(), a.doc("note").await.unwrap());
    let undo = ours.track_undo().await.unwrap();
    assert!(!undo.undo().await.unwrap());
    ours.edit(|d| d.splice("/t", 0, 0, "ours")).await.unwrap();
    doc_where(&theirs, |json| json["t"] == "ours").await;
    theirs.edit(|d| d.splice("/t", 4, 0, "!")).await.unwrap();
    doc_where(&ours, |json| json["t"] == "ours!").await;

    assert!(undo.undo().await.unwrap());
    doc_where(&theirs, |json| json["t"] == "!").await;
    assert!(!undo.can_undo().await.unwrap() && undo.can_redo().await.unwrap());
    assert!(undo.redo().await.unwrap());
    doc_where(&theirs, |json| json["t"] == "ours!").await;
    folder.run("a", &["check"]).await.ok();
}

#[tokio::test]
async fn a_recreated_document_starts_afresh_for_watchers_templates_and_undo() {
    let folder = Folder::new();
    let a = folder.open("a").await;
    let doc = a.doc("note").await.unwrap();
    let undo = doc.track_undo().await.unwrap();
    doc.edit(|d| d.template(&Note::default())).await.unwrap();
    (doc.update("", |note: &mut Note| note.views += 1).await).unwrap();
    let mut notes = doc.watch::<Option<Counter>>("/views");
    assert_eq!(notes.next().await, Some(Ok(Some(Counter(1)))));

    a.delete("note").await.unwrap();
    assert!(matches!(
        soon(notes.next()).await,
        Some(Err(Error::Deleted(_)))
    ));
    let doc = a.recreate("note").await.unwrap();
    doc.edit(|d| d.template(&Note::default())).await.unwrap();
    assert_eq!(soon(notes.next()).await, Some(Ok(Some(Counter(0)))));
    assert!(!undo.undo().await.unwrap());
}
