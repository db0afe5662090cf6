//! Operations that have yet to run.

use std::{ops::RangeInclusive, time::Duration};

use rusqlite::params;
use uuid::Uuid;

use super::{Digest, Seq};
use crate::{Result, Store, blob::Checked, keys::millis};

/// A queued operation, without its body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OperationRow {
    /// Its place in the queue.
    pub seq: Seq,
    /// Its idempotency key.
    pub key: Uuid,
    /// What was queued under that key.
    pub digest: Digest,
    /// The name of the remote that it goes to.
    pub remote: String,
    /// Whether the app named that remote.
    pub is_addressed: bool,
    /// Its lane among that remote's.
    pub lane: String,
    /// The object that it concerns.
    pub object: Option<String>,
    /// If it has absorbed others, the place that the first of them had.
    pub merged_from: Option<Seq>,
    /// Whether it has ever had to wait for anything but its lane.
    pub has_needs: bool,
    /// How sending it has gone.
    pub progress: Progress,
}

/// How sending an operation has gone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// Whether it is to be sent.
    pub state: OperationState,
    /// Its failures that count towards a dead letter.
    pub attempts: u32,
    /// All of its failures.
    pub failures: u32,
    /// When to send it, as time since the Unix epoch.
    pub due: Duration,
    /// How long the wait was when it began, which bounds it if the clock is set back.
    pub wait: Duration,
    /// Since when it may have run on a server that forgets keys.
    pub unsure_since: Option<Duration>,
    /// Why it last failed, or why what holds it back did.
    pub reason: Option<String>,
}

/// Whether an operation is to be sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OperationState {
    /// It is sent in its turn.
    #[default]
    Queued,
    /// It depends on a dead letter, and its lane goes on without it.
    Held,
    /// It is a dead letter.
    Dead,
}

macro_rules! select_operations {
    ($condition:literal) => {
        concat!(
            "SELECT seq, key, digest, remote, addressed, lane, object, merged_from, has_needs,
                    state, attempts, failures, due_ms, wait_ms, unsure_since_ms, reason, body
             FROM operations WHERE ",
            $condition
        )
    };
}

const BODY_COLUMN: usize = 16;

fn read_operation(row: &rusqlite::Row<'_>) -> rusqlite::Result<OperationRow> {
    Ok(OperationRow {
        seq: row.get(0)?,
        key: row.get(1)?,
        digest: row.get(2)?,
        remote: row.get(3)?,
        is_addressed: row.get(4)?,
        lane: row.get(5)?,
        object: row.get(6)?,
        merged_from: row.get(7)?,
        has_needs: row.get(8)?,
        progress: Progress {
            state: match row.get(9)? {
                0 => OperationState::Queued,
                1 => OperationState::Held,
                _ => OperationState::Dead,
            },
            attempts: row.get(10)?,
            failures: row.get(11)?,
            due: Duration::from_millis(row.get(12)?),
            wait: Duration::from_millis(row.get(13)?),
            unsure_since: row.get::<_, Option<_>>(14)?.map(Duration::from_millis),
            reason: row.get(15)?,
        },
    })
}

impl Store {
    /// The place that the last operation had when the store was opened, or zero.
    pub fn seq_at_open(&self) -> Seq {
        self.seq_at_open
    }

    /// The name of the first remote, to which operations go that name none.
    pub fn first_remote_name(&mut self) -> Result<Option<String>> {
        if self.sqlite.memo.first_remote.is_none() {
            self.sqlite.memo.first_remote = self
                .sqlite
                .value("SELECT name FROM remotes ORDER BY key LIMIT 1", [])?;
        }
        Ok(self.sqlite.memo.first_remote.clone())
    }

    /// The operation at a place.
    pub fn operation(&self, seq: Seq) -> Result<Option<OperationRow>> {
        self.sqlite
            .row(select_operations!("seq = ?"), [seq], read_operation)
    }

    /// The operation that has a key, or has absorbed it.
    pub fn operation_under(&self, key: Uuid) -> Result<Option<OperationRow>> {
        let sql = select_operations!(
            "seq = coalesce((SELECT seq FROM operations WHERE key = ?1),
                            (SELECT seq FROM absorbed_keys JOIN operations USING (merged_from)
                             WHERE absorbed_keys.key = ?1))"
        );
        self.sqlite.row(sql, [key], read_operation)
    }

    /// The last operation on an object.
    pub fn last_operation_on(&self, object: &str) -> Result<Option<OperationRow>> {
        let sql = select_operations!("object = ? ORDER BY seq DESC LIMIT 1");
        self.sqlite.row(sql, [object], read_operation)
    }

    /// The first operations, whatever their state.
    pub fn operations(&self, limit: usize) -> Result<Vec<OperationRow>> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let sql = select_operations!("true ORDER BY seq LIMIT ?");
        self.sqlite.rows(sql, [limit], read_operation)
    }

    /// The operations that are dead letters, oldest first.
    pub fn dead_operations(&self) -> Result<Vec<OperationRow>> {
        let (sql, mut dead) = (select_operations!("remote = ? AND state = 2"), Vec::new());
        for remote in self.addressees()? {
            dead.extend(self.sqlite.rows(sql, [remote], read_operation)?);
        }
        dead.sort_by_key(|operation| operation.seq);
        Ok(dead)
    }

    /// One of a remote's operations in a state.
    pub fn any_operation(
        &self,
        remote: &str,
        state: OperationState,
    ) -> Result<Option<OperationRow>> {
        let sql = select_operations!("remote = ? AND state = ? LIMIT 1");
        self.sqlite
            .row(sql, params![remote, state as u8], read_operation)
    }

    /// How many operations a remote is owed, in any state or in one.
    pub fn count_operations(&self, remote: &str, state: Option<OperationState>) -> Result<u64> {
        let (low, high) = state.map_or((0, u8::MAX), |state| (state as u8, state as u8));
        let sql = "SELECT count(*) FROM operations WHERE remote = ? AND state BETWEEN ? AND ?";
        Ok(self
            .sqlite
            .value(sql, params![remote, low, high])?
            .unwrap_or(0))
    }

    /// The names of the remotes that are owed operations, which need not have been dialled yet.
    pub fn addressees(&self) -> Result<Vec<String>> {
        let sql = "SELECT min(remote) FROM operations WHERE remote > ?";
        let mut names: Vec<String> = Vec::new();
        while let Some(name) = self
            .sqlite
            .value(sql, [names.last().map_or("", String::as_str)])?
        {
            names.push(name);
        }
        Ok(names)
    }

    /// A remote's first lane with queued operations, or its next one after another.
    pub fn next_lane(&self, remote: &str, after: Option<&str>) -> Result<Option<String>> {
        let sql = match after {
            Some(_) => {
                "SELECT min(lane) FROM operations WHERE remote = ? AND state = 0 AND lane > ?"
            }
            None => "SELECT min(lane) FROM operations WHERE remote = ? AND state = 0 AND lane >= ?",
        };
        self.sqlite.value(sql, [remote, after.unwrap_or_default()])
    }

    /// A lane's queued operations after a place, each with its body unless that is damaged. It
    /// stops at so many, or once their bodies come to so many bytes.
    pub fn queued_in(
        &self,
        (remote, lane): (&str, &str),
        after: Seq,
        (count_max, bytes_max): (usize, usize),
    ) -> Result<Vec<(OperationRow, Option<Vec<u8>>)>> {
        let sql =
            select_operations!("remote = ? AND state = 0 AND lane = ? AND seq > ? ORDER BY seq");
        let mut statement = self.sqlite.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params![remote, lane, after])?;
        let (mut found, mut bytes) = (Vec::new(), 0);
        while found.len() < count_max
            && bytes < bytes_max
            && let Some(row) = rows.next()?
        {
            let body = crate::blob::checked(row, BODY_COLUMN).ok();
            bytes += body.as_ref().map_or(0, Vec::len);
            found.push((read_operation(row)?, body));
        }
        Ok(found)
    }

    /// The body of an operation that must exist.
    pub fn operation_body(&self, seq: Seq) -> Result<Vec<u8>> {
        self.sqlite
            .blob("SELECT body FROM operations WHERE seq = ?", seq as i64)
    }

    /// Adds an operation that has not been sent.
    pub fn add_operation(&mut self, operation: &OperationRow, body: &[u8]) -> Result<()> {
        let values = params![
            operation.seq,
            operation.key,
            operation.digest,
            operation.remote,
            operation.is_addressed,
            operation.lane,
            operation.object,
            operation.merged_from,
            operation.has_needs,
            operation.progress.state as u8,
            operation.progress.reason,
            Checked(body),
        ];
        let sql =
            "INSERT INTO operations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0, 0, NULL, ?, ?)";
        self.sqlite.write(sql, values).map(drop)
    }

    /// Records how sending an operation has gone.
    pub fn put_progress(&mut self, seq: Seq, progress: &Progress) -> Result<()> {
        let sql = "UPDATE operations SET state = ?, attempts = ?, failures = ?, due_ms = ?,
                       wait_ms = ?, unsure_since_ms = ?, reason = ? WHERE seq = ?";
        let values = params![
            progress.state as u8,
            progress.attempts,
            progress.failures,
            millis(progress.due),
            millis(progress.wait),
            progress.unsure_since.map(millis),
            progress.reason,
            seq,
        ];
        self.sqlite.write(sql, values).map(drop)
    }

    /// Removes operations alone: what they need, what needs them and their absorbed keys stay.
    pub fn remove_operations(&mut self, seqs: RangeInclusive<Seq>) -> Result<()> {
        let sql = "DELETE FROM operations WHERE seq BETWEEN ? AND ?";
        self.sqlite.write(sql, seqs.into_inner()).map(drop)
    }

    /// Gives the operations that name no remote to this one.
    pub fn readdress_operations(&mut self, remote: &str) -> Result<()> {
        for sql in [
            "UPDATE needed_edits SET remote = ?1 WHERE remote != ?1
             AND NOT (SELECT addressed FROM operations WHERE seq = needed_edits.seq)",
            "UPDATE operations SET remote = ?1 WHERE remote != ?1 AND NOT addressed",
        ] {
            self.sqlite.write(sql, [remote])?;
        }
        Ok(())
    }

    /// Records that an operation's key now belongs to a merged one.
    pub fn absorb(&mut self, absorbed: &OperationRow, merged_from: Seq) -> Result<()> {
        let values = params![absorbed.key, absorbed.digest, merged_from];
        self.sqlite
            .write("INSERT INTO absorbed_keys VALUES (?, ?, ?)", values)
            .map(drop)
    }

    /// The keys that an operation has absorbed, each with its digest.
    pub fn absorbed_by(&self, operation: &OperationRow) -> Result<Vec<(Uuid, Digest)>> {
        let sql = "SELECT key, digest FROM absorbed_keys WHERE merged_from = ?";
        match operation.merged_from {
            Some(first) => self.sqlite.rows(sql, [first], |row| row.try_into()),
            None => Ok(Vec::new()),
        }
    }

    /// Removes the keys that an operation has absorbed.
    pub fn remove_absorbed(&mut self, operation: &OperationRow) -> Result<()> {
        if let Some(first) = operation.merged_from {
            self.sqlite
                .write("DELETE FROM absorbed_keys WHERE merged_from = ?", [first])?;
        }
        Ok(())
    }

    /// What was queued under a key, if this store still knows the key.
    pub fn digest_under(&self, key: Uuid) -> Result<Option<Digest>> {
        let sql = "SELECT digest FROM operations WHERE key = ?1
                   UNION ALL SELECT digest FROM absorbed_keys WHERE key = ?1
                   UNION ALL SELECT digest FROM finished_operations WHERE key = ?1";
        self.sqlite.value(sql, [key])
    }
}
