use automerge::ReadDoc;
use serde::{Deserialize, Serialize};

use crate::model::{DocError, Editor, View, error::guarded, path, source::Source};

/// A place in a text that keeps its meaning as the text changes, on every replica.
///
/// It stays before the character that followed it, or at the end if none did. If that character
/// is deleted, it moves on to the next.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cursor {
    /// The id of the text. Automerge panics on a cursor of another object.
    text: String,
    /// Automerge's cursor, as its JavaScript library writes it too.
    at: String,
}

impl<D: ReadDoc> Source<'_, D> {
    fn cursor(self, path: &str, position: usize) -> Result<Cursor, DocError> {
        let path = path::parse(path)?;
        let Some(text) = self.text_object(path)? else {
            return Err(path::mismatch(path, "text", &self.require(path)?.0));
        };
        self.check_positions(path, &text, [position; 2])?;
        let at = match position == self.text_length(&text) {
            true => automerge::Cursor::End,
            false => self.doc.get_cursor(&text, position, self.heads)?,
        };
        let (text, at) = (text.to_string(), at.to_string());
        Ok(Cursor { text, at })
    }

    fn position(self, path: &str, cursor: &Cursor) -> Result<Option<usize>, DocError> {
        let found = self.find(path::parse(path)?)?;
        let Some((_, text)) = found.filter(|(_, id)| id.to_string() == cursor.text) else {
            return Ok(None);
        };
        // A cursor may come from a peer, and Automerge panics on some malformed ones.
        let position = guarded(|| {
            let at = automerge::Cursor::try_from(cursor.at.as_str());
            Ok(at.and_then(|at| self.doc.get_cursor_position(&text, &at, self.heads)))
        });
        Ok(position.ok().and_then(Result::ok))
    }
}

impl View<'_> {
    /// A cursor at a position of the text at `path`.
    pub fn cursor(&self, path: &str, position: usize) -> Result<Cursor, DocError> {
        self.source.cursor(path, position)
    }

    /// Where a cursor is in the text at `path`. It is `None` for a cursor of another text, or at a
    /// character that has yet to arrive.
    pub fn position(&self, path: &str, cursor: &Cursor) -> Result<Option<usize>, DocError> {
        self.source.position(path, cursor)
    }
}

impl Editor {
    /// As [`View::cursor`], with this transaction's writes.
    pub fn cursor(&self, path: &str, position: usize) -> Result<Cursor, DocError> {
        self.source()?.cursor(path, position)
    }

    /// As [`View::position`]. No remote change can come between this and a splice at the result.
    pub fn position(&self, path: &str, cursor: &Cursor) -> Result<Option<usize>, DocError> {
        self.source()?.position(path, cursor)
    }
}
