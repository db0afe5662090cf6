//! The changes of a whole space.
//!
//! A loaded document tells the space's listeners itself. For any other, the store's thread notes
//! what the document held before, and a listener that has nothing else to do loads it. So
//! patches are made as fast as they are taken, and syncing still loads nothing.

use std::{
    fmt::Display,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use foldhash::HashMap;
use futures::{Stream, StreamExt, stream};
use lru::LruCache;
use tidesync_doc::{Clock, DocRef, Space};
use tidesync_queue::Store;
use tidesync_sync::doc_ref;
use tokio::sync::{Notify, broadcast};

use super::{Change, receive};
use crate::{Replica, Result, engine::Handle, lock, open_doc::OpenDoc};

/// A listener that falls this many changes behind, or this many documents, is told so.
const BACKLOG_MAX: usize = 4096;

/// News of a space.
#[derive(Debug, Clone, PartialEq)]
pub enum SpaceChange {
    /// One document changed.
    Document {
        /// Which.
        doc: DocRef,
        /// How. A document that arrived as a snapshot, or was deleted, has a [`Change::Reset`].
        change: Change,
    },
    /// The listener lagged, and any document may have changed.
    Reset,
}

/// The spaces that are listened to.
#[derive(Debug, Default)]
pub(crate) struct Audience {
    /// Spares every edit a lock while there are none.
    is_present: AtomicBool,
    channels: Mutex<HashMap<Space, Weak<Channel>>>,
}

/// One space's listeners share this, and it goes with the last of them.
#[derive(Debug)]
pub(crate) struct Channel {
    space: Space,
    engine: Handle,
    sender: broadcast::Sender<SpaceChange>,
    /// Documents that changed while not loaded, oldest first, with what they held before.
    unheard: Mutex<LruCache<DocRef, Clock>>,
    has_unheard: Notify,
}

impl Audience {
    pub(crate) fn of(&self, space: &Space) -> Option<Arc<Channel>> {
        let is_present = self.is_present.load(Ordering::Acquire);
        is_present.then(|| lock(&self.channels).get(space)?.upgrade())?
    }

    fn join(&self, space: Space, engine: &Handle) -> Arc<Channel> {
        let mut channels = lock(&self.channels);
        let known = channels.get(&space).and_then(Weak::upgrade);
        known.unwrap_or_else(|| {
            let channel = Arc::new(Channel {
                space: space.clone(),
                engine: engine.clone(),
                sender: broadcast::Sender::new(BACKLOG_MAX),
                unheard: Mutex::new(LruCache::unbounded()),
                has_unheard: Notify::new(),
            });
            channels.insert(space, Arc::downgrade(&channel));
            self.is_present.store(true, Ordering::Release);
            channel
        })
    }

    /// Forgets a space unless it has listeners, and says whether it has.
    fn keeps(&self, space: &Space) -> bool {
        let mut channels = lock(&self.channels);
        channels.retain(|_, channel| channel.strong_count() > 0);
        (self.is_present).store(!channels.is_empty(), Ordering::Release);
        channels.contains_key(space)
    }
}

impl Channel {
    pub(crate) fn announce(&self, doc: DocRef, change: Change) {
        let _ = self.sender.send(SpaceChange::Document { doc, change });
    }

    /// Notes a change to a document that is not loaded. `before` is `None` if it was replaced.
    pub(crate) fn note(&self, doc: DocRef, before: Option<Clock>) {
        let mut unheard = lock(&self.unheard);
        match before {
            None => {
                unheard.pop(&doc);
                self.announce(doc, Change::Reset);
            }
            Some(_) if unheard.contains(&doc) => {}
            Some(_) if unheard.len() >= BACKLOG_MAX => {
                unheard.clear();
                let _ = self.sender.send(SpaceChange::Reset);
            }
            Some(before) => {
                unheard.put(doc, before);
                self.has_unheard.notify_waiters();
            }
        }
    }

    /// What a document held before the changes that the listeners have yet to hear of.
    pub(crate) fn take_unheard(&self, doc: &DocRef) -> Option<Clock> {
        lock(&self.unheard).pop(doc)
    }

    async fn next_unheard(&self) -> DocRef {
        loop {
            let noted = self.has_unheard.notified();
            if let Some((doc, _)) = lock(&self.unheard).peek_lru() {
                return doc.clone();
            }
            noted.await;
        }
    }

    /// Loading announces what is unheard. What is left after it could not be loaded.
    async fn load(self: Arc<Self>, open: Arc<OpenDoc>) {
        drop(open.current().await);
        if self.take_unheard(&open.doc).is_some() {
            self.announce(open.doc.clone(), Change::Reset);
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let (space, handle) = (self.space.clone(), self.engine.clone());
        self.engine.tell(move |engine| {
            // Another listener may have come since.
            if !handle.audience.keeps(&space) {
                engine.node.ignore_arrivals(&space);
            }
        });
    }
}

impl Replica {
    /// Every change to the documents of a space from now on, whether or not they are open, until
    /// the replica stops. A slow listener holds nothing up, and gets [`SpaceChange::Reset`].
    ///
    /// A document that is not in memory is loaded when the stream gets to it, and all that it has
    /// gained by then is one change.
    pub async fn changes<S: Display>(
        &self,
        space: S,
    ) -> Result<impl Stream<Item = SpaceChange> + Send + Unpin + use<S>> {
        let engine = &self.shared.engine;
        let channel = engine.audience.join(space.to_string().parse()?, engine);
        let (receiver, space) = (channel.sender.subscribe(), channel.space.clone());
        (engine.write(|node| Ok(node.report_arrivals(space)?))).await?;
        let listener = (receiver, channel, Arc::downgrade(&self.shared));
        let changes = stream::unfold(listener, |(mut receiver, channel, shared)| async {
            let change = loop {
                let doc = tokio::select! {
                    biased;
                    change = receive(&mut receiver, SpaceChange::Reset) => break change?,
                    doc = channel.next_unheard() => doc,
                };
                let open = shared.upgrade()?.open_doc(&doc);
                // In a task, since a stream that is not being polled must not hold the lock.
                let load = channel.engine.runtime().spawn(channel.clone().load(open));
                load.await.ok()?;
            };
            let change = with_name(change, &channel.engine).await;
            Some((change, (receiver, channel, shared)))
        });
        Ok(Box::pin(changes.take_until(engine.stopped())))
    }
}

/// A peer names a document only by its id, and a reset comes without the load that finds its name.
async fn with_name(news: SpaceChange, engine: &Handle) -> SpaceChange {
    match news {
        SpaceChange::Document { doc, change }
            if change == Change::Reset && doc.name().is_none() =>
        {
            let unnamed = doc.clone();
            let named = engine.read(move |store| as_stored(store, &unnamed)).await;
            let doc = named.ok().flatten().unwrap_or(doc);
            SpaceChange::Document { doc, change }
        }
        other => other,
    }
}

fn as_stored(store: &Store, doc: &DocRef) -> Result<Option<DocRef>> {
    let Some(space) = store.space(doc.space().as_str())? else {
        return Ok(None);
    };
    let key = store.find_document(space, &doc.id().0)?;
    Ok(key.map(|key| doc_ref(&store.document(key)?)).transpose()?)
}
