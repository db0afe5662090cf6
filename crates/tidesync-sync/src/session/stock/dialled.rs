//! What a replica adds to a stock session when it is the one that dialled.
//!
//! A stock server lists nothing and promises nothing about its disk. So every connection opens
//! every document of the space, and the cursor and lanes record only what the server has *seen*.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashSet;
use tidesync_doc::{Clock, DocId, DocRef, Space};
use tidesync_queue::{DocKey, Lane, LaneState, Link, Mark, RemoteKey, Result, SpaceKey, Want};

use super::{
    Peer, Stock,
    exchange::{Exchange, Step},
    inbox::EARLIER_GENERATION,
};
use crate::{Dial, Standing, ledger::Ledger, session::SCAN_RECORDS};

/// How many documents are compared at once. Their graphs should all stay cached.
const UNSETTLED_MAX: usize = 256;

const CANNOT_DELETE: &str = "a stock server cannot delete; discard this, and forget the document";

#[derive(Debug)]
pub(super) struct Dialled {
    pub(super) remote: RemoteKey,
    pub(super) space: SpaceKey,
    /// Its cursor has passed what is seen, and what has a lane.
    link: Link,
    /// The other spaces that were named. A stock server would mix them all up.
    denied: Vec<Space>,
    /// If the space is synced on demand, the documents that are pulled though they are not here.
    chosen: Option<HashSet<DocId>>,
    unopened: VecDeque<DocId>,
    /// Documents with something on its way in either direction.
    unsettled: HashSet<DocId>,
    /// Documents that the app waits for.
    asking: HashSet<DocId>,
    /// Documents with a want in the store.
    wanted: HashSet<DocId>,
    was_answered: bool,
}

impl Dialled {
    pub(super) fn new(ledger: &mut Ledger, dial: &Dial, name: &Space) -> Result<Self> {
        let remote = ledger.add_remote(&dial.remote, &dial.spaces)?;
        let space = ledger.store.ensure_space(name.as_str())?;
        let mut link = ledger.store.link(remote, space)?.unwrap_or_default();
        if !link.is_stock() {
            // What another server under this name has stored or refused says nothing of this one.
            for lane in ledger.store.lanes(remote, space)? {
                close_lane(ledger, remote, &lane)?;
            }
            link = Link {
                peer: Mark::STOCK,
                ..Link::default()
            };
            ledger.store.put_link(remote, space, &link)?;
        }
        let wants = ledger.store.wants(remote, space)?;
        let wanted: HashSet<_> = wants.iter().map(|want| DocId(want.id)).collect();
        let sought = ledger.sought.iter().map(|(doc, ())| doc);
        let sought = sought.filter(|doc| doc.space() == name).map(DocRef::id);
        let stored = ledger.store.documents(Some(space))?;
        let mut unopened: VecDeque<_> = sought.chain(wanted.iter().copied()).collect();
        let chosen = dial.chosen.get(name);
        unopened.extend(chosen.into_iter().flatten());
        // These include deleted documents.
        for lane in ledger.store.lanes(remote, space)? {
            unopened.push_back(ledger.doc_ref(lane.doc)?.id());
        }
        unopened.extend(stored.iter().map(|row| DocId(row.id)));
        Ok(Self {
            remote,
            space,
            link,
            denied: dial.spaces.iter().skip(1).cloned().collect(),
            chosen: chosen.map(|ids| ids.iter().copied().collect()),
            unopened,
            unsettled: HashSet::default(),
            asking: HashSet::default(),
            wanted,
            was_answered: false,
        })
    }

    /// Whether a document is not to be pulled: it is forgotten or not chosen, and not asked for.
    pub(super) fn ignores(&self, ledger: &mut Ledger, doc: &DocRef) -> Result<bool> {
        let id = doc.id();
        if self.asking.contains(&id) || self.wanted.contains(&id) || ledger.sought.contains(doc) {
            return Ok(false);
        }
        let is_unchosen = self.chosen.as_ref().is_some_and(|ids| !ids.contains(&id));
        let (_, is_forgotten) = ledger.life(doc)?;
        Ok(is_forgotten || is_unchosen && ledger.store.find_document(self.space, &id.0)?.is_none())
    }

    /// Stores what a step has shown of the server.
    pub(super) fn record(
        &mut self,
        ledger: &mut Ledger,
        peer: &Peer,
        doc: &DocRef,
        exchange: &mut Exchange,
        step: Step,
    ) -> Result<()> {
        let id = doc.id();
        self.unsettled.insert(id);
        self.was_answered |= exchange.is_answered();
        let key = ledger.store.find_document(self.space, &id.0)?;
        let mut lane = match (key, step) {
            (_, Step::Busy) => return Ok(()),
            (Some(key), _) => self.move_lane(ledger, peer, (doc, key), exchange)?,
            (None, _) => None,
        };
        let (life, refusal) = (exchange.inbox.life, exchange.inbox.refusal.as_deref());
        let obstacle = match step {
            Step::Level { .. } => exchange.rejection(),
            Step::Unavailable if life.is_deleted() => Some(CANNOT_DELETE),
            Step::Unavailable => Some(refusal.unwrap_or("this replica cannot read it")),
            _ => return Ok(()),
        };
        // Another replica's deletion, or a forgotten document, is nothing that the server is owed.
        if let Some(blank) = &lane
            && (life.is_deleted() || ledger.life(doc)?.1)
            && !ledger.owes_deletion(self.remote, self.space, blank.doc)?
        {
            close_lane(ledger, self.remote, blank)?;
            lane = None;
        }
        if let Some((lane, reason)) = lane.as_mut().zip(obstacle)
            && lane.state != LaneState::Dead
        {
            ledger.give_up_lane(self.remote, lane, reason.into())?;
            ledger.store.put_lane(self.remote, lane)?;
            ledger.turn.progressed.insert(lane.doc);
        }
        if let Some(reason) = refusal.filter(|reason| *reason != EARLIER_GENERATION) {
            let (reason, id, is_absent) = (Some(reason.into()), id.0, key.is_none());
            (ledger.store).put_want(self.remote, self.space, &Want { id, reason }, is_absent)?;
            self.wanted.insert(doc.id());
        } else if self.wanted.remove(&id) || self.asking.contains(&id) {
            ledger.store.remove_want(self.remote, self.space, &id.0)?;
        }
        self.asking.remove(&id);
        if lane.is_none() || step != (Step::Level { is_all_sent: true }) || obstacle.is_some() {
            self.unsettled.remove(&id);
        }
        Ok(())
    }

    /// Takes a document's lane to the first record that the server lacks, which is back if it
    /// has lost any. Gives the lane, unless the server has seen everything.
    fn move_lane(
        &self,
        ledger: &mut Ledger,
        peer: &Peer,
        (doc, key): (&DocRef, DocKey),
        exchange: &mut Exchange,
    ) -> Result<Option<Lane>> {
        let before = ledger.store.lane(self.remote, key)?;
        let lacking = match exchange.is_answered() {
            true => ledger.graph(doc)?.map(|g| g.beyond(&exchange.shared)),
            false => None,
        };
        let Some(lacking) = lacking else {
            return Ok(before);
        };
        let has: Option<Clock> = (!lacking.is_empty()).then(|| lacking.rest());
        let has_restarted = std::mem::take(&mut exchange.has_restarted);
        let after = (before.as_ref().filter(|_| !has_restarted)).map_or(0, |lane| lane.pos);
        let first = has.map(|has| peer.feed(self.space).first_beyond(ledger, key, after, &has));
        let Some(first) = first.transpose()?.flatten() else {
            (before.iter()).try_for_each(|lane| close_lane(ledger, self.remote, lane))?;
            return Ok(None);
        };
        let mut lane = before.clone().unwrap_or(Lane::new(self.space, key, 0));
        lane.pos = first.pos - 1;
        if before.as_ref() != Some(&lane) {
            ledger.store.put_lane(self.remote, &lane)?;
            ledger.turn.progressed.insert(key);
        }
        Ok(Some(lane))
    }
}

/// Returns a document to the cursor. A dead letter that it had is no longer true.
fn close_lane(ledger: &mut Ledger, remote: RemoteKey, lane: &Lane) -> Result<()> {
    if lane.state == LaneState::Dead {
        for letter in ledger.store.letters()? {
            if letter.doc == lane.doc && letter.remote == Some(remote) {
                ledger.store.remove_letter(&letter)?;
            }
        }
    }
    ledger.turn.progressed.insert(lane.doc);
    ledger.store.remove_lane(remote, lane.doc)
}

impl Stock {
    /// Moves the cursor over new records, whose documents get a lane and a step. Says whether
    /// more remain.
    pub(super) fn scan(&mut self, ledger: &mut Ledger) -> Result<bool> {
        let Some(Dialled { space, link, .. }) = &self.dialled else {
            return Ok(false);
        };
        let (space, passed) = (*space, link.pushed.pos);
        let end = ledger.store.end(space)?.pos;
        if passed >= end {
            return Ok(false);
        }
        let records = ledger.store.records(space, passed, SCAN_RECORDS)?;
        let through = records.last().map_or(end, |last| last.pos);
        let mut scanned = HashSet::default();
        for record in records {
            if record.origin != self.peer.source.origin && scanned.insert(record.doc) {
                self.owe(ledger, Lane::new(space, record.doc, record.pos - 1))?;
            }
        }
        if let Some(dialled) = &mut self.dialled {
            dialled.link.pushed.pos = through;
            ledger
                .store
                .put_link(dialled.remote, space, &dialled.link)?;
        }
        Ok(through < end)
    }

    fn owe(&mut self, ledger: &mut Ledger, lane: Lane) -> Result<()> {
        let doc = ledger.doc_ref(lane.doc)?;
        let is_open = self.notice(&doc, ledger.now);
        if let Some(dialled) = &mut self.dialled
            && ledger.store.lane(dialled.remote, lane.doc)?.is_none()
        {
            ledger.store.put_lane(dialled.remote, &lane)?;
            dialled.unopened.extend((!is_open).then_some(doc.id()));
        }
        Ok(())
    }

    /// The next document to compare with the server, if there is room for one.
    pub(super) fn open_next(&mut self) -> Option<DocId> {
        let dialled = self.dialled.as_mut()?;
        while dialled.unsettled.len() < UNSETTLED_MAX {
            let id = dialled.unopened.pop_front()?;
            if !self.exchanges.contains_key(&id) {
                return Some(id);
            }
        }
        None
    }

    /// Asks the server for a document, ahead of the rest. It tells of later changes by itself.
    pub(crate) fn ask(&mut self, doc: &DocRef, now: Duration) {
        if let Some(dialled) = self.dialled.as_mut().filter(|_| *doc.space() == self.space) {
            dialled.asking.insert(doc.id());
            self.wake(doc.id(), now);
        }
    }

    pub(crate) fn is_asking(&self, doc: &DocRef) -> bool {
        let is_asking = |dialled: &Dialled| dialled.asking.contains(&doc.id());
        *doc.space() == self.space && self.dialled.as_ref().is_some_and(is_asking)
    }

    /// A document's lane was changed from outside, as by a retry.
    pub(crate) fn relane(&mut self, ledger: &Ledger, doc: DocKey) {
        if let Ok(doc) = ledger.doc_ref(doc)
            && self.notice(&doc, ledger.now)
            && let Some(exchange) = self.exchanges.get_mut(&doc.id())
            && exchange.is_denied()
        {
            self.held -= exchange.held_bytes();
            **exchange = Exchange::default();
        }
    }

    pub(crate) fn standing(&self, ledger: &mut Ledger) -> Result<Option<Standing>> {
        let Some(dialled) = &self.dialled else {
            return Ok(None);
        };
        let behind = (dialled.unopened.len() + dialled.unsettled.len()) as u64;
        let is_scanned = dialled.link.pushed.pos >= ledger.store.end(dialled.space)?.pos;
        let idle = behind == 0 && is_scanned && self.due.len() == 0;
        Ok(Some(Standing {
            subscribed: true,
            idle,
            caught_up: behind == 0,
            worked: idle || dialled.was_answered,
            sent: self.peer.sent,
            behind,
            denied: dialled.denied.clone(),
            ..Standing::default()
        }))
    }
}
