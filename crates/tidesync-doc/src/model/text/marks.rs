use std::ops::Range;

/// Whether a [`Mark`] grows over text that is typed at its ends: `After` suits bold, and `None`
/// suits a link.
pub use automerge::marks::ExpandMark as Expand;
use automerge::{ObjId, ReadDoc};

use crate::model::{DocError, Editor, Value, View, path, source::Source};

/// Formatting on a range of text, which stays on its characters as the text changes.
#[derive(Debug, Clone, PartialEq)]
pub struct Mark {
    /// The marked positions.
    pub range: Range<usize>,
    /// Its kind, such as `bold`. A character has one value for each name.
    pub name: String,
    /// Any value but a map, a list or text. [`Value::Null`] takes the mark away.
    pub value: Value,
}

impl Mark {
    /// A mark with these fields.
    pub fn new(range: Range<usize>, name: &str, value: impl Into<Value>) -> Self {
        let (name, value) = (name.to_owned(), value.into());
        Self { range, name, value }
    }
}

impl From<automerge::marks::Mark> for Mark {
    fn from(mark: automerge::marks::Mark) -> Self {
        Self::new(mark.start..mark.end, &mark.name, &mark.value)
    }
}

impl Editor {
    /// Puts a mark on the text at `path`. A plain string becomes text.
    pub fn mark(&mut self, path: &str, mark: Mark, expand: Expand) -> Result<(), DocError> {
        let path = self.path_to_write(path)?;
        let ends = [mark.range.start, mark.range.end];
        if mark.value.to_scalar().is_none() {
            return Err(mark.value.mismatch(path, "a single value for the mark"));
        }
        let id = self.text_to_write(path, ends)?;
        self.source()?.check_positions(path, &id, ends)?;
        self.mark_object(&id, mark, expand)
    }

    pub(in crate::model) fn mark_object(
        &mut self,
        text: &ObjId,
        mark: Mark,
        expand: Expand,
    ) -> Result<(), DocError> {
        self.take_room(2, mark.name.len() + mark.value.bytes())?;
        self.with_pen(|pen| pen.mark(text, mark, expand))
    }
}

impl View<'_> {
    /// The marks on the text at `path`, by position.
    pub fn marks(&self, path: &str) -> Result<Vec<Mark>, DocError> {
        match self.source.text_object(path::parse(path)?)? {
            Some(text) => self.source.marks(&text),
            None => Ok(Vec::new()),
        }
    }
}

impl<D: ReadDoc> Source<'_, D> {
    pub(in crate::model) fn marks(self, text: &ObjId) -> Result<Vec<Mark>, DocError> {
        let marks = match self.heads {
            Some(heads) => self.doc.marks_at(text, heads)?,
            None => self.doc.marks(text)?,
        };
        let mut marks: Vec<_> = marks.into_iter().map(Mark::from).collect();
        marks.sort_by(|a, b| (a.range.start, &a.name).cmp(&(b.range.start, &b.name)));
        Ok(marks)
    }
}
