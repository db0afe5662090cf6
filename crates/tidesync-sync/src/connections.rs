//! A node's sessions, and which of them have something to send.

mod passes;
mod presence;
mod siblings;
mod stock;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use passes::Passes;
use tidesync_doc::{DocId, DocRef};
use tidesync_queue::{RemoteKey, Result, SpaceKey, StoreError};

use crate::{
    ConnId, Event,
    ledger::Ledger,
    presence::Rooms,
    session::{Dialler, Fault, Listener, Session},
    timers::{Timers, earliest},
    wire::{Frame, FrameWriter, Message, WireError},
};

/// How much of its log a listener hands to a socket before waiting for it to leave. A slow
/// reader then holds only this and its cursor.
const WINDOW_BYTES: u64 = 256 << 10;

const PRESENCE_WINDOW_BYTES: u64 = 4 * WINDOW_BYTES;

/// Answers cannot wait for the window, so a peer that sends and never reads is cut off.
const ANSWER_BYTES_MAX: u64 = 32 << 20;

/// A relay forwards records during its flush, since their sender has them on disk. If the flush
/// never ends, each peer that was sent them has to heal, so only this many a turn are.
const AHEAD_MAX: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Connections {
    all: BTreeMap<ConnId, Connection>,
    diallers: BTreeSet<ConnId>,
    subscribers: BTreeSet<(SpaceKey, ConnId)>,
    /// The documents that each stock peer has named.
    followers: BTreeSet<(DocId, ConnId)>,
    /// Those that may have something to send.
    dirty: BTreeSet<ConnId>,
    /// Those whose state rests on the coming commit.
    touched: BTreeSet<ConnId>,
    timers: Timers<ConnId>,
    pub(crate) rooms: Rooms,
    pub(crate) passes: Passes,
}

#[derive(Debug)]
struct Connection {
    session: Session,
    out: FrameWriter,
    /// Bytes so far: handed to the driver, known to have left, and last given a flush token.
    sent: u64,
    flushed: u64,
    tokened: u64,
}

impl Connection {
    fn spaces(&self) -> Vec<SpaceKey> {
        match &self.session {
            Session::Dialler(dialler) => dialler.spaces().collect(),
            Session::Listener(listener) => listener.spaces().collect(),
            Session::Stock(stock) => stock.owed_space().into_iter().collect(),
        }
    }

    /// The remote, if this side dialled.
    fn remote(&self) -> Option<RemoteKey> {
        match &self.session {
            Session::Dialler(dialler) => Some(dialler.remote()),
            Session::Listener(_) => None,
            Session::Stock(stock) => stock.remote(),
        }
    }

    fn has_room(&self) -> bool {
        self.sent - self.flushed < WINDOW_BYTES
    }

    /// A log that is being sent keeps the window full, and must not crowd presence out.
    fn has_room_for_presence(&self) -> bool {
        self.sent - self.flushed + self.out.len() < PRESENCE_WINDOW_BYTES
    }

    fn timeout(&self) -> Option<Duration> {
        match &self.session {
            Session::Dialler(dialler) => dialler.timeout(),
            Session::Listener(_) => None,
            Session::Stock(stock) => stock.timeout().filter(|_| self.has_room()),
        }
    }

    /// Has the session send what it can, and says whether it has more.
    fn pump(&mut self, ledger: &mut Ledger, conn: ConnId, is_ahead: bool) -> Result<bool, Fault> {
        let (unflushed, has_room) = (self.sent - self.flushed, self.has_room());
        let more = match &mut self.session {
            Session::Dialler(dialler) => dialler.pump(ledger, &mut self.out)?,
            Session::Listener(listener) => has_room && listener.pump(ledger, &mut self.out)?,
            Session::Stock(stock) => has_room && stock.pump(ledger)?,
        };
        let limit = ANSWER_BYTES_MAX + 2 * ledger.settings.change_bytes_max as u64;
        if unflushed > limit {
            return Err(WireError::TooLarge(limit as usize, "unread bytes").into());
        }
        // A stock peer has no epochs by which to find that a commit never happened.
        let (frames, is_ahead) = match &mut self.session {
            Session::Stock(stock) => (stock.take(), false),
            _ => (self.out.take(), is_ahead),
        };
        ledger.turn.sent_ahead += usize::from(is_ahead && !frames.is_empty());
        let events = match is_ahead {
            true => &mut ledger.ready,
            false => &mut ledger.turn.events,
        };
        for frame in frames {
            self.sent += frame.len() as u64;
            let flush_token = (self.sent - self.tokened >= WINDOW_BYTES / 2).then_some(self.sent);
            self.tokened = flush_token.unwrap_or(self.tokened);
            events.push(Event::Send {
                conn,
                frame,
                flush_token,
            });
        }
        Ok(more)
    }
}

fn subscribers_of(
    all: &BTreeSet<(SpaceKey, ConnId)>,
    space: SpaceKey,
) -> impl Iterator<Item = ConnId> {
    let of_space = all.range((space, ConnId(0))..=(space, ConnId(u64::MAX)));
    of_space.map(|(_, conn)| *conn)
}

impl Connections {
    pub(crate) fn add(&mut self, conn: ConnId, session: Session, out: FrameWriter) {
        let connection = Connection {
            session,
            out,
            sent: 0,
            flushed: 0,
            tokened: 0,
        };
        self.diallers.extend(connection.remote().map(|_| conn));
        (self.subscribers).extend(connection.spaces().into_iter().map(|space| (space, conn)));
        self.all.insert(conn, connection);
        self.touch(conn);
    }

    pub(crate) fn remove(&mut self, conn: ConnId) -> Option<Session> {
        let connection = self.all.remove(&conn)?;
        for space in connection.spaces() {
            self.subscribers.remove(&(space, conn));
        }
        for id in connection
            .session
            .stock()
            .iter()
            .flat_map(|stock| stock.documents())
        {
            self.followers.remove(&(id, conn));
        }
        self.diallers.remove(&conn);
        self.dirty.remove(&conn);
        self.timers.cancel(conn);
        self.rooms.disconnect(conn);
        self.passes.remove(conn);
        Some(connection.session)
    }

    /// Ends a session from this side.
    pub(crate) fn close(
        &mut self,
        ledger: &mut Ledger,
        conn: ConnId,
        reason: String,
    ) -> Result<()> {
        let Some(session) = self.remove(conn) else {
            return Ok(());
        };
        ledger.desk.forget(conn);
        ledger.ready.push(Event::Close { conn, reason });
        match session {
            Session::Dialler(dialler) => dialler.close(ledger),
            Session::Listener(_) | Session::Stock(_) => Ok(()),
        }
    }

    /// Ends every session that rested on a commit which failed.
    pub(crate) fn close_touched(&mut self, ledger: &mut Ledger, error: &StoreError) {
        // A shared database may come back with less than any of them has been told.
        if ledger.is_shared() {
            self.touched.extend(self.all.keys());
        }
        for conn in std::mem::take(&mut self.touched) {
            if self.remove(conn).is_some() {
                ledger.desk.forget(conn);
                let reason = format!("cannot store anything: {error}");
                ledger.ready.push(Event::Close { conn, reason });
            }
        }
    }

    pub(crate) fn committed(&mut self) {
        self.touched.clear();
    }

    pub(crate) fn touch(&mut self, conn: ConnId) {
        if self.all.contains_key(&conn) {
            self.dirty.insert(conn);
            self.touched.insert(conn);
        }
    }

    pub(crate) fn dialler(&self, conn: ConnId) -> Option<&Dialler> {
        match &self.all.get(&conn)?.session {
            Session::Dialler(dialler) => Some(dialler),
            _ => None,
        }
    }

    pub(crate) fn listener(&mut self, conn: ConnId) -> Option<(&Listener, &mut FrameWriter)> {
        match self.all.get_mut(&conn)? {
            Connection {
                session: Session::Listener(listener),
                out,
                ..
            } => Some((listener, out)),
            _ => None,
        }
    }

    pub(crate) fn dialler_of(&self, remote: RemoteKey) -> Option<ConnId> {
        let is_its =
            |conn: &ConnId| self.all.get(conn).and_then(Connection::remote) == Some(remote);
        self.diallers.iter().copied().find(is_its)
    }

    pub(crate) fn diallers(&self) -> impl Iterator<Item = &Dialler> {
        self.diallers.iter().filter_map(|conn| self.dialler(*conn))
    }

    pub(crate) fn each_dialler(&mut self, mut visit: impl FnMut(&mut Dialler)) {
        for conn in &self.diallers {
            if let Some(Session::Dialler(dialler)) = self.all.get_mut(conn).map(|c| &mut c.session)
            {
                visit(dialler);
                self.dirty.insert(*conn);
            }
        }
    }

    /// Asks every remote for a document.
    pub(crate) fn ask(&mut self, doc: &DocRef, now: Duration) {
        self.each_dialler(|dialler| dialler.ask(doc));
        self.each_stock_server(|stock| stock.ask(doc, now));
    }

    pub(crate) fn listeners(&self) -> usize {
        self.all.len() - self.diallers.len()
    }

    pub(crate) fn receive(
        &mut self,
        ledger: &mut Ledger,
        conn: ConnId,
        frame: Frame,
    ) -> Result<()> {
        let Some(connection) = self.all.get_mut(&conn) else {
            return Ok(());
        };
        let subscribes = (frame.messages.iter()).any(|m| matches!(m, Message::Subscribe { .. }));
        let (session, out) = (&mut connection.session, &mut connection.out);
        let handled =
            frame
                .messages
                .into_iter()
                .try_for_each(|message| match (&mut *session, message) {
                    (
                        session,
                        Message::Presence {
                            channel,
                            id,
                            notice,
                        },
                    ) => session.hear(&mut self.rooms, (conn, ledger.now), (channel, id), notice),
                    (Session::Dialler(dialler), message) => dialler.handle(ledger, message),
                    (Session::Listener(listener), message) => listener.handle(ledger, message, out),
                    (Session::Stock(_), _) => {
                        Err(WireError::OutOfOrder("the peer is no replica").into())
                    }
                });
        if subscribes {
            (self.subscribers).extend(connection.spaces().into_iter().map(|space| (space, conn)));
        }
        let removed = ledger.remove_ended();
        handled
            .or_else(|fault| self.fail(ledger, conn, fault))
            .and(removed)
    }

    /// A fault of the store fails the whole commit. Any other ends only its own session.
    fn fail(&mut self, ledger: &mut Ledger, conn: ConnId, fault: Fault) -> Result<()> {
        match fault {
            Fault::Store(error) if error != StoreError::Damaged => Err(error),
            fault => self.close(ledger, conn, fault.to_string()),
        }
    }

    pub(crate) fn flushed(&mut self, conn: ConnId, token: u64) {
        if let Some(connection) = self.all.get_mut(&conn) {
            connection.flushed = token.clamp(connection.flushed, connection.sent);
            self.dirty.insert(conn);
        }
    }

    /// Tells a session that the job it waited for is done.
    pub(crate) fn resume(&mut self, ledger: &mut Ledger, conn: ConnId, doc: &DocRef) -> Result<()> {
        self.touch(conn);
        match self
            .all
            .get_mut(&conn)
            .map(|c| (&mut c.session, &mut c.out))
        {
            Some((Session::Dialler(dialler), _)) => dialler.resume(ledger, doc)?,
            Some((Session::Listener(listener), out)) => listener.resume(doc, out),
            Some((Session::Stock(stock), _)) => drop(stock.notice(doc, ledger.now)),
            None => {}
        }
        Ok(())
    }

    /// Gives each session that may have something to send one go.
    pub(crate) fn pump(&mut self, ledger: &mut Ledger) -> Result<()> {
        for doc in std::mem::take(&mut ledger.turn.wanted) {
            self.ask(&doc, ledger.now);
        }
        for space in std::mem::take(&mut ledger.turn.reclaimed) {
            let peers = subscribers_of(&self.subscribers, space)
                .filter(|conn| !self.diallers.contains(conn));
            for conn in peers.collect::<Vec<_>>() {
                self.close(ledger, conn, "edits were discarded: connect again".into())?;
            }
        }
        self.notify_readers(ledger);
        for doc in std::mem::take(&mut ledger.turn.relaned) {
            self.each_dialler(|dialler| dialler.relane(doc));
            self.each_stock_server(|stock| stock.relane(ledger, doc));
        }
        self.spread_presence(ledger);
        while let Some(conn) = self.timers.pop_due(ledger.now) {
            self.dirty.insert(conn);
        }
        // A failed commit changes the epoch, which the actors of loaded documents are made from.
        // In a shared log, a sibling would give the same positions out again under the same epoch.
        let only_relays =
            !ledger.turn.has_originals && ledger.open.is_empty() && !ledger.is_shared();
        for conn in std::mem::take(&mut self.dirty) {
            // A session that has taken anything in this turn owes answers, which must wait.
            let only_reads = self.touched.insert(conn) && !self.diallers.contains(&conn);
            let is_ahead = only_relays && only_reads && ledger.turn.sent_ahead < AHEAD_MAX;
            let Some(connection) = self.all.get_mut(&conn) else {
                continue;
            };
            match connection.pump(ledger, conn, is_ahead) {
                Ok(true) => drop(self.dirty.insert(conn)),
                Ok(false) => {}
                Err(fault) => self.fail(ledger, conn, fault)?,
            }
            match self.all.get(&conn).and_then(Connection::timeout) {
                Some(due) => self.timers.set(conn, due),
                None => self.timers.cancel(conn),
            }
        }
        // A stock session stores what had to wait when it is pumped. The next turn sends that on.
        self.notify_readers(ledger);
        Ok(())
    }

    /// Marks the sessions that may have to send what has been stored.
    fn notify_readers(&mut self, ledger: &mut Ledger) {
        for space in std::mem::take(&mut ledger.turn.grown) {
            self.dirty.extend(subscribers_of(&self.subscribers, space));
        }
        for doc in std::mem::take(&mut ledger.turn.changed) {
            self.notify_followers(ledger, &doc);
        }
    }

    pub(crate) fn timeout(&self, now: Duration) -> Option<Duration> {
        match self.dirty.is_empty() && self.rooms.out.notices.is_empty() {
            true => earliest([
                self.timers.next(),
                self.rooms.timeout(),
                self.passes.timeout(),
            ]),
            false => Some(now),
        }
    }
}
