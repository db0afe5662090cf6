//! Deleting a document everywhere, and forgetting it here.
//!
//! Either leaves its row in the catalogue and one *blank* record, which holds no changes. Every
//! entry carries its document's [`Life`], so a deleted document's blank record is its tombstone.

use tidesync_doc::{Batch, DocRef, Hash, genesis};
use tidesync_queue::{
    DocKey, LaneState, Letter, Life, Origin, Pos, Record, RemoteKey, Result, SpaceKey, StoreError,
    Want,
};

use super::{Ledger, Stored, Summary, stored::locate};
use crate::{Fate, Ticket};

const MET_DELETION: &str = "the document was deleted elsewhere before these edits were delivered";

/// Why a document was not deleted or forgotten.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NotRemoved {
    /// The store does not have it.
    Absent,
    /// It is deleted already.
    Deleted,
    /// Forgetting it would lose changes that have yet to be delivered.
    Owed,
}

impl Ledger {
    /// A document's life and whether it is forgotten, also if it is damaged or not here.
    pub(crate) fn life(&mut self, doc: &DocRef) -> Result<(Life, bool)> {
        match self.index(doc) {
            Ok(index) => Ok(index.map(|i| (i.life, i.is_forgotten)).unwrap_or_default()),
            Err(StoreError::Damaged) => {
                let row = locate(&self.store, doc)?.map(|(_, key)| self.store.document(key));
                Ok((row.transpose()?.map(|row| (row.life, row.is_forgotten))).unwrap_or_default())
            }
            Err(error) => Err(error),
        }
    }

    /// Whether changes that carry no life may join a document, judged by the origins among them.
    /// Once it has been deleted, only the history that began with its latest creation may.
    pub(crate) fn takes_origins(&mut self, doc: &DocRef, origins: &[Hash]) -> Result<bool> {
        let (life, _) = self.life(doc)?;
        let Some((_, key)) = locate(&self.store, doc)?.filter(|_| life.generation() > 0) else {
            return Ok(true);
        };
        let unnamed = DocRef::new(doc.space().clone(), doc.id());
        let created = [self.doc_ref(key)?, unnamed].map(|doc| genesis(&doc, life.generation()));
        let is_created = |hash| {
            created
                .iter()
                .flat_map(Batch::headers)
                .any(|c| c.hash == hash)
        };
        Ok(origins.iter().all(is_created))
    }

    /// Deletes a document, as one more edit of it.
    pub(crate) fn delete(&mut self, doc: &DocRef) -> Result<Result<Ticket, NotRemoved>> {
        let (Some((space, key)), (life, _)) = (locate(&self.store, doc)?, self.life(doc)?) else {
            return Ok(Err(NotRemoved::Absent));
        };
        if life.is_deleted() {
            return Ok(Err(NotRemoved::Deleted));
        }
        let syncs = !doc.space().is_local();
        let edits = self.abandon_undelivered(space, key, &Fate::Discarded)?;
        let ordinal = edits + u64::from(syncs);
        self.bury(doc, life.next(), Origin::LOCAL, (edits, ordinal))?;
        Ok(Ok(Ticket {
            doc: key,
            space: syncs.then_some(space),
            ordinal,
            generation: self.generations,
        }))
    }

    /// Takes a peer's word of a deletion, unless that is known here. Edits that were still to be
    /// delivered become a dead letter.
    pub(crate) fn learn_deletion(
        &mut self,
        doc: &DocRef,
        life: Life,
        origin: Origin,
    ) -> Result<()> {
        let (ours, _) = self.life(doc)?;
        let Some(life) = life.last_deletion().filter(|theirs| *theirs > ours) else {
            return Ok(());
        };
        let edits = match locate(&self.store, doc)? {
            None => (0, 0),
            // This replica's own deletion is delivered along with the later one.
            Some((space, key)) if ours.is_deleted() => {
                let first = self.store.first_remote(space)?;
                (
                    self.store.delivered_edits(first, space, key)?,
                    self.edits_of(key)?,
                )
            }
            Some((space, key)) => {
                self.keep_unsent(doc, space, key)?;
                let edits =
                    self.abandon_undelivered(space, key, &Fate::Refused(MET_DELETION.into()))?;
                (edits, edits)
            }
        };
        self.bury(doc, life, origin, edits)
    }

    fn edits_of(&self, doc: DocKey) -> Result<u64> {
        Ok((self.store.last_record(doc)?).map_or(0, |last| last.edits_through))
    }

    /// Makes a dead letter of a document, if it has edits that its first remote lacks.
    fn keep_unsent(&mut self, doc: &DocRef, space: SpaceKey, key: DocKey) -> Result<()> {
        let remote = self.store.first_remote(space)?;
        let link = self.store.link(remote, space)?.unwrap_or_default();
        // While healing, the cursor is back before what has long been delivered.
        let passed = link.pushed.pos.max(link.pushed.probe_until);
        let delivered = self
            .store
            .lane(remote, key)?
            .map_or(passed, |lane| lane.pos);
        let owed = self.store.records_of(space, key, delivered, u32::MAX)?;
        if !owed
            .iter()
            .any(|record| record.edits > 0 && !record.is_blank())
        {
            return Ok(());
        }
        let data = match Stored::read(&self.store, space, key) {
            Err(StoreError::Damaged) => Stored::default(),
            other => other?,
        };
        let letter = Letter {
            key: self.new_key(),
            remote: None,
            doc: key,
            attempts: 0,
            reason: MET_DELETION.into(),
        };
        self.trouble(doc, MET_DELETION.into());
        self.store.add_letter(&letter, Some(&data.encode()))
    }

    /// Settles the receipts of the edits that will now never arrive, and gives how many edits
    /// this replica has made.
    fn abandon_undelivered(&mut self, space: SpaceKey, doc: DocKey, fate: &Fate) -> Result<u64> {
        let (edits, mut reached) = (self.edits_of(doc)?, 0);
        for remote in self
            .store
            .remotes_of(space)?
            .into_iter()
            .chain([RemoteKey::PEERS])
        {
            let delivered = self.store.delivered_edits(remote, space, doc)?;
            reached = reached.max(delivered);
            if remote != RemoteKey::PEERS || remote == self.store.first_remote(space)? {
                self.abandon(doc, Some(remote), delivered + 1..=edits, fate.clone());
            }
        }
        self.abandon(doc, None, reached + 1..=edits, fate.clone());
        Ok(edits)
    }

    /// Replaces a document by a blank record at the end of the log, which stands for this
    /// replica's edits after the first `settled`.
    fn bury(
        &mut self,
        doc: &DocRef,
        life: Life,
        origin: Origin,
        (settled, edits): (u64, u64),
    ) -> Result<()> {
        let space = self.store.ensure_space(doc.space().as_str())?;
        let key = match self.store.find_document(space, &doc.id().0)? {
            Some(key) => key,
            None => self.store.add_document(space, &doc.id().0, doc.name())?,
        };
        self.empty(doc, (space, key), life, false)?;
        self.existing_index(doc)?.edits_through = settled;
        self.append_batch(doc, &Batch::default(), origin, edits - settled)
            .map(drop)
    }

    /// Drops all that is stored of a document. A record must be added before the commit.
    fn empty(
        &mut self,
        doc: &DocRef,
        (space, key): (SpaceKey, DocKey),
        life: Life,
        is_forgotten: bool,
    ) -> Result<()> {
        self.store.clear_document(space, key)?;
        self.store.clear_set_aside(space, key)?;
        self.store.set_life(key, life, is_forgotten)?;
        self.void(doc, key);
        self.turn.relaned.insert(key);
        self.turn.progressed.insert(key);
        Ok(())
    }

    /// Starts a deleted document's next generation. Says whether it was deleted.
    pub(crate) fn recreate(&mut self, doc: &DocRef) -> Result<bool> {
        let (life, _) = self.life(doc)?;
        if life.is_deleted() {
            self.append_batch(doc, &genesis(doc, life.generation()), Origin::LOCAL, 0)?;
        }
        Ok(life.is_deleted())
    }

    /// Drops a document from this store alone. Remotes' changes to it are ignored from now on.
    pub(crate) fn forget(&mut self, doc: &DocRef) -> Result<Result<(), NotRemoved>> {
        let (found, (life, is_forgotten)) = (locate(&self.store, doc)?, self.life(doc)?);
        let last = found.map(|(_, key)| self.store.last_record(key));
        let (Some((space, key)), Some(last), false) =
            (found, last.transpose()?.flatten(), is_forgotten)
        else {
            return Ok(Err(NotRemoved::Absent));
        };
        if life.is_deleted() {
            return Ok(Err(NotRemoved::Deleted));
        } else if !doc.space().is_local() && self.is_owed(space, &last)? {
            return Ok(Err(NotRemoved::Owed));
        }
        self.sought.pop(doc);
        self.store.remove_wants(space, &doc.id().0)?;
        self.hollow(doc, (space, key), life, last.pos).map(Ok)
    }

    /// Whether someone waits for a document, given its last record. A remote that has refused it
    /// does not, unless it lacks what began here.
    fn is_owed(&self, space: SpaceKey, last: &Record) -> Result<bool> {
        let lacks_own = |remote| -> Result<bool> {
            let delivered = self.store.delivered_pos(remote, space, last.doc)?;
            let later = self
                .store
                .records_of(space, last.doc, delivered, u32::MAX)?;
            Ok((later.iter()).any(|it| it.edits > 0 || it.origin == Origin::IMPORTED))
        };
        let remotes = self.store.remotes_of(space)?;
        let mut is_owed = remotes.is_empty() && lacks_own(RemoteKey::PEERS)?;
        for remote in remotes {
            is_owed |= match self.store.lane(remote, last.doc)?.map(|lane| lane.state) {
                Some(LaneState::Parked) => lacks_own(remote)?,
                _ => self.store.delivered_pos(remote, space, last.doc)? < last.pos,
            };
        }
        Ok(is_owed)
    }

    /// Leaves a forgotten document's blank record where no one is owed it.
    fn hollow(
        &mut self,
        doc: &DocRef,
        place: (SpaceKey, DocKey),
        life: Life,
        pos: Pos,
    ) -> Result<()> {
        let record = Record {
            pos,
            doc: place.1,
            key: self.new_key(),
            origin: Origin::MIXED,
            edits: 0,
            edits_through: self.edits_of(place.1)?,
            work: 0,
            size: 0,
            stored_size: None,
        };
        self.empty(doc, place, life, true)?;
        let (summary, blank) = (Summary::default().encode(), Batch::default().pack());
        self.store.put(place.0, &record, &summary, Some(&blank))
    }

    /// Whether a remote has yet to take this replica's deletion of a document.
    pub(crate) fn owes_deletion(
        &self,
        remote: RemoteKey,
        space: SpaceKey,
        doc: DocKey,
    ) -> Result<bool> {
        let first = self.first_owed(remote, space, doc)?;
        Ok(first.is_some_and(|first| first.is_blank() && first.edits > 0))
    }

    /// The first of a document's records that a remote has not acknowledged.
    pub(crate) fn first_owed(
        &self,
        remote: RemoteKey,
        space: SpaceKey,
        doc: DocKey,
    ) -> Result<Option<Record>> {
        let delivered = self.store.delivered_pos(remote, space, doc)?;
        Ok(self.store.records_of(space, doc, delivered, 1)?.pop())
    }

    /// Takes back a deletion that was refused. The document is left to be fetched again.
    pub(crate) fn undelete(&mut self, doc: &DocRef, place: (SpaceKey, DocKey)) -> Result<()> {
        let pos = self.store.last_record(place.1)?.map_or(0, |last| last.pos);
        self.hollow(doc, place, Life::default(), pos)
    }

    /// Notes that changes are about to join a document, which then is neither deleted nor forgotten.
    pub(super) fn revive(&mut self, doc: &DocRef) -> Result<()> {
        let index = self.existing_index(doc)?;
        let (space, key, was_forgotten) = (index.space, index.key, index.is_forgotten);
        let was_deleted = index.life.is_deleted();
        if was_deleted || was_forgotten {
            let life = if was_deleted {
                index.life.next()
            } else {
                index.life
            };
            (index.life, index.is_forgotten) = (life, false);
            self.store.set_life(key, life, false)?;
        }
        if was_deleted {
            self.make_stale(doc);
        } else if was_forgotten {
            self.want(doc, space, self.store.remotes_of(space)?)?;
        }
        Ok(())
    }

    /// Has a document fetched from remotes whose cursors may have passed it.
    pub(crate) fn want(
        &mut self,
        doc: &DocRef,
        space: SpaceKey,
        remotes: Vec<RemoteKey>,
    ) -> Result<()> {
        let (id, reason) = (doc.id().0, None);
        let want = Want { id, reason };
        self.turn
            .wanted
            .extend(remotes.first().map(|_| doc.clone()));
        (remotes.into_iter())
            .try_for_each(|remote| self.store.put_want(remote, space, &want, false))
    }
}
