//! Takes changes out of a history.
//!
//! A change's descendants cannot stay without it. Those of an invalid change may be honest
//! edits, so they are *redone*: written again on the good heads, under a new actor. The result
//! depends only on a change's ancestors, so every replica that redoes it gets the same bytes.

use automerge::{
    ActorId, Change, ChangeHash,
    legacy::{ElementId, Key, ObjectId, Op, OpId, OpType},
};
use foldhash::{HashMap, HashSet};

use super::{
    History, TextUnit, Unsound,
    error::guarded,
    history::{empty, parse},
    seed::derived_actor,
};
use crate::{Actor, Batch, Hash, Header};

/// What to take out of a history.
#[derive(Debug, Clone)]
pub enum Removal {
    /// Whatever is invalid. A suspect is judged on its ancestors alone, since a peer that lacks
    /// some concurrent change may find it invalid where this replica did not.
    Invalid {
        /// Changes that a peer has set aside.
        suspects: Vec<Hash>,
    },
    /// An actor's changes from a sequence number on, which are redone, because a peer holds
    /// other changes under the same numbers.
    Forked {
        /// The actor.
        actor: Actor,
        /// The first number that both use.
        seq: u64,
    },
    /// These changes, but for those that any other change depends on.
    Discarded(Vec<Hash>),
}

/// A history without some of its changes. Each list holds whole changes, in order.
#[derive(Debug, Clone, Default)]
pub struct Rebuilt {
    /// The new history: what stays, and what was redone.
    pub kept: Vec<Batch>,
    /// Every change that left.
    pub removed: Vec<Batch>,
    /// The removed changes that are invalid in themselves.
    pub invalid: Vec<Hash>,
    /// The actors of removed changes that were valid, but no longer apply.
    pub actors_with_losses: Vec<Actor>,
}

impl History {
    /// The history after a removal, in batches of about `bytes_max`, or `None` if nothing leaves.
    pub fn rebuild(&self, removal: &Removal, bytes_max: usize) -> Result<Option<Rebuilt>, Unsound> {
        let unpacked = self.snapshot_beyond(&Default::default(), bytes_max)?;
        let mut seen = HashSet::default();
        let changes: Vec<_> = (unpacked.iter().chain(&self.tail))
            .flat_map(Batch::headers)
            .filter(|change| seen.insert(change.hash))
            .collect();

        let mut dropped = HashSet::default();
        let mut invalid = Vec::new();
        match removal {
            Removal::Invalid { suspects } => {
                let is_invalid = |hash: &&Hash| !is_sound(&ancestry(&changes, hash));
                invalid.extend(suspects.iter().filter(is_invalid));
                dropped.extend(&invalid);
            }
            Removal::Discarded(hashes) => {
                dropped.extend(hashes);
                for change in changes.iter().rev() {
                    if !dropped.contains(change.hash) {
                        change.deps.iter().for_each(|dep| _ = dropped.remove(dep));
                    }
                }
            }
            Removal::Forked { .. } => {}
        }
        let plan = loop {
            let plan = Plan::new(&changes, &dropped, removal);
            let Some(culprit) = plan.first_unsound() else {
                break plan;
            };
            dropped.insert(*culprit.original.hash);
            if culprit.redone.is_none() {
                invalid.push(*culprit.original.hash);
            }
        };
        if plan.removed.is_empty() {
            return Ok(None);
        }

        let losses = plan.lost.iter().filter(|c| !invalid.contains(c.hash));
        Ok(Some(Rebuilt {
            kept: Batch::cut(plan.kept.iter().map(Kept::chunk), bytes_max)?,
            removed: Batch::cut(plan.removed.iter().map(|c| c.chunk), bytes_max)?,
            actors_with_losses: losses.map(|change| change.actor.into()).collect(),
            invalid,
        }))
    }
}

/// A change and its ancestors, in order.
fn ancestry<'a>(changes: &[Header<'a>], hash: &Hash) -> Vec<&'a [u8]> {
    let mut wanted = HashSet::from_iter([hash]);
    let mut chunks = Vec::new();
    for change in changes.iter().rev() {
        if wanted.contains(change.hash) {
            wanted.extend(change.deps);
            chunks.push(change.chunk);
        }
    }
    chunks.reverse();
    chunks
}

fn is_sound(chunks: &[&[u8]]) -> bool {
    let prove = || {
        let parse = |chunk: &&[u8]| Change::try_from(*chunk).map_err(Unsound::new);
        let changes = chunks.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let mut doc = empty(TextUnit::default());
        doc.apply_changes(changes).map_err(Unsound::new)?;
        History::save_proved(doc)
    };
    chunks.is_empty() || guarded(prove).is_ok()
}

struct Kept<'a> {
    original: Header<'a>,
    redone: Option<Change>,
}

impl Kept<'_> {
    fn chunk(&self) -> &[u8] {
        (self.redone.as_ref()).map_or(self.original.chunk, Change::raw_bytes)
    }
}

/// What has become of one actor's changes so far.
#[derive(Default)]
struct Author {
    /// The counter of the last operation that stays as it is.
    kept_through: u64,
    has_removals: bool,
    /// The actor that its redone changes are under.
    successor: Option<ActorId>,
    /// The operation counters of each redone change.
    redone: Vec<std::ops::Range<u64>>,
}

/// A new history, worked out from the changes known to be dropped.
#[derive(Default)]
struct Plan<'a> {
    kept: Vec<Kept<'a>>,
    removed: Vec<Header<'a>>,
    lost: Vec<Header<'a>>,
    /// What a change that depended on a removed one depends on now.
    stand_ins: HashMap<Hash, Vec<ChangeHash>>,
    authors: HashMap<&'a [u8], Author>,
}

impl<'a> Plan<'a> {
    fn new(changes: &[Header<'a>], dropped: &HashSet<Hash>, removal: &Removal) -> Self {
        let mut plan = Self::default();
        for &change in changes {
            let author = plan.authors.entry(change.actor).or_default();
            let forked = matches!(removal, Removal::Forked { actor, seq }
                if **actor == *change.actor && *seq == change.seq);
            let is_dropped = dropped.contains(change.hash);
            let orphaned = change.deps.iter().any(|d| plan.stand_ins.contains_key(d));
            if is_dropped || forked || orphaned || author.has_removals {
                author.has_removals = true;
                plan.remove(change, !is_dropped);
            } else {
                author.kept_through = change.start_op() + change.ops - 1;
                let (original, redone) = (change, None);
                plan.kept.push(Kept { original, redone });
            }
        }
        plan
    }

    fn remove(&mut self, original: Header<'a>, may_redo: bool) {
        let stand_in = |dep: &Hash| match self.stand_ins.get(dep) {
            Some(stand_ins) => stand_ins.clone(),
            None => vec![ChangeHash(*dep)],
        };
        let mut deps: Vec<_> = original.deps.iter().flat_map(stand_in).collect();
        deps.sort_unstable();
        deps.dedup();

        let redone = may_redo.then(|| self.redo(original, &deps)).flatten();
        match &redone {
            Some(change) => deps = vec![change.hash()],
            None => self.lost.push(original),
        }
        self.stand_ins.insert(*original.hash, deps);
        self.removed.push(original);
        if redone.is_some() {
            self.kept.push(Kept { original, redone });
        }
    }

    fn redo(&mut self, original: Header<'a>, deps: &[ChangeHash]) -> Option<Change> {
        let mut change = guarded(|| Ok(parse(original)?.decode())).ok()?;
        let author = self.authors.get_mut(original.actor)?;
        let successor = || derived_actor(&[b"redone", original.hash]);
        change.actor_id = author.successor.get_or_insert_with(successor).clone();
        let start_op = original.start_op();
        author.redone.push(start_op..start_op + original.ops);
        change.seq = author.redone.len() as u64;
        change.deps = deps.to_vec();

        let operations = std::mem::take(&mut change.operations).into_iter();
        let Some(operations) = operations.map(|op| self.redo_op(op)).collect() else {
            self.authors.get_mut(original.actor)?.redone.pop();
            return None;
        };
        change.operations = operations;
        guarded(|| Ok(Change::from(change))).ok()
    }

    /// The operation with its references moved, or `None` if what it acts on is gone.
    fn redo_op(&self, mut op: Op) -> Option<Op> {
        if let ObjectId::Id(id) = &mut op.obj {
            *id = self.moved(id)?;
        }
        if let Key::Seq(ElementId::Id(id)) = &mut op.key {
            *id = self.moved(id)?;
        }
        op.pred = op.pred.iter().filter_map(|id| self.moved(id)).collect();
        let needs_target = matches!(op.action, OpType::Delete | OpType::Increment(_));
        (!needs_target || !op.pred.is_empty()).then_some(op)
    }

    fn moved(&self, id: &OpId) -> Option<OpId> {
        let author = self.authors.get(id.1.to_bytes())?;
        if id.0 <= author.kept_through {
            return Some(id.clone());
        }
        let next = author.redone.partition_point(|range| range.end <= id.0);
        author.redone.get(next).filter(|r| r.contains(&id.0))?;
        Some(OpId(id.0, author.successor.clone()?))
    }

    /// The first change with which the new history stops being sound, found by bisection.
    fn first_unsound(&self) -> Option<&Kept<'a>> {
        let chunks: Vec<_> = self.kept.iter().map(Kept::chunk).collect();
        if is_sound(&chunks) {
            return None;
        }
        let lengths: Vec<_> = (1..chunks.len()).collect();
        let sound = lengths.partition_point(|length| is_sound(&chunks[..*length]));
        self.kept.get(sound)
    }
}
