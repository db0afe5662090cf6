//! Keeps operations behind what they depend on. One that depends on a dead letter is *held*: it
//! steps out of its lane until the letter is retried.

use std::collections::BTreeSet;

use tidesync_queue::{
    DocKey, LaneState, OperationRow, OperationState, Progress, RemoteKey, Result, Seq, SpaceKey,
};

use crate::{Event, ledger::Ledger};

pub(super) const LOST_OPERATION: &str = "an operation that it waited for will never run";
pub(super) const LOST_EDIT: &str = "an edit that it waited for will never be delivered";

impl Ledger {
    /// Who must have an edit before an operation goes to a remote: that remote, if it syncs the
    /// edit's space.
    pub(super) fn edit_receiver(&self, remote: &str, space: SpaceKey) -> Result<RemoteKey> {
        match self.store.remote(remote)? {
            Some(remote) if self.store.link(remote, space)?.is_some() => Ok(remote),
            _ => self.store.first_remote(space),
        }
    }

    /// Why a document's edits are not being delivered, if they are in a dead letter.
    fn why_dead(&self, receiver: RemoteKey, doc: DocKey) -> Result<Option<String>> {
        let lane = self.store.lane(receiver, doc)?;
        let dead = lane.filter(|lane| lane.state == LaneState::Dead);
        Ok(dead.map(|lane| lane.reason.unwrap_or_default()))
    }

    /// The reason of a dead letter that an operation depends on, if there is one.
    fn obstacle(&self, operation: &OperationRow) -> Result<Option<String>> {
        for needed in self.store.needed_operations(operation.seq)? {
            if let Some(OperationRow { progress, .. }) = self.store.operation(needed)?
                && progress.state != OperationState::Queued
            {
                return Ok(progress.reason);
            }
        }
        for edit in self.store.needed_edits(operation.seq)? {
            let space = self.store.document(edit.doc)?.space;
            let receiver = self.edit_receiver(&operation.remote, space)?;
            if self.store.delivered_edits(receiver, space, edit.doc)? < edit.ordinal
                && let Some(reason) = self.why_dead(receiver, edit.doc)?
            {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    /// The progress of an operation that is not dead itself, given what it depends on.
    pub(super) fn reckon(&self, operation: &OperationRow) -> Result<Progress> {
        let mut progress = operation.progress.clone();
        match self.obstacle(operation)? {
            Some(reason) => {
                (progress.state, progress.reason) = (OperationState::Held, Some(reason))
            }
            None if progress.state == OperationState::Queued => {}
            None => (progress.state, progress.reason) = (OperationState::Queued, None),
        }
        Ok(progress)
    }

    /// Holds or frees operations whose needs have changed, and then those that depend on them.
    pub(super) fn reconsider(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<()> {
        let mut left = BTreeSet::from_iter(seqs);
        while let Some(seq) = left.pop_first() {
            let operation = self.store.operation(seq)?;
            let Some(operation) = operation.filter(|o| o.progress.state != OperationState::Dead)
            else {
                continue;
            };
            let progress = self.reckon(&operation)?;
            if progress.state != operation.progress.state {
                left.extend(self.change_state(&operation, &progress)?);
            } else if progress.state == OperationState::Queued {
                self.wake(&operation);
            }
        }
        Ok(())
    }

    /// Puts an operation in another state, and gives those that depend on it.
    pub(super) fn change_state(
        &mut self,
        operation: &OperationRow,
        progress: &Progress,
    ) -> Result<Vec<Seq>> {
        self.store.put_progress(operation.seq, progress)?;
        self.wake(operation);
        let absorbed = self.store.absorbed_by(operation)?.into_iter();
        let keys = absorbed.map(|(key, _)| key).chain([operation.key]);
        self.turn.events.extend(keys.map(Event::Operation));
        self.store.dependents(operation.seq)
    }

    /// Makes a dead letter of an operation.
    pub(super) fn give_up(&mut self, seq: Seq, reason: String) -> Result<()> {
        let Some(operation) = self.store.operation(seq)? else {
            return Ok(());
        };
        tracing::warn!(key = %operation.key, reason, "an operation is a dead letter");
        let progress = Progress {
            state: OperationState::Dead,
            reason: Some(reason),
            ..operation.progress.clone()
        };
        let dependents = self.change_state(&operation, &progress)?;
        self.reconsider(dependents)
    }

    /// Moves on the operations that wait for edits, by what this turn did to those.
    pub(crate) fn follow_edits(&mut self, relaned: &BTreeSet<DocKey>) -> Result<()> {
        let mut docs = &self.turn.progressed | relaned;
        if (docs.is_empty() && !self.turn.rerouted)
            || self.store.next_needed_document(None)?.is_none()
        {
            return Ok(());
        }
        let mut last = None;
        while self.turn.rerouted
            && let Some(doc) = self.store.next_needed_document(last)?
        {
            docs.insert(*last.insert(doc));
        }
        for doc in docs {
            let may_be_freed = self.turn.rerouted || relaned.contains(&doc);
            for remote in self.store.remotes_needing(doc)? {
                self.follow_document(doc, &remote, may_be_freed)?;
            }
        }
        Ok(())
    }

    fn follow_document(&mut self, doc: DocKey, remote: &str, may_be_freed: bool) -> Result<()> {
        let space = self.store.document(doc)?.space;
        let receiver = self.edit_receiver(remote, space)?;
        for ordinals in self.abandoned_in_turn(doc, receiver) {
            for seq in self.store.release_edits(doc, remote, &ordinals)? {
                self.give_up(seq, LOST_EDIT.into())?;
            }
        }
        let delivered = self.store.delivered_edits(receiver, space, doc)?;
        let mut affected = self.store.release_edits(doc, remote, &(0..=delivered))?;
        if may_be_freed || self.why_dead(receiver, doc)?.is_some() {
            affected.extend(self.store.waiting_for_edits(doc, remote, &(0..=u64::MAX))?);
        }
        self.reconsider(affected)
    }
}
