//! Work on a document that is too slow for the store's thread, and when it is done.
//!
//! A document has one job at a time. No session waits for one: it answers `Busy` and is told
//! when to go on, so the connection's other documents are not held up.

mod compaction;
mod job;
mod rebuild;

use std::{
    collections::{BTreeSet, VecDeque},
    num::NonZeroUsize,
    time::Duration,
};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
pub use job::{Done, Job};
use job::{Product, Work};
use lru::LruCache;
pub use rebuild::discarded_copy;
use tidesync_doc::{DocRef, Removal};
use tidesync_queue::{DocKey, Letter, Result, StoreError};
use uuid::Uuid;

use crate::{
    ConnId, Event, Stored,
    ledger::{Detail, Ledger, Source},
    timers::{Timers, earliest},
    wire::Outcome,
};

/// How many jobs that someone waits for run at once, beside one compaction.
const URGENT_JOBS_MAX: usize = 2;
const QUEUED_BYTES_MAX: usize = 128 << 20;
const VERDICTS_MAX: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// What a document needs before someone can go on.
#[derive(Debug)]
pub(crate) enum Need {
    /// Every hash, for a stock peer or for a change that depends on one the index does not know.
    Graph(Detail),
    /// The changes in a peer's snapshot.
    Unpack {
        saved: Bytes,
        key: Uuid,
        source: Source,
    },
    /// Its small records merged.
    Fold,
    Rebuild(Removal),
    Discard(Letter),
}

impl Need {
    fn rebuilds(&self) -> bool {
        matches!(self, Self::Rebuild(_) | Self::Discard(_))
    }

    /// Unpacking may need the hashes first, so it must never keep them from being queued.
    fn rank(&self) -> u8 {
        match self {
            Self::Fold => 0,
            Self::Unpack { .. } => 1,
            Self::Graph(Detail::Fingerprints) => 2,
            Self::Graph(Detail::Whole) => 3,
            Self::Rebuild(_) | Self::Discard(_) => 4,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Unpack { saved, .. } => saved.len(),
            _ => 0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Running {
    Urgent,
    Rebuilding,
    Compacting,
}

#[derive(Debug)]
pub(crate) struct Upkeep {
    needs: HashMap<DocRef, Need>,
    order: VecDeque<DocRef>,
    queued_bytes: usize,
    running: HashMap<DocRef, Running>,
    /// Running jobs whose documents have been emptied meanwhile.
    void: HashSet<DocRef>,
    waiting: HashMap<DocRef, BTreeSet<ConnId>>,
    /// Why a snapshot was not stored, for when its sender offers it again.
    verdicts: LruCache<Uuid, Outcome>,
    /// Documents whose log is long enough to slow their loading.
    compactions: Timers<DocKey>,
    /// Other documents with changes from elsewhere, which are proved sound once quiet.
    checks: Timers<DocKey>,
    prunes: Timers<DocKey>,
    shrink_at: Option<Duration>,
    /// Compactions and prunes do not wait for quiet.
    pub(crate) hurry: bool,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self {
            needs: HashMap::default(),
            order: VecDeque::new(),
            queued_bytes: 0,
            running: HashMap::default(),
            void: HashSet::default(),
            waiting: HashMap::default(),
            verdicts: LruCache::new(VERDICTS_MAX),
            compactions: Timers::default(),
            checks: Timers::default(),
            prunes: Timers::default(),
            shrink_at: None,
            hurry: false,
        }
    }
}

impl Upkeep {
    /// Queues a need. A document has room for one; whoever loses asks again when it is done.
    pub(crate) fn request(&mut self, doc: &DocRef, need: Need) {
        match self.needs.get(doc) {
            Some(queued) if queued.rank() >= need.rank() => return,
            Some(queued) => self.queued_bytes -= queued.bytes(),
            None if need.bytes() > 0 && self.queued_bytes > QUEUED_BYTES_MAX => return,
            None => self.order.push_back(doc.clone()),
        }
        self.queued_bytes += need.bytes();
        self.needs.insert(doc.clone(), need);
    }

    /// Drops the work on a document that has been emptied, and has its room given back.
    pub(crate) fn cancel(&mut self, doc: &DocRef, key: DocKey, now: Duration) {
        // Those who wait for the need are told when this one, which does nothing, is done.
        if let Some(need) = self.needs.get_mut(doc) {
            self.queued_bytes -= std::mem::replace(need, Need::Fold).bytes();
        }
        if self.running.contains_key(doc) {
            self.void.insert(doc.clone());
        }
        self.compactions.cancel(key);
        self.checks.cancel(key);
        self.shrink_at = Some(now + compaction::SHRINK_QUIET);
    }

    pub(crate) fn void_jobs(&mut self) {
        self.void.extend(self.running.keys().cloned());
    }

    /// The documents whose jobs are running.
    pub(crate) fn documents(&self) -> impl Iterator<Item = &DocRef> {
        self.running.keys()
    }

    /// While this holds, nothing may be added to the document.
    pub(crate) fn is_rebuilding(&self, doc: &DocRef) -> bool {
        self.running.get(doc) == Some(&Running::Rebuilding)
            || self.needs.get(doc).is_some_and(Need::rebuilds)
    }

    pub(crate) fn has_job(&self, doc: &DocRef) -> bool {
        self.needs.contains_key(doc) || self.running.contains_key(doc)
    }

    pub(crate) fn resume_later(&mut self, doc: &DocRef, conn: ConnId) {
        if self.has_job(doc) {
            self.waiting.entry(doc.clone()).or_default().insert(conn);
        }
    }

    pub(crate) fn take_verdict(&mut self, key: Uuid) -> Option<Outcome> {
        self.verdicts.pop(&key)
    }

    /// A job's result, or nothing if its document has been emptied since it began.
    pub(crate) fn unless_void(&mut self, Done { doc, product }: Done) -> Done {
        let product = if self.void.remove(&doc) {
            Product::Nothing
        } else {
            product
        };
        Done { doc, product }
    }

    /// Ends a document's job, and gives the connections that waited for it.
    pub(crate) fn release(&mut self, doc: &DocRef) -> BTreeSet<ConnId> {
        self.running.remove(doc);
        self.waiting.remove(doc).unwrap_or_default()
    }

    fn is_compacting(&self) -> bool {
        self.running.values().any(|job| *job == Running::Compacting)
    }

    fn next_need(&mut self) -> Option<(DocRef, Need)> {
        if self.running.len() - usize::from(self.is_compacting()) >= URGENT_JOBS_MAX {
            return None;
        }
        let free = (self.order.iter()).position(|doc| !self.running.contains_key(doc))?;
        let doc = self.order.remove(free)?;
        let need = self.needs.remove(&doc)?;
        self.queued_bytes -= need.bytes();
        Some((doc, need))
    }

    /// The time by which compactions and prunes count as due.
    fn horizon(&self, now: Duration) -> Duration {
        if self.hurry { Duration::MAX } else { now }
    }

    pub(crate) fn timeout(&self, now: Duration) -> Option<Duration> {
        let slot_is_free = !self.is_compacting();
        let compaction = self.compactions.next().filter(|_| slot_is_free);
        let hurried = earliest([compaction, self.prunes.next()]);
        earliest([
            hurried.map(|due| if self.hurry { now } else { due }),
            self.checks.next().filter(|_| slot_is_free),
            self.shrink_at,
        ])
    }

    pub(crate) fn compact_unproved(&mut self, now: Duration) {
        while let Some(doc) = self.checks.pop_due(Duration::MAX) {
            self.compactions.set(doc, now);
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.running.is_empty()
            && self.needs.is_empty()
            && earliest([self.compactions.next(), self.prunes.next()]).is_none()
    }
}

impl Ledger {
    /// Starts the jobs that are due. They read the store, so this comes after the commit.
    /// Gives the jobs that had nothing to do or could not start, as done.
    pub(crate) fn start_jobs(&mut self) -> Vec<Done> {
        let mut done = Vec::new();
        while let Some(doc) = self.next_compaction() {
            let work = self
                .claim(doc.space())
                .and_then(|()| self.prepare_compaction(&doc).map(Some));
            done.extend(self.start(doc, Running::Compacting, work));
        }
        while let Some((doc, need)) = self.upkeep.next_need() {
            let mut running = Running::Urgent;
            if need.rebuilds() {
                running = Running::Rebuilding;
                self.make_stale(&doc);
            }
            let work = self.prepare(&doc, need);
            done.extend(self.start(doc, running, work));
        }
        done
    }

    fn start(&mut self, doc: DocRef, running: Running, work: Result<Option<Work>>) -> Option<Done> {
        self.upkeep.running.insert(doc.clone(), running);
        let product = match work {
            Ok(Some(work)) => {
                let job = Job::new(doc, work, self.settings.batch_bytes);
                self.ready.push(Event::Run(Box::new(job)));
                return None;
            }
            Ok(None) => Product::Nothing,
            Err(error) => Product::Unreadable(error),
        };
        Some(Done { doc, product })
    }

    fn prepare(&mut self, doc: &DocRef, need: Need) -> Result<Option<Work>> {
        let space = self.index(doc)?.map(|index| index.space);
        Ok(Some(match (need, space) {
            (Need::Unpack { saved, key, source }, _) => {
                let have = self.clock(doc)?;
                Work::Unpack {
                    saved,
                    have,
                    key,
                    source,
                }
            }
            // The commit that was to create the document failed.
            (_, None) => return Ok(None),
            (Need::Graph(detail), Some(space)) => {
                Work::Graph(self.stored(doc)?, self.store.end(space)?.pos, detail)
            }
            (Need::Fold, _) => match self.prepare_fold(doc)? {
                runs if runs.is_empty() => return Ok(None),
                runs => Work::Fold(runs),
            },
            (Need::Rebuild(removal), _) => Work::Rebuild(self.stored(doc)?, removal),
            (Need::Discard(letter), _) => self.prepare_discard(doc, letter)?,
        }))
    }

    pub(crate) fn stored(&mut self, doc: &DocRef) -> Result<Stored> {
        let index = self.existing_index(doc)?;
        let (space, key) = (index.space, index.key);
        Stored::read(&self.store, space, key)
    }

    /// Puts a job's product to use.
    pub(crate) fn finish(&mut self, Done { doc, product }: Done) -> Result<()> {
        match product {
            Product::Graph(graph, as_of, detail) => self.take_graph(&doc, *graph, as_of, detail)?,
            Product::Unpacked {
                batches,
                key,
                source,
            } => {
                let mut outcome = match &batches {
                    Ok(_) => Outcome::Stored,
                    Err(error) => Outcome::Refused(format!("the snapshot does not load: {error}")),
                };
                for (batch, packed) in batches.iter().flatten() {
                    if outcome == Outcome::Stored && !self.upkeep.is_rebuilding(&doc) {
                        let key = self.new_key();
                        outcome = self.admit_batch(&doc, batch, packed, key, &source)?;
                    }
                }
                if !matches!(outcome, Outcome::Stored | Outcome::Busy) {
                    self.upkeep.verdicts.put(key, outcome);
                }
            }
            Product::Folded(runs) => self.finish_fold(&doc, runs)?,
            Product::Compacted(saved, snapshot) => self.install(&doc, &saved, &snapshot)?,
            Product::Rebuilt(removal, rebuilt) => self.finish_rebuild(&doc, &removal, rebuilt)?,
            Product::Discarded(discarded) => self.finish_discard(&doc, discarded)?,
            Product::Unproved => {
                let suspects = Vec::new();
                (self.upkeep).request(&doc, Need::Rebuild(Removal::Invalid { suspects }));
                return Ok(());
            }
            // The loaded copy was gone or void, so the next try reads the store.
            Product::NoCopy(generation) if self.open.get(&doc) == Some(&generation) => {
                self.make_stale(&doc);
            }
            Product::NoCopy(_) | Product::Nothing => {}
            Product::Unreadable(StoreError::Damaged) => return Err(StoreError::Damaged),
            Product::Unreadable(error) => {
                self.trouble(&doc, error.to_string());
                return Ok(());
            }
        }
        self.consider_upkeep(&doc)
    }
}
