//! The Automerge transactions behind one edit.
//!
//! An edit is one transaction unless it needs a change that is made outside of one, such as a
//! shared container. The transaction is then committed before it and a new one begins after it.
//! All of the changes are saved together.

use automerge::{
    Automerge, Change, ChangeHash, ObjId, ROOT, ReadDoc,
    transaction::{CommitOptions, OwnedTransaction, Transactable},
};

use super::{
    DocError, Unsound, Value,
    error::{guarded, lost},
    journal::Journal,
    ops::Ops,
    pen::Pen,
    seed::Bed,
};
use crate::{Batch, FormatError};

/// Each shared container costs an actor, and Automerge slows down with every actor. A root with
/// this many keys is a collection and not a schema, so further containers there are plain ones.
const SHARED_CONTAINERS_MAX: usize = 128;

#[derive(Debug)]
pub(super) struct Draft {
    /// `None` once a write has panicked, or a step between two transactions has failed.
    tx: Option<OwnedTransaction>,
    pub(super) changes: Batch,
    pub(super) journal: Journal,
    /// The last change of the document's own actor.
    pub(super) last_own: Option<ChangeHash>,
    /// The message of the transaction under way.
    pub(super) message: Option<String>,
    /// Seconds since the Unix epoch.
    time: i64,
    root_is_full: bool,
}

impl Draft {
    pub(super) fn begin(
        doc: Automerge,
        journal: Journal,
        last_own: Option<ChangeHash>,
        time: i64,
    ) -> Self {
        let mut draft = Self {
            tx: None,
            changes: Batch::default(),
            journal,
            last_own,
            message: None,
            time,
            root_is_full: false,
        };
        draft.resume(doc);
        draft
    }

    pub(super) fn reading(&self) -> Result<&OwnedTransaction, DocError> {
        Ok(self.tx.as_ref().ok_or_else(lost)?)
    }

    /// Automerge may panic if the document holds an invalid change that is yet to be set aside.
    pub(super) fn write(
        &mut self,
        write: impl FnOnce(Pen<'_>) -> Result<(), DocError>,
    ) -> Result<(), DocError> {
        let (tx, journal) = (self.tx.as_mut().ok_or_else(lost)?, &mut self.journal);
        guarded(|| Ok(write(Pen { tx, journal }))).inspect_err(|_| self.tx = None)?
    }

    pub(super) fn ops(&self) -> u64 {
        self.changes.ops() + self.tx.as_ref().map_or(0, |tx| tx.pending_ops() as u64)
    }

    /// Creates the container of this value's kind that every device creates alike at `key`,
    /// unless the key is taken or has held that container before.
    pub(super) fn shared_container(
        &mut self,
        key: &str,
        like: &Value,
    ) -> Result<Option<ObjId>, DocError> {
        if self.root_is_full || self.reading()?.get(ROOT, key)?.is_some() {
            return Ok(None);
        }
        let change = Bed::ROOT.seed(key, like).change;
        let tx = self.reading()?;
        let is_new = !tx.get_missing_deps(&[change.hash()]).is_empty();
        self.root_is_full = tx.keys(ROOT).nth(SHARED_CONTAINERS_MAX - 1).is_some();
        if self.root_is_full || !is_new {
            return Ok(None);
        }
        self.apply_with(|_| Ok(vec![change]))?;
        Ok(self.reading()?.get(ROOT, key)?.map(|(_, id)| id))
    }

    /// Reads the document between two transactions, where it can say more than inside one.
    pub(super) fn between<T>(
        &mut self,
        read: impl FnOnce(&Automerge) -> Result<T, DocError>,
    ) -> Result<T, DocError> {
        let doc = self.commit()?;
        let result = read(&doc);
        self.resume(doc);
        result
    }

    /// Makes changes between two transactions, and applies them.
    pub(super) fn apply_with(
        &mut self,
        make: impl FnOnce(&Automerge) -> Result<Vec<Change>, DocError>,
    ) -> Result<(), DocError> {
        let changes = self.between(make)?;
        if changes.is_empty() {
            return Ok(());
        }
        let mut doc = self.commit()?;
        for change in &changes {
            self.record(&doc, change)?;
        }
        let mut log = self.journal.log();
        let apply = || (doc.apply_changes_log_patches(changes, &mut log)).map_err(Unsound::new);
        guarded(apply)?;
        self.journal.record(&doc, log);
        self.resume(doc);
        Ok(())
    }

    /// Makes this actor's next change operation by operation, and applies it.
    pub(super) fn craft(
        &mut self,
        write: impl FnOnce(&Automerge, &mut Ops) -> Result<(), DocError>,
    ) -> Result<(), DocError> {
        // This commits what is under way, which may be the previous change.
        self.between(|_| Ok(()))?;
        let (previous, time) = (self.last_own, self.time);
        self.apply_with(|doc| {
            let mut ops = Ops::next(doc, previous, time);
            write(doc, &mut ops)?;
            Ok(Vec::from_iter((!ops.is_empty()).then(|| ops.into_change())))
        })
    }

    /// The document as it was before, unless a part of the edit is committed already.
    pub(super) fn abandon(self) -> Option<Automerge> {
        let tx = self.tx.filter(|_| self.changes.is_empty())?;
        guarded(|| Ok(tx.rollback().0)).ok()
    }

    fn resume(&mut self, doc: Automerge) {
        self.tx = doc.into_transaction(None, None).ok();
    }

    pub(super) fn commit(&mut self) -> Result<Automerge, DocError> {
        let (message, time) = (self.message.take(), Some(self.time));
        let tx = self.tx.take().ok_or_else(lost)?;
        let (change, doc) = guarded(|| {
            let (doc, hash, _) = tx.commit_with(CommitOptions { message, time });
            let change = hash.map(|hash| doc.get_change_by_hash(&hash).ok_or_else(lost));
            Ok((change.transpose()?, doc))
        })?;
        if let Some(change) = change {
            self.record(&doc, &change)?;
        }
        Ok(doc)
    }

    fn record(&mut self, doc: &Automerge, change: &Change) -> Result<(), DocError> {
        if change.actor_id() == doc.get_actor() {
            self.last_own = Some(change.hash());
        }
        match self.changes.push_chunks(change.raw_bytes()) {
            Err(FormatError::TooLarge { .. }) => Err(DocError::TooManyOps),
            other => Ok(other.map_err(Unsound::from)?),
        }
    }
}
