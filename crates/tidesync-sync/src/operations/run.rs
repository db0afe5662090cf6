//! Running one operation, unless its key has run.

use std::sync::Arc;

use tidesync_queue::{Digest, Mishap, Result, StoreError};
use uuid::Uuid;

use super::{
    Caller, Failure, Kind, Payload, Reply, Request,
    desk::Arrival,
    handler::{Handler, OnShared, Outside, Transactional},
    request::{pack, unpack},
    scribe::Written,
};
use crate::{ledger::Ledger, wire::Verdict};

/// What the operations of one round share.
#[derive(Default)]
pub(super) struct Round {
    pub(super) written: Written,
    /// A handler's SQL has cost the round its transaction.
    pub(super) is_lost: bool,
}

/// What is recorded once an operation has run.
pub(super) struct Keys {
    pub(super) own: (Uuid, Digest),
    pub(super) absorbed: Vec<Uuid>,
}

impl Keys {
    pub(super) fn of(arrival: &Arrival) -> Self {
        Self {
            own: (arrival.request.key, arrival.request.digest()),
            absorbed: arrival.absorbed.clone(),
        }
    }
}

pub(super) enum Step {
    Done(Verdict),
    Call(Arc<Outside>, Request),
}

fn failed(request: &Request, mishap: &Mishap) -> Failure {
    tracing::warn!(endpoint = request.endpoint, %mishap, "a handler failed");
    match mishap {
        // The database's words may quote the app's data.
        Mishap::Rejected(_) => Failure::retry("the handler failed"),
        _ => Failure::retry(format_args!("the handler failed: {mishap}")),
    }
}

impl Ledger {
    pub(super) fn run_one(
        &mut self,
        caller: &Caller,
        arrival: &Arrival,
        round: &mut Round,
    ) -> Result<Step> {
        let (subject, mut request) = (&caller.subject, &*arrival.request);
        if !caller.access.writes_anything() {
            return Ok(Step::Done(Verdict::Refused(
                "the token allows only reading".into(),
            )));
        } else if self.has_run(subject, request.key, &arrival.absorbed)? {
            return self.repeat(subject, request).map(Step::Done);
        }
        if !self.desk.foregone.is_empty()
            && let Some(verdict) = self.desk.foregone.get(&(subject.clone(), request.key))
        {
            return Ok(Step::Done(verdict.clone()));
        }
        let update;
        if request.kind == Kind::Create && self.has_seen_any(subject, &arrival.absorbed)? {
            // A copy of the sender's store has made the object, from before the merge.
            update = Request {
                kind: Kind::Update,
                ..request.clone()
            };
            request = &update;
        }
        let result = match caller.handlers.get(&request.endpoint) {
            Some(Handler::Outside(handler)) => {
                return Ok(Step::Call(handler.clone(), request.clone()));
            }
            Some(_) if self.desk.is_running(caller, request.key) => {
                Err(Failure::busy("another request with this key is running"))
            }
            Some(Handler::Transactional(handler)) => self.transact(&**handler, request, round)?,
            Some(Handler::OnShared(handler)) => self.transact_shared(&**handler, request, round)?,
            None => Err(Failure::refuse(format_args!(
                "the receiver has no handler for {:?}",
                request.endpoint
            ))),
        };
        Ok(Step::Done(match result {
            Ok(reply) => {
                self.record_run(subject, &Keys::of(arrival), &reply)?;
                Verdict::Ran(Some(reply))
            }
            Err(failure) => failure.into(),
        }))
    }

    /// Whether a key has run. Until the commit, no sibling runs it or the keys that it absorbed.
    pub(super) fn has_run(&mut self, subject: &str, key: Uuid, absorbed: &[Uuid]) -> Result<bool> {
        if let Some(shared) = self.store.shared_mut() {
            shared.hold_keys(subject, &[absorbed, &[key]].concat())?;
        }
        self.store.has_seen(subject, key)
    }

    fn has_seen_any(&self, subject: &str, keys: &[Uuid]) -> Result<bool> {
        (keys.iter()).try_fold(false, |any, key| {
            Ok(any || self.store.has_seen(subject, *key)?)
        })
    }

    /// The verdict on a key that has run.
    fn repeat(&self, subject: &str, request: &Request) -> Result<Verdict> {
        Ok(match self.store.stored_reply(subject, request.key) {
            Ok(Some((digest, _))) if digest != request.digest() => {
                Verdict::Refused("the key was used before, for another request".into())
            }
            Ok(Some((_, body))) => {
                let (mut reply, bytes): (Payload, _) = unpack(body)?;
                reply.bytes = bytes;
                Verdict::Ran(Some(reply))
            }
            Ok(None) | Err(StoreError::Damaged) => Verdict::Ran(None),
            Err(error) => return Err(error),
        })
    }

    fn transact(
        &mut self,
        handler: &Transactional,
        request: &Request,
        round: &mut Round,
    ) -> Result<Result<Payload, Failure>> {
        let limit = self.settings.sql_time;
        let result = (self.store).host_guest(limit, |sql| handler(request, sql))?;
        let result = result.unwrap_or_else(|mishap| Err(failed(request, &mishap)));
        let result = self.accept_reply(result, &mut round.written)?;
        round.is_lost = !self.store.end_guest(result.is_ok())?;
        Ok(result)
    }

    fn transact_shared(
        &mut self,
        handler: &OnShared,
        request: &Request,
        round: &mut Round,
    ) -> Result<Result<Payload, Failure>> {
        let mut result = Err(Failure::retry("the handler needs a shared database"));
        if let Some(shared) = self.store.shared_mut() {
            let hosted = shared.host_guest(self.settings.sql_time, &mut |guest| {
                result = handler(request, guest);
                result.is_ok()
            })?;
            result = hosted.map_or_else(|mishap| Err(failed(request, &mishap)), |()| result);
        }
        let result = self.accept_reply(result, &mut round.written)?;
        if let Some(shared) = self.store.shared_mut().filter(|_| result.is_err()) {
            shared.undo_guest()?;
        }
        Ok(result)
    }

    /// Makes a reply's edits, and gives what is left of it.
    pub(super) fn accept_reply(
        &mut self,
        result: Result<Reply, Failure>,
        written: &mut Written,
    ) -> Result<Result<Payload, Failure>> {
        Ok(match result {
            Ok(Reply { payload, edits }) => self.write_edits(edits, written)?.map(|()| payload),
            Err(failure) => Err(failure),
        })
    }

    pub(super) fn record_run(&mut self, subject: &str, keys: &Keys, reply: &Payload) -> Result<()> {
        for key in keys.absorbed.iter().chain([&keys.own.0]) {
            self.store.add_seen(subject, *key)?;
        }
        self.store
            .add_reply(subject, keys.own, self.now, &pack(reply, reply))
    }
}
