//! Well-formed changes that differ a little from honest ones.

use std::num::NonZeroU64;

use arbitrary::Arbitrary;
use tidesync_doc::automerge::{
    ActorId, ExpandedChange, ObjType, ScalarValue,
    legacy::{ElementId, Key, MarkData, ObjectId, OpId, OpType},
};

const KEYS: [&str; 4] = ["key", "items", "body", "count"];

/// One alteration of a change, or of its last operation.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub(crate) enum Twist {
    Action(Action),
    Object(Option<Id>),
    Key(u8),
    Element(Option<Id>),
    Insert,
    Predecessor(Id),
    NoPredecessors,
    Repeat,
    Reverse,
    Seq(u8),
    StartOp(Id),
    LateStartOp(u32),
    Time(i64),
    NoDependencies,
    DependencyTwice,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
pub(crate) enum Action {
    Null,
    Counter(i64),
    Str(u8),
    Map,
    Table,
    List,
    Text,
    Delete,
    Increment(i64),
    MarkBegin(bool),
    MarkEnd(bool),
}

/// One of the first operations of either author.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub(crate) struct Id(u8);

impl From<Id> for OpId {
    fn from(Id(id): Id) -> Self {
        Self((id % 12).into(), ActorId::from([1 + id / 192; 16]))
    }
}

impl From<Action> for OpType {
    fn from(action: Action) -> Self {
        match action {
            Action::Null => Self::Put(ScalarValue::Null),
            Action::Counter(value) => Self::Put(ScalarValue::counter(value)),
            Action::Str(length) => Self::Put("😀".repeat(usize::from(length % 3)).into()),
            Action::Map => Self::Make(ObjType::Map),
            Action::Table => Self::Make(ObjType::Table),
            Action::List => Self::Make(ObjType::List),
            Action::Text => Self::Make(ObjType::Text),
            Action::Delete => Self::Delete,
            Action::Increment(amount) => Self::Increment(amount),
            Action::MarkBegin(expand) => Self::MarkBegin(MarkData {
                name: "bold".into(),
                value: true.into(),
                expand,
            }),
            Action::MarkEnd(expand) => Self::MarkEnd(expand),
        }
    }
}

impl Twist {
    pub(crate) fn apply(self, change: &mut ExpandedChange) {
        let Some(op) = change.operations.last_mut() else {
            return;
        };
        let after = |op| NonZeroU64::MIN.saturating_add(op);
        match self {
            Self::Action(action) => op.action = action.into(),
            Self::Object(id) => op.obj = id.map_or(ObjectId::Root, |id| ObjectId::Id(id.into())),
            Self::Key(key) => op.key = Key::Map(KEYS[usize::from(key) % KEYS.len()].into()),
            Self::Element(id) => {
                op.key = Key::Seq(id.map_or(ElementId::Head, |id| ElementId::Id(id.into())));
            }
            Self::Insert => op.insert ^= true,
            Self::Predecessor(id) => op.pred = op.pred.iter().cloned().chain([id.into()]).collect(),
            Self::NoPredecessors => op.pred = Vec::new().into(),
            Self::Repeat => change
                .operations
                .extend_from_within(change.operations.len() - 1..),
            Self::Reverse => change.operations.reverse(),
            Self::Seq(seq) => change.seq = (seq % 8).into(),
            Self::StartOp(id) => change.start_op = after(OpId::from(id).0),
            Self::LateStartOp(op) => change.start_op = after(op.into()),
            Self::Time(time) => change.time = time,
            Self::NoDependencies => change.deps.clear(),
            Self::DependencyTwice => change.deps.extend(change.deps.first().copied()),
        }
    }
}
