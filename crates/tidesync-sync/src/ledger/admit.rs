//! The one way in for changes from a peer, whichever side dialled. It loads no document.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use tidesync_doc::{Batch, Clock, DocRef, Header, Removal, Snapshot, genesis};
use tidesync_queue::{DocKey, Origin, Record, Result, SnapshotRow, StoreError};
use uuid::Uuid;

use super::{
    Addition, Detail, Ledger, Summary, fingerprint,
    fit::{FORKED, Fit, fit},
};
use crate::{
    ConnId, Level, Listen, Offer, Review,
    upkeep::Need,
    wire::{Content, Entry, Outcome, Suspect, Unpacked, printable},
};

/// The same whether or not the document exists.
const NOT_ALLOWED: &str = "the token does not allow writing this document";

/// Who offers changes.
#[derive(Debug, Clone)]
pub(crate) struct Source {
    pub(crate) conn: ConnId,
    pub(crate) origin: Origin,
    /// This replica chose the peer by dialling it, so its snapshots are stored unloaded.
    pub(crate) is_remote: bool,
    /// What the peer is held to. By default that is nothing.
    pub(crate) terms: Listen,
}

impl Source {
    pub(crate) fn remote(conn: ConnId, origin: Origin) -> Self {
        Self {
            is_remote: true,
            ..Self::guest(conn, origin, Listen::default())
        }
    }

    pub(crate) fn guest(conn: ConnId, origin: Origin, terms: Listen) -> Self {
        Self {
            conn,
            origin,
            is_remote: false,
            terms,
        }
    }

    pub(crate) fn may(&self, level: Level, doc: &DocRef) -> bool {
        self.terms.access.allows(level, doc.clone())
    }
}

impl Ledger {
    /// Stores an entry if it can. Any outcome but `Stored` adds nothing to the document.
    pub(crate) fn admit(&mut self, doc: &DocRef, entry: Entry, source: &Source) -> Result<Outcome> {
        // A reader gets further, since it may offer what it was sent.
        if !source.may(Level::Read, doc) {
            return Ok(Outcome::Refused(NOT_ALLOWED.into()));
        }
        let outcome = self.admit_undamaged(doc, entry, source);
        match outcome {
            Ok(Outcome::Busy) => self.upkeep.resume_later(doc, source.conn),
            Err(StoreError::Damaged) => {
                let reason = format!("the receiver's copy of {doc} is damaged");
                return Ok(Outcome::Retry(reason, None));
            }
            _ => self.indexes.consume(doc),
        }
        outcome
    }

    fn admit_undamaged(&mut self, doc: &DocRef, entry: Entry, source: &Source) -> Result<Outcome> {
        let (life, _) = self.life(doc)?;
        if entry.life < life {
            return Ok(Outcome::Superseded(life));
        } else if entry.life.last_deletion() > life.last_deletion() {
            let offer = Offer {
                doc,
                key: entry.key,
                size: 0,
                changes: 0,
                deletes: true,
            };
            // Only the tombstone of a document that is not here takes room.
            let is_new = matches!(self.index(doc), Ok(None));
            if let Some(objection) =
                self.object(source, &offer, is_new.then_some((&Batch::default(), 0)))?
            {
                return Ok(objection);
            }
            self.learn_deletion(doc, entry.life, source.origin)?;
        }
        if entry.life.is_deleted() {
            return Ok(Outcome::Stored);
        }
        if self.index(doc)?.is_some_and(|index| index.damaged) {
            return Err(StoreError::Damaged);
        }
        if self.upkeep.is_rebuilding(doc)
            || source.may(Level::Write, doc) && self.examine(doc, &entry.suspects)?
        {
            return Ok(Outcome::Busy);
        }
        match (&entry.content, &entry.unpacked) {
            (_, Unpacked::Batch(batch)) => {
                self.admit_batch(doc, batch, &entry.payload, entry.key, source)
            }
            (Content::Snapshot(name), Unpacked::Snapshot(snapshot)) => {
                let doc = doc.clone().with_claimed_name(name.as_deref());
                self.admit_snapshot(&doc, snapshot, &entry, source)
            }
            (Content::Probe(theirs), _) => Ok(match self.clock(doc)? {
                ours if ours.covers(theirs) => Outcome::Stored,
                ours => Outcome::Missing(ours),
            }),
            (Content::Unavailable(reason), _) => Ok(Outcome::Refused(printable(reason))),
            _ => Ok(Outcome::Refused("the entry has no content".into())),
        }
    }

    pub(crate) fn admit_batch(
        &mut self,
        doc: &DocRef,
        batch: &Arc<Batch>,
        packed: &[u8],
        key: Uuid,
        source: &Source,
    ) -> Result<Outcome> {
        let limit = self.settings.change_bytes_max;
        if let Some(large) = batch.headers().find(|change| change.chunk.len() > limit) {
            return Ok(Outcome::Refused(too_large(
                large.chunk.len() as u64,
                limit as u64,
            )));
        }
        let index = self.index(doc)?.map(|index| &*index);
        let changes = match fit(index, batch) {
            Fit::Follows(0) => return Ok(Outcome::Stored),
            Fit::Follows(changes) => changes,
            Fit::UnknownDependency | Fit::Unconfirmed(_)
                if index.is_some_and(|i| !i.knows_all()) =>
            {
                return match self.learn_graph(doc, Detail::Fingerprints)? {
                    true => self.admit_batch(doc, batch, packed, key, source),
                    false => Ok(Outcome::Busy),
                };
            }
            Fit::UnknownDependency | Fit::Ahead => return Ok(Outcome::Missing(self.clock(doc)?)),
            Fit::Unconfirmed(_) if !source.may(Level::Write, doc) => {
                return Ok(Outcome::Refused(NOT_ALLOWED.into()));
            }
            Fit::Unconfirmed(change) => return self.settle_fork(doc, change),
            Fit::Broken(reason) => return Ok(Outcome::Refused(reason.into())),
            Fit::Banned => {
                let key = self.existing_index(doc)?.key;
                return Ok(Outcome::Invalid(self.suspects(key)?));
            }
        };

        let size = batch.size();
        let offer = Offer {
            doc,
            key,
            size,
            changes,
            deletes: false,
        };
        if let Some(objection) = self.object(source, &offer, Some((batch, packed.len() as u64)))? {
            return Ok(objection);
        }
        self.show(doc, batch);
        let addition = Addition {
            batch,
            packed,
            key,
            origin: source.origin,
            edits: 0,
        };
        self.append(doc, &addition)?;
        Ok(Outcome::Stored)
    }

    /// Why an offer is not taken: the peer's rights, the quota or the app's review. `adds` is the
    /// batch that it would store, and its packed size.
    fn object(
        &mut self,
        source: &Source,
        offer: &Offer<'_>,
        adds: Option<(&Batch, u64)>,
    ) -> Result<Option<Outcome>> {
        if !source.may(Level::Write, offer.doc) {
            return Ok(Some(Outcome::Refused(NOT_ALLOWED.into())));
        }
        if let Some((quota, (batch, bytes))) = source.terms.quota.zip(adds)
            && let Some(reason) = self.excess(&quota, offer.doc, batch, bytes)?
        {
            return Ok(Some(Outcome::Refused(reason)));
        }
        Ok(review(source, offer))
    }

    /// Of two changes with one number, only the real author's can give way without loss.
    fn settle_fork(&mut self, doc: &DocRef, theirs: Header<'_>) -> Result<Outcome> {
        if !self.is_own(theirs.actor)? {
            return Ok(Outcome::Refused(FORKED.into()));
        }
        let (actor, seq) = (theirs.actor.into(), theirs.seq);
        let removal = Removal::Forked { actor, seq };
        self.upkeep.request(doc, Need::Rebuild(removal));
        Ok(Outcome::Busy)
    }

    fn admit_snapshot(
        &mut self,
        doc: &DocRef,
        snapshot: &Snapshot,
        entry: &Entry,
        source: &Source,
    ) -> Result<Outcome> {
        if let Some(verdict) = self.upkeep.take_verdict(entry.key) {
            return Ok(verdict);
        }
        let have = self.clock(doc)?;
        if let Some(index) = self.index(doc)?.filter(|_| have.covers(&snapshot.clock)) {
            if snapshot.heads.iter().all(|head| index.knows(head)) {
                return Ok(Outcome::Stored);
            } else if index.knows_all() {
                return Ok(Outcome::Refused(FORKED.into()));
            }
            self.upkeep.request(doc, Need::Graph(Detail::Fingerprints));
            return Ok(Outcome::Busy);
        }
        if !source.may(Level::Write, doc) {
            return Ok(Outcome::Refused(NOT_ALLOWED.into()));
        }
        // Its changes meet the quota later, but loading it takes memory before that.
        let work = snapshot.ops + snapshot.clock.changes();
        if let Some(limit) = source
            .terms
            .quota
            .map(|quota| quota.document_ops_max)
            .filter(|limit| work > *limit)
        {
            return Ok(Outcome::Refused(format!(
                "the document has {work} operations and changes, and the receiver's limit is {limit}"
            )));
        }
        let created = genesis(doc, entry.life.generation());
        let is_blank = created.clock().covers(&have) && snapshot.clock.covers(&have);
        let has_bans = self.index(doc)?.is_some_and(|i| !i.banned.is_empty());
        if source.is_remote && is_blank && !has_bans {
            self.adopt(doc, snapshot, entry, source.origin)?;
            return Ok(Outcome::Stored);
        }
        let (saved, key, source) = (entry.payload.clone(), entry.key, source.clone());
        self.upkeep
            .request(doc, Need::Unpack { saved, key, source });
        Ok(Outcome::Busy)
    }

    /// Takes a snapshot as it is, for a document that holds nothing yet.
    fn adopt(
        &mut self,
        doc: &DocRef,
        snapshot: &Snapshot,
        entry: &Entry,
        origin: Origin,
    ) -> Result<()> {
        let index = self.ensure_index(doc)?;
        let (space, key, edits_through) = (index.space, index.key, index.edits_through);
        self.revive(doc)?;
        if let Some(name) = doc.name() {
            self.store.name_document(key, name)?;
        }
        let summary = Summary::of_snapshot(snapshot).encode();
        let record = Record {
            pos: self.next_pos(doc, space)?,
            doc: key,
            key: entry.key,
            origin,
            edits: 0,
            edits_through,
            work: 2 * snapshot.clock.changes(),
            size: 0,
            stored_size: None,
        };
        let row = SnapshotRow {
            key: entry.key,
            covers: record.pos,
            proved: false,
            size: entry.payload.len() as u64,
        };
        self.store.put(space, &record, &summary, None)?;
        self.store
            .put_snapshot((space, key), &row, &summary, &entry.payload)?;
        self.indexes.forget(doc);
        self.make_stale(doc);
        Ok(())
    }

    /// Has the document examined if it may hold a change that a peer set aside, and says so.
    pub(crate) fn examine(&mut self, doc: &DocRef, suspects: &[Suspect]) -> Result<bool> {
        if suspects.is_empty() {
            return Ok(false);
        }
        let Some(index) = self.index(doc)? else {
            return Ok(false);
        };
        let may_hold = |suspect: &&Suspect| {
            index.clock.get(&suspect.actor) >= suspect.seq
                && (index.knows(&suspect.hash) || !index.knows_all())
                && !index.is_banned(&suspect.hash)
                && !index.cleared.contains(&fingerprint(&suspect.hash))
        };
        let held = suspects.iter().take(Suspect::LISTED_MAX).filter(may_hold);
        let suspects: Vec<_> = held.map(|suspect| suspect.hash).collect();
        let any = !suspects.is_empty();
        if any {
            let removal = Removal::Invalid { suspects };
            self.upkeep.request(doc, Need::Rebuild(removal));
        }
        Ok(any)
    }

    /// The changes that a document has.
    pub(crate) fn clock(&mut self, doc: &DocRef) -> Result<Clock> {
        let index = self.index(doc)?;
        Ok(index.map(|index| index.clock.clone()).unwrap_or_default())
    }

    pub(crate) fn suspects(&self, doc: DocKey) -> Result<Vec<Suspect>> {
        Ok(Suspect::decode_list(&self.store.document(doc)?.suspects))
    }
}

impl Suspect {
    /// How many of a document's invalid changes peers are warned of.
    pub(crate) const LISTED_MAX: usize = 16;

    pub(crate) fn decode_list(bytes: &[u8]) -> Vec<Self> {
        postcard::from_bytes(bytes).unwrap_or_default()
    }
}

pub(crate) fn too_large(size: u64, limit: u64) -> String {
    format!("the entry takes {size} bytes, and the receiver's limit is {limit}")
}

fn review(source: &Source, offer: &Offer<'_>) -> Option<Outcome> {
    let reviewer = source.terms.reviewer.as_ref()?;
    match catch_unwind(AssertUnwindSafe(|| reviewer(offer))) {
        Ok(Review::Accept) => None,
        Ok(Review::Retry { reason, after }) => Some(Outcome::Retry(printable(&reason), after)),
        Ok(Review::Refuse(reason)) => Some(Outcome::Refused(printable(&reason))),
        Err(_) => Some(Outcome::Retry("the receiver's review failed".into(), None)),
    }
}
