use automerge::{Automerge, PatchAction, Prop};
use jsonptr::{Pointer, index::Index};

use super::{Mark, TextUnit, Value, pointer};

/// One step from a document's previous version to its next.
#[derive(Debug, Clone, PartialEq)]
pub struct Patch {
    /// The JSON Pointer of what changed.
    pub path: String,
    /// What happened there.
    pub action: Action,
}

/// What a [`Patch`] does. A new map, list or text may come empty, for later patches to fill.
/// Positions in text count the replica's [`TextUnit`].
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
    /// The key or list item also holds a concurrent value that lost. Under a merge function, read
    /// it again: other patches show the winner, and not what is merged.
    Conflict,
    /// These ranges of the text have these marks. A null value takes a mark away.
    Marks(Vec<Mark>),
}

impl Patch {
    /// Whether it changes what `path` leads to: something at or inside it, a container around it,
    /// or which item of a list it means.
    pub fn touches(&self, path: &str) -> bool {
        let (Ok(own), Ok(path)) = (Pointer::parse(&self.path), Pointer::parse(path)) else {
            return false;
        };
        if own.starts_with(path) || !path.starts_with(own) {
            return own.starts_with(path);
        }
        let item = path.tokens().nth(own.count()).map(|token| token.to_index());
        match (&self.action, item) {
            (Action::Insert { index, .. } | Action::Remove { index, .. }, item) => {
                matches!(item, Some(Ok(Index::Num(item))) if *index <= item)
            }
            _ => true,
        }
    }
}

pub(super) fn convert(
    doc: &Automerge,
    patches: Vec<automerge::Patch>,
) -> impl Iterator<Item = Patch> + use<> {
    let unit = TextUnit::of(doc);
    patches.into_iter().flat_map(move |patch| {
        let (last, action, follower) = actions(patch.action, unit);
        let path = pointer(patch.path.into_iter().map(|(_, prop)| prop).chain(last));
        let follower = follower.map(|action| Patch {
            path: path.clone(),
            action,
        });
        [Patch { path, action }].into_iter().chain(follower)
    })
}

/// The key that an action is about, the action, and any other that it implies.
fn actions(action: PatchAction, unit: TextUnit) -> (Option<Prop>, Action, Option<Action>) {
    let put = |prop, value: &automerge::Value<'_>, is_contested: bool| {
        let conflict = is_contested.then_some(Action::Conflict);
        (Some(prop), Action::Put(Value::shallow(value)), conflict)
    };
    let (prop, action) = match action {
        PatchAction::PutMap {
            key,
            value,
            conflict,
        } => return put(Prop::Map(key), &value.0, conflict),
        PatchAction::PutSeq {
            index,
            value,
            conflict,
        } => return put(Prop::Seq(index), &value.0, conflict),
        PatchAction::SpliceText {
            index,
            value,
            marks,
        } => {
            let text = value.make_string();
            let marks = marks.filter(|marks| !marks.is_empty()).map(|marks| {
                let range = index..index + unit.count(&text);
                let mark = |(name, value)| Mark::new(range.clone(), name, value);
                Action::Marks(marks.iter().map(mark).collect())
            });
            return (None, Action::InsertText { index, text }, marks);
        }
        PatchAction::DeleteMap { key } => (Some(Prop::Map(key)), Action::Delete),
        PatchAction::Increment { prop, value } => (Some(prop), Action::Increment(value)),
        PatchAction::Conflict { prop } => (Some(prop), Action::Conflict),
        PatchAction::Insert { index, values } => {
            let values = values.iter().map(|item| Value::shallow(&item.0)).collect();
            (None, Action::Insert { index, values })
        }
        PatchAction::DeleteSeq { index, length } => (None, Action::Remove { index, length }),
        PatchAction::Mark { marks } => (
            None,
            Action::Marks(marks.into_iter().map(Mark::from).collect()),
        ),
    };
    (prop, action, None)
}
