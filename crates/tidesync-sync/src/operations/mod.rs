//! Operations: requests that are queued here and must run once elsewhere.
//!
//! On the sending side, `queue` takes them, `holds` keeps them behind what they depend on, a
//! `Courier` sends them, and `ending` records what became of them. On the receiving side,
//! the `Desk` runs each through its [handler](Handlers).

mod courier;
mod desk;
mod ending;
mod handler;
mod holds;
mod judge;
mod merge;
mod queue;
mod request;
mod run;
mod scribe;

use std::{hash::BuildHasher, ops::RangeInclusive, time::Duration};

pub(crate) use courier::{Courier, LANES_MAX};
pub use desk::{Call, Called};
pub(crate) use desk::{Caller, Desk};
pub use ending::{Finished, OperationFate, Outcome};
use foldhash::fast::FixedState;
pub use handler::{Failure, Handlers, Reply};
pub use merge::{MergeRule, merge_json};
pub use queue::{Dependency, KeyReused, NewOperation};
pub use request::{Kind, Payload, Request};
pub(crate) use scribe::Scribes;
use tidesync_queue::{OperationRow, Result, Seq};

use crate::ledger::Ledger;

const SEAL_SLOTS: usize = 256;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// What a run knows of its queue beyond the store.
#[derive(Debug)]
pub(crate) struct Queue {
    /// The last place given out. None is given twice in a run, since couriers hold on to them.
    last_seq: Seq,
    /// For the lanes that hash to each slot, the place up to which nothing may merge.
    sealed: Vec<Seq>,
    /// For the same slots, the place of the last delete.
    deleted: Vec<Seq>,
    /// Operations that have ended, and whose rows are still there.
    ended: Option<RangeInclusive<Seq>>,
    expire_at: Duration,
}

impl Queue {
    /// All that is found at open is sealed: the store may be a copy, whose original has sent it.
    pub(crate) fn new(last_seq: Seq) -> Self {
        Self {
            last_seq,
            sealed: vec![last_seq; SEAL_SLOTS],
            deleted: vec![0; SEAL_SLOTS],
            ended: None,
            expire_at: Duration::ZERO,
        }
    }

    fn next_seq(&mut self) -> Seq {
        self.last_seq += 1;
        self.last_seq
    }

    fn slot(operation: &OperationRow) -> usize {
        FixedState::default().hash_one((&operation.remote, &operation.lane)) as usize % SEAL_SLOTS
    }

    /// Keeps an operation, and all before it in its lane, from merging.
    fn seal(&mut self, operation: &OperationRow) {
        let sealed = &mut self.sealed[Self::slot(operation)];
        *sealed = operation.seq.max(*sealed);
    }

    /// Seals are kept under remotes' names, so this must go with any change of those.
    pub(crate) fn seal_all(&mut self) {
        self.sealed.fill(self.last_seq);
    }

    fn note_delete(&mut self, delete: &OperationRow) {
        self.deleted[Self::slot(delete)] = delete.seq;
    }

    fn precedes_delete(&self, operation: &OperationRow) -> bool {
        operation.seq < self.deleted[Self::slot(operation)]
    }

    fn is_sealed(&self, operation: &OperationRow) -> bool {
        operation.seq <= self.sealed[Self::slot(operation)]
    }
}

/// An operation that may have become ready to send.
#[derive(Debug)]
pub(crate) struct Woken {
    remote: String,
    lane: String,
    seq: Seq,
}

impl Ledger {
    /// Gives the first remote the operations that name none.
    pub(crate) fn adopt_operations(&mut self, remote: &str) -> Result<()> {
        if remote != crate::DEFAULT_REMOTE {
            self.queue.seal_all();
        }
        self.store.readdress_operations(remote)
    }

    fn wake(&mut self, operation: &OperationRow) {
        let (remote, lane, seq) = (&operation.remote, &operation.lane, operation.seq);
        match self.turn.woken.last_mut() {
            // The newest is behind all else in its lane, so any word of that lane will do.
            Some(last)
                if seq == self.queue.last_seq
                    && (&last.remote, &last.lane) == (remote, lane)
                    && last.seq < seq => {}
            _ => self.turn.woken.push(Woken {
                remote: remote.clone(),
                lane: lane.clone(),
                seq,
            }),
        }
    }

    /// Forgets the replies, given and received, that have been kept long enough.
    pub(crate) fn expire_replies(&mut self) -> Result<()> {
        if self.now < self.queue.expire_at {
            return Ok(());
        }
        let (given, received) = (self.settings.keep_replies, self.settings.keep_outcomes);
        let more = (self.store).expire_replies(self.now.saturating_sub(given))?
            | (self.store).expire_finished(self.now.saturating_sub(received))?;
        if !more {
            self.queue.expire_at = self.now + EXPIRY_INTERVAL.min(given).min(received);
        }
        Ok(())
    }
}
