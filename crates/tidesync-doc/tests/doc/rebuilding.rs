use serde_json::json;
use tidesync_doc::{Batch, Clock, History, Rebuilt, Removal};
use tidesync_testkit::invalid::{self, Flaw};

use crate::Device;

fn honest_start() -> Device {
    let mut a = Device::new(1);
    a.edit(|d| {
        d.push("/items", 1)
            .and_then(|()| d.splice("/body", 0, 0, "abc"))
    })
    .unwrap();
    a
}

fn flawed(device: &Device, flaw: Flaw) -> Batch {
    let change = invalid::change(device.doc.view().unwrap().automerge(), flaw);
    Batch::from_chunks(change.raw_bytes()).unwrap()
}

fn without_invalid(history: &History) -> Option<Rebuilt> {
    let suspects = Vec::new();
    (history.rebuild(&Removal::Invalid { suspects }, 1 << 20)).unwrap()
}

fn last_hash(batch: &Batch) -> [u8; 32] {
    *batch.headers().last().unwrap().hash
}

#[test]
fn a_sound_history_is_left_alone() {
    assert!(without_invalid(&honest_start().history()).is_none());
}

#[test]
fn every_kind_of_invalid_change_is_found() {
    for flaw in Flaw::ALL {
        let a = honest_start();
        let bad = flawed(&a, flaw);
        let mut history = a.history();
        history.tail.push(bad.clone());
        assert!(history.clone().compact().is_err(), "{flaw:?}");
        let rebuilt = without_invalid(&history).unwrap();
        assert_eq!(rebuilt.invalid, [last_hash(&bad)], "{flaw:?}");
        assert_eq!(Device::load(2, rebuilt.kept).json(), a.json());
    }
}

#[test]
fn honest_edits_on_an_invalid_change_are_redone_alike_everywhere() {
    let mut a = honest_start();
    a.receive(&[flawed(&a, Flaw::UnknownPredecessor)]);
    a.edit(|d| d.splice("/body", 3, 0, "de")).unwrap();
    let mut b = Device::load(2, a.log.clone());
    b.edit(|d| d.splice("/body", 4, 1, "f")).unwrap();

    let [mut a, b] = [(3, a), (4, b)].map(|(actor, device)| {
        let rebuilt = without_invalid(&device.history()).unwrap();
        assert!(rebuilt.actors_with_losses.is_empty());
        Device::load(actor, rebuilt.kept)
    });
    assert_eq!(a.json()["body"], "abcde");
    a.receive(&b.log);
    assert_eq!(a.json(), json!({"items": [1], "body": "abcdf"}));
}

#[test]
fn an_edit_that_needs_the_invalid_change_is_reported_lost() {
    let mut a = honest_start();
    a.receive(&[flawed(&a, Flaw::UnknownPredecessor)]);
    a.edit(|d| d.delete(&format!("/{}", invalid::KEY))).unwrap();
    a.edit(|d| d.put("/later", true)).unwrap();
    let rebuilt = without_invalid(&a.history()).unwrap();
    assert_eq!(rebuilt.actors_with_losses, [[1; 16].into()]);
    assert_eq!(Device::load(2, rebuilt.kept).json()["later"], true);
}

#[test]
fn discarding_reaches_into_a_snapshot() {
    let mut a = honest_start();
    let before = a.json();
    a.edit(|d| d.put("/refused", 1)).unwrap();
    a.edit(|d| d.put("/later", 2)).unwrap();
    let history = History::of_snapshot(a.history().compact().unwrap());
    let depended_on = Removal::Discarded(vec![last_hash(&a.log[1])]);
    assert!(history.rebuild(&depended_on, 1 << 20).unwrap().is_none());
    let removal = Removal::Discarded(a.log[1..].iter().map(last_hash).collect());
    let rebuilt = history.rebuild(&removal, 1 << 20).unwrap().unwrap();
    assert_eq!(rebuilt.removed[0].len(), 2);
    assert_eq!(Device::load(2, rebuilt.kept).json(), before);
}

#[test]
fn a_snapshot_has_nothing_for_one_who_is_ahead_of_it() {
    let mut a = honest_start();
    let snapshot = History::of_snapshot(a.history().compact().unwrap());
    a.edit(|d| d.put("/later", true)).unwrap();
    let mut have = Clock::default();
    a.log.iter().for_each(|batch| have.merge(&batch.clock()));
    assert_eq!(snapshot.snapshot_beyond(&have, usize::MAX), Ok(Vec::new()));
}
