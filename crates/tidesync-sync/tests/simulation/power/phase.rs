//! Tells from a turn's calls to the disk what a cut would interrupt.

use std::{collections::BTreeSet, ops::Range};

use tidesync_queue::{Pos, Store};
use tidesync_testdisk::{Call, File};
use uuid::Uuid;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// Creating a store, closing it, or opening it again.
    Opening,
    Commit,
    /// A commit that stores a snapshot, or deletes what one covers.
    Compaction,
    Checkpoint,
    /// A commit that starts the write-ahead log again, over the old one or after truncating it.
    LogRestart,
    Shrinking,
}

impl Phase {
    pub(super) const ALL: [Self; 6] = [
        Self::Opening,
        Self::Commit,
        Self::Compaction,
        Self::Checkpoint,
        Self::LogRestart,
        Self::Shrinking,
    ];
}

/// What is known of a turn besides its calls.
#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    pub(super) is_first: bool,
    pub(super) has_written: bool,
    pub(super) has_compacted: bool,
}

impl Turn {
    /// Its phases, each with its calls.
    pub(super) fn phases(self, calls: &[(File, Call)]) -> Vec<(Phase, Range<usize>)> {
        let to_main = calls.iter().position(|(file, _)| *file == File::Main);
        let commit_end = match self.has_written {
            true => to_main.unwrap_or(calls.len()),
            false => 0,
        };
        let commit = match calls.first() {
            _ if self.has_compacted => Phase::Compaction,
            Some((File::Wal, Call::Write(0, _))) => Phase::LogRestart,
            _ => Phase::Commit,
        };
        let rest = match calls.contains(&(File::Wal, Call::Truncate(0))) {
            true => Phase::Shrinking,
            false => Phase::Checkpoint,
        };
        let mut phases = match self.is_first {
            true => vec![(Phase::Opening, 0..calls.len())],
            false => vec![(commit, 0..commit_end), (rest, commit_end..calls.len())],
        };
        phases.retain(|(_, calls)| !calls.is_empty());
        phases
    }
}

/// The key of each snapshot that was made here, and the position up to which its log is deleted.
pub(super) type Compactions = BTreeSet<(Uuid, Option<Pos>)>;

pub(super) fn compactions(store: &Store) -> Compactions {
    let documents = store.documents(None).unwrap().into_iter();
    let compaction = |row: tidesync_queue::DocumentRow| {
        let snapshot = store.snapshot(row.key).unwrap().filter(|s| s.proved)?;
        let first = store.records_of(row.space, row.key, 0, 1).unwrap().pop();
        let stand_in = first.filter(|record| record.stored_size.is_none());
        Some((snapshot.key, stand_in.map(|record| record.pos)))
    };
    documents.filter_map(compaction).collect()
}
