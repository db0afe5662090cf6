use automerge::{PatchAction, Prop};

use super::{Value, pointer};

/// One step from a document's previous version to its next.
#[derive(Debug, Clone, PartialEq)]
pub struct Patch {
    /// The JSON Pointer of what changed.
    pub path: String,
    /// What happened there.
    pub action: Action,
}

/// What a [`Patch`] does. A new map, list or text comes empty, and later patches fill it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// The key or list item has a new value.
    Put(Value),
    /// The key is gone.
    Delete,
    /// The counter grew by this much.
    Increment(i64),
    /// The list has new items.
    Insert {
        /// Where the first one is.
        index: usize,
        /// The new items.
        values: Vec<Value>,
    },
    /// The text has new characters.
    InsertText {
        /// Where the first one is.
        index: usize,
        /// The new characters.
        text: String,
    },
    /// The list or text lost a range.
    Remove {
        /// Where the range began.
        index: usize,
        /// How long it was.
        length: usize,
    },
    /// The value stays, and a concurrent one lost to it.
    Conflict,
    /// The text's formatting marks changed.
    Marks,
}

impl From<automerge::Patch> for Patch {
    fn from(patch: automerge::Patch) -> Self {
        let (last, action) = match patch.action {
            PatchAction::PutMap { key, value, .. } => {
                (Some(Prop::Map(key)), Action::Put(Value::shallow(&value.0)))
            }
            PatchAction::PutSeq { index, value, .. } => {
                (Some(index.into()), Action::Put(Value::shallow(&value.0)))
            }
            PatchAction::DeleteMap { key } => (Some(Prop::Map(key)), Action::Delete),
            PatchAction::Increment { prop, value } => (Some(prop), Action::Increment(value)),
            PatchAction::Conflict { prop } => (Some(prop), Action::Conflict),
            PatchAction::Insert { index, values } => {
                let values = values.iter().map(|item| Value::shallow(&item.0)).collect();
                (None, Action::Insert { index, values })
            }
            PatchAction::SpliceText { index, value, .. } => {
                let text = value.make_string();
                (None, Action::InsertText { index, text })
            }
            PatchAction::DeleteSeq { index, length } => (None, Action::Remove { index, length }),
            PatchAction::Mark { .. } => (None, Action::Marks),
        };
        let props = patch.path.into_iter().map(|(_, prop)| prop).chain(last);
        let path = pointer(props);
        Self { path, action }
    }
}
