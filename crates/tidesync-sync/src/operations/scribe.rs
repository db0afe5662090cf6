//! Makes the document edits that handlers return. It keeps copies of its own, since the app's may
//! be locked, and an edit must be in the same commit as its operation's key.

use std::{
    num::NonZeroUsize,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use lru::LruCache;
use tidesync_doc::{Batch, Budget, DocRef, Document, Effort, genesis};
use tidesync_queue::{Origin, Pos, Result, StoreError};

use super::{Failure, handler::Edit};
use crate::{Stored, ledger::Ledger};

const COPIES_MAX: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// The copies, each with the position in the log that it has reached.
#[derive(Debug)]
pub(crate) struct Scribes(LruCache<DocRef, (Document, Pos)>);

/// Edits that are made and not yet in the log.
pub(super) type Written = Vec<(DocRef, Batch)>;

impl Default for Scribes {
    fn default() -> Self {
        Self(LruCache::new(COPIES_MAX))
    }
}

impl Scribes {
    pub(crate) fn documents(&self) -> impl Iterator<Item = &DocRef> {
        self.0.iter().map(|(doc, _)| doc)
    }

    pub(crate) fn forget(&mut self, doc: &DocRef) {
        self.0.pop(doc);
    }
}

impl Ledger {
    /// Makes all of one reply's edits, on top of earlier ones, or none.
    pub(super) fn write_edits(
        &mut self,
        edits: Vec<(DocRef, Edit)>,
        written: &mut Written,
    ) -> Result<Result<(), Failure>> {
        self.claim_all(&edits.iter().map(|(doc, _)| doc.space().clone()).collect())?;
        let before = written.len();
        for (doc, edit) in edits {
            let outcome = match self.write_edit(&doc, edit, written) {
                Err(StoreError::Damaged) => Err(Failure::retry(format_args!("{doc} is damaged"))),
                other => other?,
            };
            if outcome.is_err() {
                (written.drain(before..)).for_each(|(doc, _)| self.scribes.forget(&doc));
                return Ok(outcome);
            }
        }
        Ok(Ok(()))
    }

    fn write_edit(
        &mut self,
        doc: &DocRef,
        edit: Edit,
        written: &mut Written,
    ) -> Result<Result<(), Failure>> {
        if self.upkeep.is_rebuilding(doc) {
            return Ok(Err(Failure::busy(format_args!("{doc} is being rebuilt"))));
        }
        let (life, _) = self.life(doc)?;
        if life.is_deleted() {
            return Ok(Err(Failure::refuse(format_args!("{doc} is deleted"))));
        }
        let (mut document, pos) = self.take_copy(doc, written)?;
        let mut batch = Batch::default();
        if document
            .view()
            .is_ok_and(|view| view.automerge().is_empty())
        {
            batch = genesis(doc, life.generation());
            (document.apply(&[&batch], Effort::Full)).map_err(|_| StoreError::Damaged)?;
        }
        document.set_time(self.now);
        let limit = self.settings.change_bytes_max;
        match catch_unwind(AssertUnwindSafe(|| document.edit(limit, edit))) {
            Ok(Ok(((), changes))) => batch.append(&changes),
            Ok(Err(error)) => return Ok(Err(Failure::refuse(format_args!("{doc}: {error}")))),
            Err(_) => return Ok(Err(Failure::retry("the handler's edit panicked"))),
        }
        self.scribes.0.put(doc.clone(), (document, pos));
        written.extend((!batch.is_empty()).then(|| (doc.clone(), batch)));
        Ok(Ok(()))
    }

    /// A copy with all that the log has of a document, and all that is about to join it.
    fn take_copy(&mut self, doc: &DocRef, written: &Written) -> Result<(Document, Pos)> {
        let found = self.index(doc)?.map(|index| (index.space, index.key));
        let last = found.map(|(_, key)| self.store.last_record(key));
        let end = last.transpose()?.flatten().map_or(0, |last| last.pos);
        if let Some((mut document, pos)) = self.scribes.0.pop(doc)
            && let Some(later) = self.batches_after(found, pos)?
            && (document.apply(&Vec::from_iter(&later), Effort::Full)).is_ok()
        {
            return Ok((document, end));
        }
        let stored = Stored::find(&self.store, doc)?.unwrap_or_default();
        let mut history = stored.unpack().map_err(|_| StoreError::Damaged)?;
        let own = written.iter().filter(|(edited, _)| edited == doc);
        history.tail.extend(own.map(|(_, batch)| batch.clone()));
        let mut document = Document::new(self.settings.text_unit);
        (document.load(&history, self.unique_bytes())).map_err(|_| StoreError::Damaged)?;
        Ok((document, end))
    }

    /// A document's records after a position, unless some of them are only in its snapshot.
    fn batches_after(
        &self,
        found: Option<(tidesync_queue::SpaceKey, tidesync_queue::DocKey)>,
        pos: Pos,
    ) -> Result<Option<Vec<Batch>>> {
        let Some((space, key)) = found else {
            return Ok(Some(Vec::new()));
        };
        let records = self.store.records_of(space, key, pos, u32::MAX)?;
        let unpack = |record: &tidesync_queue::Record| {
            let body = self.store.body(space, record.pos).ok()?;
            Batch::unpack(&body, &mut Budget::unlimited()).ok()
        };
        Ok(records.iter().map(unpack).collect())
    }

    /// Puts the edits in the log, as this replica's own.
    pub(super) fn save_edits(&mut self, written: Written) -> Result<()> {
        let mut merged: Vec<(DocRef, Batch, u64)> = Vec::new();
        for (doc, batch) in written {
            let edits = u64::from(batch.ops() > 0 && !doc.space().is_local());
            match merged.iter_mut().rfind(|(other, ..)| *other == doc) {
                Some((_, all, count)) if all.fits(&batch, self.settings.batch_bytes) => {
                    all.append(&batch);
                    *count += edits;
                }
                _ => merged.push((doc, batch, edits)),
            }
        }
        for (doc, batch, edits) in merged {
            let batch = Arc::new(batch);
            self.show(&doc, &batch);
            self.append_batch(&doc, &batch, Origin::LOCAL, edits)?;
        }
        Ok(())
    }
}
