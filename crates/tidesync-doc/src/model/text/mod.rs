//! Text in which concurrent edits merge: its units, its edits, its marks and its cursors.

mod cursor;
mod marks;

use std::time::{Duration, Instant};

use automerge::{ObjId, ObjType, ReadDoc, TextEncoding};
pub use cursor::Cursor;
use jsonptr::Pointer;
pub use marks::{Expand, Mark};
use similar::{Algorithm, DiffTag};

use super::{DocError, Editor, Value, path, seed, source::Source};

/// The smallest difference of two long texts can take minutes to find. After this long, a coarser
/// one will do. It is this crate's only use of a clock, and never changes the resulting text.
const DIFF_TIME_MAX: Duration = Duration::from_millis(50);

/// What positions and lengths in text count. It is not stored, so replicas may differ in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TextUnit {
    /// Unicode code points, as `str::chars` gives them.
    #[default]
    CodePoint,
    /// Bytes, as a Rust string is indexed.
    Utf8,
    /// UTF-16 code units, as in JavaScript, Java and `NSString`.
    Utf16,
}

impl TextUnit {
    /// The length of `text` in this unit.
    pub fn count(self, text: &str) -> usize {
        match self {
            Self::CodePoint => text.chars().count(),
            Self::Utf8 => text.len(),
            Self::Utf16 => text.encode_utf16().count(),
        }
    }

    pub(super) fn of(doc: &impl ReadDoc) -> Self {
        match doc.text_encoding() {
            TextEncoding::Utf8CodeUnit => Self::Utf8,
            TextEncoding::Utf16CodeUnit => Self::Utf16,
            _ => Self::CodePoint,
        }
    }

    /// Cargo features of Automerge can change its default, so this is always passed.
    pub(super) fn encoding(self) -> TextEncoding {
        match self {
            Self::CodePoint => TextEncoding::UnicodeCodePoint,
            Self::Utf8 => TextEncoding::Utf8CodeUnit,
            Self::Utf16 => TextEncoding::Utf16CodeUnit,
        }
    }

    /// How many positions an element of a text takes. A block counts as U+FFFC.
    pub(super) fn width(self, element: &automerge::Value<'_>) -> usize {
        self.count(element.as_str().unwrap_or("\u{fffc}"))
    }

    fn sum(self, characters: &[char]) -> usize {
        let width = |character: &char| self.count(character.encode_utf8(&mut [0; 4]));
        characters.iter().map(width).sum()
    }
}

impl Editor {
    /// Replaces `delete` [units](TextUnit) at `position` with `text`. Missing text is created, and
    /// a plain string becomes text.
    pub fn splice(
        &mut self,
        path: &str,
        position: usize,
        delete: usize,
        text: &str,
    ) -> Result<(), DocError> {
        let path = self.path_to_write(path)?;
        let end = position.saturating_add(delete);
        let id = match &self.last_text {
            Some((last_path, id)) if last_path == path.as_str() => id.clone(),
            _ => self.text_to_write(path, [position, end])?,
        };
        self.source()?.check_positions(path, &id, [position, end])?;
        self.take_room(delete + text.chars().count(), text.len())?;
        self.draft.journal.expect(&id, path);
        (self.draft).write(|pen| pen.splice(&id, position, delete, text))?;
        if self.last_text.as_ref().is_none_or(|(_, last)| *last != id) {
            self.last_text = Some((path.to_string(), id));
        }
        Ok(())
    }

    /// Makes the text at `path` equal to `text`, by splicing only where the two differ. It suits
    /// a text field that reports its whole content.
    pub fn update_text(&mut self, path: &str, text: &str) -> Result<(), DocError> {
        let old: Vec<char> = match self.text(path) {
            Err(DocError::Missing(_)) => return self.splice(path, 0, 0, text),
            other => other?.chars().collect(),
        };
        let (new, unit) = (Vec::from_iter(text.chars()), self.source()?.unit());
        let deadline = Some(Instant::now() + DIFF_TIME_MAX);
        let mut position = 0;
        for step in similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
            let (tag, from, to) = step.as_tag_tuple();
            if tag != DiffTag::Equal {
                let inserted = String::from_iter(&new[to.clone()]);
                self.splice(path, position, unit.sum(&old[from]), &inserted)?;
            }
            position += unit.sum(&new[to]);
        }
        Ok(())
    }

    /// A splice that counts code points, whatever the document's unit.
    pub(super) fn splice_code_points(
        &mut self,
        path: &str,
        position: usize,
        delete: usize,
        text: &str,
    ) -> Result<(), DocError> {
        let (unit, end) = (self.source()?.unit(), position.saturating_add(delete));
        if unit == TextUnit::CodePoint || end == 0 {
            return self.splice(path, position, delete, text);
        }
        let old = Vec::from_iter(self.text(path)?.chars());
        let Some(deleted) = old.get(position..end) else {
            return Err(path::out_of_range(path::parse(path)?, end, old.len()));
        };
        self.splice(path, unit.sum(&old[..position]), unit.sum(deleted), text)
    }

    /// The text at `path`. If there is none, it is made, once the positions are known to fit it.
    fn text_to_write(&mut self, path: &Pointer, positions: [usize; 2]) -> Result<ObjId, DocError> {
        let source = self.source()?;
        let content = match source.find(path)? {
            Some((automerge::Value::Object(ObjType::Text), id)) => return Ok(id),
            Some(_) => source.text(path)?,
            None => String::new(),
        };
        let length = source.unit().count(&content);
        if let Some(beyond) = positions.into_iter().rfind(|at| *at > length) {
            return Err(path::out_of_range(path, beyond, length));
        }
        let was_typing = self.is_typing;
        let (_, id) = self.create(path, Value::Text(content))?;
        // Undo leaves a shared text in place, so making one is no step of its own.
        self.is_typing = was_typing && seed::is_seeded(&id);
        Ok(id)
    }
}

impl<D: ReadDoc> Source<'_, D> {
    /// The text object at `path`, or `None` if a plain string is there.
    fn text_object(self, path: &Pointer) -> Result<Option<ObjId>, DocError> {
        match self.require(path)? {
            (automerge::Value::Object(ObjType::Text), id) => Ok(Some(id)),
            (value, _) if value.as_str().is_some() => Ok(None),
            (value, _) => Err(path::mismatch(path, "text", &value)),
        }
    }

    /// Checks that each position is in the text, and not inside a character, where Automerge
    /// would quietly move it.
    fn check_positions(
        self,
        path: &Pointer,
        text: &ObjId,
        positions: [usize; 2],
    ) -> Result<(), DocError> {
        let length = self.text_length(text);
        if let Some(beyond) = positions.into_iter().rfind(|at| *at > length) {
            return Err(path::out_of_range(path, beyond, length));
        }
        if self.unit() == TextUnit::CodePoint {
            return Ok(());
        }
        let element = |at: usize| self.doc.get_cursor(text, at, self.heads).ok();
        let is_inside = |at: &usize| (1..length).contains(at) && element(at - 1) == element(*at);
        match positions.into_iter().find(is_inside) {
            Some(position) => Err(DocError::InsideCharacter {
                path: path.to_string(),
                position,
            }),
            None => Ok(()),
        }
    }

    pub(super) fn text_length(self, text: &ObjId) -> usize {
        match self.heads {
            Some(heads) => self.doc.length_at(text, heads),
            None => self.doc.length(text),
        }
    }
}
