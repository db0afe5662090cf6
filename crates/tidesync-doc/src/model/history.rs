use std::collections::BTreeMap;

use automerge::{ActorId, Automerge, Change, ChangeHash, LoadOptions, ObjId, PatchLog, ReadDoc};

use super::{TextUnit, Unsound, error::guarded};
use crate::{Batch, Clock, Graph, Header, format::Targets};

const STEP_OPS_MIN: u64 = 4096;

/// A document as it is stored: a snapshot, and the changes since.
#[derive(Debug, Clone, Default)]
pub struct History {
    /// What `Automerge::save` gave, if the document has been compacted.
    pub snapshot: Option<Vec<u8>>,
    /// Later changes. Some may be in the snapshot too, or here twice.
    pub tail: Vec<Batch>,
}

impl History {
    /// The history that is one snapshot.
    pub fn of_snapshot(saved: Vec<u8>) -> Self {
        Self {
            snapshot: Some(saved),
            tail: Vec::new(),
        }
    }

    /// One snapshot of it all, proved to load with the same heads.
    pub fn compact(self) -> Result<Vec<u8>, Unsound> {
        let mut doc = self.load_snapshot()?;
        // Applying takes many times a change's size in memory, and each call costs the size of
        // the document. Steps of a fixed share of it keep both small.
        let mut headers = self.tail.iter().flat_map(Batch::headers).peekable();
        while headers.peek().is_some() {
            guarded(|| {
                let (mut step, mut room) = (Vec::new(), STEP_OPS_MIN.max(doc.stats().num_ops / 16));
                while let Some(header) = headers.next_if(|_| room > 0) {
                    room = room.saturating_sub(header.ops + 1);
                    step.push(parse(header)?);
                }
                apply_all(&mut doc, step, &mut PatchLog::inactive())
            })?;
        }
        drop(headers);
        drop(self);
        Self::save_proved(doc)
    }

    /// Saves a document, and proves that the result loads with the same heads.
    pub fn save_proved(doc: Automerge) -> Result<Vec<u8>, Unsound> {
        guarded(|| {
            let (saved, heads) = (doc.save(), doc.get_heads());
            drop(doc);
            if load(&saved, TextUnit::default())?.get_heads() != heads {
                return Err(Unsound::new("the saved document has other heads"));
            }
            Ok(saved)
        })
    }

    /// The history as a file that `Automerge::load` reads.
    pub fn to_file(&self) -> Vec<u8> {
        let tail = self.tail.iter().map(Batch::chunks);
        let parts: Vec<_> = self.snapshot.as_deref().into_iter().chain(tail).collect();
        parts.concat()
    }

    /// The hash graph. That takes a load of the snapshot, and applies nothing.
    pub fn graph(&self) -> Result<Graph, Unsound> {
        let mut graph = graph_of(&self.load_snapshot()?);
        self.tail.iter().for_each(|batch| graph.add_batch(batch));
        Ok(graph)
    }

    /// The snapshot's changes that `have` does not cover, in batches of about `bytes_max`.
    pub fn snapshot_beyond(&self, have: &Clock, bytes_max: usize) -> Result<Vec<Batch>, Unsound> {
        let doc = self.load_snapshot()?;
        let changes = guarded(|| Ok(doc.get_changes(&version_at(&doc, have))))?;
        let chunks = changes.iter().map(automerge::Change::raw_bytes);
        Ok(Batch::cut(chunks, bytes_max)?)
    }

    pub(super) fn load_snapshot(&self) -> Result<Automerge, Unsound> {
        self.load_snapshot_in(TextUnit::default())
    }

    pub(super) fn load_snapshot_in(&self, unit: TextUnit) -> Result<Automerge, Unsound> {
        match &self.snapshot {
            Some(saved) => guarded(|| load(saved, unit)),
            None => Ok(empty(unit)),
        }
    }
}

/// The version that holds those of a document's changes that a clock covers.
pub(super) fn version_at(doc: &Automerge, clock: &Clock) -> Vec<ChangeHash> {
    let mut last = BTreeMap::new();
    for change in doc.get_changes_meta(&[]) {
        if change.seq <= clock.get(change.actor.to_bytes()) {
            last.insert(change.actor, change.hash);
        }
    }
    last.into_values().collect()
}

pub(super) fn graph_of(doc: &Automerge) -> Graph {
    let mut graph = Graph::default();
    for change in doc.get_changes_meta(&[]) {
        let deps = change.deps.iter().map(|dep| &dep.0);
        graph.add(&change.hash.0, deps, change.actor.to_bytes(), change.seq);
    }
    graph
}

pub(super) fn empty(unit: TextUnit) -> Automerge {
    Automerge::new_with_encoding(unit.encoding())
}

fn load(saved: &[u8], unit: TextUnit) -> Result<Automerge, Unsound> {
    let options = LoadOptions::new().text_encoding(unit.encoding());
    let doc = Automerge::load_with_options(saved, options).map_err(Unsound::new)?;
    if doc.is_empty() || !doc.get_missing_deps(&[]).is_empty() {
        return Err(Unsound::new("the snapshot is incomplete"));
    }
    check_targets(&doc, Targets::of_snapshot(saved)?)?;
    Ok(doc)
}

pub(super) fn parse(header: Header<'_>) -> Result<Change, Unsound> {
    Change::try_from(header.chunk).map_err(Unsound::new)
}

/// Applies changes in one call, which costs the size of the document. It may panic.
pub(super) fn apply_all(
    doc: &mut Automerge,
    changes: impl IntoIterator<Item = Change>,
    log: &mut PatchLog,
) -> Result<(), Unsound> {
    (doc.apply_changes_batch_log_patches(changes, log)).map_err(Unsound::new)?;
    match doc.get_missing_deps(&[]).is_empty() {
        true => Ok(()),
        false => Err(Unsound::new("a change depends on one that is missing")),
    }
}

/// Fails if an operation took a map for a sequence, or a sequence for a map.
pub(super) fn check_targets(doc: &Automerge, targets: Targets<'_>) -> Result<(), Unsound> {
    for target in targets.0 {
        let id = |(counter, actor)| ObjId::Id(counter, ActorId::from(actor), 0);
        let kind = doc.object_type(target.object.map_or(ObjId::Root, id));
        if kind.is_ok_and(|kind| kind.is_sequence() != target.is_sequence) {
            return Err(Unsound::new("an operation does not fit its object"));
        }
    }
    Ok(())
}
