//! A subject is stored as bytes, since an app names it and `text` cannot hold every character.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::HashSet;
use tidesync_queue::{Digest, Result, Run, SeenKeys, StoreError, with_checksum, without_checksum};
use uuid::Uuid;

use crate::{
    Postgres, Transaction,
    connection::{Statement, count, fixed, get, only, sql},
    transaction::{LOCK, Lock, lock_key},
};

const EXPIRED_MAX: i64 = 4096;

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The ranges around the keys that a transaction holds.
#[derive(Default)]
pub(crate) struct Ranges {
    subject: String,
    /// The numbers whose nearest ranges are known.
    covered: HashSet<(Run, i64)>,
    lasts: BTreeMap<(Run, i64), i64>,
    /// The starts of the ranges that have been put or removed.
    changed: BTreeSet<(Run, i64)>,
}

impl Ranges {
    /// What writes the changes, however many keys made them.
    pub(crate) fn take_writes(&mut self) -> Vec<Statement> {
        let (mut runs, mut firsts, mut lasts) = (Vec::new(), Vec::new(), Vec::new());
        for start @ (run, first) in std::mem::take(&mut self.changed) {
            runs.push(run.to_vec());
            firsts.push(first);
            lasts.push(self.lasts.get(&start).copied());
        }
        let subject = Vec::from(&*self.subject);
        let (is_changed, has_removed) = (!lasts.is_empty(), lasts.contains(&None));
        let delete = "DELETE FROM tidesync_store.seen_keys USING unnest($2::bytea[], $3::bigint[], $4::bigint[]) AS new (a, b, c)
                      WHERE subject = $1 AND run = a AND first = b AND c IS NULL";
        let put = "INSERT INTO tidesync_store.seen_keys
                   SELECT $1, * FROM unnest($2::bytea[], $3::bigint[], $4::bigint[]) AS new (a, b, c) WHERE c IS NOT NULL
                   ON CONFLICT (subject, run, first) DO UPDATE SET last = excluded.last";
        let writes = has_removed
            .then_some(delete)
            .into_iter()
            .chain(is_changed.then_some(put));
        writes
            .map(|write| {
                sql!(
                    write,
                    subject.clone(),
                    runs.clone(),
                    firsts.clone(),
                    lasts.clone()
                )
            })
            .collect()
    }
}

impl Transaction {
    /// Keys of one run lock that run, and keys of several the whole subject. So no one waits for a
    /// second such lock, and a subject's devices do not wait for each other.
    pub(super) fn hold_keys(&mut self, subject: &str, keys: &[(Run, i64)]) -> Result<()> {
        self.commit()?;
        let subject_key = lock_key(subject.as_bytes());
        match keys {
            [(run, _), rest @ ..] if rest.iter().all(|(other, _)| other == run) => {
                self.connection.queue(sql!(
                    "SELECT pg_advisory_xact_lock_shared($1, $2)",
                    Lock::Subject as i32,
                    subject_key
                ));
                self.connection
                    .queue(sql!(LOCK, Lock::Run as i32, subject_key ^ lock_key(run)));
            }
            _ => self
                .connection
                .queue(sql!(LOCK, Lock::Subject as i32, subject_key)),
        }
        self.open.ranges = Some(Ranges {
            subject: subject.into(),
            ..Ranges::default()
        });
        self.load_ranges(subject, keys)
    }

    /// Adding a number needs the range at it, and the one that may start right after.
    fn load_ranges(&mut self, subject: &str, keys: &[(Run, i64)]) -> Result<()> {
        let (runs, numbers): (Vec<_>, Vec<_>) = keys
            .iter()
            .map(|(run, number)| (run.to_vec(), *number))
            .unzip();
        let [rows] = self.read([sql!(
            "SELECT near.* FROM unnest($2::bytea[], $3::bigint[]) AS wanted (a, b), LATERAL (
                 SELECT run, first, last FROM tidesync_store.seen_keys WHERE subject = $1 AND run = a AND first <= b + 1
                 ORDER BY first DESC LIMIT 2) AS near",
            Vec::from(subject), runs, numbers,
        )])?;
        let ranges = self.ranges(subject)?;
        ranges.covered.extend(
            keys.iter()
                .flat_map(|&(run, number)| [(run, number), (run, number + 1)]),
        );
        for row in &rows {
            ranges
                .lasts
                .insert((fixed(row, 0)?, get(row, 1)?), get(row, 2)?);
        }
        Ok(())
    }

    /// A subject that is not held yet is held whole.
    fn ranges(&mut self, subject: &str) -> Result<&mut Ranges> {
        if self
            .open
            .ranges
            .as_ref()
            .is_none_or(|ranges| ranges.subject != subject)
        {
            self.hold_keys(subject, &[])?;
        }
        self.open.ranges.as_mut().ok_or(StoreError::Damaged)
    }

    fn change_range(&mut self, subject: &str, start: (Run, i64), last: Option<i64>) -> Result<()> {
        let ranges = self.ranges(subject)?;
        ranges.changed.insert(start);
        ranges.lasts.remove(&start);
        ranges.lasts.extend(last.map(|last| (start, last)));
        self.open.is_writing = true;
        Ok(())
    }
}

impl SeenKeys for Postgres {
    fn range_at(&self, subject: &str, run: &Run, number: i64) -> Result<Option<(i64, i64)>> {
        let mut tx = self.tx();
        if !tx.ranges(subject)?.covered.contains(&(*run, number)) {
            tx.load_ranges(subject, &[(*run, number)])?;
        }
        let mut before = tx
            .ranges(subject)?
            .lasts
            .range((*run, i64::MIN)..=(*run, number));
        Ok(before.next_back().map(|((_, first), last)| (*first, *last)))
    }

    fn remove_range(&mut self, subject: &str, run: &Run, first: i64) -> Result<()> {
        self.tx().change_range(subject, (*run, first), None)
    }

    fn put_range(&mut self, subject: &str, run: &Run, (first, last): (i64, i64)) -> Result<()> {
        self.tx().change_range(subject, (*run, first), Some(last))
    }

    fn stored_reply(&self, subject: &str, key: Uuid) -> Result<Option<(Digest, Vec<u8>)>> {
        let select = "SELECT digest, body FROM tidesync_store.stored_replies WHERE subject = $1 AND key = $2";
        let [rows] = self.tx().read([sql!(select, Vec::from(subject), key)])?;
        let read = |row| Ok((fixed(row, 0)?, without_checksum(get(row, 1)?)?));
        rows.first().map(read).transpose()
    }

    fn add_reply(
        &mut self,
        subject: &str,
        (key, digest): (Uuid, Digest),
        now: Duration,
        body: &[u8],
    ) -> Result<()> {
        self.tx().write(sql!(
            "INSERT INTO tidesync_store.stored_replies VALUES ($1, $2, $3, $4, $5)",
            Vec::from(subject),
            key,
            digest.to_vec(),
            millis(now),
            with_checksum(body),
        ))
    }

    /// It passes over the rows that another relay is removing.
    fn expire_replies(&mut self, before: Duration) -> Result<bool> {
        self.tx().connection.begin();
        let [rows] = self.tx().read([sql!(
            "WITH expired AS (
                 DELETE FROM tidesync_store.stored_replies WHERE (subject, key) IN (
                     SELECT subject, key FROM tidesync_store.stored_replies WHERE at_ms < $1
                     ORDER BY at_ms LIMIT $2 FOR UPDATE SKIP LOCKED)
                 RETURNING 1)
             SELECT count(*) FROM expired",
            millis(before),
            EXPIRED_MAX,
        )])?;
        Ok(count(only(&rows)?, 0)? == EXPIRED_MAX as u64)
    }
}
