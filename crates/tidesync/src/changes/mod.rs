//! Telling the app what changed: in a document, at a path, or in a space.

mod space;

use std::sync::{Arc, OnceLock};

use futures::{Stream, StreamExt, future::ready, stream};
use serde::de::DeserializeOwned;
pub(crate) use space::Audience;
pub use space::SpaceChange;
use tidesync_doc::{DocError, Patch, View};
use tokio::{
    sync::{
        broadcast::{self, error::RecvError},
        watch,
    },
    time::{Instant, sleep_until},
};

use crate::{Doc, Result, blocking};

/// A listener that falls this many changes behind is told to read the document again.
const CHANGES_BUFFERED: usize = 256;

/// A watcher waits this many times as long as its last read took, so edits mostly find the
/// document free.
const REST_FACTOR: u32 = 4;

/// News of a document.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// The document changed in these steps.
    Patched {
        /// Who changed it.
        origin: Origin,
        /// The steps, in order.
        patches: Arc<[Patch]>,
    },
    /// Steps were missed, because the listener lagged or the document was loaded again. Read it
    /// afresh.
    Reset,
}

/// Who made a [`Change`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// This replica.
    Local,
    /// Another one.
    Remote,
}

/// Those who listen to one document. Each channel is made for its first listener.
#[derive(Debug, Default)]
pub(crate) struct Listeners {
    changes: OnceLock<broadcast::Sender<Change>>,
    /// Ticks at each new version, also one with no patches, as when only a losing value changed.
    /// It counts the versions that did not come from a local edit.
    versions: OnceLock<watch::Sender<u64>>,
}

impl Listeners {
    pub(crate) fn want_patches(&self) -> bool {
        (self.changes.get()).is_some_and(|changes| changes.receiver_count() > 0)
    }

    pub(crate) fn announce(&self, change: Change) {
        let _ = self.changes.get().map(|changes| changes.send(change));
    }

    pub(crate) fn tick(&self, origin: Origin) {
        if let Some(versions) = self.versions.get() {
            versions.send_modify(|count| *count += u64::from(origin == Origin::Remote));
        }
    }
}

/// The next message, or `lagged` in place of all that is buffered.
async fn receive<T: Clone>(receiver: &mut broadcast::Receiver<T>, lagged: T) -> Option<T> {
    match receiver.recv().await {
        Ok(message) => Some(message),
        Err(RecvError::Lagged(_)) => {
            // What is still buffered is older than the read that follows a reset.
            *receiver = receiver.resubscribe();
            Some(lagged)
        }
        Err(RecvError::Closed) => None,
    }
}

impl Doc {
    /// Every change from now on, until the replica stops. A slow listener holds nothing up, and
    /// gets [`Change::Reset`].
    pub fn changes(&self) -> impl Stream<Item = Change> + Send + Unpin + use<> {
        let make = || broadcast::Sender::new(CHANGES_BUFFERED);
        let receiver = self.open.listeners.changes.get_or_init(make).subscribe();
        let changes = stream::unfold(
            (receiver, self.open.clone()),
            |(mut receiver, open)| async {
                let change = receive(&mut receiver, Change::Reset).await?;
                Some((change, (receiver, open)))
            },
        );
        Box::pin(changes.take_until(self.replica.shared.engine.stopped()))
    }

    /// The [changes](Self::changes) that [touch](Patch::touches) `path`, with only those patches.
    pub fn changes_at(
        &self,
        path: &str,
    ) -> Result<impl Stream<Item = Change> + Send + Unpin + use<>> {
        tidesync_doc::check_pointer(path)?;
        let path = path.to_owned();
        Ok(self.changes().filter_map(move |change| {
            let Change::Patched { origin, patches } = change else {
                return ready(Some(change));
            };
            let patches: Arc<[_]> =
                (patches.iter().filter(|it| it.touches(&path)).cloned()).collect();
            ready((!patches.is_empty()).then_some(Change::Patched { origin, patches }))
        }))
    }

    /// The value at `path` as a `T`, now and whenever it changes, until the replica stops. Values
    /// that pass quickly may be skipped. One that does not fit `T` is an error, and the stream
    /// goes on.
    pub fn watch<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
    ) -> impl Stream<Item = Result<T>> + Send + Unpin + use<T> {
        let (path, mut last) = (path.to_owned(), None);
        let values = self.follow(Versions::All, move |view| {
            let value = view.get(&path);
            if last.as_ref() == Some(&value) {
                return Ok(None);
            }
            let value = last.insert(value).as_ref().map_err(DocError::clone)?;
            tidesync_doc::typed_at(value.as_ref(), &path).map(Some)
        });
        values.filter_map(|value| ready(value.transpose()))
    }

    /// Reads the document off the async runtime, now and after new versions.
    pub(crate) fn follow<T, F>(
        &self,
        wanted: Versions,
        read: F,
    ) -> impl Stream<Item = Result<T>> + Send + Unpin + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(View<'_>) -> Result<T, DocError> + Send + 'static,
    {
        let versions = self.open.listeners.versions.get_or_init(Default::default);
        let follower = Follower {
            doc: self.detached(),
            versions: versions.subscribe(),
            wanted,
            seen: None,
            rested: Instant::now(),
        };
        let values = stream::unfold((follower, read), |(mut follower, read)| async {
            follower.wait().await?;
            // In a task, since a stream that is not being polled must not hold or queue for the lock.
            let runtime = follower.doc.replica.shared.engine.runtime().clone();
            runtime.spawn(follower.read(read)).await.ok()?
        });
        Box::pin(values.take_until(self.replica.shared.engine.stopped()))
    }
}

/// Which new versions of a document call for another read.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Versions {
    All,
    Remote,
}

struct Follower {
    doc: Doc,
    versions: watch::Receiver<u64>,
    wanted: Versions,
    /// The count of remote versions at the last read.
    seen: Option<u64>,
    rested: Instant,
}

impl Follower {
    async fn wait(&mut self) -> Option<()> {
        match (self.seen, self.wanted) {
            (None, _) => return Some(()),
            (Some(seen), Versions::Remote) => {
                self.versions.wait_for(|count| *count != seen).await.ok()?;
            }
            (Some(_), Versions::All) => self.versions.changed().await.ok()?,
        }
        sleep_until(self.rested).await;
        Some(())
    }

    async fn read<T, F>(mut self, mut read: F) -> Option<(Result<T>, (Self, F))>
    where
        T: Send + 'static,
        F: FnMut(View<'_>) -> Result<T, DocError> + Send + 'static,
    {
        let state = self.doc.open.current().await;
        self.seen = Some(*self.versions.borrow_and_update());
        let read = move || {
            let began = Instant::now();
            let value = state.and_then(|state| self.doc.read_locked(&state, &mut read));
            self.rested = Instant::now() + began.elapsed() * REST_FACTOR;
            (value, (self, read))
        };
        blocking(read).await.ok()
    }
}
