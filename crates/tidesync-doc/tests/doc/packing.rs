use proptest::prelude::*;
use tidesync_doc::{
    Batch, Budget, Chunks, FormatError, Snapshot,
    automerge::{
        ActorId, AutoCommit, ObjType, ROOT, ReadDoc, ScalarValue,
        marks::{ExpandMark, Mark},
        transaction::{CommitOptions, Transactable},
    },
};

use tidesync_testkit::seeded;

use crate::Device;

type Step = (usize, u8, usize, String, i64);

/// Three writers use every kind of column, with times, messages and merges.
fn history(steps: &[Step]) -> AutoCommit {
    let mut first = AutoCommit::new().with_actor(ActorId::from([7; 16]));
    let text = first.put_object(ROOT, "text", ObjType::Text).unwrap();
    let mut docs = [1, 2, 3].map(|n| first.fork().with_actor(ActorId::from(vec![n; n as usize])));
    for (who, kind, number, string, time) in steps {
        let mut other = docs[(who + 1) % 3].clone();
        let doc = &mut docs[*who];
        let length = doc.length(&text);
        let at = number % (length + 1);
        match kind % 8 {
            0..=2 => doc.splice_text(&text, at, 0, string).unwrap(),
            3 => (doc.splice_text(&text, at, (length - at).min(3) as isize, "")).unwrap(),
            4 => doc
                .put(ROOT, string, ScalarValue::F64(*time as f64))
                .unwrap(),
            5 => {
                let mark = Mark::new("bold".into(), true, at, length);
                doc.mark(&text, mark, ExpandMark::After).unwrap();
            }
            6 => drop(doc.empty_change(CommitOptions::default().with_message(string))),
            _ => drop(doc.merge(&mut other).unwrap()),
        }
        doc.commit_with(CommitOptions::default().with_time(*time));
    }
    for doc in &mut docs {
        first.merge(doc).unwrap();
    }
    first
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let time = prop_oneof![Just(0), any::<i32>().prop_map(i64::from)];
    prop::collection::vec((0..3usize, any::<u8>(), 0..999usize, ".{1,4}", time), 0..60)
}

fn unpack(packed: &[u8]) -> Result<Batch, FormatError> {
    Batch::unpack(packed, &mut Budget::new(1 << 20))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn packing_returns_the_same_bytes(steps in steps(), skip in 0..10usize) {
        let changes = history(&steps).get_changes(&[]);
        let changes = changes.iter().skip(skip);
        let chunks: Vec<u8> = changes.clone().flat_map(|c| c.raw_bytes().to_vec()).collect();
        let unpacked = unpack(&Batch::from_chunks(&chunks).unwrap().pack()).unwrap();
        prop_assert_eq!(unpacked.chunks(), chunks);
        for (ours, theirs) in unpacked.headers().zip(changes) {
            prop_assert_eq!(*ours.hash, theirs.hash().0);
            prop_assert_eq!((ours.seq, ours.ops), (theirs.seq(), theirs.len() as u64));
            prop_assert_eq!(ours.actor, theirs.actor_id().to_bytes());
        }
    }

    #[test]
    fn a_snapshot_tells_its_heads_and_clock(steps in steps()) {
        let mut doc = history(&steps);
        let snapshot = Snapshot::inspect(&doc.save()).unwrap();
        let heads: Vec<_> = doc.get_heads().iter().map(|head| head.0).collect();
        prop_assert_eq!(snapshot.heads, heads);
        prop_assert_eq!(snapshot.clock, Batch::from_chunks(&doc.save_after(&[])).unwrap().clock());
    }

    #[test]
    fn an_honest_bundle_gives_all_of_its_changes(steps in steps()) {
        let mut doc = history(&steps);
        let hashes: Vec<_> = doc.get_changes(&[]).iter().map(|change| change.hash()).collect();
        let (chunks, damage) = Chunks::of_file(doc.bundle(hashes.clone()).unwrap().bytes());
        prop_assert_eq!(damage, None);
        prop_assert_eq!(chunks.changes.iter().map(Batch::len).sum::<usize>(), hashes.len());
    }
}

fn typed(keystrokes: usize) -> Batch {
    let mut a = Device::new(1);
    let mut all = Batch::default();
    for i in 0..keystrokes {
        a.edit(|d| d.splice("/body", i, 0, &(i % 7).to_string()))
            .unwrap();
        all.append(&a.log[i]);
    }
    all
}

#[test]
fn typing_packs_to_under_a_byte_a_keystroke() {
    assert!(typed(2000).pack().len() < 2000);
}

#[test]
fn damage_to_any_byte_never_gives_other_changes() {
    let batch = typed(200);
    let packed = batch.pack();
    for i in 0..packed.len() {
        assert!(unpack(&packed[..i]).is_err());
        for flip in [1, 0x40, 0x80] {
            let mut damaged = packed.clone();
            damaged[i] ^= flip;
            assert!(unpack(&damaged).ok().is_none_or(|same| same == batch));
        }
    }
}

#[test]
fn unpacking_stops_at_its_budget() {
    let refused = Batch::unpack(&typed(2000).pack(), &mut Budget::new(100_000));
    assert!(matches!(refused, Err(FormatError::TooLarge { .. })));
}

#[test]
fn a_few_bytes_cannot_stand_for_billions_of_operations() {
    // No dependencies, actor `a`, and an action column that is one run of 2^35 items.
    let body = [
        0, 1, b'a', 1, 1, 0, 0, 0, 1, 0x42, 7, 0x80, 0x80, 0x80, 0x80, 0x80, 1, 1,
    ];
    let header = [0x85, 0x6f, 0x4a, 0x83, 0, 0, 0, 0, 1, body.len() as u8];
    let refused = Batch::from_chunks(&[&header[..], &body].concat()).unwrap_err();
    assert!(refused.to_string().contains("operations"), "{refused}");
}

#[test]
fn a_wrong_checksum_is_refused() {
    let mut chunks = typed(1).chunks().to_vec();
    chunks[5] ^= 1;
    assert_eq!(Batch::from_chunks(&chunks), Err(FormatError::Checksum));
}
