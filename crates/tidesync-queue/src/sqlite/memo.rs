//! Answers that would otherwise be asked for again and again: by each operation of a flood, by each
//! step on a document's way in, and by each peer on its way out.

use std::cell::RefCell;

use super::{Sqlite, seen::OpenRange};
use crate::{DocKey, DocumentRow, Record, Result, SpaceKey};

/// Whatever writes a row clears what rests on it, and a rollback clears it all.
#[derive(Debug, Default)]
pub(crate) struct Memo {
    /// The last range that a key was added to.
    pub(super) range: Option<OpenRange>,
    /// Whether any operation waits for another, if that is known.
    pub(crate) has_needs: Option<bool>,
    pub(crate) first_remote: Option<String>,
    pub(crate) has_lanes: Last<(), Option<bool>>,
    pub(super) space: Last<str, Option<SpaceKey>>,
    pub(super) space_bytes: Last<SpaceKey, Option<u64>>,
    pub(super) doc_key: Last<(SpaceKey, [u8; 16]), Option<DocKey>>,
    pub(super) document: Last<DocKey, DocumentRow>,
    /// The last record that this transaction wrote, with its body, if that is small.
    pub(super) written: Option<(SpaceKey, Record, Vec<u8>)>,
}

/// The last answer to one kind of question.
pub(crate) type Last<Q, A> = RefCell<Option<(<Q as ToOwned>::Owned, A)>>;

impl Sqlite {
    /// Only the store's one writer knows of every change, so any other connection asks each time.
    pub(crate) fn recall<Q: ToOwned + PartialEq + ?Sized, A: Clone>(
        &self,
        last: &Last<Q, A>,
        question: &Q,
        ask: impl FnOnce() -> Result<A>,
    ) -> Result<A> {
        if let Some((asked, answer)) = &*last.borrow()
            && std::borrow::Borrow::borrow(asked) == question
        {
            return Ok(answer.clone());
        }
        let answer = ask()?;
        last.replace((self.is_writer).then(|| (question.to_owned(), answer.clone())));
        Ok(answer)
    }
}
