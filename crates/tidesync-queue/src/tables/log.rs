//! The log: what a replica has stored, in commit order, numbered per space.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{DocKey, Origin, Pos, Result, SpaceKey};

/// A position, with the epoch of the run that wrote it. A store that was restored or wiped
/// gives the position to another run, and so does not know the mark.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The writing run's random number.
    pub epoch: u64,
    /// The position.
    pub pos: Pos,
}

impl Mark {
    /// What a link holds of a stock server, which has no log. No log knows this mark, so a replica
    /// that takes the server's place is healed, and inherits nothing that was only seen.
    pub const STOCK: Self = Self { epoch: 1, pos: 0 };
}

/// One batch of a document's changes. It is also the outbox entry for every remote whose
/// cursor has yet to pass it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    /// Where it is in its space's log.
    pub pos: Pos,
    /// Its document.
    pub doc: DocKey,
    /// Its idempotency key.
    pub key: Uuid,
    /// Where it came from.
    pub origin: Origin,
    /// How many of this replica's own edits it holds.
    pub edits: u64,
    /// How many edits of its own this replica had made to the document, with these.
    pub edits_through: u64,
    /// What it costs to apply: its changes plus their operations.
    pub work: u64,
    /// Its size in bytes, unpacked.
    pub size: u64,
    /// Its size as stored, or `None` if the document's snapshot stands for it.
    pub stored_size: Option<u64>,
}

impl Record {
    /// Whether it holds no changes: its document was deleted or forgotten there.
    pub fn is_blank(&self) -> bool {
        self.size == 0 && self.stored_size.is_some()
    }
}

/// The records of every space.
pub trait Log {
    /// The mark of a log's last record.
    fn end(&mut self, space: SpaceKey) -> Result<Mark>;

    /// The epoch under which a position was written.
    fn epoch_at(&self, space: SpaceKey, pos: Pos) -> Result<u64>;

    /// Whether a run of this store had the epoch.
    fn had_epoch(&self, epoch: u64) -> Result<bool>;

    /// Takes the next position of a log, for a record to be [put](Self::put) there.
    fn next_pos(&mut self, space: SpaceKey) -> Result<Pos>;

    /// Writes a record at its position. Without a body, the document's snapshot stands for it.
    fn put(
        &mut self,
        space: SpaceKey,
        record: &Record,
        summary: &[u8],
        body: Option<&[u8]>,
    ) -> Result<()>;

    /// Removes a document's records from `first` to `last`, for one to be put at `last`.
    fn remove(&mut self, space: SpaceKey, doc: DocKey, first: Pos, last: Pos) -> Result<()>;

    /// The first records of a space after a position.
    fn records(&self, space: SpaceKey, after: Pos, limit: u32) -> Result<Vec<Record>>;

    /// The first records of a document after a position.
    fn records_of(
        &self,
        space: SpaceKey,
        doc: DocKey,
        after: Pos,
        limit: u32,
    ) -> Result<Vec<Record>>;

    /// A document's last record.
    fn last_record(&self, doc: DocKey) -> Result<Option<Record>>;

    /// The summary of a record that must exist.
    fn summary(&self, space: SpaceKey, pos: Pos) -> Result<Vec<u8>>;

    /// The body of a record that must exist and have one.
    fn body(&self, space: SpaceKey, pos: Pos) -> Result<Vec<u8>>;

    /// Whether the log is the one that gave out this mark, or a continuation of it.
    fn knows(&mut self, space: SpaceKey, mark: Mark) -> Result<bool> {
        Ok(mark.pos <= self.end(space)?.pos && self.epoch_at(space, mark.pos)? == mark.epoch)
    }
}
