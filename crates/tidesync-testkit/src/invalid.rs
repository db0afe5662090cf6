//! Well-formed changes that Automerge panics on, or applies and then cannot load again.

use std::num::NonZeroU64;

use automerge::{
    ActorId, Automerge, Change, ExpandedChange, ObjId, ROOT, ReadDoc, ScalarValue,
    legacy::{ElementId, Key, MarkData, ObjectId, Op, OpId, OpType},
};

/// The map key that the invalid changes write to.
pub const KEY: &str = "flawed";

/// What is wrong with a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Flaw {
    SequenceGap,
    UnknownObject,
    UnknownElement,
    UnknownPredecessor,
    DeleteWithoutPredecessor,
    StartOpTooLow,
    MapKeyOnList,
    MarkEndsBeforeStart,
}

impl Flaw {
    /// Every flaw.
    pub const ALL: [Self; 8] = [
        Self::SequenceGap,
        Self::UnknownObject,
        Self::UnknownElement,
        Self::UnknownPredecessor,
        Self::DeleteWithoutPredecessor,
        Self::StartOpTooLow,
        Self::MapKeyOnList,
        Self::MarkEndsBeforeStart,
    ];
}

/// An invalid change on the heads of a document that has a list `items` and a text `body`,
/// neither of them empty.
pub fn change(doc: &Automerge, flaw: Flaw) -> Change {
    let id_at = |parent: &ObjId, prop: automerge::Prop| match doc.get(parent, prop) {
        Ok(Some((_, ObjId::Id(counter, actor, index)))) => (
            OpId(counter, actor.clone()),
            ObjId::Id(counter, actor, index),
        ),
        _ => panic!("the document lacks `items` or `body`"),
    };
    let (items, body) = (id_at(&ROOT, "items".into()), id_at(&ROOT, "body".into()));
    let first_character = id_at(&body.1, 0.into()).0;
    let unknown = OpId(900_000, first_character.1.clone());
    let changes = doc.get_changes_meta(&[]);
    let next_op = changes.iter().map(|c| c.max_op).max().unwrap_or(0) + 1;

    let mut op = Op {
        action: OpType::Put(ScalarValue::Int(1)),
        obj: ObjectId::Root,
        key: Key::Map(KEY.into()),
        pred: Vec::new().into(),
        insert: false,
    };
    let mut change = ExpandedChange {
        operations: Vec::new(),
        actor_id: ActorId::from([0xba, 0xd0, flaw as u8, next_op as u8]),
        hash: None,
        seq: 1,
        start_op: NonZeroU64::MIN.saturating_add(next_op - 1),
        time: 0,
        message: None,
        deps: doc.get_heads(),
        extra_bytes: Vec::new(),
        author: None,
    };
    match flaw {
        Flaw::SequenceGap => change.seq = 2,
        Flaw::UnknownObject => op.obj = ObjectId::Id(unknown),
        Flaw::UnknownElement => {
            (op.obj, op.insert) = (ObjectId::Id(items.0), true);
            op.key = Key::Seq(ElementId::Id(unknown));
        }
        Flaw::UnknownPredecessor => op.pred = vec![unknown].into(),
        Flaw::DeleteWithoutPredecessor => op.action = OpType::Delete,
        Flaw::StartOpTooLow => {
            let last = changes.iter().rfind(|c| *c.actor == first_character.1);
            change.seq = last.map_or(1, |c| c.seq + 1);
            change.actor_id = first_character.1;
            change.start_op = NonZeroU64::MIN;
        }
        Flaw::MapKeyOnList => op.obj = ObjectId::Id(items.0),
        Flaw::MarkEndsBeforeStart => {
            (op.obj, op.insert) = (ObjectId::Id(body.0), true);
            change.operations.push(Op {
                action: OpType::MarkBegin(MarkData {
                    name: "bold".into(),
                    value: true.into(),
                    expand: false,
                }),
                key: Key::Seq(ElementId::Id(first_character)),
                ..op.clone()
            });
            (op.action, op.key) = (OpType::MarkEnd(false), Key::Seq(ElementId::Head));
        }
    }
    change.operations.push(op);
    change.into()
}
