//! A space's total is stored only once it has moved far enough, so that an edit does not write one
//! more page. A crash leaves it off by less than that.

use rusqlite::params;

use super::Sqlite;
use crate::{DocKey, Pos, RECORD_OVERHEAD, Result, Snapshots, SpaceKey, Usage, keys::POS_MAX};

const DRIFT_MAX: u64 = 64 << 10;

impl Usage for Sqlite {
    fn file_bytes(&self) -> Result<u64> {
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        Ok(self.value(sql, [])?.unwrap_or(0))
    }

    fn space_bytes(&self, space: SpaceKey) -> Result<u64> {
        let sql = "SELECT bytes FROM spaces WHERE key = ?";
        let stored = self.recall(&self.memo.space_bytes, &space, || self.value(sql, [space]))?;
        let drift = self.drifts.get(&space).copied().unwrap_or(0);
        Ok(stored.unwrap_or(0u64).saturating_add_signed(drift))
    }

    fn document_bytes(&self, space: SpaceKey, doc: DocKey) -> Result<u64> {
        Ok(self.content_bytes(space, doc)? + self.set_aside_bytes(doc)?)
    }
}

impl Sqlite {
    pub(crate) fn set_aside_bytes(&self, doc: DocKey) -> Result<u64> {
        Ok(self
            .value(
                "SELECT sum(length(body)) FROM set_aside WHERE doc = ?",
                [doc],
            )?
            .unwrap_or(0))
    }

    pub(crate) fn content_bytes(&self, space: SpaceKey, doc: DocKey) -> Result<u64> {
        let snapshot = self.snapshot(doc)?.map_or(0, |snapshot| snapshot.size);
        Ok(snapshot + self.record_bytes(space, doc, 0, POS_MAX)?)
    }

    pub(crate) fn record_bytes(
        &self,
        space: SpaceKey,
        doc: DocKey,
        first: Pos,
        last: Pos,
    ) -> Result<u64> {
        let sql = "SELECT sum(coalesce(length(body), 0) + ?) FROM log
                   WHERE doc = ? AND place BETWEEN ? AND ?";
        let values = params![RECORD_OVERHEAD, doc, space.place(first), space.place(last)];
        Ok(self.value(sql, values)?.unwrap_or(0))
    }

    pub(crate) fn count_bytes(&mut self, space: SpaceKey, added: u64, removed: u64) -> Result<()> {
        let drift = self.drifts.entry(space).or_default();
        *drift += added as i64 - removed as i64;
        match drift.unsigned_abs() < DRIFT_MAX {
            true => Ok(()),
            false => self.store_drift(space),
        }
    }

    /// Brings every space's stored total up to date.
    pub(crate) fn store_drifts(&mut self) -> Result<()> {
        let spaces: Vec<_> = self.drifts.keys().copied().collect();
        spaces
            .into_iter()
            .try_for_each(|space| self.store_drift(space))
    }

    fn store_drift(&mut self, space: SpaceKey) -> Result<()> {
        let (sql, drift) = (
            "UPDATE spaces SET bytes = max(0, bytes + ?) WHERE key = ?",
            self.drifts.remove(&space),
        );
        self.memo.space_bytes.take();
        self.write(sql, params![drift.unwrap_or(0), space])
            .map(drop)
    }
}
