//! A session with a *stock* peer: automerge-repo or samod, as they come, whichever side dialled.
//!
//! Such a peer has no log, no spaces and no acknowledgements. It compares one document at a time
//! by its hashes, so the session is an [`Exchange`] for each document that either side has named.

mod backlog;
mod dialled;
mod exchange;
mod inbox;
mod presence;

use std::time::Duration;

use bytes::Bytes;
use dialled::Dialled;
use exchange::{Exchange, Step};
use foldhash::{HashMap, HashSet};
use tidesync_doc::{DocId, DocRef, Space, SyncMessage};
use tidesync_queue::{Cursor, Origin, RemoteKey, Result, SpaceKey, StoreError};

use super::{Dial, Fault, Listen, feed::Feed, pull::BUSY_WAIT};
use crate::{
    ConnId, Level,
    ledger::{Ledger, Source},
    timers::Timers,
    wire::{
        Route, WireError, frame_bytes_max,
        stock::{Body, Sync},
    },
};

/// How many documents a peer may name on one connection. The protocol cannot close one.
const DOCUMENTS_MAX: usize = 1 << 16;

/// What one pump does before other sessions have their turn.
const PUMP_STEPS: usize = 256;
const PUMP_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Stock {
    peer: Peer,
    space: Space,
    exchanges: HashMap<DocId, Box<Exchange>>,
    /// How many of those the peer began.
    named: usize,
    /// The exchanges that are to take a step.
    due: Timers<DocId>,
    /// What the peer's messages hold in all exchanges.
    held: usize,
    /// The members whose states the peer has been told, at each document.
    shown: HashSet<(DocRef, String)>,
    /// Progress with a server that this replica dialled.
    dialled: Option<Dialled>,
}

/// The other end, as every exchange sees it.
#[derive(Debug)]
struct Peer {
    route: Route,
    source: Source,
    out: Vec<Bytes>,
    out_bytes: usize,
    /// How many messages with changes have been sent, and may be.
    sent: u64,
    sent_max: u64,
}

impl Peer {
    /// Every read passes here: to a peer that may not read a document, it is unavailable.
    fn may_read(&self, doc: &DocRef) -> bool {
        self.source.may(Level::Read, doc)
    }

    fn may_send(&self) -> bool {
        self.sent < self.sent_max
    }

    fn feed(&self, space: SpaceKey) -> Feed {
        Feed::new((0, space), Cursor::default(), self.source.origin, u64::MAX)
    }

    fn send(&mut self, message: Vec<u8>) {
        self.out_bytes += message.len();
        self.out.push(message.into());
    }

    fn send_sync(&mut self, id: DocId, message: SyncMessage, chunks: Vec<Vec<u8>>) {
        self.sent += u64::from(!chunks.is_empty());
        self.send(self.route.sync(id, message, chunks));
    }
}

impl Stock {
    fn new(route: Route, source: Source, space: Space) -> Self {
        Self {
            peer: Peer {
                route,
                source,
                out: Vec::new(),
                out_bytes: 0,
                sent: 0,
                sent_max: u64::MAX,
            },
            space,
            exchanges: HashMap::default(),
            named: 0,
            due: Timers::default(),
            held: 0,
            shown: HashSet::default(),
            dialled: None,
        }
    }

    /// A session with a client, in a space that is served.
    pub(crate) fn accept(
        (conn, origin): (ConnId, Origin),
        listen: Listen,
        space: Space,
        route: Route,
    ) -> Self {
        Self::new(route, Source::guest(conn, origin, listen), space)
    }

    /// A session with a server, in the first of the spaces.
    pub(crate) fn dial(
        ledger: &mut Ledger,
        (conn, origin): (ConnId, Origin),
        dial: &Dial,
        route: Route,
    ) -> Result<Self> {
        let space = dial.spaces.first().cloned().unwrap_or_default();
        let mut stock = Self::new(route, Source::remote(conn, origin), space);
        stock.peer.sent_max = dial.entries_max;
        stock.dialled = Some(Dialled::new(ledger, dial, &stock.space)?);
        Ok(stock)
    }

    pub(crate) fn remote(&self) -> Option<RemoteKey> {
        self.dialled.as_ref().map(|dialled| dialled.remote)
    }

    /// The space of which a server is owed every document. A client follows only those it names.
    pub(crate) fn owed_space(&self) -> Option<SpaceKey> {
        self.dialled.as_ref().map(|dialled| dialled.space)
    }

    pub(crate) fn space(&self) -> &Space {
        &self.space
    }

    pub(crate) fn documents(&self) -> impl Iterator<Item = DocId> {
        self.exchanges.keys().copied()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held
    }

    fn doc(&self, id: DocId) -> DocRef {
        DocRef::new(self.space.clone(), id)
    }

    pub(crate) fn handle(&mut self, ledger: &mut Ledger, message: Body) -> Result<(), Fault> {
        match message {
            Body::Sync(id, sync) => self.hear(ledger, id, *sync)?,
            Body::Unavailable(id) => {
                if let Some(exchange) = self.exchanges.get_mut(&id) {
                    exchange.hear_unavailable();
                    self.wake(id, ledger.now);
                }
            }
            Body::Foreign(id) => self.peer.send(self.peer.route.unavailable(id)),
            Body::Ephemeral(..) | Body::Other => {}
        }
        Ok(())
    }

    fn hear(&mut self, ledger: &mut Ledger, id: DocId, sync: Sync) -> Result<(), Fault> {
        self.named += usize::from(!self.exchanges.contains_key(&id));
        if self.named > DOCUMENTS_MAX {
            return Err(WireError::TooLarge(DOCUMENTS_MAX, "documents").into());
        }
        self.with_exchange(ledger, id, |ledger, peer, doc, exchange, is_open| {
            exchange.hear(ledger, doc, sync);
            // A step waits for the peer to read, which its changes need not. It finds damage again.
            match is_open.then(|| exchange.inbox.admit(ledger, peer, doc)) {
                Some(Ok(_) | Err(Fault::Store(StoreError::Damaged))) => {}
                Some(Err(fault)) => return Err(fault),
                None => exchange.inbox.clear(),
            }
            Ok(())
        })?;
        let limit = frame_bytes_max(ledger.settings.change_bytes_max).saturating_mul(2);
        if self.held > limit {
            return Err(WireError::TooLarge(limit, "bytes that cannot be stored yet").into());
        }
        self.wake(id, ledger.now);
        Ok(())
    }

    /// Works on a document's exchange, and tells the work whether that is open at all.
    fn with_exchange<T>(
        &mut self,
        ledger: &mut Ledger,
        id: DocId,
        work: impl FnOnce(&mut Ledger, &mut Peer, &DocRef, &mut Exchange, bool) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let doc = self.doc(id);
        let is_ignored = self.dialled.as_ref().map(|d| d.ignores(ledger, &doc));
        let is_open = self.peer.may_read(&doc) && is_ignored.transpose()? != Some(true);
        let exchange = self.exchanges.entry(id).or_default();
        self.held -= exchange.held_bytes();
        exchange.follow_life(ledger.life(&doc)?.0);
        let is_open = is_open && !exchange.inbox.life.is_deleted();
        let result = work(ledger, &mut self.peer, &doc, exchange, is_open);
        self.held += exchange.held_bytes();
        result
    }

    fn wake(&mut self, id: DocId, now: Duration) {
        if self.due.get(id).is_none_or(|due| due > now) {
            self.due.set(id, now);
        }
    }

    /// A document has changed, or a job on it is done. Says whether that concerns the peer.
    pub(crate) fn notice(&mut self, doc: &DocRef, now: Duration) -> bool {
        let is_followed = *doc.space() == self.space && self.exchanges.contains_key(&doc.id());
        if is_followed {
            self.wake(doc.id(), now);
        }
        is_followed
    }

    /// Lets the exchanges that are due take a step, and says whether more are.
    pub(crate) fn pump(&mut self, ledger: &mut Ledger) -> Result<bool, Fault> {
        let now = ledger.now;
        let has_unscanned = self.scan(ledger)?;
        for _ in 0..PUMP_STEPS {
            if self.peer.out_bytes >= PUMP_BYTES {
                break;
            }
            let Some(id) = self.due.pop_due(now).or_else(|| self.open_next()) else {
                return Ok(has_unscanned);
            };
            self.step(ledger, id)?;
        }
        Ok(true)
    }

    fn step(&mut self, ledger: &mut Ledger, id: DocId) -> Result<(), Fault> {
        let step = self.with_exchange(ledger, id, |ledger, peer, doc, exchange, is_open| {
            if !is_open {
                return Ok(exchange.withhold(peer, doc));
            }
            exchange.step(ledger, peer, doc)
        })?;
        let doc = self.doc(id);
        if let (Some(dialled), Some(exchange)) = (&mut self.dialled, self.exchanges.get_mut(&id)) {
            dialled.record(ledger, &self.peer, &doc, exchange, step)?;
        }
        match step {
            Step::Busy => {
                ledger.upkeep.resume_later(&doc, self.peer.source.conn);
                self.due.set(id, ledger.now + BUSY_WAIT);
            }
            Step::More => self.due.set(id, ledger.now),
            Step::Waiting(Some(due)) => self.due.set(id, due),
            _ => {}
        }
        Ok(())
    }

    /// The messages that are ready to send.
    pub(crate) fn take(&mut self) -> Vec<Bytes> {
        self.peer.out_bytes = 0;
        std::mem::take(&mut self.peer.out)
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.due.next()
    }
}
