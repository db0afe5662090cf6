//! A loaded document, and how it is kept level with the store.

use std::sync::{Arc, Mutex};

use tidesync_doc::{
    Batch, DocRef, Document, Effort, TextUnit, Unsound, automerge::Automerge, genesis,
};
use tidesync_queue::Life;
use tidesync_sync::Opened;
use tokio::sync::{OwnedMutexGuard, watch};

use crate::{
    Change, Error, Origin, Receipt, Result, blocking,
    changes::Listeners,
    engine::{Command, Edit, Handle, Rider},
    gate::Gate,
    lock,
};

/// With more than this waiting to be applied, it is dropped and read from the store later.
const INBOX_BYTES_MAX: usize = 64 << 20;

/// What a queued edit takes in memory besides its changes.
const EDIT_OVERHEAD: usize = 512;

#[derive(Debug)]
pub(crate) struct OpenDoc {
    pub(crate) doc: DocRef,
    engine: Handle,
    state: Arc<tokio::sync::Mutex<State>>,
    inbox: Mutex<Inbox>,
    /// The latest load that has been given up.
    voided: watch::Sender<u64>,
    pub(crate) listeners: Listeners,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) document: Document,
    /// The document as the store names it.
    pub(crate) named: Option<DocRef>,
    /// Why the document had never arrived whole when it was loaded, if that is so.
    pub(crate) unreceived: Option<String>,
    /// The last pipelined edit, whose failure the next edit must report.
    pub(crate) unconfirmed: Option<Receipt>,
    life: Life,
    generation: u64,
}

pub(crate) type Guard = OwnedMutexGuard<State>;

/// What the store's thread has for the document.
#[derive(Debug, Default)]
struct Inbox {
    /// The load that the store's thread knows of. It is void unless `is_live`.
    generation: u64,
    is_live: bool,
    batches: Vec<Arc<Batch>>,
    bytes: usize,
    is_announced: bool,
}

impl OpenDoc {
    pub(crate) fn new(doc: DocRef, engine: Handle, unit: TextUnit) -> Arc<Self> {
        let state = State {
            document: Document::new(unit),
            ..State::default()
        };
        Arc::new(Self {
            doc,
            engine,
            state: Arc::new(state.into()),
            inbox: Mutex::default(),
            voided: watch::Sender::new(0),
            listeners: Listeners::default(),
        })
    }

    /// Applies changes from elsewhere on this thread, if the document is free and that is quick.
    /// It saves a keystroke the wait for another thread to wake.
    pub(crate) fn apply_at_once(&self, batch: &Arc<Batch>) -> bool {
        let Ok(mut state) = self.state.try_lock() else {
            return false;
        };
        let is_next = {
            let inbox = lock(&self.inbox);
            inbox.is_live && inbox.generation == state.generation && inbox.batches.is_empty()
        };
        state.document.gather_patches(self.is_listened_to());
        is_next
            && self.apply(&mut state, std::slice::from_ref(batch), Effort::Light)
            && !state.document.is_lost()
    }

    /// Takes changes from elsewhere, or with `None` the news that the loaded copy is void.
    pub(crate) fn deliver(self: Arc<Self>, batch: Option<Arc<Batch>>) {
        let mut inbox = lock(&self.inbox);
        match batch {
            Some(batch) if inbox.is_live && inbox.bytes < INBOX_BYTES_MAX => {
                inbox.bytes += batch.size();
                inbox.batches.push(batch);
            }
            _ => (inbox.is_live, inbox.batches) = (false, Vec::new()),
        }
        if !std::mem::replace(&mut inbox.is_announced, true) {
            drop(inbox);
            let runtime = self.engine.runtime().clone();
            runtime.spawn(async move { drop(self.current().await) });
        }
    }

    fn is_listened_to(&self) -> bool {
        self.listeners.want_patches() || self.engine.audience.of(self.doc.space()).is_some()
    }

    /// Tells the listeners of a new version, and of the patches that have gathered.
    pub(crate) fn publish(&self, state: &mut State, origin: Origin) {
        self.listeners.tick(origin);
        let patches = state.document.take_patches();
        if !patches.is_empty() {
            let patches = patches.into();
            let change = Change::Patched { origin, patches };
            if let Some(space) = self.engine.audience.of(self.doc.space()) {
                space.announce(self.name(state), change.clone());
            }
            self.listeners.announce(change);
        }
    }

    /// Tells the listeners of a load. A first load is news only for what arrived before it.
    fn publish_load(&self, state: &State, is_first: bool) {
        self.listeners.tick(Origin::Remote);
        self.listeners.announce(Change::Reset);
        let Some(space) = self.engine.audience.of(self.doc.space()) else {
            return;
        };
        let change = match (space.take_unheard(&self.doc), is_first) {
            (None, true) => return,
            (Some(before), true) => match state.document.patches_since(&before) {
                patches if patches.is_empty() => return,
                patches => Change::Patched {
                    origin: Origin::Remote,
                    patches: patches.into(),
                },
            },
            (_, false) => Change::Reset,
        };
        space.announce(self.name(state), change);
    }

    fn name(&self, state: &State) -> DocRef {
        state.named.as_ref().unwrap_or(&self.doc).clone()
    }

    /// Locks the document, with all that the store has applied to it.
    pub(crate) async fn current(self: &Arc<Self>) -> Result<Guard> {
        let state = self.level().await?;
        match state.life.is_deleted() {
            true => Err(Error::Deleted(self.name(&state))),
            false => Ok(state),
        }
    }

    async fn level(self: &Arc<Self>) -> Result<Guard> {
        let mut state = self.state.clone().lock_owned().await;
        let Some(batches) = self.take_inbox(&mut state) else {
            return Box::pin(self.load(state)).await;
        };
        if !batches.is_empty() && !self.apply(&mut state, &batches, Effort::Light) {
            // The guard goes along, so the batches are applied even if this future is dropped.
            let this = self.clone();
            let apply = move || (this.apply(&mut state, &batches, Effort::Full), state);
            (_, state) = blocking(apply).await?;
        }
        match state.document.is_lost() {
            true => Box::pin(self.load(state)).await,
            false => Ok(state),
        }
    }

    /// The changes that wait to be applied, or `None` if the loaded copy is void.
    fn take_inbox(&self, state: &mut State) -> Option<Vec<Arc<Batch>>> {
        state.document.gather_patches(self.is_listened_to());
        let mut inbox = lock(&self.inbox);
        (inbox.is_announced, inbox.bytes) = (false, 0);
        let is_live = inbox.is_live && inbox.generation == state.generation;
        is_live.then(|| std::mem::take(&mut inbox.batches))
    }

    /// Says whether that is the end of it. A failure loses the document, which is then loaded.
    fn apply(&self, state: &mut State, batches: &[Arc<Batch>], effort: Effort) -> bool {
        let batches: Vec<_> = batches.iter().map(|batch| &**batch).collect();
        let done = state.document.apply(&batches, effort).unwrap_or(true);
        self.publish(state, Origin::Remote);
        done
    }

    async fn load(self: &Arc<Self>, state: Guard) -> Result<Guard> {
        let (state, loaded) = self.try_load(state).await?;
        if loaded.is_ok() {
            return Ok(state);
        }
        let doc = self.doc.clone();
        self.engine.tell(move |engine| engine.node.examine(&doc));
        let (state, loaded) = self.try_load(state).await?;
        loaded
            .map(|()| state)
            .map_err(|error| Error::damaged(&self.doc, error))
    }

    async fn try_load(self: &Arc<Self>, mut state: Guard) -> Result<(Guard, Result<(), Unsound>)> {
        self.voided.send_replace(lock(&self.inbox).generation);
        // A reload must follow the commit that decides the fate of the edits before it.
        let opened = self.open(state.generation == 0).await?;
        let is_small = opened
            .stored
            .as_ref()
            .is_none_or(|stored| stored.is_small());
        let this = self.clone();
        let load = move || {
            let history = opened.stored.unwrap_or_default().unpack();
            let loaded = history.and_then(|history| state.document.load(&history, opened.actor));
            if loaded.is_ok() {
                let is_first = state.generation == 0;
                (state.generation, state.named) = (opened.generation, Some(opened.doc));
                (state.unreceived, state.life) = (opened.unreceived, opened.life);
                this.publish_load(&state, is_first);
            }
            (state, loaded)
        };
        if is_small {
            Ok(load())
        } else {
            blocking(load).await
        }
    }

    async fn open(self: &Arc<Self>, at_once: bool) -> Result<Opened> {
        let this = self.clone();
        let open = self.engine.ask(at_once, move |engine| {
            let opened = engine.node.open(&this.doc);
            let Some(opened) = opened.map_err(|error| Error::reading(&this.doc, error))? else {
                return Ok(None);
            };
            let fresh = Inbox {
                generation: opened.generation,
                is_live: true,
                ..Inbox::default()
            };
            let old = std::mem::replace(&mut *lock(&this.inbox), fresh);
            engine.docs.remove(&old.generation);
            engine.docs.insert(opened.generation, Arc::downgrade(&this));
            Ok(Some(opened))
        });
        open.await
    }

    /// Makes the document exist if it does not. Its first edit is saved after this or with it.
    pub(crate) fn create(&self, state: &mut State, gate: &Arc<Gate>) -> Result<()> {
        if !state.exists() {
            let batch = genesis(&self.name(state), state.life.generation());
            let applied = state.document.apply(&[&batch], Effort::Full);
            applied.map_err(|error| Error::damaged(&self.doc, error))?;
            self.save(state, batch, true, None, gate)?;
        }
        Ok(())
    }

    /// Hands changes to the store. Holding the lock keeps them in the order they were made in.
    pub(crate) fn save(
        &self,
        state: &State,
        batch: Batch,
        is_pipelined: bool,
        rider: Option<Rider>,
        gate: &Arc<Gate>,
    ) -> Result<Receipt> {
        let (receipt, saving) = Receipt::new(self.engine.clone());
        self.engine.send(Command::Edit(Edit {
            doc: self.doc.clone(),
            generation: state.generation,
            _charge: gate.charge(batch.size() + EDIT_OVERHEAD),
            batch,
            is_pipelined,
            saving,
            rider,
        }))?;
        Ok(receipt)
    }

    /// A copy to compact, if this load is still the current one. It blocks.
    pub(crate) fn copy(&self, generation: u64) -> Option<Automerge> {
        // Whoever holds the lock may be waiting for a rebuild, which waits for this job.
        let mut voided = self.voided.subscribe();
        let mut state = self.engine.runtime().block_on(async {
            tokio::select! {
                state = self.state.lock() => Some(state),
                _ = voided.wait_for(|latest| *latest >= generation) => None,
            }
        })?;
        let batches = self.take_inbox(&mut state)?;
        self.apply(&mut state, &batches, Effort::Full);
        let view = state.document.view().ok()?;
        (state.generation == generation).then(|| view.automerge().clone())
    }
}

impl State {
    pub(crate) fn exists(&self) -> bool {
        (self.document.view()).is_ok_and(|view| !view.automerge().is_empty())
    }
}

impl Drop for OpenDoc {
    fn drop(&mut self) {
        let (doc, generation) = (self.doc.clone(), lock(&self.inbox).generation);
        let _ = self.engine.send(Command::Aside(Box::new(move |engine| {
            engine.docs.remove(&generation);
            engine.node.release(&doc, generation);
        })));
    }
}
