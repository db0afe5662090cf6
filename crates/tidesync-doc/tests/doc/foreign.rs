//! Chunks with right checksums that no honest program writes.

use std::num::NonZeroU64;

use sha2::{Digest, Sha256};
use tidesync_doc::{
    Batch, Chunks, DocError, Document, Effort, FormatError, History, Salvaged, Snapshot, Value,
    automerge::{
        ActorId, Automerge, Change, ExpandedChange, ObjId, ObjType, ROOT, ReadDoc,
        legacy::{ElementId, Key, ObjectId, Op, OpId, OpType},
    },
};

use crate::Device;

const SNAPSHOT: u8 = 0;
const BUNDLE: u8 = 3;

/// The length of a run: 2^35.
const BILLIONS: [u8; 6] = [0x80, 0x80, 0x80, 0x80, 0x80, 1];

fn chunk(kind: u8, body: &[u8]) -> Vec<u8> {
    let hashed = [&[kind, body.len() as u8], body].concat();
    let checksum = &Sha256::digest(&hashed)[..4];
    [&[0x85, 0x6f, 0x4a, 0x83], checksum, &hashed].concat()
}

/// What is wrong with a snapshot and with a bundle that have only this column, in either table.
fn faults(spec: u8, column: &[u8]) -> [Option<FormatError>; 4] {
    let layout = [1, spec, column.len() as u8];
    let (first, second) = ([&layout[..], column, &[0]], [&[0], &layout[..], column]);
    let inspect = |tables: [&[u8]; 3]| {
        Snapshot::inspect(&chunk(SNAPSHOT, &[&[0, 0], &tables.concat()[..]].concat())).err()
    };
    let unbundle = |tables: [&[u8]; 3]| {
        Chunks::of_file(&chunk(BUNDLE, &[&[0, 0], &tables.concat()[..]].concat())).1
    };
    [
        inspect([&layout, &[0], column]),
        inspect(second),
        unbundle(first),
        unbundle(second),
    ]
}

#[test]
fn no_column_can_stand_for_billions_of_items() {
    let (run, nulls) = (
        [&BILLIONS[..], &[0]].concat(),
        [&[0], &BILLIONS[..]].concat(),
    );
    // A group, actors, numbers, deltas, strings and the lengths of values.
    let columns = [0x60, 0x61, 0x62, 0x63, 0x65, 0x66].map(|spec| [(spec, &run), (spec, &nulls)]);
    let booleans = BILLIONS.to_vec();
    for (spec, column) in columns.into_iter().flatten().chain([(0x64, &booleans)]) {
        for fault in faults(spec, column) {
            let is_too_large = matches!(fault, Some(FormatError::TooLarge { .. }));
            assert!(is_too_large, "{spec:#x}: {fault:?}");
        }
    }
}

#[test]
fn a_repeated_message_cannot_stand_for_gigabytes() {
    // A run of 2^23 messages of 100 bytes.
    let column = [&[0x80, 0x80, 0x80, 4, 100][..], &[b'm'; 100]].concat();
    for fault in faults(0x35, &column) {
        assert!(
            matches!(fault, Some(FormatError::TooLarge { .. })),
            "{fault:?}"
        );
    }
}

#[test]
fn a_long_actor_cannot_stand_for_gigabytes() {
    let faults = |length| {
        let mut doc = Automerge::new().with_actor(ActorId::from(vec![7; length]));
        let hash = doc.empty_commit(Default::default());
        let change = doc.get_change_by_hash(&hash).unwrap();
        [
            Batch::from_chunks(change.raw_bytes()).err(),
            Snapshot::inspect(&doc.save()).err(),
            Chunks::of_file(doc.bundle([hash]).unwrap().bytes()).1,
        ]
    };
    assert_eq!(faults(256), [None, None, None]);
    let (limit, unit) = (256, "bytes in an actor's id");
    let too_long = Some(FormatError::TooLarge { limit, unit });
    assert_eq!(faults(257), [(); 3].map(|()| too_long.clone()));
}

#[test]
fn a_boolean_column_that_is_cut_short_is_refused() {
    assert_eq!(
        faults(0x34, &[0xff]),
        [const { Some(FormatError::Truncated) }; 4]
    );
}

const FORGER: [u8; 16] = [9; 16];
const FIRST_OP: u64 = 100;

fn forge(doc: &Automerge, op: Op) -> Change {
    Change::from(ExpandedChange {
        operations: vec![op],
        actor_id: ActorId::from(FORGER),
        hash: None,
        seq: 1,
        start_op: NonZeroU64::new(FIRST_OP).unwrap(),
        time: 0,
        message: None,
        deps: doc.get_heads(),
        extra_bytes: Vec::new(),
        author: None,
    })
}

fn at_key(obj: ObjectId, action: OpType) -> Op {
    Op {
        action,
        obj,
        key: Key::Map("key".into()),
        pred: Vec::new().into(),
        insert: false,
    }
}

/// Changes that take the root, or the map at `map`, for a list. Automerge applies them.
fn misfits(doc: &Automerge) -> Vec<Change> {
    let Ok(Some((_, ObjId::Id(counter, actor, _)))) = doc.get(ROOT, "map") else {
        panic!("the document lacks `map`");
    };
    let places = [
        (Key::Map("key".into()), true),
        (Key::Seq(ElementId::Head), false),
    ];
    let mut changes = Vec::new();
    for obj in [ObjectId::Root, ObjectId::Id(OpId(counter, actor))] {
        for (key, insert) in places.clone() {
            let op = Op {
                key,
                insert,
                ..at_key(obj.clone(), OpType::Put(1.into()))
            };
            changes.push(forge(doc, op));
        }
    }
    changes
}

fn with_maps() -> Device {
    let mut a = Device::new(1);
    a.edit(|d| d.put("/map/key", 0).and_then(|()| d.put("/key", 0)))
        .unwrap();
    a
}

#[test]
fn a_change_that_takes_a_map_for_a_list_is_set_aside() {
    let honest = with_maps();
    for change in misfits(honest.view().automerge()) {
        let batch = Batch::from_chunks(change.raw_bytes()).unwrap();
        assert!(with_maps().doc.apply(&[&batch], Effort::Full).is_err());

        let files = [honest.history().to_file(), batch.chunks().to_vec()];
        let salvaged = Salvaged::from_files(&files).unwrap();
        assert_eq!(Vec::from_iter(salvaged.damage.into_keys()), [1]);
        let imported = Document::for_reading(&History::of_snapshot(salvaged.saved.unwrap()));
        assert_eq!(
            imported.unwrap().view().unwrap().heads(),
            honest.view().heads()
        );
    }
}

#[test]
fn a_snapshot_that_takes_a_map_for_a_list_does_not_load() {
    let honest = with_maps();
    for change in misfits(honest.view().automerge()) {
        let mut doc = honest.view().automerge().clone();
        doc.apply_changes([change]).unwrap();
        let history = History::of_snapshot(doc.save());
        assert!(Document::default().load(&history, [2; 16]).is_err());
    }
}

#[test]
fn an_object_cannot_be_made_inside_itself() {
    let mut a = with_maps();
    let mut doc = a.view().automerge().clone();
    let itself = ObjectId::Id(OpId(FIRST_OP, ActorId::from(FORGER)));
    let change = forge(&doc, at_key(itself, OpType::Make(ObjType::Map)));
    let batch = Batch::from_chunks(change.raw_bytes()).unwrap();
    assert!(a.doc.apply(&[&batch], Effort::Full).is_err());

    doc.apply_changes([change]).unwrap();
    let history = History::of_snapshot(doc.save());
    assert!(Document::default().load(&history, [2; 16]).is_err());
}

#[test]
fn an_edit_fails_if_an_invalid_change_makes_automerge_panic() {
    let mut a = Device::new(1);
    a.edit(|d| d.put("/key", 0)).unwrap();
    a.edit(|d| d.put("/key", Value::List(vec![1.into()])))
        .unwrap();
    let unopened = at_key(ObjectId::Root, OpType::MarkEnd(true));
    let mut change = forge(a.view().automerge(), unopened).decode();
    (change.actor_id, change.seq, change.start_op) = ([1; 16].into(), 3, NonZeroU64::MIN);
    let change = Change::from(change);
    a.receive(&[Batch::from_chunks(change.raw_bytes()).unwrap()]);
    assert!(matches!(
        a.edit(|d| d.push("/key", 2)),
        Err(DocError::Automerge(_))
    ));
    assert!(a.doc.is_lost());
}
