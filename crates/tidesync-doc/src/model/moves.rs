//! Automerge has no move, so an item that moves is removed and copied. Its change records that.

use std::fmt::Write;

use automerge::{ActorId, ObjId, legacy::OpId};
use jsonptr::Pointer;

use super::{DocError, Editor};

/// A change that moves items says so in its message: this word, then for each item its id, `>`
/// and the counter of its copy.
const MOVED: &str = "moved";

/// Adds a move to a change's message, given the counter of the copy.
pub(super) fn note(message: &mut Option<String>, original: &ObjId, copy: u64) {
    let message = message.get_or_insert_with(|| MOVED.into());
    let _ = write!(message, " {original}>{copy}");
}

/// The originals and copies that a change's message names.
pub(super) fn moves_in<'a>(
    message: Option<&'a str>,
    author: &'a ActorId,
) -> impl Iterator<Item = (OpId, OpId)> + 'a {
    let list = message.and_then(|message| message.strip_prefix(MOVED));
    // Automerge panics on a counter beyond 32 bits.
    let counter = |text: &str| text.parse::<u32>().ok().map(u64::from);
    list.unwrap_or_default().split(' ').filter_map(move |one| {
        let (original, copy) = one.split_once('>')?;
        let (number, actor) = original.split_once('@')?;
        let original = OpId(counter(number)?, actor.try_into().ok()?);
        Some((original, OpId(counter(copy)?, author.clone())))
    })
}

impl Editor {
    /// Records that the item which this edit has just put at `path` is a copy of `original`.
    pub(super) fn note_move(&mut self, original: &ObjId, path: &Pointer) -> Result<(), DocError> {
        if let Some(ObjId::Id(copy, ..)) = self.object_at(path)? {
            note(&mut self.draft.message, original, copy);
        }
        Ok(())
    }
}
