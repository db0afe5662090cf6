//! Where this replica's own edits are: the truth behind receipts and dead letters.

use std::ops::RangeInclusive;

use tidesync_doc::Space;
use tidesync_queue::{
    DocKey, DocumentRow, Lane, LaneState, Letter, Link, Origin, Pos, Record, RemoteKey, Result,
    SpaceKey,
};

use crate::ledger::Ledger;

/// Names one saved edit, for as long as its node lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    /// The edited document, as [`Event::Progress`](crate::Event::Progress) names it.
    pub doc: DocKey,
    /// `None` for the space that never syncs.
    pub(crate) space: Option<SpaceKey>,
    /// The edit's number among this replica's edits of the document.
    pub(crate) ordinal: u64,
    pub(crate) generation: u64,
}

/// Where a saved edit is, as far as one remote goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fate {
    /// It is in the outbox.
    Pending,
    /// The remote has it on disk.
    Delivered,
    /// The remote is a stock server, which has shown that it holds it, perhaps only in memory.
    Seen,
    /// It is in a dead letter or behind one, for this reason.
    Refused(String),
    /// The app discarded it.
    Discarded,
    /// The remote is unknown or does not sync the edit's space.
    NoRoute,
}

/// Edits that will not be delivered, though cursors have moved past them.
#[derive(Debug)]
pub(crate) struct Abandoned {
    pub(crate) doc: DocKey,
    remote: Option<RemoteKey>,
    ordinals: RangeInclusive<u64>,
    /// Later loads of the document may use the ordinals again.
    generation_max: u64,
    fate: Fate,
}

impl Abandoned {
    fn is_for(&self, remote: RemoteKey) -> bool {
        self.remote.is_none_or(|only| only == remote)
    }

    fn covers(&self, ticket: &Ticket) -> bool {
        self.ordinals.contains(&ticket.ordinal) && ticket.generation <= self.generation_max
    }
}

impl Ledger {
    pub(crate) fn add_remote(&mut self, name: &str, spaces: &[Space]) -> Result<RemoteKey> {
        if self.store.remotes()?.is_empty() {
            self.adopt_operations(name)?;
        }
        let remote = self.store.ensure_remote(name)?;
        for space in spaces {
            let space = self.store.ensure_space(space.as_str())?;
            if self.store.link(remote, space)?.is_none() {
                self.store.put_link(remote, space, &Link::default())?;
                self.turn.rerouted = true;
            }
        }
        Ok(remote)
    }

    pub(crate) fn fate(&self, ticket: &Ticket, remote: Option<&str>) -> Result<Fate> {
        let Some(space) = ticket.space else {
            return Ok(Fate::NoRoute);
        };
        if self.is_shared() {
            return Ok(remote.map_or(Fate::Delivered, |_| Fate::NoRoute));
        }
        let remote = match remote.map(|name| self.store.remote(name)).transpose()? {
            None => self.store.first_remote(space)?,
            Some(Some(remote)) if self.store.link(remote, space)?.is_some() => remote,
            Some(_) => return Ok(Fate::NoRoute),
        };
        let applies = |abandoned: &&Abandoned| abandoned.is_for(remote) && abandoned.covers(ticket);
        if let Some(abandoned) = self
            .abandoned
            .get(&ticket.doc)
            .into_iter()
            .flatten()
            .find(applies)
        {
            return Ok(abandoned.fate.clone());
        }
        let is_delivered = match ticket.ordinal {
            // Before any edit, the ticket stands for the document's creation.
            0 => {
                let first = self.store.records_of(space, ticket.doc, 0, 1)?.pop();
                let delivered = self.store.delivered_pos(remote, space, ticket.doc)?;
                first.is_some_and(|first| first.origin != Origin::LOCAL || first.pos <= delivered)
            }
            ordinal => self.store.delivered_edits(remote, space, ticket.doc)? >= ordinal,
        };
        if is_delivered {
            let is_stock = (self.store.link(remote, space)?).is_some_and(|link| link.is_stock());
            return Ok(if is_stock {
                Fate::Seen
            } else {
                Fate::Delivered
            });
        }
        // A creation alone is no edit, so its refusal makes no dead letter.
        let is_refused = |lane: &Lane| {
            matches!(
                (lane.state, ticket.ordinal),
                (LaneState::Dead, _) | (LaneState::Parked, 0)
            )
        };
        let refused = self.store.lane(remote, ticket.doc)?.filter(is_refused);
        Ok(refused.map_or(Fate::Pending, |lane| {
            Fate::Refused(lane.reason.unwrap_or_default())
        }))
    }

    /// Whether some remote will never get an edit.
    pub(crate) fn is_abandoned(&self, ticket: &Ticket) -> bool {
        self.abandoned
            .get(&ticket.doc)
            .into_iter()
            .flatten()
            .any(|abandoned| abandoned.covers(ticket))
    }

    /// The edits of a document that this turn has found a remote will never get.
    pub(crate) fn abandoned_in_turn(
        &self,
        doc: DocKey,
        remote: RemoteKey,
    ) -> Vec<RangeInclusive<u64>> {
        let its = (self.turn.abandoned.iter()).filter(|a| a.doc == doc && a.is_for(remote));
        its.map(|abandoned| abandoned.ordinals.clone()).collect()
    }

    pub(crate) fn abandon(
        &mut self,
        doc: DocKey,
        remote: Option<RemoteKey>,
        ordinals: RangeInclusive<u64>,
        fate: Fate,
    ) {
        if ordinals.is_empty() {
            return;
        }
        self.turn.abandoned.push(Abandoned {
            doc,
            remote,
            ordinals,
            generation_max: self.generations,
            fate,
        });
        self.turn.progressed.insert(doc);
    }

    /// Notes the documents that a remote's cursor has just passed.
    pub(crate) fn note_passed(&mut self, space: SpaceKey, after: Pos, through: Pos) -> Result<()> {
        if through > after {
            let passed = self.store.documents_between(space, after, through)?;
            (self.turn.progressed).extend(passed.into_iter().map(|(doc, _)| doc));
        }
        Ok(())
    }

    /// A peer that dialled in has stored the log up to `pos`, but for some documents.
    pub(crate) fn record_report(
        &mut self,
        space: SpaceKey,
        pos: Pos,
        lacks: impl Fn(&DocumentRow) -> bool,
    ) -> Result<()> {
        const PEERS: RemoteKey = RemoteKey::PEERS;
        if self.is_shared() {
            return Ok(());
        }
        let mut link = self.store.link(PEERS, space)?.unwrap_or_default();
        let before = link.pushed.pos;
        for lane in self.store.lanes(PEERS, space)? {
            if lane.pos < pos && !lacks(&self.store.document(lane.doc)?) {
                self.turn.progressed.insert(lane.doc);
                match pos >= before {
                    true => self.store.remove_lane(PEERS, lane.doc)?,
                    false => self.store.put_lane(PEERS, &Lane { pos, ..lane })?,
                }
            }
        }
        if pos <= before {
            return Ok(());
        }
        for (doc, is_own) in self.store.documents_between(space, before, pos)? {
            if is_own && !lacks(&self.store.document(doc)?) {
                self.turn.progressed.insert(doc);
            } else if is_own && self.store.lane(PEERS, doc)?.is_none() {
                self.store.put_lane(PEERS, &Lane::new(space, doc, before))?;
            }
        }
        link.pushed.pos = pos;
        self.store.put_link(PEERS, space, &link)
    }

    /// Every record of the document up to this position has reached all who are owed it.
    pub(crate) fn delivered_to_all(&self, space: SpaceKey, doc: DocKey) -> Result<Pos> {
        let remotes = self.store.remotes_of(space)?;
        if remotes.is_empty() {
            // Peers that dial in are owed only this replica's own edits.
            let reported = self.store.delivered_pos(RemoteKey::PEERS, space, doc)?;
            let later = self.store.records_of(space, doc, reported, u32::MAX)?;
            let first_own = later.iter().find(|record| record.edits > 0);
            return Ok(first_own.map_or(Pos::MAX, |record| record.pos - 1));
        }
        let position = |remote| self.store.delivered_pos(remote, space, doc);
        (remotes.into_iter().map(position)).try_fold(Pos::MAX, |least, pos| Ok(least.min(pos?)))
    }

    /// Edits are about to move to a later record. If peers have reported them, they must not
    /// count as pending again just because no report has reached that record.
    pub(crate) fn keep_reported(&mut self, space: SpaceKey, to: &Record) -> Result<()> {
        const PEERS: RemoteKey = RemoteKey::PEERS;
        if self.store.delivered_pos(PEERS, space, to.doc)? < to.pos
            && self.store.delivered_edits(PEERS, space, to.doc)? >= to.edits_through
        {
            self.store
                .put_lane(PEERS, &Lane::new(space, to.doc, to.pos))?;
        }
        Ok(())
    }

    /// Puts a dead letter back in the outbox, with all of its attempts.
    pub(crate) fn retry_letter(&mut self, letter: &Letter, remote: RemoteKey) -> Result<()> {
        self.store.remove_letter(letter)?;
        if let Some(dead) = self.store.lane(remote, letter.doc)? {
            let lane = Lane::new(dead.space, dead.doc, dead.pos);
            self.store.put_lane(remote, &lane)?;
            self.turn.relaned.insert(letter.doc);
        }
        Ok(())
    }
}
