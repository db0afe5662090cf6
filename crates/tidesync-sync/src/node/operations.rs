//! The app's side of operations: queueing them, and running those that arrive.

use tidesync_queue::{Mishap, Result, StoreError, rusqlite::Connection};
use uuid::Uuid;

use super::Node;
use crate::{
    Access, ConnId, Event,
    operations::{Called, Caller, Handlers, KeyReused, NewOperation, OperationFate, Request},
};

impl Node {
    /// Says whether an operation's key was queued before, with the same request.
    pub fn is_repeat(&self, new: &NewOperation) -> Result<Result<bool, KeyReused>> {
        self.ledger.is_repeat(new)
    }

    /// Takes an operation that is no [repeat](Self::is_repeat). It is saved if the turn commits.
    pub fn enqueue(&mut self, new: NewOperation) -> Result<()> {
        let queued = self.write(|ledger, _| ledger.enqueue(new));
        // An edit may have to be saved with it or not at all, so even damage fails the turn.
        queued.inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Where a saved operation is. Ask between turns.
    pub fn operation_fate(&self, key: Uuid) -> Result<OperationFate> {
        self.ledger.operation_fate(key)
    }

    /// Puts a dead operation back in its lane. Says whether there was one under the key.
    pub fn retry_operation(&mut self, key: Uuid) -> Result<bool> {
        self.write(|ledger, _| ledger.retry_operation(key))
    }

    /// Gives a dead operation up. Says whether there was one under the key.
    pub fn discard_operation(&mut self, key: Uuid) -> Result<bool> {
        self.write(|ledger, _| ledger.discard_operation(key))
    }

    /// Forgets how an operation ended. Says whether that was known.
    pub fn forget_operation(&mut self, key: Uuid) -> Result<bool> {
        self.write(|ledger, _| ledger.store.remove_finished(key))
    }

    /// Takes an operation that came by another way than a session, under a number that no
    /// connection has. [`Event::Verdict`] answers it. Gives `false`, and does nothing, while an
    /// async handler is at work on its key.
    pub fn submit(
        &mut self,
        conn: ConnId,
        (handlers, access): (Handlers, Access),
        request: Request,
    ) -> bool {
        let (caller, desk) = (Caller::new(handlers, access), &mut self.ledger.desk);
        !desk.is_running(&caller, request.key)
            && (desk.take(((conn, 0), &caller), true, (request.into(), Vec::new()))).is_ok()
    }

    /// Whether any async handler is running.
    pub fn has_calls(&self) -> bool {
        self.ledger.desk.has_calls()
    }

    /// Takes the result of an async handler.
    pub fn finish_call(&mut self, Called { call, result }: Called) {
        let failure = self.write(|ledger, _| ledger.record_call(&call, result));
        let failure = failure.inspect_err(|error| self.failure = Some(error.clone()));
        // If the turn fails, its callers are cut off, or the handler would run again at once.
        for conn in self.ledger.end_call(&call, failure.ok().flatten()) {
            self.ledger.turn.callers.insert(conn);
            self.connections.touch(conn);
        }
    }

    /// Between turns: runs the app's own SQL as a transaction, which is kept if it gives `Ok`.
    pub fn transact<T, E>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T, E>,
    ) -> Result<Result<Result<T, E>, Mishap>> {
        let store = &mut self.ledger.store;
        store.require_own("run SQL for SQLite")?;
        let outcome = store
            .host_guest(std::time::Duration::MAX, work)
            .and_then(|result| {
                store.end_guest(matches!(result, Ok(Ok(_))))?;
                store.commit().map(|()| result)
            });
        outcome.inspect_err(|_: &StoreError| store.rollback())
    }

    /// Runs a round of handlers, unless the turn has written something.
    pub(super) fn run_operations(&mut self) {
        if !self.ledger.desk.has_work() || !self.staged.is_empty() || self.store().is_writing() {
            return;
        }
        match self.attempt(|ledger, _| ledger.run_operations()) {
            Ok(verdicts) => {
                verdicts.into_iter().for_each(|(conn, lane, key, verdict)| {
                    match self.connections.listener(conn) {
                        Some((listener, out)) => listener.answer(lane, key, verdict, out),
                        None => {
                            self.ledger.desk.forget(conn);
                            (self.ledger.turn.events).push(Event::Verdict { conn, verdict });
                        }
                    }
                })
            }
            Err(error) => self.failure = Some(error),
        }
        for conn in &self.ledger.turn.callers {
            self.connections.touch(*conn);
        }
    }

    /// Tells the couriers of the operations that this turn has made ready.
    pub(super) fn wake_couriers(&mut self) {
        let woken = std::mem::take(&mut self.ledger.turn.woken);
        if !woken.is_empty() {
            (self.connections).each_dialler(|dialler| woken.iter().for_each(|w| dialler.wake(w)));
        }
    }
}
