use std::{
    collections::BTreeMap,
    fmt::Display,
    path::Path,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures::Stream;
use tidesync_doc::{DocId, DocRef, Space};
use tidesync_queue::StoreError;
use tidesync_sync::Stored;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use uuid::Uuid;

use crate::{
    Config, Doc, Error, Result, Status, blocking,
    engine::{Command, Engine, Handle},
    gate::Gate,
    location::{self, Opened, Purpose},
    lock,
    net::Network,
    open_doc::OpenDoc,
    operations::Keys,
    reader,
    registry::Registry,
    remote, status,
};

/// Pipelined edits wait once this much is on its way to the disk.
const UNSAVED_BYTES_MAX: usize = 16 << 20;

/// A writer that has just been dropped or killed may take a moment to let go of the store.
const LOCK_WAIT: Duration = Duration::from_millis(300);

/// A store of documents, which may dial remotes, listen for peers, or both. Clones share it.
///
/// It works offline, and stops when it is [closed](Self::close) or when it and its documents
/// and remotes are all dropped.
#[derive(Debug, Clone)]
pub struct Replica {
    pub(crate) shared: Arc<Shared>,
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) engine: Handle,
    /// Whether other relays write the same database.
    pub(crate) has_siblings: bool,
    #[cfg(feature = "postgres")]
    pub(crate) pool: Option<tidesync_postgres::Pool>,
    pub(crate) edits: Arc<Gate>,
    pending_at_most: tokio::sync::Mutex<u64>,
    pub(crate) keys: Keys,
    pub(crate) network: Network,
    /// Held for a round of [`Replica::sync_once`].
    pub(crate) rounds: tokio::sync::Mutex<()>,
    registry: Mutex<Registry>,
}

impl Shared {
    /// Fails, saying what cannot be done, unless the store has an outbox.
    pub(crate) fn require_outbox(&self, action: &'static str) -> Result<()> {
        match self.has_siblings {
            true => Err(StoreError::Shared(action).into()),
            false => Ok(()),
        }
    }

    /// A document's place in memory, where it may have yet to be loaded.
    pub(crate) fn open_doc(&self, doc: &DocRef) -> Arc<OpenDoc> {
        lock(&self.registry).get(doc, &self.engine, self.config.text_unit)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.engine.send(Command::Stop(None));
    }
}

impl Replica {
    /// Opens the store in a SQLite file, creating it if need be. It has one writer at a time.
    ///
    /// With the feature `postgres`, a relay may give a `postgres://` URL, which others share.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Config::default()).await
    }

    /// Opens a store with other limits and timings than the default ones.
    pub async fn open_with(path: impl AsRef<Path>, config: Config) -> Result<Self> {
        let opened = open_store(path.as_ref()).await?;
        let has_siblings = opened.store.shared().is_some();
        let engine = Engine::start(opened.store, &config)?;
        let shared = Arc::new(Shared {
            has_siblings,
            #[cfg(feature = "postgres")]
            pool: opened.pool,
            network: Network::new(engine.clone(), config.clone()),
            config,
            engine,
            edits: Gate::new(UNSAVED_BYTES_MAX),
            pending_at_most: u64::MAX.into(),
            keys: Keys::default(),
            rounds: ().into(),
            registry: Mutex::new(Registry::new()),
        });
        let keep_loaded = shared.config.keep_loaded;
        tokio::spawn(evict_idle(Arc::downgrade(&shared), keep_loaded));
        Ok(Self { shared })
    }

    /// Opens a document, creating it if this replica does not have it. That works offline:
    /// devices that create the same name get the same document. A deleted one gives
    /// [`Error::Deleted`], until it is [created again](Self::recreate).
    ///
    /// `doc` is `name`, `space/name`, an `automerge:` URL or a [`DocRef`].
    pub async fn doc(&self, doc: impl Display) -> Result<Doc> {
        self.load(doc.to_string().parse()?, true).await
    }

    /// Creates a document with a random id and no name.
    pub async fn create(&self, space: impl Display) -> Result<Doc> {
        let id = DocId(Uuid::new_v4().into_bytes());
        self.load(DocRef::new(space.to_string().parse()?, id), true)
            .await
    }

    /// Opens a document that exists. If it is not here, the remotes that sync its space are asked.
    ///
    /// [`Error::NotFound`] means that all of them said no, and [`Error::CouldNotAsk`] that one
    /// could not be reached.
    pub async fn find(&self, doc: impl Display) -> Result<Doc> {
        let doc: DocRef = doc.to_string().parse()?;
        remote::ask_for(&self.shared.engine, &doc).await?;
        self.load(doc, false).await
    }

    async fn load(&self, doc: DocRef, create: bool) -> Result<Doc> {
        let shared = &self.shared;
        let open = shared.open_doc(&doc);
        let mut state = open.current().await?;
        if doc.name().is_some() {
            state.named = Some(doc.clone());
        }
        if state.unreceived.is_some() {
            let doc = doc.clone();
            let ask_again = move |store: &_| Stored::why_unreceived(store, &doc);
            state.unreceived = shared.engine.read(ask_again).await?;
        }
        if let Some(reason) = &state.unreceived {
            return Err(Error::damaged(&doc, reason));
        } else if !create && !state.exists() {
            return Err(Error::NotFound(doc));
        }
        open.create(&mut state, &shared.edits)?;
        Ok(Doc {
            name: state.named.clone().unwrap_or(doc),
            open,
            replica: self.clone(),
            policies: Default::default(),
            copier: None,
        })
    }

    /// Counts an edit or operation against the outbox's bound, if it has one. The count only rises,
    /// until it meets the bound and is read from the store again.
    pub(crate) async fn take_place(&self) -> Result<Option<impl Drop>> {
        let Some(bound) = self.shared.config.outbox_edits_max else {
            return Ok(None);
        };
        let mut pending = self.shared.pending_at_most.lock().await;
        if *pending >= bound {
            *pending = self.shared.engine.read(status::pending).await?;
        }
        if *pending >= bound {
            return Err(Error::OutboxFull(*pending));
        }
        *pending += 1;
        Ok(Some(pending))
    }

    /// Whether this replica has a document. It loads nothing and asks no one.
    pub async fn contains(&self, doc: impl Display) -> Result<bool> {
        let doc: DocRef = doc.to_string().parse()?;
        (self.shared.engine)
            .read(move |store| Stored::exists(store, &doc))
            .await
    }

    /// The documents of a space, by name. It loads none of them.
    pub async fn list(&self, space: impl Display) -> Result<Vec<DocRef>> {
        let space: Space = space.to_string().parse()?;
        (self.shared.engine)
            .read(move |store| reader::list(store, Some(&space)))
            .await
    }

    /// How many edits are pending in each space, by its name.
    pub async fn pending_by_space(&self) -> Result<BTreeMap<String, u64>> {
        self.shared.engine.read(status::pending_by_space).await
    }

    /// How many documents are in memory.
    pub fn loaded_documents(&self) -> usize {
        lock(&self.shared.registry).count_loaded()
    }

    /// The status, with every edit that was made before the call.
    pub async fn status(&self) -> Result<Status> {
        let status = |engine: &mut Engine| Ok(Some(Status::of_engine(engine)?));
        self.shared.engine.wait(status).await
    }

    /// The status now, and again whenever it changes. States that pass quickly may be skipped.
    /// It ends when the replica does.
    pub fn watch_status(&self) -> impl Stream<Item = Status> + Send + Unpin + use<> {
        self.watch(Status::of_engine)
    }

    pub(crate) fn watch<T: Clone + PartialEq + Send + 'static>(
        &self,
        read: fn(&Engine) -> Result<T, StoreError>,
    ) -> impl Stream<Item = T> + Send + Unpin + use<T> {
        let engine = self.shared.engine.clone();
        let mut changes = engine.changes();
        changes.mark_changed();
        let start = (engine, changes, None, Instant::now());
        Box::pin(futures::stream::unfold(
            start,
            move |(engine, mut changes, last, mut rested)| async move {
                loop {
                    tokio::time::sleep_until(rested).await;
                    changes.changed().await.ok()?;
                    let timed = engine.wait(move |engine| {
                        let began = Instant::now();
                        Ok(Some((read(engine).ok(), began.elapsed())))
                    });
                    let (value, cost) = timed.await.ok()?;
                    // A watcher takes at most a twentieth of the store thread's time.
                    rested = Instant::now() + cost * 20;
                    if let Some(value) = value.filter(|value| last.as_ref() != Some(value)) {
                        return Some((value.clone(), (engine, changes, Some(value), rested)));
                    }
                }
            },
        ))
    }

    /// Waits until every edit made before the call is on disk or has failed. Receipts tell which.
    pub async fn flush(&self) -> Result<()> {
        self.shared.engine.write(|_| Ok(())).await
    }

    /// Does now the compaction that waits for a quiet moment, and gives freed room back to the
    /// file system. It is never needed: this happens by itself, and on closing.
    pub async fn compact(&self) -> Result<()> {
        (self.shared.engine)
            .wait(|engine| Ok(engine.node.settle().then_some(())))
            .await
    }

    /// Like [`compact`](Self::compact), and also for the documents that this run has not touched.
    /// Nor does it leave for a quiet minute the check that changes from elsewhere load.
    pub async fn compact_all(&self) -> Result<()> {
        self.shared
            .engine
            .write(|node| Ok(node.review_upkeep()?))
            .await?;
        self.compact().await
    }

    /// Saves every edit, tries until the deadline to deliver the outbox and to compact, and
    /// closes the store. The last status tells what is left for the next run.
    pub async fn close(&self, deadline: Duration) -> Result<Status> {
        let shared = &self.shared;
        shared.network.control(|controls| controls.nudges += 1);
        let finish = async {
            shared.engine.wait(remote::drained).await?;
            self.compact().await
        };
        // What does not finish in time is still in the store.
        let _ = timeout(deadline, finish).await;
        let status = self.status().await;
        shared.network.stop().await;
        let (stopped, has_stopped) = oneshot::channel();
        shared.engine.send(Command::Stop(Some(stopped)))?;
        let _ = has_stopped.await;
        status
    }
}

async fn open_store(path: &Path) -> Result<Opened> {
    let give_up = Instant::now() + LOCK_WAIT;
    let (high, low) = Uuid::new_v4().as_u64_pair();
    loop {
        let path = path.to_owned();
        match blocking(move || location::open(&path, Purpose::Write(high ^ low))).await? {
            Err(StoreError::InUse(_)) if Instant::now() < give_up => sleep(LOCK_WAIT / 30).await,
            other => return Ok(other?),
        }
    }
}

async fn evict_idle(shared: Weak<Shared>, keep_loaded: Duration) {
    loop {
        sleep((keep_loaded / 2).max(Duration::from_millis(10))).await;
        let Some(shared) = shared.upgrade() else {
            return;
        };
        lock(&shared.registry).evict(keep_loaded);
    }
}
