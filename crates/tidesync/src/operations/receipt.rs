use std::sync::Arc;

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use tidesync_sync::{
    Node,
    operations::{OperationFate, Outcome},
};
use tokio::sync::{SetOnce, oneshot};
use uuid::Uuid;

use crate::{Error, Result, engine::Handle, receipt::Saving};

/// The fate of one operation: saved, and then run, cancelled or refused.
///
/// Dropping a receipt, or giving up a wait on it, does nothing to the operation.
#[derive(Debug, Clone)]
pub struct OperationReceipt {
    key: Uuid,
    saved: Arc<SetOnce<Result<()>>>,
    engine: Handle,
}

impl OperationReceipt {
    pub(super) fn new(key: Uuid, engine: Handle) -> (Self, Saving<()>) {
        let (saved, saving) = Saving::new();
        (Self { key, saved, engine }, saving)
    }

    /// The operation's idempotency key. [`Replica::operation`](crate::Replica::operation) finds
    /// the receipt by it in a later run, and a dead letter has it too.
    pub fn key(&self) -> Uuid {
        self.key
    }

    /// Waits until the operation is on this device's disk.
    pub async fn saved(&self) -> Result<()> {
        self.saved.wait().await.clone()
    }

    /// Waits until the operation has ended, which offline takes as long as it takes.
    ///
    /// It fails with [`Error::Refused`] while the operation is a dead letter or is held by one,
    /// and can be called again once that has been retried.
    pub async fn outcome(&self) -> Result<Outcome> {
        self.saved().await?;
        let (answer, answered) = oneshot::channel();
        let (key, mut answer) = (self.key, Some(answer));
        let registered = self.engine.wait(move |engine| {
            engine.operations.add(key, answer.take());
            engine.operations.check(key, &engine.node);
            Ok(Some(()))
        });
        registered.await?;
        answered.await.unwrap_or(Err(Error::Closed))
    }

    /// Waits until the operation has run, and parses its reply as JSON. An empty one is `()`.
    pub async fn reply<T: DeserializeOwned>(&self) -> Result<T> {
        match self.outcome().await? {
            Outcome::Replied(reply) => reply.json().map_err(|e| Error::Payload(e.to_string())),
            Outcome::Ran => Err(Error::NoReply("it ran, but its reply is gone")),
            Outcome::Cancelled => Err(Error::NoReply("a delete of its object cancelled it")),
        }
    }
}

type Answer = oneshot::Sender<Result<Outcome>>;

/// The waits for operations to end, on the store's thread.
#[derive(Debug, Default)]
pub(crate) struct Waits(HashMap<Uuid, Vec<Answer>>);

impl Waits {
    fn add(&mut self, key: Uuid, answer: Option<Answer>) {
        // An app that waits with a timeout, again and again, leaves dead waits behind.
        if self.0.len() == self.0.capacity() {
            self.0
                .retain(|_, waits| waits.iter().any(|wait| !wait.is_closed()));
            self.0.reserve(self.0.len());
        }
        let waits = self.0.entry(key).or_default();
        waits.retain(|wait| !wait.is_closed());
        waits.extend(answer);
    }

    /// Answers the waits for an operation, if its fate is known.
    pub(crate) fn check(&mut self, key: Uuid, node: &Node) {
        if !self.0.contains_key(&key) {
            return;
        }
        let result = match node.operation_fate(key) {
            Ok(OperationFate::Pending) => return,
            Ok(OperationFate::Over(outcome)) => Ok(outcome),
            Ok(OperationFate::Refused(reason)) => Err(Error::Refused(reason)),
            Ok(OperationFate::Discarded) => Err(Error::Discarded),
            Ok(OperationFate::Unknown) => Err(Error::NoReply("its outcome has been forgotten")),
            Err(error) => Err(error.into()),
        };
        for wait in self.0.remove(&key).into_iter().flatten() {
            let _ = wait.send(result.clone());
        }
    }
}
