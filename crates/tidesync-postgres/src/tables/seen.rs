//! A subject is stored as bytes, since an app names it and `text` cannot hold every character.

use std::time::Duration;

use tidesync_queue::{Digest, Result, Run, SeenKeys, StoreError, with_checksum, without_checksum};
use uuid::Uuid;

use crate::{
    Postgres,
    connection::{count, get, only, sql},
    transaction::{Lock, lock_key},
};

const EXPIRED_MAX: i64 = 4096;

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

impl SeenKeys for Postgres {
    fn range_at(&self, subject: &str, run: &Run, number: i64) -> Result<Option<(i64, i64)>> {
        let (mut tx, key) = (self.tx(), lock_key(&[subject.as_bytes(), run].concat()));
        if tx.open.runs.is_empty() {
            tx.commit()?;
        }
        if tx.open.runs.insert(key) {
            tx.connection.queue(sql!(
                "SELECT pg_advisory_xact_lock($1, $2)",
                Lock::Run as i32,
                key
            ));
        }
        let [rows] = tx.read([sql!(
            "SELECT first, last FROM tidesync.seen_keys WHERE subject = $1 AND run = $2 AND first <= $3
             ORDER BY first DESC LIMIT 1",
            Vec::from(subject), run.to_vec(), number,
        )])?;
        rows.first()
            .map(|row| Ok((get(row, 0)?, get(row, 1)?)))
            .transpose()
    }

    fn remove_range(&mut self, subject: &str, run: &Run, first: i64) -> Result<()> {
        let delete =
            "DELETE FROM tidesync.seen_keys WHERE subject = $1 AND run = $2 AND first = $3";
        self.tx()
            .write(sql!(delete, Vec::from(subject), run.to_vec(), first))
    }

    fn put_range(&mut self, subject: &str, run: &Run, (first, last): (i64, i64)) -> Result<()> {
        self.tx().write(sql!(
            "INSERT INTO tidesync.seen_keys VALUES ($1, $2, $3, $4)
             ON CONFLICT (subject, run, first) DO UPDATE SET last = $4",
            Vec::from(subject),
            run.to_vec(),
            first,
            last,
        ))
    }

    fn stored_reply(&self, subject: &str, key: Uuid) -> Result<Option<(Digest, Vec<u8>)>> {
        let select =
            "SELECT digest, body FROM tidesync.stored_replies WHERE subject = $1 AND key = $2";
        let [rows] = self.tx().read([sql!(select, Vec::from(subject), key)])?;
        let read = |row| {
            let digest = get::<&[u8]>(row, 0)?
                .try_into()
                .map_err(|_| StoreError::Damaged)?;
            Ok((digest, without_checksum(get(row, 1)?)?))
        };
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
            "INSERT INTO tidesync.stored_replies VALUES ($1, $2, $3, $4, $5)",
            Vec::from(subject),
            key,
            digest.to_vec(),
            millis(now),
            with_checksum(body),
        ))
    }

    /// It passes over the rows that another relay is removing.
    fn expire_replies(&mut self, before: Duration) -> Result<bool> {
        let [rows] = self.tx().read([sql!(
            "WITH expired AS (
                 DELETE FROM tidesync.stored_replies WHERE (subject, key) IN (
                     SELECT subject, key FROM tidesync.stored_replies WHERE at_ms < $1
                     ORDER BY at_ms LIMIT $2 FOR UPDATE SKIP LOCKED)
                 RETURNING 1)
             SELECT count(*) FROM expired",
            millis(before),
            EXPIRED_MAX,
        )])?;
        Ok(count(only(&rows)?, 0)? == EXPIRED_MAX as u64)
    }
}
