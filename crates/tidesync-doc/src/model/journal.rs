//! Gathers patches while someone wants them.
//!
//! To find a patch's path, Automerge walks every map and list around it, so one field of one item
//! costs the whole list. A transaction's writes are therefore noted here, one by one. Automerge's
//! log serves only for `apply_changes`, which costs the size of the document anyway.

use automerge::{Automerge, ObjId, PatchLog, Prop, ReadDoc};
use jsonptr::{Pointer, PointerBuf};

use super::{Action, Mark, Patch, TextUnit, Value, patch, source::Source};

#[derive(Debug, Default)]
pub(super) struct Journal {
    patches: Option<Vec<Patch>>,
    /// The path of the object that is being written to. Finding one by its id can take a scan.
    located: Option<(ObjId, PointerBuf)>,
}

impl Journal {
    pub(super) fn is_wanted(&self) -> bool {
        self.patches.is_some()
    }

    pub(super) fn set_wanted(&mut self, is_wanted: bool) {
        self.patches = is_wanted.then(|| self.take());
    }

    /// An empty one that is wanted if this one is.
    pub(super) fn fresh(&self) -> Self {
        Self {
            patches: self.is_wanted().then(Vec::new),
            located: None,
        }
    }

    pub(super) fn append(&mut self, mut other: Self) {
        (self.patches.iter_mut()).for_each(|patches| patches.append(&mut other.take()));
    }

    pub(super) fn take(&mut self) -> Vec<Patch> {
        self.patches
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Says where the object of the next write is.
    pub(super) fn expect(&mut self, obj: &ObjId, path: &Pointer) {
        self.located = self.is_wanted().then(|| (obj.clone(), path.to_buf()));
    }

    pub(super) fn log(&self) -> PatchLog {
        PatchLog::new(self.is_wanted())
    }

    pub(super) fn record(&mut self, doc: &Automerge, mut log: PatchLog) {
        self.located = None;
        if let Some(patches) = &mut self.patches {
            patches.extend(patch::convert(doc, doc.make_patches(&mut log)));
        }
    }

    /// Notes what was done to an object, or to one of its keys or items.
    pub(super) fn note(
        &mut self,
        doc: &impl ReadDoc,
        (obj, prop): (&ObjId, Option<&Prop>),
        action: impl FnOnce() -> Action,
    ) {
        let Some(patches) = &mut self.patches else {
            return;
        };
        // A write to any other object may shift this one.
        if self.located.as_ref().is_none_or(|(known, _)| known != obj) {
            let place = Source::plain(doc).locate(obj).ok();
            self.located = place.and_then(|(path, is_there)| is_there.then(|| (obj.clone(), path)));
        }
        let Some((_, mut path)) = self.located.clone() else {
            return;
        };
        if let Some(prop) = prop {
            path.push_back(prop.to_string());
        }
        let (path, action) = (path.to_string(), action());
        let last = patches.last_mut().filter(|last| last.path == path);
        let unjoined = match last {
            Some(last) => join(&mut last.action, action, TextUnit::of(doc)),
            None => Some(action),
        };
        patches.extend(unjoined.map(|action| Patch { path, action }));
    }

    pub(super) fn note_write(
        &mut self,
        doc: &impl ReadDoc,
        (obj, prop): (&ObjId, &Prop),
        value: Value,
        is_insertion: bool,
    ) {
        match *prop {
            Prop::Seq(index) if is_insertion => {
                let values = vec![value];
                self.note(doc, (obj, None), || Action::Insert { index, values });
            }
            _ => self.note(doc, (obj, Some(prop)), || Action::Put(value)),
        }
    }

    /// Notes the removal of a key, or of `length` positions from an index on.
    pub(super) fn note_removal(
        &mut self,
        doc: &impl ReadDoc,
        (obj, prop): (&ObjId, &Prop),
        length: usize,
    ) {
        match *prop {
            Prop::Seq(_) if length == 0 => {}
            Prop::Seq(index) => self.note(doc, (obj, None), || Action::Remove { index, length }),
            Prop::Map(_) => self.note(doc, (obj, Some(prop)), || Action::Delete),
        }
    }

    /// Notes text that is now at `index`, with the marks that it took on there.
    pub(super) fn note_text(&mut self, doc: &impl ReadDoc, obj: &ObjId, index: usize, text: &str) {
        if !self.is_wanted() || text.is_empty() {
            return;
        }
        let range = index..index + TextUnit::of(doc).count(text);
        let text = text.to_owned();
        self.note(doc, (obj, None), || Action::InsertText { index, text });
        let around = Source::plain(doc)
            .marks(obj)
            .unwrap_or_default()
            .into_iter();
        let around = around.filter(|mark| mark.range.contains(&index));
        let marks: Vec<_> =
            (around.map(|it| Mark::new(range.clone(), &it.name, it.value))).collect();
        if !marks.is_empty() {
            self.note(doc, (obj, None), || Action::Marks(marks));
        }
    }
}

/// Makes `next` a part of `last` if it carries straight on, and otherwise gives it back.
fn join(last: &mut Action, next: Action, unit: TextUnit) -> Option<Action> {
    use Action::{Insert, InsertText, Remove};
    match (last, next) {
        (
            Insert { index, values },
            Insert {
                index: at,
                values: more,
            },
        ) if at == *index + values.len() => {
            values.extend(more);
        }
        (
            InsertText { index, text },
            InsertText {
                index: at,
                text: more,
            },
        ) if at == *index + unit.count(text) => {
            text.push_str(&more);
        }
        (
            Remove { index, length },
            Remove {
                index: at,
                length: more,
            },
        ) if (at..=at + more).contains(index) => {
            (*index, *length) = (at, *length + more);
        }
        (_, next) => return Some(next),
    }
    None
}
