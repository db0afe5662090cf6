//! The Automerge transactions behind one edit.
//!
//! An edit is one transaction unless it creates a top-level container. That is a change of its
//! own, so the transaction is committed before it and a new one begins after it. All of the
//! changes are then saved together.

use automerge::{
    Automerge, Change, ObjId, ROOT, ReadDoc,
    transaction::{OwnedTransaction, Transactable},
};

use super::{
    DocError, Patch, Unsound,
    document::{lost, patch_log},
    seed::{self, Container},
};
use crate::{Batch, FormatError};

/// Each shared container costs an actor, and Automerge slows down with every actor. A root with
/// this many keys is a collection and not a schema, so further containers there are plain ones.
const SHARED_CONTAINERS_MAX: usize = 128;

#[derive(Debug)]
pub(super) struct Draft {
    /// `None` once a step between two transactions has failed.
    tx: Option<OwnedTransaction>,
    changes: Batch,
    patches: Option<Vec<Patch>>,
    root_is_full: bool,
}

impl Draft {
    pub(super) fn begin(doc: Automerge, with_patches: bool) -> Self {
        let mut draft = Self {
            tx: None,
            changes: Batch::default(),
            patches: with_patches.then(Vec::new),
            root_is_full: false,
        };
        draft.resume(doc);
        draft
    }

    pub(super) fn reading(&self) -> Result<&OwnedTransaction, DocError> {
        Ok(self.tx.as_ref().ok_or_else(lost)?)
    }

    pub(super) fn writing(&mut self) -> Result<&mut OwnedTransaction, DocError> {
        Ok(self.tx.as_mut().ok_or_else(lost)?)
    }

    pub(super) fn ops(&self) -> u64 {
        self.changes.ops() + self.tx.as_ref().map_or(0, |tx| tx.pending_ops() as u64)
    }

    /// Creates the container that every device creates alike at `key`, unless the key is taken
    /// or has held that container before.
    pub(super) fn shared_container(
        &mut self,
        key: &str,
        kind: Container,
    ) -> Result<Option<ObjId>, DocError> {
        if self.root_is_full || self.reading()?.get(ROOT, key)?.is_some() {
            return Ok(None);
        }
        let change = seed::container(key, kind);
        let tx = self.reading()?;
        let is_new = !tx.get_missing_deps(&[change.hash()]).is_empty();
        self.root_is_full = tx.keys(ROOT).nth(SHARED_CONTAINERS_MAX - 1).is_some();
        if self.root_is_full || !is_new {
            return Ok(None);
        }

        let mut doc = self.commit()?;
        self.record(&change)?;
        let mut log = patch_log(self.patches.is_some());
        doc.apply_changes_log_patches([change], &mut log)?;
        self.record_patches(&doc, log);
        self.resume(doc);
        Ok(self.reading()?.get(ROOT, key)?.map(|(_, id)| id))
    }

    /// The changes and patches of all that has been committed.
    pub(super) fn take_results(&mut self) -> (Batch, Vec<Patch>) {
        (
            std::mem::take(&mut self.changes),
            self.patches.take().unwrap_or_default(),
        )
    }

    /// The document as it was before, unless a part of the edit is committed already.
    pub(super) fn abandon(self) -> Option<Automerge> {
        let tx = self.tx.filter(|_| self.changes.is_empty())?;
        Some(tx.rollback().0)
    }

    fn resume(&mut self, doc: Automerge) {
        let log = patch_log(self.patches.is_some());
        self.tx = doc.into_transaction(Some(log), None).ok();
    }

    pub(super) fn commit(&mut self) -> Result<Automerge, DocError> {
        let (doc, hash, log) = self.tx.take().ok_or_else(lost)?.commit();
        if let Some(hash) = hash {
            self.record(&doc.get_change_by_hash(&hash).ok_or_else(lost)?)?;
            self.record_patches(&doc, log);
        }
        Ok(doc)
    }

    fn record(&mut self, change: &Change) -> Result<(), DocError> {
        match self.changes.push_chunks(change.raw_bytes()) {
            Err(FormatError::TooLarge { .. }) => Err(DocError::TooManyOps),
            other => Ok(other.map_err(Unsound::from)?),
        }
    }

    fn record_patches(&mut self, doc: &Automerge, mut log: automerge::PatchLog) {
        if let Some(patches) = &mut self.patches {
            patches.extend(doc.make_patches(&mut log).into_iter().map(Patch::from));
        }
    }
}
