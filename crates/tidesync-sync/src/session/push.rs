//! The dialler's sending half. The feed sends the log in order, many entries at a time. When one
//! fails, its document gets a *lane* with a cursor of its own, and the feed goes on without it.

mod judge;

use std::{collections::VecDeque, time::Duration};

use foldhash::HashMap;
use tidesync_doc::DocRef;
use tidesync_queue::{DocKey, Lane, LaneState, Pos, RemoteKey, Result};
use uuid::Uuid;

use super::{
    Fault, SCAN_RECORDS,
    dialler::{State, Stream},
    feed::Outgoing,
    out_of_order,
    pull::BUSY_WAIT,
};
use crate::{
    ConnId,
    ledger::Ledger,
    timers::{Timers, earliest},
    wire::{Channel, Content, FrameWriter, Message, Outcome},
};

/// What may be unanswered. It is large, so that a long round trip does not slow a backlog.
const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_ENTRIES: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Push {
    conn: ConnId,
    remote: RemoteKey,
    in_flight: VecDeque<Sent>,
    bytes_in_flight: usize,
    entries_in_flight: HashMap<DocKey, u32>,
    /// Lanes that are to be sent. A lane with entries in flight waits for their answers first.
    due: Timers<DocKey>,
    parked: Timers<DocKey>,
    sent: u64,
    sent_max: u64,
    was_answered: bool,
}

#[derive(Debug)]
struct Sent {
    key: Uuid,
    channel: Channel,
    doc: DocKey,
    pos: Pos,
    through: Pos,
    bytes: usize,
    by_feed: bool,
    is_probe: bool,
}

impl Push {
    pub(super) fn new(conn: ConnId, remote: RemoteKey, sent_max: u64) -> Self {
        Self {
            conn,
            remote,
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            entries_in_flight: HashMap::default(),
            due: Timers::default(),
            parked: Timers::default(),
            sent: 0,
            sent_max,
            was_answered: false,
        }
    }

    pub(super) fn open(&mut self, ledger: &mut Ledger, stream: &Stream) -> Result<()> {
        for mut lane in ledger.store.lanes(self.remote, stream.feed.space)? {
            // A parked lane gets another chance on each connection.
            let wait = if lane.state == LaneState::Parked {
                Duration::ZERO
            } else {
                lane.wait
            };
            if lane.due > ledger.now + wait {
                lane.due = ledger.now + wait;
                ledger.store.put_lane(self.remote, &lane)?;
            }
            self.wake(lane.doc);
        }
        Ok(())
    }

    /// Has the next pump look at a document's lane.
    pub(super) fn wake(&mut self, doc: DocKey) {
        self.parked.cancel(doc);
        self.due.set(doc, Duration::ZERO);
    }

    /// Ends the wait of a lane that found its receiver, or this replica, busy.
    pub(super) fn resume(
        &mut self,
        ledger: &mut Ledger,
        stream: &Stream,
        doc: &DocRef,
    ) -> Result<()> {
        if let Some(doc) = stream.feed.find(ledger, doc)?
            && let Some(lane) = ledger.store.lane(self.remote, doc)?
            && lane.wait == BUSY_WAIT
        {
            let due = Duration::ZERO;
            ledger.store.put_lane(self.remote, &Lane { due, ..lane })?;
            self.wake(doc);
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.bytes_in_flight < WINDOW_BYTES
            && self.in_flight.len() < WINDOW_ENTRIES
            && self.sent < self.sent_max
    }

    /// Sends about a frame of entries, and says whether more could be sent at once.
    pub(super) fn pump(
        &mut self,
        ledger: &mut Ledger,
        streams: &mut [Stream],
        out: &mut FrameWriter,
    ) -> Result<bool> {
        let now = ledger.now;
        for _ in 0..SCAN_RECORDS {
            if !self.has_room() || out.has_plenty() {
                return Ok(self.has_room());
            }
            match self.due.pop_due(now).or_else(|| self.parked.pop_due(now)) {
                Some(doc) => self.pump_lane(ledger, streams, doc, out)?,
                None => break,
            }
        }
        let mut more = false;
        for stream in streams.iter_mut().filter(|s| s.state == State::Open) {
            more |= self.pump_feed(ledger, stream, out)?;
        }
        Ok(more && self.has_room())
    }

    fn pump_feed(
        &mut self,
        ledger: &mut Ledger,
        stream: &mut Stream,
        out: &mut FrameWriter,
    ) -> Result<bool> {
        let space = stream.feed.space;
        let end = ledger.store.end(space)?.pos;
        if stream.feed.cursor.pos >= end || !self.has_room() {
            return Ok(false);
        }
        for record in (ledger.store).records(space, stream.feed.cursor.pos, SCAN_RECORDS)? {
            if !self.has_room() || out.has_plenty() {
                break;
            }
            if let Some(lane) = ledger.store.lane(self.remote, record.doc)? {
                // An edit has a receipt, which should not wait for the next try.
                if lane.state == LaneState::Parked && record.edits > 0 {
                    let due = Duration::ZERO;
                    ledger.store.put_lane(self.remote, &Lane { due, ..lane })?;
                }
                stream.feed.cursor.pos = record.pos;
                self.wake(record.doc);
            } else if let Some(outgoing) = stream.feed.pass(ledger, &record)? {
                stream.unanswered.push_back(record.pos);
                self.send(
                    ledger,
                    stream,
                    (record.doc, record.pos),
                    outgoing,
                    true,
                    out,
                )?;
            }
        }
        Ok(stream.feed.cursor.pos < end)
    }

    /// Sends a lane's records that the feed has passed, or closes the lane if none is left.
    fn pump_lane(
        &mut self,
        ledger: &mut Ledger,
        streams: &mut [Stream],
        doc: DocKey,
        out: &mut FrameWriter,
    ) -> Result<()> {
        let lane = ledger.store.lane(self.remote, doc)?;
        let Some(lane) = lane.filter(|_| !self.entries_in_flight.contains_key(&doc)) else {
            return Ok(());
        };
        let is_its = |s: &&mut Stream| s.feed.space == lane.space && s.state == State::Open;
        let Some(stream) = streams.iter_mut().find(is_its) else {
            return Ok(());
        };
        match lane.state {
            LaneState::Dead => return Ok(()),
            LaneState::Parked if lane.due > ledger.now => self.parked.set(doc, lane.due),
            _ if lane.due > ledger.now => self.due.set(doc, lane.due),
            _ => {}
        }
        if lane.due > ledger.now {
            return Ok(());
        }

        // What has just failed is tried alone.
        let limit = if lane.reason.is_some() {
            1
        } else {
            SCAN_RECORDS
        };
        let (passed, mut after) = (stream.feed.cursor.pos, lane.pos);
        let left_to_lane = passed.max(stream.feed.cursor.probe_until);
        for record in ledger.store.records_of(lane.space, doc, after, limit)? {
            if record.pos > after && record.pos <= left_to_lane && self.has_room() {
                let outgoing = stream.feed.entry(ledger, &record, false)?;
                after = outgoing.through;
                self.send(ledger, stream, (doc, record.pos), outgoing, false, out)?;
            }
        }
        // A lane that is ahead of the feed holds back what the remote has, or is not to get.
        if after == lane.pos && lane.pos <= passed && lane.state != LaneState::Withheld {
            ledger.store.remove_lane(self.remote, doc)?;
            ledger.turn.progressed.insert(doc);
        }
        Ok(())
    }

    fn send(
        &mut self,
        ledger: &mut Ledger,
        stream: &mut Stream,
        (doc, pos): (DocKey, Pos),
        mut outgoing: Outgoing,
        by_feed: bool,
        out: &mut FrameWriter,
    ) -> Result<()> {
        if !std::mem::replace(&mut stream.is_sending, true) {
            ledger.store.start_sending(self.remote, stream.feed.space)?;
        }
        let earlier = self.entries_in_flight.entry(doc).or_default();
        outgoing.entry.restart = *earlier == 0;
        *earlier += 1;
        let entry = outgoing.entry;
        self.sent += 1;
        self.bytes_in_flight += entry.payload.len();
        self.in_flight.push_back(Sent {
            key: entry.key,
            channel: entry.channel,
            doc,
            pos,
            through: outgoing.through,
            bytes: entry.payload.len(),
            by_feed,
            is_probe: matches!(entry.content, Content::Probe(_)),
        });
        out.push_sized(&Message::Entry(entry), outgoing.size);
        Ok(())
    }

    pub(super) fn answer(
        &mut self,
        ledger: &mut Ledger,
        streams: &mut [Stream],
        key: Uuid,
        mut outcome: Outcome,
    ) -> Result<(), Fault> {
        if self.in_flight.front().is_none_or(|sent| sent.key != key) {
            return Err(out_of_order("an answer is not for the oldest entry"));
        }
        let Some(sent) = self.in_flight.pop_front() else {
            return Ok(());
        };
        self.was_answered = true;
        self.bytes_in_flight -= sent.bytes;
        match self.entries_in_flight.get_mut(&sent.doc) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.entries_in_flight.remove(&sent.doc)),
        }
        let stream = &mut streams[usize::from(sent.channel)];
        if let Outcome::Superseded(life) = outcome {
            let doc = ledger.doc_ref(sent.doc)?;
            ledger.learn_deletion(&doc, life, stream.feed.peer)?;
            if !life.is_deleted() {
                // The pull may have passed the new generation while the document was forgotten.
                ledger.want(&doc, stream.feed.space, vec![self.remote])?;
            }
            outcome = Outcome::Stored;
        }
        if sent.by_feed {
            stream.unanswered.pop_front();
            if outcome == Outcome::Stored {
                return Ok(());
            }
        }

        let space = stream.feed.space;
        let lane = ledger.store.lane(self.remote, sent.doc)?;
        let mut lane = lane.unwrap_or_else(|| Lane::new(space, sent.doc, sent.pos - 1));
        // The document may have been rebuilt since, and then the answer is about nothing.
        let record = ledger.store.records_of(space, sent.doc, sent.pos - 1, 1)?;
        if record.first().is_some_and(|record| record.pos == sent.pos) && lane.pos < sent.pos {
            self.judge(ledger, stream, &sent, outcome, &mut lane)?;
            ledger.store.put_lane(self.remote, &lane)?;
        } else if sent.is_probe || !record.is_empty() && outcome != Outcome::Stored {
            ledger.store.put_lane(self.remote, &lane)?;
        }
        ledger.turn.progressed.insert(sent.doc);
        self.wake(sent.doc);
        Ok(())
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        earliest([self.due.next(), self.parked.next()]).filter(|_| self.has_room())
    }

    pub(super) fn retry_at(&self) -> Option<Duration> {
        self.due.next()
    }

    pub(super) fn is_idle(&self, all_scanned: bool, now: Duration) -> bool {
        let nothing_due = all_scanned && self.due.next().is_none_or(|due| due > now);
        self.in_flight.is_empty() && (nothing_due || !self.has_room())
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    /// How many more entries the connection may send.
    pub(super) fn budget(&self) -> u64 {
        self.sent_max - self.sent
    }

    /// Counts operations against the budget.
    pub(super) fn spend(&mut self, entries: u64) {
        self.sent += entries;
    }

    pub(super) fn was_answered(&self) -> bool {
        self.was_answered
    }
}
