use std::sync::Arc;

use foldhash::HashMap;
use tidesync_queue::DocKey;
use tidesync_sync::{Fate, Node, Ticket};
use tokio::sync::{SetOnce, oneshot};

use crate::{
    Error, Result,
    engine::{Command, Handle},
};

/// The fate of one edit: saved, and then delivered or refused.
///
/// An edit that changes nothing shares the fate of this replica's previous one, or else of the
/// document's creation. Dropping a receipt, or giving up a wait on it, does nothing to the edit.
#[derive(Debug, Clone)]
pub struct Receipt {
    saved: Arc<SetOnce<Result<Ticket>>>,
    engine: Handle,
}

impl Receipt {
    pub(crate) fn new(engine: Handle) -> (Self, Saving) {
        let (saved, saving) = Saving::new();
        (Self { saved, engine }, saving)
    }

    pub(crate) async fn ticket(&self) -> Result<Ticket> {
        self.saved.wait().await.clone()
    }

    /// Waits until the edit is on this device's disk, with the edits that it was made on.
    pub async fn saved(&self) -> Result<()> {
        self.ticket().await.map(drop)
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.saved.get()?.clone().err()
    }

    /// Waits until the edit is on the disk of the first remote that syncs its space. With no
    /// such remote, it waits until a peer that dialled in has it.
    ///
    /// Offline this waits for as long as it takes, so add a timeout where that matters. After
    /// [`Error::Refused`] it can be called again once the dead letter has been retried. A
    /// stock server cannot confirm delivery, so with one this ends in [`Error::OnlySeen`].
    pub async fn delivered(&self) -> Result<()> {
        self.wait(None).await
    }

    /// Waits until the edit is on the disk of the remote of this name.
    pub async fn delivered_to(&self, remote: &str) -> Result<()> {
        self.wait(Some(remote.to_owned())).await
    }

    /// Like [`delivered`](Self::delivered), but it is enough that a stock server holds the edit,
    /// perhaps only in memory. If it loses the edit, that is sent again on the next connection.
    pub async fn seen(&self) -> Result<()> {
        match self.delivered().await {
            Err(Error::OnlySeen) => Ok(()),
            other => other,
        }
    }

    async fn wait(&self, remote: Option<String>) -> Result<()> {
        let ticket = self.ticket().await?;
        let (answer, answered) = oneshot::channel();
        let awaited = Awaited {
            ticket,
            remote,
            answer,
        };
        (self.engine).send(Command::Call(Box::new(|engine| {
            engine.deliveries.new.push(awaited)
        })))?;
        answered.await.unwrap_or(Err(Error::Closed))
    }
}

/// The store thread's end of a receipt. If it is dropped unsettled, the replica has closed.
#[derive(Debug)]
pub(crate) struct Saving<T = Ticket>(Arc<SetOnce<Result<T>>>);

impl<T> Saving<T> {
    pub(crate) fn new() -> (Arc<SetOnce<Result<T>>>, Self) {
        let saved = Arc::new(SetOnce::new());
        (saved.clone(), Self(saved))
    }

    pub(crate) fn settle(self, result: Result<T>) {
        let _ = self.0.set(result);
    }
}

impl<T> Drop for Saving<T> {
    fn drop(&mut self) {
        let _ = self.0.set(Err(Error::Closed));
    }
}

/// The waits for edits to be delivered, on the store's thread.
#[derive(Debug, Default)]
pub(crate) struct Deliveries {
    /// Those that came in this turn. They are first looked at after the commit.
    new: Vec<Awaited>,
    by_doc: HashMap<DocKey, Vec<Awaited>>,
}

impl Deliveries {
    pub(crate) fn check_new(&mut self, node: &Node) {
        let new = std::mem::take(&mut self.new).into_iter();
        for awaited in new.filter_map(|awaited| awaited.check(node)) {
            let others = self.by_doc.entry(awaited.ticket.doc).or_default();
            // An app that waits with a timeout, again and again, leaves dead waits behind.
            if others.len() == others.capacity() {
                others.retain(Awaited::is_wanted);
            }
            others.push(awaited);
        }
    }

    /// Answers the waits for a document's edits whose fate is known.
    pub(crate) fn check(&mut self, doc: DocKey, node: &Node) {
        let awaited = self.by_doc.remove(&doc).into_iter().flatten();
        let still: Vec<_> = awaited.filter_map(|awaited| awaited.check(node)).collect();
        if !still.is_empty() {
            self.by_doc.insert(doc, still);
        }
    }

    pub(crate) fn check_all(&mut self, node: &Node) {
        for doc in Vec::from_iter(self.by_doc.keys().copied()) {
            self.check(doc, node);
        }
    }
}

/// A wait for delivery.
#[derive(Debug)]
struct Awaited {
    ticket: Ticket,
    remote: Option<String>,
    answer: oneshot::Sender<Result<()>>,
}

impl Awaited {
    fn is_wanted(&self) -> bool {
        !self.answer.is_closed()
    }

    /// Answers if the fate is known, and otherwise gives the wait back.
    fn check(self, node: &Node) -> Option<Self> {
        let result = match node.fate(&self.ticket, self.remote.as_deref()) {
            Ok(Fate::Pending) => return self.is_wanted().then_some(self),
            Ok(Fate::Delivered) => Ok(()),
            Ok(Fate::Seen) => Err(Error::OnlySeen),
            Ok(Fate::Refused(reason)) => Err(Error::Refused(reason)),
            Ok(Fate::Discarded) => Err(Error::Discarded),
            Ok(Fate::NoRoute) => Err(Error::NoRoute),
            Err(error) => Err(error.into()),
        };
        let _ = self.answer.send(result);
        None
    }
}
