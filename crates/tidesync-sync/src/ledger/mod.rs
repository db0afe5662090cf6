//! The store, seen as documents: what each one holds, and what may be added to it.

mod admit;
mod fit;
mod graph;
mod index;
mod quota;
mod removal;
mod siblings;
mod stored;
mod summary;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

pub(crate) use admit::{Source, too_large};
use foldhash::HashMap;
pub(crate) use graph::Detail;
pub(crate) use index::{Index, Indexes, is_small};
use lru::LruCache;
pub use quota::Quota;
pub use removal::NotRemoved;
use siblings::Siblings;
pub use stored::{Existence, Stored};
pub(crate) use summary::{Summary, fingerprint};
use tidesync_doc::{Batch, Clock, DocId, DocRef, Space};
use tidesync_queue::{
    DocKey, DocumentRow, Origin, Pos, Record, Result, SpaceKey, Store, StoreError,
};
use uuid::Uuid;

use crate::{
    ConnId, Event, Settings,
    delivery::Abandoned,
    operations::{Desk, Queue, Scribes, Woken},
    upkeep::{Need, Upkeep},
};

const SOUGHT_MAX: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// All that a node's sessions share.
#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) store: Store,
    pub(crate) settings: Settings,
    pub(crate) indexes: Indexes,
    pub(crate) upkeep: Upkeep,
    pub(crate) queue: Queue,
    pub(crate) desk: Desk,
    pub(crate) scribes: Scribes,
    pub(crate) siblings: Siblings,
    /// The generation of each document that the app has loaded.
    pub(crate) open: HashMap<DocRef, u64>,
    pub(crate) generations: u64,
    /// The spaces whose arrivals the app is told of.
    pub(crate) reported: BTreeSet<Space>,
    pub(crate) abandoned: HashMap<DocKey, Vec<Abandoned>>,
    /// Documents that the app has looked for, which stock servers are asked for.
    pub(crate) sought: LruCache<DocRef, ()>,
    pub(crate) now: Duration,
    pub(crate) random: fastrand::Rng,
    keys_made: u64,
    pub(crate) turn: Turn,
    /// Events that need not wait for the commit.
    pub(crate) ready: Vec<Event>,
}

/// What has happened since the last commit.
#[derive(Debug, Default)]
pub(crate) struct Turn {
    pub(crate) events: Vec<Event>,
    pub(crate) grown: BTreeSet<SpaceKey>,
    /// The documents that have grown, some perhaps twice.
    pub(crate) changed: Vec<DocRef>,
    pub(crate) progressed: BTreeSet<DocKey>,
    /// Whether a space has gained or lost a remote, which may change the fate of any edit.
    pub(crate) rerouted: bool,
    pub(crate) abandoned: Vec<Abandoned>,
    pub(crate) woken: Vec<Woken>,
    /// The connections whose operations have run.
    pub(crate) callers: BTreeSet<ConnId>,
    /// Documents whose lanes were changed from outside their sessions.
    pub(crate) relaned: BTreeSet<DocKey>,
    /// Documents that the remotes are to be asked for.
    pub(crate) wanted: Vec<DocRef>,
    /// Spaces that lost changes which a peer may hold.
    pub(crate) reclaimed: Vec<SpaceKey>,
    /// Loaded documents that hold something which the commit is to save, by generation.
    pub(crate) exposed: BTreeMap<u64, DocRef>,
    /// Whether the log has gained something that no other replica has on disk.
    pub(crate) has_originals: bool,
    /// How many peers were sent records ahead of the commit.
    pub(crate) sent_ahead: usize,
}

/// A batch on its way into the log.
pub(crate) struct Addition<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) packed: &'a [u8],
    pub(crate) key: Uuid,
    pub(crate) origin: Origin,
    pub(crate) edits: u64,
}

/// The reference that a row of the catalogue stands for.
pub fn doc_ref(row: &DocumentRow) -> Result<DocRef> {
    let space = row.space_name.parse().map_err(|_| StoreError::Damaged)?;
    Ok(DocRef::new(space, DocId(row.id)).with_claimed_name(row.name.as_deref()))
}

impl Ledger {
    pub(crate) fn new(store: Store, settings: Settings, now: Duration) -> Self {
        Self {
            random: fastrand::Rng::with_seed(store.epoch()),
            indexes: Indexes::new(settings.indexes_max),
            queue: Queue::new(store.seq_at_open()),
            desk: Desk::default(),
            scribes: Scribes::default(),
            siblings: Siblings::default(),
            store,
            settings,
            upkeep: Upkeep::default(),
            open: HashMap::default(),
            generations: 0,
            reported: BTreeSet::new(),
            abandoned: HashMap::default(),
            sought: LruCache::sparse(SOUGHT_MAX),
            now,
            keys_made: 0,
            turn: Turn::default(),
            ready: Vec::new(),
        }
    }

    /// Sixteen bytes that no other run of any store gives: the run's epoch, and a count.
    pub(crate) fn unique_bytes(&mut self) -> [u8; 16] {
        self.keys_made += 1;
        (u128::from(self.store.epoch()) << 64 | u128::from(self.keys_made)).to_be_bytes()
    }

    pub(crate) fn new_key(&mut self) -> Uuid {
        uuid::Builder::from_custom_bytes(self.unique_bytes()).into_uuid()
    }

    /// Whether a run of this store made the actor.
    pub(crate) fn is_own(&self, actor: &[u8]) -> Result<bool> {
        match actor.first_chunk() {
            Some(epoch) if actor.len() == 16 => {
                let epoch = u64::from_be_bytes(*epoch);
                Ok(self.is_shared() && epoch == self.store.epoch()
                    || self.store.had_epoch(epoch)?)
            }
            _ => Ok(false),
        }
    }

    /// A document's index, if the document exists.
    pub(crate) fn index(&mut self, doc: &DocRef) -> Result<Option<&mut Index>> {
        self.claim(doc.space())?;
        self.indexes.get(&self.store, doc)
    }

    /// A document's index. If the document is new, a record must be added before the commit.
    pub(crate) fn ensure_index(&mut self, doc: &DocRef) -> Result<&mut Index> {
        if self.index(doc)?.is_none() {
            let space = self.store.ensure_space(doc.space().as_str())?;
            let key = self.store.add_document(space, &doc.id().0, doc.name())?;
            self.indexes.insert(doc.clone(), Index::new(space, key));
            self.want(doc, space, self.store.choosy_remotes_of(space)?)?;
        }
        self.existing_index(doc)
    }

    pub(crate) fn existing_index(&mut self, doc: &DocRef) -> Result<&mut Index> {
        self.index(doc)?.ok_or(StoreError::Damaged)
    }

    pub(crate) fn doc_ref(&self, doc: DocKey) -> Result<DocRef> {
        doc_ref(&self.store.document(doc)?)
    }

    /// Writes a batch at the end of the log. It must follow from what the document has.
    pub(crate) fn append(&mut self, doc: &DocRef, addition: &Addition<'_>) -> Result<Record> {
        let batch = addition.batch;
        let index = self.ensure_index(doc)?;
        let (space, key, edits_before) = (index.space, index.key, index.edits_through);
        if !batch.is_empty() {
            self.revive(doc)?;
        }
        let named = doc.clone().with_claimed_name(batch.claimed_name());
        if let (None, Some(name)) = (doc.name(), named.name()) {
            self.store.name_document(key, name)?;
        }
        // Devices deliver to a shared database, so its relays' own edits are owed to no one.
        let (origin, edits) = match (self.is_shared(), addition.origin) {
            (true, Origin::LOCAL) => (Origin::connection(self.store.epoch()), 0),
            (true, origin) => (origin, 0),
            (false, origin) => (origin, addition.edits),
        };
        let record = Record {
            pos: self.next_pos(doc, space)?,
            doc: key,
            key: addition.key,
            origin,
            edits,
            edits_through: edits_before + edits,
            work: batch.len() as u64 + batch.ops(),
            size: batch.size() as u64,
            stored_size: Some(addition.packed.len() as u64),
        };
        let summary = Summary::of(batch);
        self.store
            .put(space, &record, &summary.encode(), Some(addition.packed))?;
        self.turn.has_originals |= !addition.origin.is_connection();
        self.index_record(doc, &record, &summary, batch)?;
        if self.existing_index(doc)?.small_records >= self.settings.fold_records {
            self.upkeep.request(doc, Need::Fold);
        }
        self.consider_upkeep(doc)?;
        Ok(record)
    }

    /// Takes the position of a document's next record, and has its readers told.
    fn next_pos(&mut self, doc: &DocRef, space: SpaceKey) -> Result<Pos> {
        let pos = self.store.next_pos(space)?;
        self.turn.grown.insert(space);
        self.turn.changed.push(doc.clone());
        if self.is_shared() {
            self.siblings.add(doc.space(), pos);
        }
        Ok(pos)
    }

    fn index_record(
        &mut self,
        doc: &DocRef,
        record: &Record,
        summary: &Summary,
        batch: &Batch,
    ) -> Result<()> {
        let batch_bytes = self.settings.batch_bytes;
        let index = self.existing_index(doc)?;
        index.add(record, summary, batch_bytes);
        if let Some(graph) = &mut index.graph {
            graph.add_batch(batch);
        }
        self.indexes.learn(doc, batch.headers().map(|h| h.hash));
        Ok(())
    }

    /// Packs a batch and [appends](Self::append) it under a new key.
    pub(crate) fn append_batch(
        &mut self,
        doc: &DocRef,
        batch: &Batch,
        origin: Origin,
        edits: u64,
    ) -> Result<Record> {
        let addition = Addition {
            batch,
            packed: &batch.pack(),
            key: self.new_key(),
            origin,
            edits,
        };
        self.append(doc, &addition)
    }

    /// Hands changes from elsewhere to the app at once. Their sender has them on disk.
    pub(crate) fn show(&mut self, doc: &DocRef, batch: &Arc<Batch>) {
        if self.reported.contains(doc.space()) {
            let before = self.clock(doc).ok();
            self.report(doc, before);
        }
        if let Some(&generation) = self.open.get(doc) {
            self.turn.exposed.insert(generation, doc.clone());
            let batch = batch.clone();
            self.ready.push(Event::Changed { generation, batch });
        }
    }

    /// Drops all that is in memory of a document whose history is replaced, and the work on it.
    fn void(&mut self, doc: &DocRef, key: DocKey) {
        self.upkeep.cancel(doc, key, self.now);
        self.indexes.forget(doc);
        self.make_stale(doc);
    }

    /// Voids the loaded copy of a document. Its edits fail until it is opened again.
    pub(crate) fn make_stale(&mut self, doc: &DocRef) {
        if self.reported.contains(doc.space()) {
            self.report(doc, None);
        }
        self.scribes.forget(doc);
        if let Some(generation) = self.open.remove(doc) {
            self.ready.push(Event::Stale { generation });
        }
    }

    fn report(&mut self, doc: &DocRef, before: Option<Clock>) {
        let (doc, generation) = (doc.clone(), self.open.get(doc).copied());
        self.ready.push(Event::Arrived {
            doc,
            generation,
            before,
        });
    }

    pub(crate) fn mark_damaged(&mut self, doc: &DocRef) {
        if let Ok(Some(index)) = self.index(doc) {
            index.damaged = true;
        }
        self.trouble(doc, StoreError::Damaged.to_string());
    }

    pub(crate) fn trouble(&mut self, doc: &DocRef, reason: String) {
        tracing::warn!(%doc, reason);
        self.turn
            .events
            .push(Event::Trouble(format!("{doc}: {reason}")));
    }
}
