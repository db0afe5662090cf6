//! Where operations wait for their handlers, in a lane for each of a caller's.
//!
//! Handlers run in rounds, and only while a turn has written nothing else. SQLite may answer a
//! handler's SQL by rolling the whole transaction back, and then only the round is lost.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use foldhash::HashMap;
use tidesync_queue::{Result, StoreError};
use uuid::Uuid;

use super::{
    Failure, Handlers, LANES_MAX, Reply, Request,
    courier::WINDOW,
    handler::{Outside, Running},
    run::{Keys, Round, Step},
};
use crate::{
    Access, ConnId, Event,
    ledger::{Ledger, Turn},
    wire::{LaneSlot, Verdict, WireError},
};

/// How many operations of one lane run before the next lane's turn.
const LANE_SHARE: usize = 64;
const ROUND_OPERATIONS_MAX: usize = 2048;

type LaneId = (ConnId, LaneSlot);

/// A key, within the keys of one sender.
pub(super) type Scoped = (Arc<str>, Uuid);

/// Who sends operations, and what runs them.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    /// Who has signed in. Keys are kept apart by it.
    pub(crate) subject: Arc<str>,
    pub(crate) handlers: Handlers,
    pub(crate) access: Access,
}

impl Caller {
    pub(crate) fn new(handlers: Handlers, access: Access) -> Self {
        Self {
            subject: access.subject().into(),
            handlers,
            access,
        }
    }
}

/// An operation that has arrived.
#[derive(Debug)]
pub(super) struct Arrival {
    pub(super) request: Box<Request>,
    pub(super) absorbed: Vec<Uuid>,
    restart: bool,
}

impl Arrival {
    fn bytes(&self) -> usize {
        self.request.size() + size_of_val(&*self.absorbed)
    }
}

#[derive(Debug, Default)]
struct Lane {
    arrivals: VecDeque<Arrival>,
    /// An operation failed, and the rest are skipped until one restarts the lane.
    is_halted: bool,
    /// It is among the ready ones, or waits for a call.
    is_listed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Desk {
    lanes: BTreeMap<LaneId, Lane>,
    /// Each connection's caller, with how many operations and bytes it has waiting.
    callers: HashMap<ConnId, (Caller, usize, usize)>,
    ready: VecDeque<LaneId>,
    /// The async handlers that are running, with the lanes that wait for each.
    calls: HashMap<Scoped, Vec<LaneId>>,
    /// Failures that are known before their operations are looked at again.
    pub(super) foregone: HashMap<Scoped, Verdict>,
}

/// An async handler with its operation, for the driver to run within a time limit.
pub struct Call {
    handler: Arc<Outside>,
    subject: Arc<str>,
    request: Request,
    keys: Keys,
}

/// What a [`Call`] came to.
#[derive(Debug)]
pub struct Called {
    pub(crate) call: Call,
    pub(crate) result: Result<Reply, Failure>,
}

impl Call {
    /// Starts the handler.
    pub fn start(&self) -> Running {
        (self.handler)(self.request.clone())
    }

    /// Pairs the call with its result.
    pub fn end(self, result: Result<Reply, Failure>) -> Called {
        Called { call: self, result }
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Call({})", self.request.key)
    }
}

impl Desk {
    /// Takes an operation, unless the connection has more waiting than a courier sends.
    pub(crate) fn take(
        &mut self,
        (id, caller): (LaneId, &Caller),
        restart: bool,
        (mut request, absorbed): (Box<Request>, Vec<Uuid>),
    ) -> Result<(), WireError> {
        let (_, count, bytes) =
            (self.callers.entry(id.0)).or_insert_with(|| (caller.clone(), 0, 0));
        if usize::from(id.1) >= LANES_MAX {
            return Err(WireError::TooLarge(LANES_MAX, "lanes"));
        } else if *count >= WINDOW.0 || *bytes >= 2 * WINDOW.1 {
            return Err(WireError::TooLarge(WINDOW.0, "unanswered operations"));
        }
        request.sender.clone_from(&caller.access.0);
        let arrival = Arrival {
            request,
            absorbed,
            restart,
        };
        (*count, *bytes) = (*count + 1, *bytes + arrival.bytes());
        self.lanes
            .entry(id)
            .or_default()
            .arrivals
            .push_back(arrival);
        self.list(id);
        Ok(())
    }

    fn list(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|lane| !lane.is_listed) {
            lane.is_listed = true;
            self.ready.push_back(id);
        }
    }

    pub(crate) fn forget(&mut self, conn: ConnId) {
        if self.callers.remove(&conn).is_some() {
            let lanes = self.lanes.range((conn, 0)..=(conn, LaneSlot::MAX));
            for id in lanes.map(|(id, _)| *id).collect::<Vec<_>>() {
                self.lanes.remove(&id);
            }
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether an async handler is at work on a sender's key.
    pub(crate) fn is_running(&self, caller: &Caller, key: Uuid) -> bool {
        self.has_calls() && self.calls.contains_key(&(caller.subject.clone(), key))
    }
}

/// An operation that a round has dealt with.
struct Handled {
    id: LaneId,
    arrival: Arrival,
    was_halted: bool,
    verdict: Verdict,
}

impl Ledger {
    /// Runs a round, and gives its verdicts.
    pub(crate) fn run_operations(&mut self) -> Result<Vec<(ConnId, LaneSlot, Uuid, Verdict)>> {
        let (began, mut round, mut handled) = (Instant::now(), Round::default(), Vec::new());
        let limit = self.settings.round_time;
        let is_over = |count| count >= ROUND_OPERATIONS_MAX || began.elapsed() > limit;
        while (handled.is_empty() || !is_over(handled.len()))
            && !round.is_lost
            && let Some(id) = self.desk.ready.pop_front()
        {
            let caller = self
                .desk
                .callers
                .get(&id.0)
                .map(|(caller, ..)| caller.clone());
            let Some((caller, mut lane)) = caller.zip(self.desk.lanes.remove(&id)) else {
                continue;
            };
            self.turn.callers.insert(id.0);
            let share = handled.len() + LANE_SHARE;
            let waits = loop {
                let Some(arrival) = lane.arrivals.pop_front() else {
                    break false;
                };
                let was_halted = lane.is_halted;
                let step = match was_halted && !arrival.restart {
                    true => Step::Done(Verdict::Skipped),
                    false => self.run_one(&caller, &arrival, &mut round)?,
                };
                // Relays that each ran several in one transaction could deadlock on the app's rows.
                if self.is_shared() {
                    self.save_edits(std::mem::take(&mut round.written))?;
                    self.let_go()?;
                }
                let verdict = match step {
                    Step::Done(verdict) => verdict,
                    Step::Call(handler, request) => {
                        let (subject, keys) = (caller.subject.clone(), Keys::of(&arrival));
                        self.call(
                            id,
                            Call {
                                handler,
                                subject,
                                request,
                                keys,
                            },
                        );
                        lane.arrivals.push_front(arrival);
                        break true;
                    }
                };
                lane.is_halted = !matches!(verdict, Verdict::Ran(_));
                handled.push(Handled {
                    id,
                    arrival,
                    was_halted,
                    verdict,
                });
                if round.is_lost || handled.len() == share || is_over(handled.len()) {
                    break false;
                }
            };
            lane.is_listed = waits;
            let has_more = !lane.arrivals.is_empty();
            self.desk.lanes.insert(id, lane);
            if has_more {
                self.desk.list(id);
            }
        }
        if round.is_lost {
            self.put_back(handled);
            return Ok(Vec::new());
        }
        self.save_edits(round.written)?;
        let settle = |Handled {
                          id,
                          arrival,
                          verdict,
                          ..
                      }| {
            if let Some((caller, count, bytes)) = self.desk.callers.get_mut(&id.0) {
                (*count, *bytes) = (*count - 1, *bytes - arrival.bytes());
                if !self.desk.foregone.is_empty() {
                    (self.desk.foregone).remove(&(caller.subject.clone(), arrival.request.key));
                }
            }
            (id.0, id.1, arrival.request.key, verdict)
        };
        let verdicts = handled.into_iter().map(settle).collect();
        if !self.desk.has_work() {
            self.desk.foregone.clear();
        }
        Ok(verdicts)
    }

    /// Has a lost round done again, but for its last operation, which lost it.
    fn put_back(&mut self, handled: Vec<Handled>) {
        self.scribes = Default::default();
        // A call may rest on what an earlier operation of its lane did.
        for event in std::mem::take(&mut self.turn.events) {
            match event {
                Event::Call(call) => drop(self.end_call(&call, None)),
                other => self.turn.events.push(other),
            }
        }
        for (index, done) in handled.into_iter().rev().enumerate() {
            if let (0, Some((caller, ..))) = (index, self.desk.callers.get(&done.id.0)) {
                let key = (caller.subject.clone(), done.arrival.request.key);
                self.desk.foregone.insert(key, done.verdict);
            }
            let lane = self.desk.lanes.entry(done.id).or_default();
            lane.is_halted = done.was_halted;
            lane.arrivals.push_front(done.arrival);
            self.desk.list(done.id);
        }
    }

    /// Has a lane wait for an async handler, which is started unless it is running.
    fn call(&mut self, id: LaneId, call: Call) {
        let key = (call.subject.clone(), call.request.key);
        let waiting = self.desk.calls.entry(key).or_default();
        if waiting.is_empty() {
            self.turn.events.push(Event::Call(Box::new(call)));
        }
        waiting.push(id);
    }

    /// Has the lanes that waited for a call look at its operation again, and gives their connections.
    pub(crate) fn end_call(&mut self, call: &Call, failure: Option<Verdict>) -> Vec<ConnId> {
        let key = (call.subject.clone(), call.request.key);
        let waiting = self.desk.calls.remove(&key).unwrap_or_default();
        for &id in &waiting {
            if let Some(lane) = self.desk.lanes.get_mut(&id) {
                lane.is_listed = false;
                self.desk.list(id);
                self.desk
                    .foregone
                    .extend(failure.clone().map(|failure| (key.clone(), failure)));
            }
        }
        waiting.into_iter().map(|(conn, _)| conn).collect()
    }

    /// Records an async handler's success, or gives its failure.
    pub(crate) fn record_call(
        &mut self,
        call: &Call,
        result: Result<Reply, Failure>,
    ) -> Result<Option<Verdict>> {
        // Another relay may have run it meanwhile.
        if self.has_run(&call.subject, call.keys.own.0, &call.keys.absorbed)? {
            return self.let_go().map(|()| None);
        }
        let mut written = Vec::new();
        let result = self.accept_reply(result, &mut written)?;
        if let Ok(reply) = &result {
            self.record_run(&call.subject, &call.keys, reply)?;
        }
        self.save_edits(written)?;
        self.let_go().map(|()| result.err().map(Verdict::from))
    }

    /// Undoes what a failed turn did here. Its callers must send their operations again.
    pub(crate) fn abandon_operations(&mut self, turn: &Turn, error: &StoreError) {
        self.scribes = Default::default();
        for event in &turn.events {
            if let Event::Call(call) = event {
                self.end_call(call, None);
            }
        }
        for &conn in &turn.callers {
            self.desk.forget(conn);
            let verdict = Verdict::Later(format!("cannot store anything: {error}"), None);
            self.ready.push(Event::Verdict { conn, verdict });
        }
    }
}
