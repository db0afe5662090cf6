//! An invalid change crashes nothing, stops no one, and takes no honest edit with it.

use tidesync::{
    Doc, Replica,
    automerge::{ROOT, transaction::Transactable},
};
use tidesync_doc::Batch;
use tidesync_sync::wire::Outcome;
use tidesync_testkit::invalid::{self, Flaw};

use crate::support::{raw::RawPeer, *};

pub(crate) async fn honest_start(replica: &Replica) -> Doc {
    let doc = replica.doc("notes").await.unwrap();
    let start = doc.edit(|d| {
        d.push("/items", 0)
            .and_then(|()| d.splice("/body", 0, 0, "abc"))
    });
    soon(start.await.unwrap().delivered()).await.unwrap();
    doc
}

pub(crate) async fn flawed(doc: &Doc, flaw: Flaw) -> Batch {
    let change = doc.read(|view| Ok(invalid::change(view.automerge(), flaw)));
    Batch::from_chunks(change.await.unwrap().raw_bytes()).unwrap()
}

/// Makes an edit, again if it falls in the instant at which the document is rebuilt.
pub(crate) async fn insist(doc: &Doc, number: i64) {
    while let Err(error) = doc.edit(|d| d.push("/items", number)).await {
        assert_eq!(error, tidesync::Error::NotSaved);
    }
}

#[tokio::test]
async fn every_kind_of_invalid_change_is_set_aside_and_honest_edits_survive() {
    for flaw in Flaw::ALL {
        let folder = Folder::new();
        let (relay, url) = folder.relay("relay").await;
        let (a, b) = (
            folder.synced("a", &url).await,
            folder.synced("b", &url).await,
        );
        let on_a = honest_start(&a).await;
        assert_converged(&[&a, &b], "notes").await;
        let bad = flawed(&on_a, flaw).await;
        let outcome = RawPeer::subscribed(&url).await.offer(on_a.id(), &bad).await;
        assert_eq!(
            outcome == Outcome::Stored,
            flaw != Flaw::SequenceGap,
            "{flaw:?}"
        );

        // These edits build on the invalid change, and are enough to have the document compacted.
        // It may have found the change invalid by now, and then says so in place of "synced".
        let _ = soon(b.connect(&url).unwrap().synced()).await;
        let on_b = b.doc("notes").await.unwrap();
        for number in 1..300 {
            insist(&on_b, number).await;
        }
        b.compact().await.unwrap();
        insist(&on_a, 300).await;
        for replica in [&a, &b] {
            status_where(replica, |status| status.synced).await;
        }
        relay.compact().await.unwrap();

        let fresh = folder.synced("fresh", &url).await;
        assert_converged(&[&a, &b, &relay, &fresh], "notes").await;
        assert_eq!(
            sorted(items(&fresh, "notes").await),
            Vec::from_iter(0..=300),
            "{flaw:?}"
        );
        assert!(json(&on_a).await.get(invalid::KEY).is_none());
        folder.run("relay", &["check"]).await.ok();
        if flaw != Flaw::SequenceGap {
            assert!(
                relay
                    .status()
                    .await
                    .unwrap()
                    .last_error
                    .unwrap()
                    .contains("set aside 1 invalid")
            );
            let again = RawPeer::subscribed(&url).await.offer(on_a.id(), &bad).await;
            assert!(matches!(again, Outcome::Invalid(_)), "{flaw:?}: {again:?}");
        }
    }
}

/// Compacting wants a copy of the loaded document, and rebuilding waits for compacting.
#[tokio::test(flavor = "multi_thread")]
async fn an_invalid_change_that_arrives_with_a_compaction_due_freezes_nothing() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let a = folder.synced("a", &url).await;
    let doc = honest_start(&a).await;
    let mut other = doc.read(|view| Ok(view.automerge().fork())).await.unwrap();
    other
        .transact(|tx| (0..2000).try_for_each(|n| tx.put(ROOT, n.to_string(), n)))
        .unwrap();
    let changes = [
        other.get_last_local_change().unwrap(),
        invalid::change(&other, Flaw::UnknownObject),
    ];
    let batch =
        Batch::from_chunks(&changes.map(|change| change.raw_bytes().to_vec()).concat()).unwrap();
    RawPeer::subscribed(&url)
        .await
        .offer(doc.id(), &batch)
        .await;

    soon(doc_where(&doc, |json| json["1999"] == 1999)).await;
    soon(insist(&doc, 1)).await;
    soon(a.compact()).await.unwrap();
}

#[tokio::test]
async fn an_edit_that_cannot_be_redone_is_a_dead_letter_with_its_data() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let a = folder.synced("a", &url).await;
    let doc = honest_start(&a).await;
    let bad = flawed(&doc, Flaw::UnknownPredecessor).await;
    RawPeer::subscribed(&url).await.offer(doc.id(), &bad).await;
    doc_where(&doc, |json| json.get(invalid::KEY).is_some()).await;
    doc.edit(|d| d.delete(&format!("/{}", invalid::KEY)))
        .await
        .unwrap();
    for number in 1..300 {
        insist(&doc, number).await;
    }
    a.compact().await.unwrap();

    let letter = a.dead_letters().await.unwrap().remove(0);
    assert!(letter.remote.is_none() && letter.reason.contains("no longer apply"));
    assert!(
        Batch::from_chunks(&a.export(letter.key).await.unwrap())
            .unwrap()
            .len()
            > 2
    );
    assert_eq!(items(&a, "notes").await, Vec::from_iter(0..300));
    assert!(a.retry(letter.key).await.is_err() && !a.status().await.unwrap().synced);
    assert_eq!(a.discard(letter.key).await, Ok(None));
    status_where(&a, |status| status.synced).await;
}

#[tokio::test]
async fn a_writer_whose_next_sequence_number_is_stolen_goes_on() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.synced("a", &url).await;
    let doc = honest_start(&a).await;
    a.pause();
    status_where(&relay, |status| status.peers == 0).await;
    // A clone keeps the actor.
    let mut forger = doc.read(|view| Ok(view.automerge().clone())).await.unwrap();
    forger.transact(|tx| tx.put(ROOT, "forged", true)).unwrap();
    let forged = Batch::from_chunks(forger.get_last_local_change().unwrap().raw_bytes()).unwrap();
    assert_eq!(
        RawPeer::subscribed(&url)
            .await
            .offer(doc.id(), &forged)
            .await,
        Outcome::Stored
    );

    push(&a, "notes", 1..4).await;
    a.resume();
    status_where(&a, |status| status.synced).await;
    assert_converged(&[&a, &relay], "notes").await;
    assert_eq!(items(&relay, "notes").await, [0, 1, 2, 3]);
}
