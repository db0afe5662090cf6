use std::time::Duration;

use rusqlite::params;
use uuid::Uuid;

use super::Sqlite;
use crate::{
    Digest, Result, Run, SeenKeys,
    blob::{Checked, checked},
    keys::millis,
};

/// A range with no later one in its run.
#[derive(Debug)]
pub(super) struct OpenRange {
    subject: String,
    run: Run,
    bounds: (i64, i64),
}

impl SeenKeys for Sqlite {
    fn range_at(&self, subject: &str, run: &Run, number: i64) -> Result<Option<(i64, i64)>> {
        if let Some(open) = &self.memo.range
            && (&*open.subject, &open.run) == (subject, run)
            && open.bounds.0 <= number
        {
            return Ok(Some(open.bounds));
        }
        let sql = "SELECT first, last FROM seen_keys WHERE subject = ? AND run = ? AND first <= ?
                   ORDER BY first DESC LIMIT 1";
        self.row(sql, params![subject, run, number], |row| row.try_into())
    }

    fn remove_range(&mut self, subject: &str, run: &Run, first: i64) -> Result<()> {
        self.memo.range = None;
        let sql = "DELETE FROM seen_keys WHERE subject = ? AND run = ? AND first = ?";
        self.write(sql, params![subject, run, first]).map(drop)
    }

    fn put_range(&mut self, subject: &str, run: &Run, bounds: (i64, i64)) -> Result<()> {
        let (first, last) = bounds;
        let highest = self.range_at(subject, run, i64::MAX)?;
        self.memo.range = highest
            .is_none_or(|(_, end)| end <= last)
            .then(|| OpenRange {
                subject: subject.to_owned(),
                run: *run,
                bounds,
            });
        let sql = "REPLACE INTO seen_keys VALUES (?, ?, ?, ?)";
        self.write(sql, params![subject, run, first, last])
            .map(drop)
    }

    fn stored_reply(&self, subject: &str, key: Uuid) -> Result<Option<(Digest, Vec<u8>)>> {
        let sql = "SELECT digest, body FROM stored_replies WHERE subject = ? AND key = ?";
        self.row(sql, params![subject, key], |row| {
            Ok((row.get(0)?, checked(row, 1)?))
        })
    }

    fn add_reply(
        &mut self,
        subject: &str,
        (key, digest): (Uuid, Digest),
        now: Duration,
        body: &[u8],
    ) -> Result<()> {
        let values = params![subject, key, digest, millis(now), Checked(body)];
        self.write("INSERT INTO stored_replies VALUES (?, ?, ?, ?, ?)", values)
            .map(drop)
    }

    fn expire_replies(&mut self, before: Duration) -> Result<bool> {
        self.expire("stored_replies", before)
    }
}

impl Sqlite {
    /// Looks only at the oldest rows, so that it needs no index and never takes long.
    pub(crate) fn expire(&mut self, table: &str, before: Duration) -> Result<bool> {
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
