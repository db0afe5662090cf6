//! How operations leave the queue, and the truth behind their receipts.

use serde::{Deserialize, Serialize};
use tidesync_queue::{
    Digest, FinishedRow, OperationRow, OperationState, Progress, Result, Store, StoreError,
};
use uuid::Uuid;

use super::{
    Kind, Payload, Request,
    courier::UNSURE,
    holds::LOST_OPERATION,
    request::{pack, unpack},
};
use crate::{Event, ledger::Ledger};

/// How an operation ended. One that was merged into a later one has that one's outcome.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// It ran, and this is the reply.
    Replied(Payload),
    /// It ran, but the reply is gone: the receiver no longer keeps it, or it was too large.
    Ran,
    /// It never ran, because a later delete of its object made it needless. So does a delete
    /// end, if the object's create had not been sent.
    Cancelled,
}

/// Where a saved operation is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OperationFate {
    /// It is in the queue.
    Pending,
    /// It is a dead letter or is held by one, for this reason.
    Refused(String),
    /// It has ended.
    Over(Outcome),
    /// The app discarded it.
    Discarded,
    /// The store knows no such key, or no longer does.
    Unknown,
}

/// An operation that has left the queue.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finished {
    /// Its idempotency key.
    pub key: Uuid,
    /// What it did.
    pub kind: Kind,
    /// Where it went.
    pub endpoint: String,
    /// The object that it concerned.
    pub object: Option<String>,
    /// How it ended, or `None` if the app discarded it.
    pub outcome: Option<Outcome>,
}

/// An end as it is stored. The order of the variants is the format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum End {
    Ran(Option<Payload>),
    Cancelled,
    Discarded,
    /// It ran as a part of the operation under this key.
    RanWithin(Uuid),
}

type StoredEnd = (Kind, String, Option<String>, End);

impl Finished {
    /// Reads the stored end of an operation.
    pub fn read(store: &Store, FinishedRow { key, body }: FinishedRow) -> Result<Self> {
        let ((kind, endpoint, object, end), bytes): (StoredEnd, _) = unpack(body)?;
        let outcome = match end {
            End::Ran(Some(mut reply)) => {
                reply.bytes = bytes;
                Some(Outcome::Replied(reply))
            }
            End::RanWithin(merged) => match Self::find(store, merged)? {
                Some(merged) => merged.outcome,
                None => Some(Outcome::Ran),
            },
            End::Ran(None) => Some(Outcome::Ran),
            End::Cancelled => Some(Outcome::Cancelled),
            End::Discarded => None,
        };
        Ok(Self {
            key,
            kind,
            endpoint,
            object,
            outcome,
        })
    }

    fn find(store: &Store, key: Uuid) -> Result<Option<Self>> {
        let read = |body| Self::read(store, FinishedRow { key, body });
        store.finished(key)?.map(read).transpose()
    }
}

impl Ledger {
    pub(crate) fn operation_fate(&self, key: Uuid) -> Result<OperationFate> {
        if let Some(finished) = Finished::find(&self.store, key)? {
            return Ok((finished.outcome).map_or(OperationFate::Discarded, OperationFate::Over));
        }
        Ok(match self.store.operation_under(key)?.map(|o| o.progress) {
            None => OperationFate::Unknown,
            Some(Progress { state, reason, .. }) => match (state, reason.unwrap_or_default()) {
                (OperationState::Queued, _) => OperationFate::Pending,
                (OperationState::Dead, reason) => OperationFate::Refused(reason),
                (OperationState::Held, reason) => {
                    OperationFate::Refused(format!("it waits behind a dead letter: {reason}"))
                }
            },
        })
    }

    /// Takes an operation out of the queue. If it ran, those that waited for it may go.
    pub(super) fn end(&mut self, row: &OperationRow, request: &Request, end: End) -> Result<()> {
        let has_run = matches!(end, End::Ran(_));
        match has_run {
            // What a delete absorbed was cancelled then.
            _ if request.kind == Kind::Delete => {}
            true => self.end_absorbed(row, request, &End::RanWithin(row.key))?,
            false => self.end_absorbed(row, request, &end)?,
        }
        self.record_end((row.key, row.digest), request, end)?;
        self.store.remove_absorbed(row)?;
        if self
            .queue
            .ended
            .as_ref()
            .is_some_and(|ended| ended.end() + 1 != row.seq)
        {
            self.remove_ended()?;
        }
        let first = self
            .queue
            .ended
            .as_ref()
            .map_or(row.seq, |ended| *ended.start());
        self.queue.ended = Some(first..=row.seq);
        if row.has_needs {
            self.store.remove_needs(row.seq)?;
        }
        let dependents = self.store.release_dependents(row.seq)?;
        if has_run && dependents.is_empty() {
            return Ok(());
        }
        self.remove_ended()?;
        if has_run {
            return self.reconsider(dependents);
        }
        self.wake(row);
        (dependents.into_iter()).try_for_each(|seq| self.give_up(seq, LOST_OPERATION.into()))
    }

    /// A frame's verdicts remove their rows together, which takes a third less. This must follow them.
    pub(crate) fn remove_ended(&mut self) -> Result<()> {
        self.queue
            .ended
            .take()
            .map_or(Ok(()), |seqs| self.store.remove_operations(seqs))
    }

    pub(super) fn end_absorbed(
        &mut self,
        row: &OperationRow,
        request: &Request,
        end: &End,
    ) -> Result<()> {
        let mut absorbed = self.store.absorbed_by(row)?.into_iter();
        absorbed.try_for_each(|key| self.record_end(key, request, end.clone()))
    }

    pub(super) fn record_end(
        &mut self,
        key: (Uuid, Digest),
        request: &Request,
        end: End,
    ) -> Result<()> {
        let reply = match &end {
            End::Ran(Some(reply)) => reply,
            _ => &Payload::default(),
        };
        let stored = (request.kind, &request.endpoint, &request.object, &end);
        self.turn.events.push(Event::Operation(key.0));
        self.store
            .add_finished(key, self.now, &pack(&stored, reply))
    }

    fn dead_operation(&self, key: Uuid) -> Result<Option<OperationRow>> {
        let operation = self.store.operation_under(key)?;
        Ok(operation.filter(|found| found.progress.state == OperationState::Dead))
    }

    /// Puts a dead operation back in its lane, with all of its attempts. Says whether it was one.
    pub(crate) fn retry_operation(&mut self, key: Uuid) -> Result<bool> {
        let Some(dead) = self.dead_operation(key)? else {
            return Ok(false);
        };
        let progress = Progress {
            failures: dead.progress.failures,
            // Only by retrying a letter that says so does the app take the risk of a second run.
            unsure_since: (dead.progress.unsure_since)
                .filter(|_| dead.progress.reason.as_deref() != Some(UNSURE)),
            ..Progress::default()
        };
        let revived = OperationRow { progress, ..dead };
        let dependents = self.change_state(&revived, &self.reckon(&revived)?)?;
        self.reconsider(dependents).map(|()| true)
    }

    /// Gives a dead operation up. Those that waited for it become dead letters themselves.
    pub(crate) fn discard_operation(&mut self, key: Uuid) -> Result<bool> {
        let Some(dead) = self.dead_operation(key)? else {
            return Ok(false);
        };
        let request = match self.request_of(&dead) {
            Err(StoreError::Damaged) => Request::default(),
            other => other?,
        };
        self.end(&dead, &request, End::Discarded).map(|()| true)
    }
}
