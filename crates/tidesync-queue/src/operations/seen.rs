//! The keys that have run here. They are kept for ever, and their replies for a while.
//!
//! A sender's own keys count up from a random start, so a run of any length is one row.

use std::time::Duration;

use rusqlite::params;
use uuid::Uuid;

use super::Digest;
use crate::{
    Result, Store,
    blob::{Checked, checked},
    keys::millis,
};

/// How many of a key's last bits are its number. The rest name its run.
pub const NUMBER_BITS: u32 = 40;

type Run = [u8; 16];

/// A range with no later one in its run.
#[derive(Debug)]
pub(super) struct OpenRange {
    subject: String,
    run: Run,
    bounds: (i64, i64),
}

fn split(key: Uuid) -> (Run, i64) {
    let run = key.as_u128() >> NUMBER_BITS << NUMBER_BITS;
    (run.to_be_bytes(), (key.as_u128() - run) as i64)
}

impl Store {
    /// The range that holds a number, or else the last one before it.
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

    /// Whether a sender's key has run.
    pub fn has_seen(&self, subject: &str, key: Uuid) -> Result<bool> {
        let (run, number) = split(key);
        let range = self.range_at(subject, &run, number)?;
        Ok(range.is_some_and(|(_, last)| number <= last))
    }

    /// Records that a sender's key has run.
    pub fn add_seen(&mut self, subject: &str, key: Uuid) -> Result<()> {
        let (run, number) = split(key);
        let (mut first, mut last) = (number, number);
        let mut near = self.range_at(subject, &run, number + 1)?;
        if let Some((above, end)) = near.filter(|(start, _)| *start > number) {
            let sql = "DELETE FROM seen_keys WHERE subject = ? AND run = ? AND first = ?";
            self.write(sql, params![subject, run, above])?;
            self.memo.range = None;
            (last, near) = (end, self.range_at(subject, &run, number)?);
        }
        if let Some((start, end)) = near.filter(|(_, end)| end + 1 >= number) {
            (first, last) = (start, last.max(end));
        }
        let highest = self.range_at(subject, &run, i64::MAX)?;
        self.memo.range = highest
            .is_none_or(|(_, end)| end <= last)
            .then(|| OpenRange {
                subject: subject.to_owned(),
                run,
                bounds: (first, last),
            });
        let sql = "REPLACE INTO seen_keys VALUES (?, ?, ?, ?)";
        self.write(sql, params![subject, run, first, last])
            .map(drop)
    }

    /// What a key asked and was answered, if that is still kept.
    pub fn stored_reply(&self, subject: &str, key: Uuid) -> Result<Option<(Digest, Vec<u8>)>> {
        let sql = "SELECT digest, body FROM stored_replies WHERE subject = ? AND key = ?";
        self.row(sql, params![subject, key], |row| {
            Ok((row.get(0)?, checked(row, 1)?))
        })
    }

    /// Keeps a key's reply.
    pub fn add_reply(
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

    /// Forgets some of the replies from before a time, and says whether more may be left.
    pub fn expire_replies(&mut self, before: Duration) -> Result<bool> {
        self.expire("stored_replies", before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_run_in_any_order_end_up_as_one_range() {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        let mut store = Store::on_connection(connection, 1).unwrap();
        let key = |number: u128| Uuid::from_u128(7 << 100 | number);
        let order = [3, 5, 1, 4, 4, 8, 2, 7, 1, 6];
        for (done, number) in order.into_iter().enumerate() {
            store.add_seen("", key(number)).unwrap();
            for other in 0..10 {
                let is_seen = store.has_seen("", key(other)).unwrap();
                assert_eq!(is_seen, order[..=done].contains(&other));
            }
        }
        let ranges = store.value("SELECT count(*) FROM seen_keys", []);
        assert_eq!(ranges, Ok(Some(1)));
        assert!(!store.has_seen("someone else", key(3)).unwrap());
    }
}
