//! How this replica's operations ended, kept for an app that was not running to hear it.

use std::time::Duration;

use rusqlite::params;
use uuid::Uuid;

use super::Digest;
use crate::{
    Result, Store,
    blob::{Checked, checked},
    keys::millis,
};

/// The end of an operation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FinishedRow {
    /// Its idempotency key.
    pub key: Uuid,
    /// What became of it.
    pub body: Vec<u8>,
}

impl Store {
    /// Records the end of an operation, unless one is recorded already.
    pub fn add_finished(
        &mut self,
        (key, digest): (Uuid, Digest),
        now: Duration,
        body: &[u8],
    ) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO finished_operations VALUES (?, ?, ?, ?)";
        self.write(sql, params![key, digest, millis(now), Checked(body)])
            .map(drop)
    }

    /// What became of the operation under a key.
    pub fn finished(&self, key: Uuid) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT body FROM finished_operations WHERE key = ?";
        self.row(sql, [key], |row| checked(row, 0))
    }

    /// The first ends that are still kept.
    pub fn all_finished(&self, limit: usize) -> Result<Vec<FinishedRow>> {
        let sql = "SELECT key, body FROM finished_operations ORDER BY rowid LIMIT ?";
        self.rows(sql, [i64::try_from(limit).unwrap_or(i64::MAX)], |row| {
            let (key, body) = (row.get(0)?, checked(row, 1)?);
            Ok(FinishedRow { key, body })
        })
    }

    /// Forgets the end of an operation, and says whether there was one.
    pub fn remove_finished(&mut self, key: Uuid) -> Result<bool> {
        let removed = self.write("DELETE FROM finished_operations WHERE key = ?", [key])?;
        Ok(removed > 0)
    }

    /// Forgets some of the ends from before a time, and says whether more may be left.
    pub fn expire_finished(&mut self, before: Duration) -> Result<bool> {
        self.expire("finished_operations", before)
    }

    /// Looks only at the oldest rows, so that it needs no index and never takes long.
    pub(super) fn expire(&mut self, table: &str, before: Duration) -> Result<bool> {
        const ROWS_MAX: usize = 4096;
        let oldest = format!("SELECT rowid, at_ms FROM {table} ORDER BY rowid LIMIT {ROWS_MAX}");
        let expired = format!("SELECT rowid FROM ({oldest}) WHERE at_ms < ?");
        if self.value::<i64>(&expired, [millis(before)])?.is_none() {
            return Ok(false);
        }
        let sql = format!("DELETE FROM {table} WHERE rowid IN ({expired})");
        Ok(self.write(&sql, [millis(before)])? > ROWS_MAX / 2)
    }
}
