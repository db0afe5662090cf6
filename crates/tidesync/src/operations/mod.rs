//! Operations: requests that are queued offline, and run once on a remote.

mod operation;
mod receipt;
mod serve;

use std::sync::Mutex;

use foldhash::HashMap;
pub use operation::{After, Operation};
pub use receipt::OperationReceipt;
pub(crate) use receipt::Waits;
pub(crate) use serve::{key_from, within_limits};
use tidesync_doc::{DocError, Editor};
use tidesync_queue::NUMBER_BITS;
use tidesync_sync::operations::{Dependency, Finished, NewOperation, OperationFate};
use uuid::Uuid;

use crate::{
    Doc, Error, Receipt, Replica, Result,
    engine::{Engine, Rider},
    lock,
    receipt::Saving,
};

/// What a pipelined operation counts for besides its payload. It is more than it takes in memory,
/// so that verdicts do not wait behind tens of thousands of them for the store's thread.
const OPERATION_OVERHEAD: usize = 8 << 10;

/// Where a replica's keys come from.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    /// For each remote, keys count up from a random one, so that its receiver can keep a range.
    last: Mutex<HashMap<Option<String>, u128>>,
    /// Held from looking up an app's key until its operation is on the way to the store.
    turn: tokio::sync::Mutex<()>,
}

impl Keys {
    fn next(&self, remote: &Option<String>) -> Uuid {
        let start = || Uuid::new_v4().as_u128() >> NUMBER_BITS << NUMBER_BITS;
        let mut all = lock(&self.last);
        let last = all.entry(remote.clone()).or_insert_with(start);
        *last += 1;
        Uuid::from_u128(*last)
    }
}

impl Replica {
    /// Queues an operation, and waits until it is on disk. It needs no network and no remote yet.
    pub async fn send(&self, operation: Operation) -> Result<OperationReceipt> {
        let receipt = self.send_pipelined(operation).await?;
        receipt.saved().await.map(|()| receipt)
    }

    /// Queues an operation, and does not wait for the disk. The receipt tells when it is saved.
    pub async fn send_pipelined(&self, operation: Operation) -> Result<OperationReceipt> {
        let (receipt, queueing) = self.prepare(operation).await?;
        self.shared.edits.wait_for_room().await;
        let _turn = self.key_turn(&queueing).await;
        let _place = self.take_place().await?;
        let bytes = queueing.new.request.payload.bytes().len() + OPERATION_OVERHEAD;
        let charge = self.shared.edits.charge(bytes);
        self.shared.engine.tell(|engine| {
            queueing.run(engine);
            drop(charge);
        });
        Ok(receipt)
    }

    async fn prepare(&self, operation: Operation) -> Result<(OperationReceipt, Queueing)> {
        let shared = &self.shared;
        shared.require_outbox("queue an operation")?;
        let new = operation.check(&shared.config, &shared.keys).await?;
        let (receipt, saving) = OperationReceipt::new(new.request.key, shared.engine.clone());
        Ok((receipt, Queueing { new, saving }))
    }

    async fn key_turn(&self, queueing: &Queueing) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        match queueing.new.may_repeat {
            true => Some(self.shared.keys.turn.lock().await),
            false => None,
        }
    }

    /// The receipt of an operation from this run or an earlier one, if the store still knows its
    /// key. It does for [`Config::keep_outcomes`](crate::Config::keep_outcomes) after the end.
    pub async fn operation(&self, key: Uuid) -> Result<Option<OperationReceipt>> {
        let engine = &self.shared.engine;
        let fate = engine.wait(move |engine| Ok(Some(engine.node.operation_fate(key)?)));
        let is_known = fate.await? != OperationFate::Unknown;
        let (receipt, saving) = OperationReceipt::new(key, engine.clone());
        saving.settle(Ok(()));
        Ok(is_known.then_some(receipt))
    }

    /// The first operations that have ended and are not [forgotten](Self::forget_operation), with
    /// their replies. An app that was not running when they ended collects them here.
    pub async fn finished_operations(&self, limit: usize) -> Result<Vec<Finished>> {
        let all = self.shared.engine.read(move |store| {
            let rows = store.all_finished(limit)?.into_iter();
            rows.map(|row| Finished::read(store, row)).collect()
        });
        all.await
    }

    /// Forgets how an operation ended, and says whether that was known.
    pub async fn forget_operation(&self, key: Uuid) -> Result<bool> {
        (self.shared.engine)
            .write(move |node| Ok(node.forget_operation(key)?))
            .await
    }
}

impl Doc {
    /// Makes one edit and queues one operation in the same transaction, so both are saved or
    /// neither is. If the operation's [key](Operation::key) was queued before, it does neither,
    /// and gives that operation's receipt.
    pub async fn edit_and_send(
        &self,
        operation: Operation,
        edit: impl FnOnce(&mut Editor) -> Result<(), DocError>,
    ) -> Result<(Receipt, OperationReceipt)> {
        let follows_edit = operation.follows_its_edit();
        let (sent, mut queueing) = self.replica.prepare(operation).await?;
        let turn = self.replica.key_turn(&queueing).await;
        let new = queueing.new.clone();
        let ask = move |engine: &mut Engine| is_repeat(engine, &new).map(Some);
        let is_repeat = turn.is_some() && self.replica.shared.engine.wait(ask).await?;

        let rider: Rider = Box::new(move |engine, saved| match saved {
            Ok(ticket) => {
                (queueing.new.after).extend(follows_edit.then_some(Dependency::Edit(ticket)));
                queueing.run(engine);
            }
            Err(error) => queueing.saving.settle(Err(error)),
        });
        let edit = |d: &mut Editor| if is_repeat { Ok(()) } else { edit(d) };
        let edited = self.submit(edit, false, Some(rider)).await?;
        drop(turn);
        edited.saved().await?;
        sent.saved().await.map(|()| (edited, sent))
    }
}

/// An operation on its way to the store's thread.
struct Queueing {
    new: NewOperation,
    saving: Saving<()>,
}

impl Queueing {
    fn run(self, engine: &mut Engine) {
        let queued = match is_repeat(engine, &self.new) {
            Ok(false) => engine.node.enqueue(self.new).map_err(Error::from),
            other => other.map(drop),
        };
        engine.after_commit(|committed| self.saving.settle(committed.and(queued)));
    }
}

fn is_repeat(engine: &Engine, new: &NewOperation) -> Result<bool> {
    (engine.node.is_repeat(new)?).map_err(|_| Error::KeyReused(new.request.key))
}
