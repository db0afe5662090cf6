//! The keys that have run here. They are kept for ever, and their replies for a while.
//!
//! A sender's own keys count up from a random start, so a run of any length is one row.

use std::time::Duration;

use uuid::Uuid;

use crate::{Digest, Result};

/// How many of a key's last bits are its number. The rest name its run.
pub const NUMBER_BITS: u32 = 40;

/// A key without its number.
pub type Run = [u8; 16];

/// A key's run, and its number there.
pub fn split_key(key: Uuid) -> (Run, i64) {
    let run = key.as_u128() >> NUMBER_BITS << NUMBER_BITS;
    (run.to_be_bytes(), (key.as_u128() - run) as i64)
}

/// The keys that have run, by their senders.
pub trait SeenKeys {
    /// The range that holds a number, or else the last one before it.
    fn range_at(&self, subject: &str, run: &Run, number: i64) -> Result<Option<(i64, i64)>>;

    /// Removes the range that starts at a number.
    fn remove_range(&mut self, subject: &str, run: &Run, first: i64) -> Result<()>;

    /// Adds a range, or replaces the one with its start.
    fn put_range(&mut self, subject: &str, run: &Run, bounds: (i64, i64)) -> Result<()>;

    /// What a key asked and was answered, if that is still kept.
    fn stored_reply(&self, subject: &str, key: Uuid) -> Result<Option<(Digest, Vec<u8>)>>;

    /// Keeps a key's reply.
    fn add_reply(
        &mut self,
        subject: &str,
        key: (Uuid, Digest),
        now: Duration,
        body: &[u8],
    ) -> Result<()>;

    /// Forgets some of the replies from before a time, and says whether more may be left.
    fn expire_replies(&mut self, before: Duration) -> Result<bool>;

    /// Whether a sender's key has run.
    fn has_seen(&self, subject: &str, key: Uuid) -> Result<bool> {
        let (run, number) = split_key(key);
        let range = self.range_at(subject, &run, number)?;
        Ok(range.is_some_and(|(_, last)| number <= last))
    }

    /// Records that a sender's key has run.
    fn add_seen(&mut self, subject: &str, key: Uuid) -> Result<()> {
        let (run, number) = split_key(key);
        let (mut first, mut last) = (number, number);
        let mut near = self.range_at(subject, &run, number + 1)?;
        if let Some((above, end)) = near.filter(|(start, _)| *start > number) {
            self.remove_range(subject, &run, above)?;
            (last, near) = (end, self.range_at(subject, &run, number)?);
        }
        if let Some((start, end)) = near.filter(|(_, end)| end + 1 >= number) {
            (first, last) = (start, last.max(end));
        }
        self.put_range(subject, &run, (first, last))
    }
}
