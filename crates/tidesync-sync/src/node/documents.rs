//! The app's side of a node: loading documents, and saving their edits.

use tidesync_doc::{Batch, DocRef, Removal, Space};
use tidesync_queue::{Life, Origin, Result, StoreError};

use super::Node;
use crate::{NotRemoved, Stored, Ticket, presence::Signal, upkeep::Need};

#[derive(Debug)]
pub(super) struct Staged {
    doc: DocRef,
    batch: Batch,
    edits: u64,
}

/// One load of a document.
#[derive(Debug)]
pub struct Opened {
    /// The document, with its name if the store knows one.
    pub doc: DocRef,
    /// Names this load, in edits and events.
    pub generation: u64,
    /// The Automerge actor for its edits.
    pub actor: [u8; 16],
    /// Its bytes, or `None` if it does not exist.
    pub stored: Option<Stored>,
    /// Whether it is deleted, and how often it has been.
    pub life: Life,
    /// Why it has never arrived whole, if that is so.
    pub unreceived: Option<String>,
}

/// Why an edit was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SaveError {
    /// The edit was made on a load of the document that is void.
    #[error("the document was reloaded before the edit was saved")]
    Stale,
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Node {
    pub(super) fn append(&mut self, staged: &Staged) -> Result<()> {
        let Staged { doc, batch, edits } = staged;
        let appended =
            self.attempt(|ledger, _| ledger.append_batch(doc, batch, Origin::LOCAL, *edits));
        // Tickets are out for these edits, so even damage must fail the turn.
        appended
            .map(drop)
            .inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Reads a document, and from then on tells of changes to it. An earlier load becomes void.
    /// Gives `None` while the document is being rebuilt or the turn has failed: ask after it.
    pub fn open(&mut self, doc: &DocRef) -> Result<Option<Opened>> {
        if self.staged.values().any(|staged| staged.doc == *doc) {
            let _ = self.write(|_, _| Ok(()));
        }
        let ledger = &mut self.ledger;
        if self.failure.is_some() || ledger.upkeep.is_rebuilding(doc) {
            return Ok(None);
        }
        let (life, _) = ledger.life(doc)?;
        let found = ledger.index(doc)?.map(|index| (index.space, index.key));
        let stored = found.map(|(space, key)| Stored::read(&ledger.store, space, key));
        let opened = Opened {
            stored: stored.transpose()?,
            life,
            unreceived: Stored::why_unreceived(&ledger.store, doc)?,
            doc: match found {
                Some((_, key)) if doc.name().is_none() => ledger.doc_ref(key)?,
                _ => doc.clone(),
            },
            generation: ledger.generations + 1,
            actor: ledger.unique_bytes(),
        };
        ledger.generations = opened.generation;
        ledger.open.insert(doc.clone(), opened.generation);
        if ledger.store.is_writing() {
            ledger.turn.exposed.insert(opened.generation, doc.clone());
        }
        ledger.consider_upkeep(doc)?;
        Ok(Some(opened))
    }

    /// Says that a load of a document has left memory.
    pub fn release(&mut self, doc: &DocRef, generation: u64) {
        if self.ledger.open.get(doc) == Some(&generation) {
            self.ledger.open.remove(doc);
        }
    }

    /// Starts giving [`Event::Arrived`](crate::Event::Arrived) for a space.
    pub fn report_arrivals(&mut self, space: Space) -> Result<()> {
        self.attempt(|ledger, _| ledger.claim(&space))?;
        self.ledger.reported.insert(space);
        Ok(())
    }

    /// Stops that.
    pub fn ignore_arrivals(&mut self, space: &Space) {
        self.ledger.reported.remove(space);
    }

    /// Whether a run of this store made the Automerge actor.
    pub fn is_own(&self, actor: &[u8]) -> Result<bool> {
        self.ledger.is_own(actor)
    }

    /// Deletes a document everywhere. The ticket is that of the deletion.
    pub fn delete(&mut self, doc: &DocRef) -> Result<Result<Ticket, NotRemoved>> {
        self.write(|ledger, _| ledger.delete(doc))
    }

    /// Starts a deleted document's next generation. Says whether it was deleted.
    pub fn recreate(&mut self, doc: &DocRef) -> Result<bool> {
        self.write(|ledger, _| ledger.recreate(doc))
    }

    /// Drops a document from this store alone.
    pub fn forget(&mut self, doc: &DocRef) -> Result<Result<(), NotRemoved>> {
        self.store().require_own("forget a document")?;
        self.write(|ledger, _| ledger.forget(doc))
    }

    /// Takes what one of the app's members says at a document. It is there until it has left.
    pub fn say(&mut self, doc: &DocRef, member: String, signal: Signal) {
        (self.connections.rooms).say(doc, member, signal, self.ledger.now);
    }

    /// Has a document that does not load examined, and its invalid changes set aside.
    pub fn examine(&mut self, doc: &DocRef) {
        let removal = Removal::Invalid {
            suspects: Vec::new(),
        };
        self.ledger.upkeep.request(doc, Need::Rebuild(removal));
    }

    /// Takes an edit, which is saved if the turn commits. Changes with no operations, such as the
    /// one that creates a document, do not count as an edit.
    pub fn save(
        &mut self,
        doc: &DocRef,
        generation: u64,
        batch: &Batch,
    ) -> Result<Ticket, SaveError> {
        if self.ledger.is_shared() {
            self.attempt(|ledger, _| ledger.claim(doc.space()))?;
        }
        if self.ledger.open.get(doc) != Some(&generation) {
            return Err(SaveError::Stale);
        }
        let saved = self.stage(doc, generation, batch);
        match saved {
            Ok(_) => drop(self.ledger.turn.exposed.insert(generation, doc.clone())),
            Err(_) => self.ledger.make_stale(doc),
        }
        // The next claim may commit early, and let a sibling change the document.
        if self.ledger.is_shared() {
            self.write(|_, _| Ok(()))?;
        }
        Ok(saved?)
    }

    fn stage(&mut self, doc: &DocRef, generation: u64, batch: &Batch) -> Result<Ticket> {
        let batch_bytes = self.ledger.settings.batch_bytes;
        if (self.staged.get(&generation))
            .is_some_and(|staged| !staged.batch.fits(batch, batch_bytes))
            && let Some(full) = self.staged.remove(&generation)
        {
            self.append(&full)?;
        }
        let (space, key, saved_edits, is_new) = self.attempt(|ledger, _| {
            let index = match batch.is_empty() {
                true => ledger.existing_index(doc)?,
                false => ledger.ensure_index(doc)?,
            };
            let is_new = batch.ops() > 0 || !index.clock.covers(&batch.clock());
            Ok((index.space, index.key, index.edits_through, is_new))
        })?;
        let syncs = !doc.space().is_local();
        if is_new {
            let staged = self.staged.entry(generation).or_insert_with(|| Staged {
                doc: doc.clone(),
                batch: Batch::default(),
                edits: 0,
            });
            staged.batch.append(batch);
            staged.edits += u64::from(syncs && batch.ops() > 0);
        }
        Ok(Ticket {
            doc: key,
            space: syncs.then_some(space),
            ordinal: saved_edits
                + self
                    .staged
                    .get(&generation)
                    .map_or(0, |staged| staged.edits),
            generation,
        })
    }
}
