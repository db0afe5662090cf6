//! Sends one remote's operations, many at a time in each lane.
//!
//! After any failure the receiver skips the rest of that lane. Once all of it is answered, the
//! lane starts again from its first queued operation.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use tidesync_queue::{OperationRow, Progress, Result, Seq};

use super::{Request, Woken, ending::End};
use crate::{
    ledger::{Ledger, too_large},
    timers::Timers,
    wire::{FrameWriter, LaneSlot, Message, Verdict, WireError, printable},
};

/// How many lanes may have operations in flight.
pub(crate) const LANES_MAX: usize = 256;

/// What may be unanswered, as operations and as bytes: in one lane, and in all.
const LANE_WINDOW: (usize, usize) = (4096, 2 << 20);
pub(super) const WINDOW: (usize, usize) = (16 << 10, 8 << 20);

/// How many operations one step sends of a lane.
const STEP: usize = 512;

/// With more lanes than this to look at, they are found in the store again.
const READY_MAX: usize = 4096;

pub(super) const UNSURE: &str =
    "it may or may not have run, and the server has forgotten its key by now";

#[derive(Debug)]
pub(crate) struct Courier {
    remote: String,
    payload_bytes_max: u64,
    /// How long the receiver keeps keys, if it is an executor. Such a one takes a lane's
    /// operations one at a time.
    key_window: Option<Duration>,
    flights: Vec<Option<Flight>>,
    /// Lanes that may have something to send, and the one that had the last turn.
    ready: BTreeSet<String>,
    last_lane: String,
    /// How far a walk over all the lanes in the store has come, while there is one.
    walk: Option<Option<String>>,
    /// Operations that wait at the head of their lanes to be sent again.
    due: Timers<Seq>,
    in_flight: (usize, usize),
    sent: u64,
    has_worked: bool,
    /// Why the receiver cannot be reached after all. Nothing more is sent.
    away: Option<String>,
}

/// A lane that is being sent.
#[derive(Debug)]
struct Flight {
    lane: String,
    unanswered: VecDeque<(OperationRow, Request, usize)>,
    bytes: usize,
    /// It starts again at one after a failure, since all that follows a failure is sent twice.
    window: usize,
    /// It must start again from its first operation, once all is answered.
    must_restart: bool,
}

impl Flight {
    fn last_sent(&self) -> Seq {
        self.unanswered.back().map_or(0, |(row, ..)| row.seq)
    }

    fn is_sending(&self, seq: Seq) -> bool {
        let found = (self.unanswered).binary_search_by_key(&seq, |(row, ..)| row.seq);
        found.is_ok()
    }
}

impl Courier {
    pub(crate) fn new(remote: &str, payload_bytes_max: u64, key_window: Option<Duration>) -> Self {
        Self {
            remote: remote.to_owned(),
            payload_bytes_max,
            key_window,
            flights: Vec::new(),
            ready: BTreeSet::new(),
            last_lane: String::new(),
            walk: Some(None),
            due: Timers::default(),
            in_flight: (0, 0),
            sent: 0,
            has_worked: false,
            away: None,
        }
    }

    fn slot_of(&self, lane: &str) -> Option<usize> {
        (self.flights.iter()).position(|f| f.as_ref().is_some_and(|f| f.lane == lane))
    }

    fn free_slot(&self) -> usize {
        let is_free = |f: &Option<Flight>| f.as_ref().is_none_or(|f| f.unanswered.is_empty());
        (self.flights.iter().position(is_free)).unwrap_or(self.flights.len())
    }

    pub(crate) fn wake(&mut self, woken: &Woken) {
        if woken.remote != self.remote {
            return;
        }
        if let Some(flight) = self
            .slot_of(&woken.lane)
            .and_then(|s| self.flights[s].as_mut())
        {
            flight.must_restart |= woken.seq < flight.last_sent() && !flight.is_sending(woken.seq);
        }
        self.due.cancel(woken.seq);
        match self.ready.len() < READY_MAX {
            true => drop(self.ready.insert(woken.lane.clone())),
            false => self.walk = Some(None),
        }
    }

    fn has_room(&self) -> bool {
        let (count, bytes) = self.in_flight;
        self.free_slot() < LANES_MAX && count < WINDOW.0 && bytes < WINDOW.1 && self.away.is_none()
    }

    /// The next lane to look at. They take turns.
    fn next_lane(&mut self, ledger: &Ledger) -> Result<Option<String>> {
        if let Some(after) = self.walk.take_if(|_| self.ready.len() < READY_MAX) {
            let found = ledger.store.next_lane(&self.remote, after.as_deref())?;
            self.walk = found.clone().map(Some);
            self.ready.extend(found);
        }
        let later = (self.ready.range(self.last_lane.clone()..)).find(|l| **l != self.last_lane);
        let next = later.or(self.ready.first()).cloned();
        Ok(next.inspect(|lane| {
            self.ready.remove(lane);
            self.last_lane.clone_from(lane);
        }))
    }

    /// Sends about a frame, and at most `budget` operations. Says whether more could go at once.
    pub(crate) fn pump(
        &mut self,
        ledger: &mut Ledger,
        budget: u64,
        out: &mut FrameWriter,
    ) -> Result<bool> {
        while let Some(seq) = self.due.pop_due(ledger.now) {
            self.ready
                .extend(ledger.store.operation(seq)?.map(|o| o.lane));
        }
        let sent_max = self.sent.saturating_add(budget);
        for _ in 0..STEP {
            if !self.has_room() || self.sent == sent_max {
                return Ok(false);
            }
            let lane = (!out.has_plenty()).then(|| self.next_lane(ledger));
            let Some(lane) = lane.transpose()?.flatten() else {
                break;
            };
            let slot = self.slot_of(&lane).unwrap_or_else(|| self.free_slot());
            self.flights
                .resize_with(self.flights.len().max(slot + 1), || None);
            let own = self.flights[slot]
                .take()
                .filter(|flight| flight.lane == lane);
            let mut flight = own.unwrap_or(Flight {
                lane,
                unanswered: VecDeque::new(),
                bytes: 0,
                window: LANE_WINDOW.0,
                must_restart: false,
            });
            let allowed = (sent_max - self.sent).min(STEP as u64) as usize;
            self.pump_lane(ledger, (slot as LaneSlot, &mut flight), allowed, out)?;
            self.flights[slot] = Some(flight).filter(|flight| !flight.unanswered.is_empty());
        }
        Ok(self.has_lanes_to_see())
    }

    fn has_lanes_to_see(&self) -> bool {
        !self.ready.is_empty() || self.walk.is_some()
    }

    fn pump_lane(
        &mut self,
        ledger: &mut Ledger,
        (slot, flight): (LaneSlot, &mut Flight),
        allowed: usize,
        out: &mut FrameWriter,
    ) -> Result<()> {
        flight.must_restart &= !flight.unanswered.is_empty();
        let window = self.key_window.map_or(flight.window, |_| 1);
        let count = allowed.min(window.saturating_sub(flight.unanswered.len()));
        let count = count.min(WINDOW.0 - self.in_flight.0);
        if flight.must_restart || count == 0 || flight.bytes >= LANE_WINDOW.1 {
            return Ok(());
        }
        let (lane, after) = ((&*self.remote, &*flight.lane), flight.last_sent());
        // A lane that has to wait for its first operation must not read hundreds each time.
        let count = if after == 0 { 1 } else { count };
        let queued = (ledger.store).queued_in(lane, after, (count, LANE_WINDOW.1 / 8))?;
        let may_have_more = !queued.is_empty();
        for (row, body) in queued {
            if !self.may_go(ledger, flight, &row)? {
                return Ok(());
            }
            match self.check(ledger, &row, body) {
                Ok(request) => self.send(ledger, (slot, flight), row, request, out)?,
                Err(reason) => return ledger.give_up(row.seq, reason),
            }
            if flight.window == 1 {
                return Ok(());
            }
        }
        if may_have_more {
            self.ready.insert(flight.lane.clone());
        }
        Ok(())
    }

    /// Whether an operation is due, and all that it needs has run or is ahead of it on the wire.
    fn may_go(
        &mut self,
        ledger: &mut Ledger,
        flight: &mut Flight,
        row: &OperationRow,
    ) -> Result<bool> {
        let due = (row.progress.due).min(ledger.now.saturating_add(row.progress.wait));
        if due < row.progress.due {
            let progress = Progress {
                due,
                ..row.progress.clone()
            };
            ledger.store.put_progress(row.seq, &progress)?;
        }
        if due > ledger.now {
            self.due.set(row.seq, due);
            return Ok(false);
        }
        if row.progress.reason.is_some() {
            flight.window = 1;
        }
        if !row.has_needs {
            return Ok(true);
        }
        let mut needed = ledger.store.needed_operations(row.seq)?.into_iter();
        Ok(needed.all(|seq| flight.is_sending(seq))
            && ledger.store.needed_edits(row.seq)?.is_empty())
    }

    /// An operation's request, or the reason why it must not be sent.
    fn check(
        &self,
        ledger: &Ledger,
        row: &OperationRow,
        body: Option<Vec<u8>>,
    ) -> Result<Request, String> {
        let request = body.and_then(|body| Request::decode(body).ok());
        let request = request.ok_or("its stored bytes do not match their checksum")?;
        let size = request.payload.bytes().len() as u64;
        match row.progress.unsure_since.zip(self.key_window) {
            Some((since, window)) if ledger.now.saturating_sub(since) >= window => {
                Err(UNSURE.into())
            }
            _ if size > self.payload_bytes_max => Err(too_large(size, self.payload_bytes_max)),
            _ => Ok(request),
        }
    }

    fn send(
        &mut self,
        ledger: &mut Ledger,
        (slot, flight): (LaneSlot, &mut Flight),
        row: OperationRow,
        mut request: Request,
        out: &mut FrameWriter,
    ) -> Result<()> {
        if self.key_window.is_some() && row.progress.unsure_since.is_none() {
            // This is committed before the request leaves, so a crash cannot hide that it did.
            let unsure_since = Some(ledger.now);
            let progress = Progress {
                unsure_since,
                ..row.progress.clone()
            };
            ledger.store.put_progress(row.seq, &progress)?;
        }
        ledger.queue.seal(&row);
        request.retries = row.progress.failures;
        let absorbed = ledger.store.absorbed_by(&row)?.into_iter();
        let absorbed: Vec<_> = absorbed.map(|(key, _)| key).collect();
        let bytes = request.size() + size_of_val(&*absorbed);
        out.push(&Message::Request {
            lane: slot,
            restart: flight.unanswered.is_empty(),
            absorbed,
            request: Box::new(request.clone()),
        });
        request.payload = Default::default();
        flight.unanswered.push_back((row, request, bytes));
        flight.bytes += bytes;
        self.in_flight = (self.in_flight.0 + 1, self.in_flight.1 + bytes);
        self.sent += 1;
        Ok(())
    }

    /// Takes the verdict on a lane's oldest unanswered operation.
    pub(crate) fn answer(
        &mut self,
        ledger: &mut Ledger,
        slot: LaneSlot,
        key: uuid::Uuid,
        verdict: Verdict,
    ) -> Result<Result<(), WireError>> {
        let flight = self
            .flights
            .get_mut(usize::from(slot))
            .and_then(Option::as_mut);
        let Some(((row, request, bytes), flight)) = flight.and_then(|flight| {
            flight
                .unanswered
                .front()
                .filter(|(row, ..)| row.key == key)?;
            Some((flight.unanswered.pop_front()?, flight))
        }) else {
            return Ok(Err(WireError::OutOfOrder(
                "a verdict is not for the oldest operation",
            )));
        };
        flight.bytes -= bytes;
        self.in_flight = (self.in_flight.0 - 1, self.in_flight.1 - bytes);
        if !self.ready.contains(&flight.lane) {
            self.ready.insert(flight.lane.clone());
        }
        match &verdict {
            Verdict::Ran(_) => flight.window = LANE_WINDOW.0.min(flight.window + 1),
            Verdict::Away(reason) | Verdict::SignIn(reason) => self.away = Some(printable(reason)),
            _ => (flight.window, flight.must_restart) = (1, true),
        }
        self.has_worked |= self.away.is_none();
        match verdict {
            Verdict::Ran(reply) => ledger.end(&row, &request, End::Ran(reply))?,
            Verdict::Skipped => {}
            failed => ledger.judge(row, failed)?,
        }
        Ok(Ok(()))
    }

    /// Why the connection must end, once nothing is in flight.
    pub(crate) fn reason_to_end(&self) -> Option<&str> {
        self.away.as_deref().filter(|_| self.in_flight.0 == 0)
    }

    pub(crate) fn retry_at(&self) -> Option<Duration> {
        self.due.next()
    }

    pub(crate) fn is_idle(&self, has_budget: bool) -> bool {
        self.in_flight.0 == 0 && self.away.is_none() && !(has_budget && self.has_lanes_to_see())
    }

    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    pub(crate) fn has_worked(&self) -> bool {
        self.has_worked
    }
}
