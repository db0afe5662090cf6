//! Keeps a document's log short, in three steps.
//!
//! *Folding* merges small records. *Compacting* stores a snapshot that has been proved to load.
//! *Pruning* deletes the records in the snapshot that no one is owed, and leaves one without a
//! body in their place, at which a peer with an older cursor is sent the snapshot.

use std::time::Duration;

use tidesync_doc::{CHANGES_MAX, DocRef, OPS_MAX, Snapshot};
use tidesync_queue::{
    DocKey, Origin, RECORD_OVERHEAD, Record, Result, SnapshotRow, SpaceKey, StoreError,
};

use super::{
    Need,
    job::{Folded, Run, Work},
};
use crate::ledger::{Ledger, Summary, is_small};

/// How long a document must be left alone before work on it starts: when that is pressing, and
/// when it is not.
const SHORT_QUIET: Duration = Duration::from_millis(500);
const LONG_QUIET: Duration = Duration::from_secs(60);
pub(super) const SHRINK_QUIET: Duration = Duration::from_secs(5);

/// Applying a change costs about four times what loading it does. So a tail of a fifth of the
/// snapshot doubles the time to open, and one of a fiftieth starts to show.
const PRESSING_SHARE: u64 = 5;
const WORTHWHILE_SHARE: u64 = 50;

/// A document that is never quiet is compacted anyway, once its tail is this many times the least.
const OVERDUE_FACTOR: u64 = 256;

const CHECKS_MAX: usize = 4096;

const RETAINED_BYTES_MIN: u64 = 2048;
const FREED_BYTES_MIN: u64 = 512;

impl Ledger {
    /// Sets the timers that a document's state calls for.
    pub(crate) fn consider_upkeep(&mut self, doc: &DocRef) -> Result<()> {
        let (now, least) = (self.now, self.settings.compact_work_min);
        self.claim(doc.space())?;
        let is_open = self.open.contains_key(doc);
        let index = self.indexes.get(&self.store, doc)?;
        let Some(index) = index.filter(|index| !index.damaged && index.clock.actors() > 0) else {
            return Ok(());
        };
        let upkeep = &mut self.upkeep;
        upkeep.shrink_at = upkeep.shrink_at.map(|_| now + SHRINK_QUIET);
        let (key, base, tail) = (index.key, index.base_work, index.tail_work);
        if tail < least.max(base / WORTHWHILE_SHARE) {
            upkeep.compactions.cancel(key);
            if index.unproved
                && (upkeep.checks.len() < CHECKS_MAX || upkeep.checks.get(key).is_some())
            {
                upkeep.checks.set(key, now + LONG_QUIET);
            }
            return Ok(());
        }
        let due = match (tail >= base / PRESSING_SHARE, is_open) {
            (true, true) => now,
            (true, false) => now + SHORT_QUIET,
            (false, _) => now + LONG_QUIET,
        };
        let is_overdue = tail >= base.max(least.saturating_mul(OVERDUE_FACTOR));
        let earlier = upkeep.compactions.get(key).filter(|_| is_overdue);
        upkeep
            .compactions
            .set(key, earlier.map_or(due, |earlier| earlier.min(due)));
        upkeep.checks.cancel(key);
        Ok(())
    }

    pub(super) fn next_compaction(&mut self) -> Option<DocRef> {
        while !self.upkeep.is_compacting() {
            let upkeep = &mut self.upkeep;
            let compaction = upkeep.compactions.pop_due(upkeep.horizon(self.now));
            let key = compaction.or_else(|| upkeep.checks.pop_due(self.now))?;
            // A document that has a job is considered again when that ends.
            if let Ok(doc) = self.doc_ref(key)
                && !self.upkeep.running.contains_key(&doc)
                && !self.upkeep.is_rebuilding(&doc)
            {
                return Some(doc);
            }
        }
        None
    }

    pub(super) fn prepare_compaction(&mut self, doc: &DocRef) -> Result<Work> {
        Ok(match self.open.get(doc) {
            Some(generation) => Work::CompactOpen(*generation),
            None => Work::Compact(self.stored(doc)?),
        })
    }

    /// Stores a proved snapshot, if it is worth its room.
    pub(super) fn install(
        &mut self,
        doc: &DocRef,
        saved: &[u8],
        snapshot: &Snapshot,
    ) -> Result<()> {
        let index = self.existing_index(doc)?;
        let (space, key) = (index.space, index.key);
        // A loaded copy may hold edits whose write failed.
        if !index.clock.covers(&snapshot.clock) {
            return Ok(());
        }
        let old = self.store.snapshot(key)?;
        let mut covers = old.map_or(0, |old| old.covers);
        let tail = self.store.records_of(space, key, covers, u32::MAX)?;
        let is_usable = !saved.is_empty() && saved.len() <= self.settings.change_bytes_max;
        let (mut covered_work, mut covered_all) = (0, true);
        for record in &tail {
            let summary = Summary::decode(self.store.summary(space, record.pos))?;
            if is_usable && !snapshot.clock.covers(&summary.clock) {
                covered_all = false;
                break;
            }
            (covers, covered_work) = (record.pos, covered_work + record.work);
        }

        let is_worth_it = old.is_some() || covered_work >= self.settings.compact_work_min;
        let old_summary = old.map(|_| Summary::decode(self.store.snapshot_summary(key)));
        let supersedes =
            (old_summary.transpose()?).is_none_or(|old| snapshot.clock.covers(&old.clock));
        if is_usable && is_worth_it && supersedes {
            let row = SnapshotRow {
                key: self.new_key(),
                covers,
                proved: true,
                size: saved.len() as u64,
            };
            let summary = Summary::of_snapshot(snapshot).encode();
            self.store
                .put_snapshot((space, key), &row, &summary, saved)?;
            self.existing_index(doc)?.bytes_at_most += row.size;
            self.prune(space, key)?;
        }

        let index = self.existing_index(doc)?;
        index.unproved &= !covered_all;
        if is_worth_it {
            // From the records, since another relay's snapshot may have shortened the tail.
            let left = tail.iter().map(|record| record.work).sum::<u64>() - covered_work;
            index.base_work += index.tail_work.saturating_sub(left);
            index.tail_work = left;
            self.upkeep.request(doc, Need::Fold);
        }
        Ok(())
    }

    /// Has a document pruned soon, since a remote has acknowledged more of it.
    pub(crate) fn consider_prune(&mut self, doc: DocKey) -> Result<()> {
        if self.upkeep.prunes.get(doc).is_none() && self.store.snapshot(doc)?.is_some() {
            self.upkeep.prunes.set(doc, self.now + SHORT_QUIET);
        }
        Ok(())
    }

    pub(crate) fn prune_due(&mut self) -> Result<()> {
        while let Some(doc) = self.upkeep.prunes.pop_due(self.upkeep.horizon(self.now)) {
            match self
                .store
                .document(doc)
                .and_then(|row| self.prune(row.space, doc))
            {
                Err(StoreError::Damaged) => {}
                other => other?,
            }
        }
        Ok(())
    }

    fn prune(&mut self, space: SpaceKey, doc: DocKey) -> Result<()> {
        let Some(snapshot) = self.store.snapshot(doc)?.filter(|snapshot| snapshot.proved) else {
            return Ok(());
        };
        let limit = self.delivered_to_all(space, doc)?;
        let mut records = self.store.records_of(space, doc, 0, u32::MAX)?;
        records.retain(|record| record.pos <= snapshot.covers);
        // The newest stay, so that a peer that is a little behind is not sent the snapshot.
        let mut room = RETAINED_BYTES_MIN.max(snapshot.size / 2);
        while let Some(size) = records.last().and_then(|record| record.stored_size)
            && let Some(left) = room.checked_sub(size + RECORD_OVERHEAD)
        {
            room = left;
            records.pop();
        }
        records.retain(|record| record.pos <= limit);
        // Whoever lacks a deleted record is sent the whole snapshot, which a few bytes are not worth.
        let freed = records.iter().filter_map(|record| record.stored_size);
        if freed.map(|size| size + RECORD_OVERHEAD).sum::<u64>() < FREED_BYTES_MIN {
            return Ok(());
        }
        let mut summary = Summary::default();
        for record in &records {
            let next = Summary::decode(self.store.summary(space, record.pos))?;
            summary.clock.merge(&next.clock);
            summary.tips = next.tips;
        }
        self.upkeep.shrink_at = Some(self.now + SHRINK_QUIET);
        self.merge_records(space, &records, &summary, None)
    }

    /// Gives freed room back to the file system, once the store is quiet.
    pub(crate) fn shrink_if_due(&mut self) {
        if self
            .upkeep
            .shrink_at
            .take_if(|due| *due <= self.now)
            .is_some()
        {
            self.shrink();
        }
    }

    pub(crate) fn shrink(&mut self) {
        if let Err(error) = self.store.shrink() {
            tracing::debug!(%error, "could not shrink the store");
        }
    }

    /// The runs of small neighbouring records that may be merged now: those that everyone has,
    /// and open ones from one origin. A sealed record keeps its key and content until answered.
    fn foldable(&self, space: SpaceKey, doc: DocKey) -> Result<Vec<Vec<Record>>> {
        let delivered = self.delivered_to_all(space, doc)?;
        let sealed = self.store.sealed_through(space)?;
        let covers = self
            .store
            .snapshot(doc)?
            .map_or(0, |snapshot| snapshot.covers);
        let batch_bytes = self.settings.batch_bytes;
        let class = |record: &Record| {
            let origin = (record.pos > delivered).then_some(record.origin);
            let is_sealed = record.pos > delivered && record.pos <= sealed;
            (is_small(record, batch_bytes) && !is_sealed).then_some((origin, record.pos <= covers))
        };
        let records = self.store.records_of(space, doc, 0, u32::MAX)?;
        let mut runs = Vec::new();
        for alike in records.chunk_by(|a, b| class(a).is_some() && class(a) == class(b)) {
            let (mut run, mut size, mut work) = (Vec::new(), 0, 0);
            for record in alike {
                (size, work) = (size + record.size, work + record.work);
                if size > batch_bytes as u64 || work > OPS_MAX.min(CHANGES_MAX as u64) {
                    runs.push(std::mem::take(&mut run));
                    (size, work) = (record.size, record.work);
                }
                run.push(*record);
            }
            runs.push(run);
        }
        runs.retain(|run| run.len() > 1);
        Ok(runs)
    }

    pub(super) fn prepare_fold(&mut self, doc: &DocRef) -> Result<Vec<Run>> {
        let index = self.existing_index(doc)?;
        index.small_records = 0;
        let (space, key) = (index.space, index.key);
        let with_body = |record: Record| Ok((record, self.store.body(space, record.pos)?));
        let with_bodies = |run: Vec<Record>| run.into_iter().map(with_body).collect();
        self.foldable(space, key)?
            .into_iter()
            .map(with_bodies)
            .collect()
    }

    pub(super) fn finish_fold(&mut self, doc: &DocRef, folded: Vec<Folded>) -> Result<()> {
        let index = self.existing_index(doc)?;
        let (space, key) = (index.space, index.key);
        // Records may have been sealed or pruned while the job ran.
        let still = self.foldable(space, key)?;
        for Folded {
            records,
            summary,
            packed,
        } in folded
        {
            if still.iter().any(|run| run.starts_with(&records)) {
                self.merge_records(space, &records, &summary, Some(&packed))?;
            }
        }
        Ok(())
    }

    /// Replaces neighbouring records by one, at the position of the last. So no cursor that has
    /// yet to pass one of them can miss it.
    fn merge_records(
        &mut self,
        space: SpaceKey,
        records: &[Record],
        summary: &Summary,
        body: Option<&[u8]>,
    ) -> Result<()> {
        let (Some(first), Some(last)) = (records.first(), records.last()) else {
            return Ok(());
        };
        let sum = |field: fn(&Record) -> u64| records.iter().map(field).sum();
        let has = |origin| records.iter().any(|record| record.origin == origin);
        let origin = match records.iter().all(|record| record.origin == last.origin) {
            true => last.origin,
            false if has(Origin::IMPORTED) => Origin::IMPORTED,
            false => Origin::MIXED,
        };
        let merged = Record {
            key: self.new_key(),
            origin,
            edits: sum(|record| record.edits),
            work: sum(|record| record.work),
            size: body.map_or(0, |_| sum(|record| record.size)),
            ..*last
        };
        if merged.edits > 0 {
            self.keep_reported(space, last)?;
        }
        self.store.remove(space, last.doc, first.pos, last.pos)?;
        self.store.put(space, &merged, &summary.encode(), body)
    }
}
