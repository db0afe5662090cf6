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
        self.sqlite
            .write(sql, params![key, digest, millis(now), Checked(body)])
            .map(drop)
    }

    /// What became of the operation under a key.
    pub fn finished(&self, key: Uuid) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT body FROM finished_operations WHERE key = ?";
        self.sqlite.row(sql, [key], |row| checked(row, 0))
    }

    /// The first ends that are still kept.
    pub fn all_finished(&self, limit: usize) -> Result<Vec<FinishedRow>> {
        let sql = "SELECT key, body FROM finished_operations ORDER BY rowid LIMIT ?";
        self.sqlite
            .rows(sql, [i64::try_from(limit).unwrap_or(i64::MAX)], |row| {
                let (key, body) = (row.get(0)?, checked(row, 1)?);
                Ok(FinishedRow { key, body })
            })
    }

    /// Forgets the end of an operation, and says whether there was one.
    pub fn remove_finished(&mut self, key: Uuid) -> Result<bool> {
        let removed = self
            .sqlite
            .write("DELETE FROM finished_operations WHERE key = ?", [key])?;
        Ok(removed > 0)
    }

    /// Forgets some of the ends from before a time, and says whether more may be left.
    pub fn expire_finished(&mut self, before: Duration) -> Result<bool> {
        self.sqlite.expire("finished_operations", before)
    }
}
