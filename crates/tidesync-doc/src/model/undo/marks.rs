//! Takes back a mark: where it still shows, what was there before it returns.

use std::{ops::Range, sync::Arc};

use automerge::{
    Automerge, ObjId,
    legacy::{ObjectId, OpId},
};

use super::{invert::StandIns, step::Moment};
use crate::model::{DocError, Editor, Expand, Mark, Value, ops, source::Source};

/// A mark that a step made.
pub(super) struct Marking {
    pub(super) text: ObjectId,
    pub(super) name: String,
    pub(super) value: Value,
    pub(super) expand: Expand,
    /// The operations that begin and end it.
    pub(super) ends: [OpId; 2],
    pub(super) when: Arc<Moment>,
}

impl Marking {
    pub(super) fn take_back(&self, editor: &mut Editor, ids: &StandIns) -> Result<(), DocError> {
        let text = ops::public_object(&ids.object(&self.text));
        for mark in editor.draft.between(|doc| self.inverse(doc, &text, ids))? {
            editor.mark_object(&text, mark, self.expand)?;
        }
        Ok(())
    }

    fn inverse(
        &self,
        doc: &Automerge,
        text: &ObjId,
        ids: &StandIns,
    ) -> Result<Vec<Mark>, DocError> {
        let (now, after) = (Source::plain(doc), [self.when.after]);
        let original = ops::public_object(&self.text);
        let index = |end| ops::index_of(doc, &original, end, Some(&after));
        let [start, end] = (self.ends.each_ref())
            .map(|end| index(end).unwrap_or_else(|| now.at(&after).text_length(&original)));
        let mine = self.range_now(now.at(&after), start..end, ids);
        let Some(mine) = mine.filter(|_| now.locate(text).is_ok_and(|(_, is_there)| is_there))
        else {
            return Ok(Vec::new());
        };

        let named = |source: Source<'_, _>, text| {
            let marks = source.marks(text)?.into_iter();
            Ok::<Vec<_>, DocError>(marks.filter(|mark| mark.name == self.name).collect())
        };
        let before = now.at(&self.when.before);
        // Following a mark costs the size of the text, so only those near this one are followed.
        let index_before = |position: usize| {
            let (_, id) = now.at(&after).child(&original, position.into()).ok()??;
            ops::index_of(doc, &original, &ops::op_id(&id)?, before.heads)
        };
        let near = index_before(start).unwrap_or(0)
            ..index_before(end.saturating_sub(1)).map_or(usize::MAX, |last| last + 1);
        let earlier: Vec<_> = (named(before, &original)?.into_iter())
            .filter(|mark| !overlap(&mark.range, &near).is_empty())
            .filter_map(|mark| Some((self.range_now(before, mark.range, ids)?, mark.value)))
            .collect();
        let mut inverse = Vec::new();
        for shown in self.still_shown(mine, named(now, text)?) {
            if self.value != Value::Null {
                inverse.push(Mark::new(shown.clone(), &self.name, Value::Null));
            }
            for (range, value) in &earlier {
                inverse.push(Mark::new(overlap(range, &shown), &self.name, value.clone()));
            }
        }
        Ok(inverse)
    }

    /// The parts of its range that no one has given another value since.
    fn still_shown(&self, mine: Range<usize>, present: Vec<Mark>) -> Vec<Range<usize>> {
        let mut parts = Vec::new();
        let mut unmarked_from = 0;
        for mark in present {
            if self.value == Value::Null {
                parts.push(unmarked_from..mark.range.start);
                unmarked_from = mark.range.end;
            } else if mark.value == self.value {
                parts.push(mark.range);
            }
        }
        parts.extend((self.value == Value::Null).then_some(unmarked_from..usize::MAX));
        parts.iter().map(|part| overlap(part, &mine)).collect()
    }

    /// Where the characters that were in a range at some version are now.
    fn range_now(
        &self,
        then: Source<'_, Automerge>,
        range: Range<usize>,
        ids: &StandIns,
    ) -> Option<Range<usize>> {
        let (original, text) = (ops::public_object(&self.text), ids.object(&self.text));
        let span = |position: usize| {
            let (character, id) = then.child(&original, position.into()).ok()??;
            let id = ops::op_id(&id)?;
            let (holder, id) = ids
                .of(&id)
                .map_or((&self.text, &id), |(at, id)| (&at.obj, id));
            let text = Some(ops::public_object(&text)).filter(|_| *holder == text)?;
            let start = ops::index_of(then.doc, &text, id, None)?;
            let there = Source::plain(then.doc).child(&text, start.into()).ok()?;
            let is_visible = there.is_some_and(|(_, other)| other == ops::public_id(id));
            Some(start..start + usize::from(is_visible) * then.unit().width(&character))
        };
        Some(range.clone().find_map(span)?.start..range.rev().find_map(span)?.end)
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}
