//! The slow part of upkeep, as a function from bytes to bytes that can run on any thread.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bytes::Bytes;
use foldhash::HashSet;
use tidesync_doc::{
    Batch, Budget, Clock, DocRef, Graph, History, Rebuilt, Removal, Snapshot, Unsound,
    automerge::Automerge,
};
use tidesync_queue::{Letter, Pos, Record, StoreError};
use uuid::Uuid;

use crate::{
    Stored,
    ledger::{Detail, Source, Summary},
};

/// Neighbouring records, each with its body.
pub(super) type Run = Vec<(Record, Vec<u8>)>;

type Packed = (Arc<Batch>, Vec<u8>);

/// Slow work on one document.
#[derive(Debug)]
pub struct Job {
    doc: DocRef,
    work: Work,
    batch_bytes: usize,
}

/// What a [`Job`] came to.
#[derive(Debug)]
pub struct Done {
    pub(crate) doc: DocRef,
    pub(super) product: Product,
}

#[derive(Debug)]
pub(super) enum Work {
    Graph(Stored, Pos, Detail),
    Unpack {
        saved: Bytes,
        have: Clock,
        key: Uuid,
        source: Source,
    },
    Fold(Vec<Run>),
    Compact(Stored),
    /// Compact from the app's loaded copy of this generation, which saves loading it.
    CompactOpen(u64),
    Rebuild(Stored, Removal),
    Discard {
        stored: Stored,
        letter: Letter,
        /// The bodies that the letter holds back, and whether each may be dropped.
        held: Vec<(Vec<u8>, bool)>,
    },
}

#[derive(Debug)]
pub(super) enum Product {
    Graph(Box<Graph>, Pos, Detail),
    Unpacked {
        batches: Result<Vec<Packed>, Unsound>,
        key: Uuid,
        source: Source,
    },
    Folded(Vec<Folded>),
    Compacted(Vec<u8>, Snapshot),
    /// The document does not load, or does not load again once saved.
    Unproved,
    Rebuilt(Removal, Option<Rebuilt>),
    Discarded(Discarded),
    Unreadable(StoreError),
    NoCopy(u64),
    Nothing,
}

#[derive(Debug)]
pub(super) struct Folded {
    pub(super) records: Vec<Record>,
    pub(super) summary: Summary,
    pub(super) packed: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Discarded {
    pub(super) letter: Letter,
    pub(super) rebuilt: Option<Rebuilt>,
    /// Some of what the letter held back stays, because another peer has it.
    pub(super) some_stay: bool,
}

impl Job {
    pub(super) fn new(doc: DocRef, work: Work, batch_bytes: usize) -> Self {
        Self {
            doc,
            work,
            batch_bytes,
        }
    }

    /// The generation of the loaded document that [`run`](Self::run) wants a copy of, if any.
    pub fn wants_copy_of(&self) -> Option<u64> {
        match self.work {
            Work::CompactOpen(generation) => Some(generation),
            _ => None,
        }
    }

    /// Does the work. Without a copy that it wants, it does nothing and is asked for again.
    pub fn run(self, copy: Option<Automerge>) -> Done {
        let Self {
            doc,
            work,
            batch_bytes,
        } = self;
        let product = match catch_unwind(AssertUnwindSafe(|| work.run(copy, batch_bytes))) {
            Ok(Ok(product)) => product,
            _ => Product::Unreadable(StoreError::Damaged),
        };
        Done { doc, product }
    }
}

impl Work {
    fn run(self, copy: Option<Automerge>, batch_bytes: usize) -> Result<Product, Unsound> {
        Ok(match self {
            Self::Graph(stored, as_of, detail) => {
                Product::Graph(Box::new(stored.unpack()?.graph()?), as_of, detail)
            }
            Self::Unpack {
                saved,
                have,
                key,
                source,
            } => {
                let history = History::of_snapshot(saved.into());
                let packed = |batch: Batch| {
                    let packed = batch.pack();
                    (Arc::new(batch), packed)
                };
                let batches = history.snapshot_beyond(&have, batch_bytes);
                let batches = batches.map(|batches| batches.into_iter().map(packed).collect());
                Product::Unpacked {
                    batches,
                    key,
                    source,
                }
            }
            Self::Fold(runs) => {
                Product::Folded(runs.into_iter().map(fold).collect::<Result<_, _>>()?)
            }
            Self::Compact(stored) => compacted(stored.unpack()?.compact()),
            Self::CompactOpen(generation) => match copy {
                Some(doc) => compacted(History::save_proved(doc)),
                None => Product::NoCopy(generation),
            },
            Self::Rebuild(stored, removal) => {
                let rebuilt = stored.unpack()?.rebuild(&removal, batch_bytes)?;
                Product::Rebuilt(removal, rebuilt)
            }
            Self::Discard {
                stored,
                letter,
                held,
            } => Product::Discarded(discard(&stored.unpack()?, letter, &held, batch_bytes)?),
        })
    }
}

fn unpack(packed: &[u8]) -> Result<Batch, Unsound> {
    Ok(Batch::unpack(packed, &mut Budget::unlimited())?)
}

fn compacted(saved: Result<Vec<u8>, Unsound>) -> Product {
    let Ok(saved) = saved else {
        return Product::Unproved;
    };
    match Snapshot::inspect(&saved) {
        Ok(snapshot) => Product::Compacted(saved, snapshot),
        // No peer would take a snapshot this large. One with no changes is never installed.
        Err(_) => Product::Compacted(Vec::new(), Snapshot::default()),
    }
}

fn fold(run: Run) -> Result<Folded, Unsound> {
    let mut batch = Batch::default();
    for (_, packed) in &run {
        batch.append(&unpack(packed)?);
    }
    Ok(Folded {
        records: run.into_iter().map(|(record, _)| record).collect(),
        summary: Summary::of(&batch),
        packed: batch.pack(),
    })
}

fn discard(
    history: &History,
    letter: Letter,
    held: &[(Vec<u8>, bool)],
    batch_bytes: usize,
) -> Result<Discarded, Unsound> {
    let (mut droppable, mut shared) = (Vec::new(), HashSet::default());
    for (packed, may_drop) in held {
        // The change that creates the document is empty, and can always stay.
        for change in unpack(packed)?.headers().filter(|change| change.ops > 0) {
            match may_drop {
                true => droppable.push(*change.hash),
                false => drop(shared.insert(*change.hash)),
            }
        }
    }
    droppable.retain(|hash| !shared.contains(hash));
    let count = droppable.len();
    let rebuilt = history.rebuild(&Removal::Discarded(droppable), batch_bytes)?;
    let removed = rebuilt.iter().flat_map(|rebuilt| &rebuilt.removed);
    let some_stay = !shared.is_empty() || removed.map(Batch::len).sum::<usize>() < count;
    Ok(Discarded {
        letter,
        rebuilt,
        some_stay,
    })
}
