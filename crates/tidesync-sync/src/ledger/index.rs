//! What is kept in memory of a document that is not loaded. All of it derives from the store.

use std::num::NonZeroUsize;

use foldhash::HashSet;
use lru::LruCache;
use tidesync_doc::{Batch, Budget, Clock, DocRef, Graph, Hash};
use tidesync_queue::{
    DocKey, Life, Origin, Pos, RECORD_OVERHEAD, Record, Result, SpaceKey, Store, StoreError,
};

use super::{Summary, fingerprint, stored::locate};

/// The fingerprints kept for all documents together, at about 16 bytes each.
const FINGERPRINTS_MAX: usize = 1 << 20;

const AWAITED_MAX: NonZeroUsize = NonZeroUsize::new(64).unwrap();

#[derive(Debug)]
pub(crate) struct Index {
    pub(crate) space: SpaceKey,
    pub(crate) key: DocKey,
    pub(crate) life: Life,
    pub(crate) is_forgotten: bool,
    pub(crate) clock: Clock,
    /// Some of the document's changes: each record's tips, and all after `known_after`.
    known: HashSet<u64>,
    pub(crate) known_after: Pos,
    /// Kept only for stock peers. All of its changes are then `known`, which so bounds its size.
    pub(crate) graph: Option<Box<Graph>>,
    /// Changes that were set aside.
    pub(crate) banned: HashSet<u64>,
    /// A peer's suspects that were examined here and found valid.
    pub(crate) cleared: HashSet<u64>,
    pub(crate) edits_through: u64,
    /// The work in the snapshot, and in the records after it.
    pub(crate) base_work: u64,
    pub(crate) tail_work: u64,
    /// What it takes in the store, or more.
    pub(crate) bytes_at_most: u64,
    /// Whether any of the document came from elsewhere and has not been proved sound.
    pub(crate) unproved: bool,
    /// Small records added since the last merge.
    pub(crate) small_records: u32,
    /// A job found that the stored bytes cannot be read, so no other is started.
    pub(crate) damaged: bool,
    /// It holds the result of a job, for an entry that is about to be sent again.
    pub(crate) awaited: bool,
}

impl Index {
    pub(crate) fn new(space: SpaceKey, key: DocKey) -> Self {
        Self {
            space,
            key,
            life: Life::default(),
            is_forgotten: false,
            clock: Clock::default(),
            known: HashSet::default(),
            known_after: 0,
            graph: None,
            banned: HashSet::default(),
            cleared: HashSet::default(),
            edits_through: 0,
            base_work: 0,
            tail_work: 0,
            bytes_at_most: 0,
            unproved: false,
            small_records: 0,
            damaged: false,
            awaited: false,
        }
    }

    fn load(store: &Store, space: SpaceKey, key: DocKey) -> Result<Self> {
        let mut index = Self::new(space, key);
        let row = store.document(key)?;
        (index.life, index.is_forgotten) = (row.life, row.is_forgotten);
        let snapshot = store.snapshot(key)?;
        let covers = snapshot.map_or(0, |snapshot| snapshot.covers);
        for record in store.records_of(space, key, 0, u32::MAX)? {
            index.add(
                &record,
                &Summary::decode(store.summary(space, record.pos))?,
                0,
            );
            index.known_after = record.pos;
            if record.pos <= covers {
                index.base_work += std::mem::take(&mut index.tail_work);
                index.unproved = false;
            } else {
                index.small_records += 1;
            }
        }
        if let Some(snapshot) = snapshot {
            index.bytes_at_most += snapshot.size;
            index.add_summary(&Summary::decode(store.snapshot_summary(key))?);
        }
        for packed in store.set_aside_of(key)? {
            index.bytes_at_most += packed.len() as u64;
            let batch = Batch::unpack(&packed, &mut Budget::unlimited());
            let batch = batch.map_err(|_| StoreError::Damaged)?;
            (index.banned).extend(batch.headers().map(|header| fingerprint(header.hash)));
        }
        Ok(index)
    }

    pub(crate) fn add(&mut self, record: &Record, summary: &Summary, batch_bytes: usize) {
        self.add_summary(summary);
        self.edits_through = record.edits_through;
        self.tail_work += record.work;
        self.bytes_at_most += record.stored_size.unwrap_or(0) + RECORD_OVERHEAD;
        self.unproved |= record.origin != Origin::LOCAL;
        self.small_records += u32::from(is_small(record, batch_bytes));
    }

    pub(crate) fn add_summary(&mut self, summary: &Summary) {
        self.clock.merge(&summary.clock);
        self.known.extend(&summary.tips);
    }

    /// Whether the document surely has the change. A "no" is sure only if [`Self::knows_all`].
    pub(crate) fn knows(&self, hash: &Hash) -> bool {
        self.known.contains(&fingerprint(hash))
    }

    pub(crate) fn knows_all(&self) -> bool {
        self.known_after == 0
    }

    pub(crate) fn is_banned(&self, hash: &Hash) -> bool {
        !self.banned.is_empty() && self.banned.contains(&fingerprint(hash))
    }
}

/// Whether a record is worth merging with its neighbours.
pub(crate) fn is_small(record: &Record, batch_bytes: usize) -> bool {
    record.stored_size.is_some() && (1..batch_bytes as u64 / 4).contains(&record.size)
}

/// The indexes of the documents used last, within a bound on their number and size.
#[derive(Debug)]
pub(crate) struct Indexes {
    cache: LruCache<DocRef, Index>,
    /// Awaited indexes that the cache had no room for. Without these, documents could take turns
    /// at evicting each other's results for ever.
    awaited: LruCache<DocRef, Index>,
    count_max: usize,
    /// At least the fingerprints held, but for those loaded since the last count.
    fingerprints: usize,
}

impl Indexes {
    pub(crate) fn new(count_max: usize) -> Self {
        Self {
            cache: LruCache::unbounded(),
            awaited: LruCache::new(AWAITED_MAX),
            count_max: count_max.max(1),
            fingerprints: 0,
        }
    }

    pub(crate) fn get(&mut self, store: &Store, doc: &DocRef) -> Result<Option<&mut Index>> {
        if !self.cache.contains(doc) {
            if let Some(index) = self.awaited.pop(doc) {
                self.insert(doc.clone(), index);
            } else if let Some((space, key)) = locate(store, doc)? {
                self.insert(doc.clone(), Index::load(store, space, key)?);
            }
        }
        Ok(self.cache.get_mut(doc))
    }

    /// A document's index, if it is in memory.
    pub(crate) fn peek(&self, doc: &DocRef) -> Option<&Index> {
        self.cache.peek(doc).or_else(|| self.awaited.peek(doc))
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&DocRef) -> bool) {
        let docs = self.cache.iter().chain(&self.awaited).map(|(doc, _)| doc);
        for doc in Vec::from_iter(docs.filter(|doc| !keeps(doc)).cloned()) {
            self.forget(&doc);
        }
    }

    pub(crate) fn insert(&mut self, doc: DocRef, index: Index) {
        self.cache.put(doc, index);
        if self.cache.len() > self.count_max {
            self.evict();
        }
    }

    /// Drops the index that was used longest ago, and gives how many fingerprints it had.
    fn evict(&mut self) -> usize {
        let Some((doc, index)) = self.cache.pop_lru() else {
            return 0;
        };
        let fingerprints = index.known.len();
        if index.awaited {
            self.awaited.put(doc, index);
        }
        fingerprints
    }

    /// Notes hashes that a document has, and makes room by dropping other documents' indexes.
    pub(crate) fn learn<'a>(&mut self, doc: &DocRef, hashes: impl Iterator<Item = &'a Hash>) {
        let Some(index) = self.cache.get_mut(doc) else {
            return;
        };
        let before = index.known.len();
        index.known.extend(hashes.map(fingerprint));
        self.fingerprints += index.known.len() - before + 1;
        if self.fingerprints > FINGERPRINTS_MAX {
            self.fingerprints = self.cache.iter().map(|(_, i)| i.known.len()).sum();
            while self.fingerprints > FINGERPRINTS_MAX / 2 && self.cache.len() > 1 {
                self.fingerprints -= self.evict();
            }
            // One huge document must not cause a count on every change.
            self.fingerprints = self.fingerprints.min(FINGERPRINTS_MAX / 2);
        }
    }

    /// Says that the entry which waited for a job has had its answer.
    pub(crate) fn consume(&mut self, doc: &DocRef) {
        if let Some(index) = self.cache.peek_mut(doc) {
            index.awaited = false;
        }
    }

    pub(crate) fn forget(&mut self, doc: &DocRef) {
        self.cache.pop(doc);
        self.awaited.pop(doc);
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(self.count_max);
    }
}
