mod access;
mod documents;
mod import;
mod operations;
mod siblings;
mod stock;

use std::{collections::BTreeMap, time::Duration};

use documents::Staged;
pub use documents::{Opened, SaveError};
pub use import::Import;
pub(crate) use siblings::Word;
use tidesync_doc::{DocRef, Space};
use tidesync_queue::{Letter, Origin, Result, Store, StoreError};

use crate::{
    ConnId, Dial, Done, Event, Fate, Listen, Settings, Standing, Ticket,
    connections::Connections,
    doc_ref,
    ledger::Ledger,
    session::{Dialler, Listener, Session},
    timers::earliest,
    upkeep::Need,
    wire::{Frame, FrameWriter, handshake::Hello},
};

/// What a failed turn left undone is still due, and must not have the driver spin.
const FAILURE_PAUSE: Duration = Duration::from_millis(250);

/// One replica's store and sessions, driven in turns.
///
/// A turn is [`begin`](Self::begin), any number of calls, then [`prepare`](Self::prepare), and then
/// [`commit`](Self::commit), which flushes once for all of them. If any write fails, the whole
/// turn does: its edits are not saved, its connections are closed unanswered, and the next turn
/// starts from what is on disk.
#[derive(Debug)]
pub struct Node {
    ledger: Ledger,
    connections: Connections,
    /// This turn's edits, by generation, gathered into one record for each document.
    staged: BTreeMap<u64, Staged>,
    failure: Option<StoreError>,
    /// When the last turn failed, if it did.
    failed_at: Option<Duration>,
    /// Jobs that never started, which the next turn finishes.
    stillborn: Vec<Done>,
}

impl Node {
    /// A node on a store. Times count from the Unix epoch, and must not go back while it lives.
    /// Its randomness derives from the store's epoch.
    pub fn new(store: Store, settings: Settings, now: Duration) -> Self {
        Self {
            ledger: Ledger::new(store, settings, now),
            connections: Connections::default(),
            staged: BTreeMap::new(),
            failure: None,
            failed_at: None,
            stillborn: Vec::new(),
        }
    }

    /// The store, for reading between turns.
    pub fn store(&self) -> &Store {
        &self.ledger.store
    }

    /// Begins a turn at a time, and runs the handlers of operations that have been waiting.
    pub fn begin(&mut self, now: Duration) {
        self.ledger.now = self.ledger.now.max(now);
        self.poll_siblings();
        self.enforce_rights();
        self.run_operations();
    }

    /// When the node next needs a turn, even if nothing happens.
    pub fn timeout(&self) -> Option<Duration> {
        let now = self.ledger.now;
        let due = earliest([
            self.connections.timeout(now),
            self.ledger.upkeep.timeout(now),
            self.stillborn.first().map(|_| now),
            self.ledger.desk.has_work().then_some(now),
            self.siblings_timeout(),
        ]);
        due.map(|due| due.max(self.failed_at.map_or(due, |at| at + FAILURE_PAUSE)))
    }

    /// What the driver must do now.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.ledger.ready)
    }

    /// Lets the sessions send. The events that this leaves can be carried out during the flush.
    pub fn prepare(&mut self) {
        self.enforce_rights();
        self.run_operations();
        for done in std::mem::take(&mut self.stillborn) {
            self.finish(done);
        }
        self.wake_couriers();
        let _ = self.write(|ledger, connections| {
            ledger.prune_due()?;
            ledger.expire_replies()?;
            let relaned = ledger.turn.relaned.clone();
            connections.pump(ledger)?;
            ledger.follow_edits(&relaned)?;
            let progressed = ledger.turn.progressed.clone();
            progressed
                .into_iter()
                .try_for_each(|doc| ledger.consider_prune(doc))
        });
        self.wake_couriers();
    }

    /// Ends the turn. On success all of it is on disk.
    pub fn commit(&mut self) -> Result<()> {
        let _ = self.write(|_, _| Ok(()));
        let ledger = &mut self.ledger;
        let result = self
            .failure
            .take()
            .map_or_else(|| ledger.store.commit(), Err);
        let turn = std::mem::take(&mut ledger.turn);
        let had_failed =
            std::mem::replace(&mut self.failed_at, result.is_err().then_some(ledger.now)).is_some();
        match &result {
            Ok(()) => {
                if had_failed {
                    tracing::info!("the store answers again");
                }
                self.connections.committed();
                for abandoned in turn.abandoned {
                    ledger
                        .abandoned
                        .entry(abandoned.doc)
                        .or_default()
                        .push(abandoned);
                }
                ledger.ready.extend(turn.events);
                let progress = turn.progressed.into_iter().map(Some);
                let progress = progress.chain(turn.rerouted.then_some(None));
                ledger.ready.extend(progress.map(Event::Progress));
                ledger.shrink_if_due();
                self.announce();
            }
            Err(error) => {
                if !had_failed {
                    tracing::warn!(%error, "a commit failed");
                }
                ledger.store.rollback();
                if turn.sent_ahead > 0 {
                    // Peers hold marks of positions that will now be given out again.
                    ledger.store.change_epoch(ledger.random.u64(..));
                }
                ledger.indexes.clear();
                ledger.abandon_operations(&turn, error);
                self.staged.clear();
                self.connections.close_touched(ledger, error);
                turn.exposed.values().for_each(|doc| ledger.make_stale(doc));
                if ledger.is_shared() {
                    ledger.void_all();
                }
            }
        }
        self.stillborn = self.ledger.start_jobs();
        self.ledger.upkeep.hurry = false;
        result
    }

    /// Runs a step that may write, after the edits that came before it.
    fn write<T>(
        &mut self,
        step: impl FnOnce(&mut Ledger, &mut Connections) -> Result<T>,
    ) -> Result<T> {
        while let Some((_, staged)) = self.staged.pop_first() {
            let _ = self.append(&staged);
        }
        self.attempt(step)
    }

    fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut Ledger, &mut Connections) -> Result<T>,
    ) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let result = step(&mut self.ledger, &mut self.connections);
        // Damage is found by reading, before anything is written, and concerns one document.
        self.failure =
            (result.as_ref().err().cloned()).filter(|error| *error != StoreError::Damaged);
        result
    }

    /// Where a saved edit is, for the named remote or else the first. Ask between turns.
    pub fn fate(&self, ticket: &Ticket, remote: Option<&str>) -> Result<Fate> {
        self.ledger.fate(ticket, remote)
    }

    /// Records that a remote is owed these spaces, whether or not it can be reached.
    pub fn add_remote(&mut self, name: &str, spaces: &[Space]) -> Result<()> {
        self.write(|ledger, _| ledger.add_remote(name, spaces).map(drop))
    }

    /// Forgets a remote, with its progress and dead letters. Says whether there was one.
    pub fn remove_remote(&mut self, name: &str) -> Result<bool> {
        self.write(|ledger, connections| {
            let Some(remote) = ledger.store.remote(name)? else {
                return Ok(false);
            };
            if let Some(conn) = connections.dialler_of(remote) {
                connections.close(ledger, conn, "the remote was removed".into())?;
            }
            ledger.turn.rerouted = true;
            ledger.queue.seal_all();
            ledger.store.remove_remote(remote).map(|()| true)
        })
    }

    /// Starts a session on a connection that this side made. It replaces any other with the
    /// remote, so that no entry is in flight twice.
    pub fn dial(&mut self, conn: ConnId, dial: &Dial, peer: Hello) {
        self.start_dialled(conn, dial, |ledger, origin, out| {
            let dialler = Dialler::new(ledger, (conn, origin), dial, peer, out)?;
            Ok(Session::Dialler(Box::new(dialler)))
        });
    }

    fn start_dialled(
        &mut self,
        conn: ConnId,
        dial: &Dial,
        start: impl FnOnce(&mut Ledger, Origin, &mut FrameWriter) -> Result<Session>,
    ) {
        let started = self.write(|ledger, connections| {
            let remote = ledger.store.remote(&dial.remote)?;
            if let Some(earlier) = remote.and_then(|remote| connections.dialler_of(remote)) {
                connections.close(ledger, earlier, "a newer connection took over".into())?;
            }
            let origin = Origin::connection(ledger.random.u64(..));
            let mut out = FrameWriter::default();
            connections.add(conn, start(ledger, origin, &mut out)?, out);
            connections.rooms.greet_remote(ledger.now);
            Ok(())
        });
        if let Err(error) = started {
            let reason = format!("cannot store anything: {error}");
            self.ledger.ready.push(Event::Close { conn, reason });
        }
    }

    /// Starts a session on a connection that a peer made.
    pub fn accept(&mut self, conn: ConnId, listen: Listen, peer: Hello) {
        let origin = Origin::connection(self.ledger.random.u64(..));
        let access = listen.access.clone();
        let session = Session::Listener(Box::new(Listener::new(conn, origin, listen, peer)));
        self.connections.add(conn, session, FrameWriter::default());
        self.admit_pass(conn, access);
    }

    /// Takes a frame from a peer.
    pub fn receive(&mut self, conn: ConnId, frame: Frame) {
        self.connections.touch(conn);
        let _ = self.write(|ledger, connections| connections.receive(ledger, conn, frame));
    }

    /// Says that a frame with a flush token has left.
    pub fn flushed(&mut self, conn: ConnId, token: u64) {
        self.connections.flushed(conn, token);
    }

    /// Says that a connection is gone.
    pub fn disconnect(&mut self, conn: ConnId) {
        self.ledger.desk.forget(conn);
        if let Some(Session::Dialler(dialler)) = self.connections.remove(conn) {
            let _ = self.write(|ledger, _| dialler.close(ledger));
        }
    }

    /// Where a dialled connection stands between turns, if it has a session.
    pub fn standing(&mut self, conn: ConnId) -> Result<Option<Standing>> {
        if let Some(stock) = self.connections.stock(conn) {
            return stock.standing(&mut self.ledger);
        }
        let dialler = self.connections.dialler(conn);
        dialler.map(|d| d.standing(&mut self.ledger)).transpose()
    }

    /// How many peers have dialled in.
    pub fn peers(&self) -> usize {
        self.connections.listeners()
    }

    /// Asks every connected remote for a document, ahead of the rest of its space.
    pub fn ask(&mut self, doc: &DocRef) {
        self.connections.ask(doc, self.ledger.now);
    }

    /// Whether a connected remote has yet to answer for a document.
    pub fn is_asking(&self, doc: &DocRef) -> bool {
        self.connections.diallers().any(|d| d.is_asking(doc))
            || self.connections.stock_servers().any(|s| s.is_asking(doc))
    }

    /// Takes the result of a job.
    pub fn finish(&mut self, done: Done) {
        let doc = done.doc.clone();
        // What siblings have written meanwhile may void the job.
        let _ = self.write(|ledger, _| ledger.claim(doc.space()));
        let done = self.ledger.upkeep.unless_void(done);
        let waiting = self.ledger.upkeep.release(&doc);
        waiting
            .iter()
            .for_each(|conn| self.connections.touch(*conn));
        let _ = self.write(|ledger, connections| {
            match ledger.finish(done) {
                Err(StoreError::Damaged) => ledger.mark_damaged(&doc),
                other => other?,
            }
            if let Ok(Some(index)) = ledger.index(&doc) {
                index.awaited |= !waiting.is_empty();
            }
            (waiting.into_iter()).try_for_each(|conn| connections.resume(ledger, conn, &doc))
        });
    }

    /// Puts a dead letter back in the outbox. Says whether it is one that can be sent.
    pub fn retry(&mut self, letter: &Letter) -> Result<bool> {
        self.write(|ledger, _| match letter.remote {
            Some(remote) => ledger.retry_letter(letter, remote).map(|()| true),
            None => Ok(false),
        })
    }

    /// Starts to discard a dead letter. That is over once its document [is not being
    /// rebuilt](Self::is_rebuilding), and has worked if the letter is gone.
    pub fn discard(&mut self, letter: &Letter) -> Result<()> {
        self.write(|ledger, _| match letter.remote {
            Some(_) => {
                let doc = ledger.doc_ref(letter.doc)?;
                ledger.upkeep.request(&doc, Need::Discard(letter.clone()));
                Ok(())
            }
            None => ledger.store.remove_letter(letter),
        })
    }

    /// Whether changes are being taken out of a document.
    pub fn is_rebuilding(&self, doc: &DocRef) -> bool {
        self.ledger.upkeep.is_rebuilding(doc)
    }

    /// Finds the documents that earlier runs have left to be compacted, and makes those that wait to
    /// be proved sound count among them.
    pub fn review_upkeep(&mut self) -> Result<()> {
        self.write(|ledger, _| {
            for row in ledger.store.documents(None)? {
                match doc_ref(&row).and_then(|doc| ledger.consider_upkeep(&doc)) {
                    Err(StoreError::Damaged) => {}
                    other => other.and_then(|()| ledger.consider_prune(row.key))?,
                }
            }
            ledger.upkeep.compact_unproved(ledger.now);
            Ok(())
        })
    }

    /// Between turns: keeps compaction from waiting for quiet in the next one. Once none is left
    /// to do, it shrinks the store and gives `true`.
    pub fn settle(&mut self) -> bool {
        let is_settled = self.ledger.upkeep.is_settled();
        self.ledger.upkeep.hurry = !is_settled;
        if is_settled {
            self.ledger.shrink();
        }
        is_settled
    }
}
