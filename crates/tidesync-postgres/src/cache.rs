//! What is known of the database without asking it.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
};

use foldhash::{HashMap, HashSet};
use lru::LruCache;
use tidesync_queue::{
    DocKey, DocumentRow, Mark, Pos, RECORD_OVERHEAD, Record, SnapshotRow, SpaceKey,
};

const SPACES_MAX: usize = 1 << 16;
const DOCUMENTS_MAX: NonZeroUsize = NonZeroUsize::new(1 << 15).unwrap();

const DOC_BITS: u32 = 32;

/// A document's key names its space, so that each statement can.
pub(crate) fn doc_key(space: SpaceKey, number: u32) -> DocKey {
    DocKey(space.0 << DOC_BITS | i64::from(number))
}

pub(crate) fn space_of(doc: DocKey) -> SpaceKey {
    SpaceKey(doc.0 >> DOC_BITS)
}

/// A space's row, as of when it was last held.
#[derive(Debug, Default)]
pub(crate) struct Space {
    pub(crate) name: String,
    pub(crate) end: Mark,
    pub(crate) bytes: i64,
    pub(crate) last_doc: i64,
    pub(crate) documents: i64,
    pub(crate) revision: i64,
    /// Whether this connection has begun an epoch there.
    pub(crate) has_epoch: bool,
}

/// What outlasts a transaction, though not a rollback.
pub(crate) struct Cache {
    pub(crate) spaces: LruCache<SpaceKey, Space>,
    pub(crate) ids: LruCache<(SpaceKey, [u8; 16]), DocKey>,
    /// Each is true for as long as its space has this revision.
    pub(crate) documents: LruCache<DocKey, (i64, DocumentRow)>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            spaces: LruCache::unbounded(),
            ids: LruCache::sparse(DOCUMENTS_MAX),
            documents: LruCache::sparse(DOCUMENTS_MAX),
        }
    }
}

impl Cache {
    /// Only between transactions, so that a space which is held is always here.
    pub(crate) fn trim(&mut self) {
        while self.spaces.len() > SPACES_MAX {
            self.spaces.pop_lru();
        }
    }

    pub(crate) fn remember(&mut self, revision: i64, row: DocumentRow) {
        self.ids.put((row.space, row.id), row.key);
        self.documents.put(row.key, (revision, row));
    }
}

/// A row of the log. Its blobs have their checksums, and a large body is left in the database.
#[derive(Debug, Clone)]
pub(crate) struct LogRow {
    pub(crate) record: Record,
    pub(crate) summary: Vec<u8>,
    pub(crate) body: Option<Vec<u8>>,
}

/// All that is stored of a document, but for large bodies.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub(crate) positions: BTreeSet<Pos>,
    /// With its summary.
    pub(crate) snapshot: Option<(SnapshotRow, Vec<u8>)>,
    pub(crate) set_aside: Vec<Vec<u8>>,
}

/// What a transaction has read and written of a space that it holds.
#[derive(Debug, Default)]
pub(crate) struct Held {
    pub(crate) log: BTreeMap<Pos, LogRow>,
    /// `log` has every row after this position.
    pub(crate) whole_after: Pos,
    pub(crate) contents: HashMap<DocKey, Contents>,
    /// Ids that no document has.
    pub(crate) absent: HashSet<[u8; 16]>,
    pub(crate) is_changed: bool,
}

impl Held {
    /// A document's records after a position. Its contents must have been read.
    pub(crate) fn records_of(
        &self,
        doc: DocKey,
        after: Pos,
    ) -> impl DoubleEndedIterator<Item = Record> {
        let positions = self.contents.get(&doc).into_iter();
        let positions = positions.flat_map(move |it| it.positions.range(after.saturating_add(1)..));
        positions.filter_map(|pos| Some(self.log.get(pos)?.record))
    }
}

pub(crate) fn bytes_of(record: Record) -> u64 {
    record.stored_size.unwrap_or(0) + RECORD_OVERHEAD
}
