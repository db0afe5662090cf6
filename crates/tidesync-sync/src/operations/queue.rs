//! Taking an operation into the queue, and merging it with the last one on its object.

use tidesync_queue::{
    Digest, NeededEdit, OperationRow, OperationState, Progress, Result, Seq, StoreError,
};
use uuid::Uuid;

use super::{
    Kind, OperationFate, Outcome, Payload, Request,
    ending::End,
    holds::{LOST_EDIT, LOST_OPERATION},
};
use crate::{DEFAULT_REMOTE, Ticket, ledger::Ledger};

/// A merged operation is sent with every key that it absorbed, so it absorbs only so far back.
const ABSORBED_MAX: u64 = 1 << 16;

/// An operation on its way into the queue.
#[derive(Debug, Clone)]
pub struct NewOperation {
    /// What is to be run.
    pub request: Request,
    /// Whether the app chose the key, and so may have queued it before.
    pub may_repeat: bool,
    /// Where it goes, if not to the first remote.
    pub remote: Option<String>,
    /// Its lane.
    pub lane: String,
    /// What it waits for, beside earlier operations on its object.
    pub after: Vec<Dependency>,
}

/// Something that an operation waits for.
#[derive(Debug, Clone, Copy)]
pub enum Dependency {
    /// The operation under this key has run.
    Operation(Uuid),
    /// The edit is delivered.
    Edit(Ticket),
}

/// Another operation was queued under the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyReused;

impl Ledger {
    /// Whether the operation is a repeat of one that this store knows.
    pub(crate) fn is_repeat(&self, new: &NewOperation) -> Result<Result<bool, KeyReused>> {
        let known = new
            .may_repeat
            .then(|| self.store.digest_under(new.request.key));
        Ok(match known.transpose()?.flatten() {
            Some(digest) if digest != new.request.digest() => Err(KeyReused),
            known => Ok(known.is_some()),
        })
    }

    /// Queues an operation that is no repeat.
    pub(crate) fn enqueue(&mut self, new: NewOperation) -> Result<()> {
        let NewOperation {
            mut request,
            remote,
            lane,
            after,
            ..
        } = new;
        let mut row = OperationRow {
            seq: self.queue.next_seq(),
            key: request.key,
            digest: request.digest(),
            is_addressed: remote.is_some(),
            remote: match remote {
                Some(name) => name,
                None => (self.store.first_remote_name()?).unwrap_or_else(|| DEFAULT_REMOTE.into()),
            },
            lane,
            object: request.object.clone(),
            merged_from: None,
            has_needs: false,
            progress: Progress::default(),
        };
        let object = request.object.as_deref();
        match object
            .map(|o| self.store.last_operation_on(o))
            .transpose()?
        {
            // It may rest on anything before it, and concern anything after it.
            None => self.queue.seal(&row),
            Some(None) => {}
            Some(Some(earlier)) => match self.mergeable(&earlier, &row, &request, &after)? {
                Some(first)
                    if (first.kind, request.kind) == (Kind::Create, Kind::Delete)
                        && self.is_first_on_object(&earlier)? =>
                {
                    return self.cancel_both((&earlier, &first), (row.key, row.digest), &request);
                }
                Some(first) if self.merge((&earlier, &first), &mut row, &mut request)? => {}
                _ => self.need(&mut row, earlier.seq)?,
            },
        }
        for dependency in after {
            self.depend(&mut row, dependency)?;
        }
        if row.has_needs && row.progress.state != OperationState::Dead {
            row.progress = self.reckon(&row)?;
        }
        if request.kind == Kind::Delete {
            self.queue.note_delete(&row);
        }
        self.store.add_operation(&row, &request.encode())?;
        self.wake(&row);
        Ok(())
    }

    fn need(&mut self, row: &mut OperationRow, needed: Seq) -> Result<()> {
        row.has_needs = true;
        self.store.need_operation(row.seq, needed)
    }

    fn depend(&mut self, row: &mut OperationRow, dependency: Dependency) -> Result<()> {
        let lost = match dependency {
            Dependency::Operation(key) => match self.operation_fate(key)? {
                OperationFate::Discarded | OperationFate::Over(Outcome::Cancelled) => {
                    LOST_OPERATION
                }
                _ => match self.store.operation_under(key)? {
                    Some(needed) => return self.need(row, needed.seq),
                    None => return Ok(()),
                },
            },
            Dependency::Edit(ticket) if self.is_abandoned(&ticket) => LOST_EDIT,
            Dependency::Edit(Ticket { space: None, .. } | Ticket { ordinal: 0, .. }) => {
                return Ok(());
            }
            Dependency::Edit(Ticket {
                doc,
                ordinal,
                space: Some(space),
                ..
            }) => {
                let receiver = self.edit_receiver(&row.remote, space)?;
                if self.store.delivered_edits(receiver, space, doc)? >= ordinal {
                    return Ok(());
                }
                row.has_needs = true;
                return (self.store).need_edit(row.seq, &row.remote, NeededEdit { doc, ordinal });
            }
        };
        (row.progress.state, row.progress.reason) = (OperationState::Dead, Some(lost.into()));
        Ok(())
    }

    /// The request of an earlier operation on the same object, if nothing keeps the two apart.
    fn mergeable(
        &self,
        earlier: &OperationRow,
        later: &OperationRow,
        request: &Request,
        after: &[Dependency],
    ) -> Result<Option<Request>> {
        let may_merge = (&earlier.remote, &earlier.lane) == (&later.remote, &later.lane)
            && after.is_empty()
            && earlier.progress.state != OperationState::Dead
            && !self.queue.is_sealed(earlier)
            && later.seq - earlier.merged_from.unwrap_or(later.seq) < ABSORBED_MAX
            && self.store.dependents(earlier.seq)?.is_empty();
        match may_merge.then(|| self.request_of(earlier)) {
            None | Some(Err(StoreError::Damaged)) => Ok(None),
            Some(first) => Ok(Some(first?).filter(|first| first.endpoint == request.endpoint)),
        }
    }

    /// A create that follows another operation on its object does not make that object.
    fn is_first_on_object(&self, operation: &OperationRow) -> Result<bool> {
        let mut needed = self.store.needed_operations(operation.seq)?.into_iter();
        needed.try_fold(true, |is_first, seq| {
            Ok(is_first
                && self
                    .store
                    .operation(seq)?
                    .is_none_or(|it| it.object != operation.object))
        })
    }

    pub(super) fn request_of(&self, operation: &OperationRow) -> Result<Request> {
        Request::decode(self.store.operation_body(operation.seq)?)
    }

    fn cancel_both(
        &mut self,
        (earlier, first): (&OperationRow, &Request),
        key: (Uuid, Digest),
        delete: &Request,
    ) -> Result<()> {
        self.end(earlier, first, End::Cancelled)?;
        self.record_end(key, delete, End::Cancelled)
    }

    /// Has a new operation take an earlier one in, if the two can be one. It keeps its own key, so
    /// no key is ever stored with two payloads.
    fn merge(
        &mut self,
        (earlier, first): (&OperationRow, &Request),
        row: &mut OperationRow,
        request: &mut Request,
    ) -> Result<bool> {
        match (first.kind, request.kind) {
            (Kind::Update, Kind::Delete) => {
                self.end_absorbed(earlier, first, &End::Cancelled)?;
                self.record_end((earlier.key, earlier.digest), first, End::Cancelled)?;
            }
            // The update may be what takes its object out of the one that is deleted.
            (Kind::Update, Kind::Update) if self.queue.precedes_delete(earlier) => {
                return Ok(false);
            }
            (Kind::Create | Kind::Update, Kind::Update) => match self.combine(first, request) {
                Some(payload) => (request.kind, request.payload) = (first.kind, payload),
                None => return Ok(false),
            },
            _ => return Ok(false),
        }
        // What was queued in between may refer to the object, so a create does not move.
        if first.kind == Kind::Create {
            (row.seq, row.has_needs) = (earlier.seq, earlier.has_needs);
        } else if earlier.has_needs {
            for needed in self.store.needed_operations(earlier.seq)? {
                self.need(row, needed)?;
            }
            for edit in self.store.needed_edits(earlier.seq)? {
                row.has_needs = true;
                self.store.need_edit(row.seq, &row.remote, edit)?;
            }
            self.store.remove_needs(earlier.seq)?;
            // Its lane may have been waiting at it.
            self.wake(earlier);
        }
        let merged_from = *row
            .merged_from
            .insert(earlier.merged_from.unwrap_or(earlier.seq));
        self.store.absorb(earlier, merged_from)?;
        self.store
            .remove_operations(earlier.seq..=earlier.seq)
            .map(|()| true)
    }

    fn combine(&self, earlier: &Request, later: &Request) -> Option<Payload> {
        let payload = self.settings.merge.apply(earlier, later)?;
        (payload.bytes().len() <= self.settings.change_bytes_max).then_some(payload)
    }
}
