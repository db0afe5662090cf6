//! The thread that owns the store and drives the [`Node`].
//!
//! It takes whatever commands have gathered, commits once for all of them, and
//! then answers. Everything else in this crate talks to it through a [`Handle`].
//!
//! The path of one edit:
//!
//! 1. `Doc::submit_changes` makes it on the caller's task, and `OpenDoc::save` sends it here as a
//!    [`Command::Edit`].
//! 2. In [`turn`], `save` writes it to the log and `end_turn` commits. Its receipt is now *saved*.
//! 3. [`events`] gives the frame that carries it to its connection, in `net::socket`.
//! 4. That connection brings the peer's answer back as a [`Command::Frame`].
//! 5. The node reports progress, on which [`Deliveries`] tells the receipt that it is *delivered*.

mod clock;
mod command;
mod events;
mod handle;
mod turn;

use std::{
    collections::BTreeMap,
    sync::{Weak, mpsc},
    time::Duration,
};

use clock::Clock;
pub(crate) use command::{Command, Edit, Rider};
use foldhash::HashMap;
pub(crate) use handle::Handle;
use tidesync_queue::{Store, StoreError};
use tidesync_sync::{ConnId, Node, Ticket, wire::Verdict};
use tokio::sync::{mpsc::UnboundedSender, oneshot, watch};
use turn::Commits;

use crate::{
    Config, Result,
    net::Outbound,
    open_doc::OpenDoc,
    operations::Waits,
    presence::Member,
    receipt::{Deliveries, Saving},
    remote::RemoteState,
};

type AfterCommit = Box<dyn FnOnce(Result<()>) + Send>;

/// Asked after each turn until it says that it is done.
type Waiter = Box<dyn FnMut(&mut Engine) -> bool + Send>;

pub(crate) struct Engine {
    pub(crate) node: Node,
    pub(crate) sockets: HashMap<ConnId, UnboundedSender<Outbound>>,
    /// Loaded documents, by generation.
    pub(crate) docs: HashMap<u64, Weak<OpenDoc>>,
    pub(crate) remotes: BTreeMap<String, RemoteState>,
    pub(crate) last_error: Option<String>,
    pub(crate) commits: Commits,
    pub(crate) deliveries: Deliveries,
    pub(crate) operations: Waits,
    /// The app's presences, by name.
    pub(crate) members: HashMap<String, Member>,
    /// HTTP requests that wait for their verdicts. One that was not taken gets `None`.
    pub(crate) submitted: HashMap<ConnId, oneshot::Sender<Option<Verdict>>>,
    operation_timeout: Duration,
    /// The edits that this turn has written.
    edits: Vec<(Saving, Ticket)>,
    after_commit: Vec<AfterCommit>,
    waiters: Vec<Waiter>,
    /// Whether this turn may have changed the status.
    eventful: bool,
    /// Whether anyone waits for this turn to end.
    is_hurried: bool,
    /// Whether this turn has had changes for a loaded document.
    has_shown: bool,
    changed: watch::Sender<()>,
    _alive: watch::Sender<()>,
    handle: Handle,
    clock: Clock,
}

impl Engine {
    pub(crate) fn start(mut store: Store, config: &Config) -> Result<Handle> {
        let (commands, inbox) = mpsc::channel();
        let (changed, changes) = watch::channel(());
        let (_alive, alive) = watch::channel(());
        let handle = Handle::new(commands, changes, alive);
        if let Some(shared) = store.shared_mut() {
            let handle = handle.clone();
            shared.listen(Box::new(move |word| {
                let hear = move |engine: &mut Engine| engine.node.hear_sibling(&word);
                let _ = handle.send(Command::Call(Box::new(hear)));
            }));
        }
        let clock = Clock::start();
        let engine = Self {
            node: Node::new(store, config.settings(), clock.now()),
            sockets: HashMap::default(),
            docs: HashMap::default(),
            remotes: BTreeMap::new(),
            last_error: None,
            commits: Commits::default(),
            deliveries: Deliveries::default(),
            operations: Waits::default(),
            members: HashMap::default(),
            submitted: HashMap::default(),
            operation_timeout: config.operation_timeout,
            edits: Vec::new(),
            after_commit: Vec::new(),
            waiters: Vec::new(),
            eventful: false,
            is_hurried: false,
            has_shown: false,
            changed,
            _alive,
            handle: handle.clone(),
            clock,
        };
        let thread = std::thread::Builder::new().name("tidesync-store".into());
        match thread.spawn(move || engine.run(inbox)) {
            Ok(thread) => Ok(handle.running_on(thread.thread().clone())),
            Err(error) => Err(StoreError::Failed(error.to_string()).into()),
        }
    }

    pub(crate) fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Ends a session, and with it the task of its socket.
    pub(crate) fn disconnect(&mut self, conn: ConnId) {
        self.sockets.remove(&conn);
        self.node.disconnect(conn);
    }

    /// Has the turn's result told, once it is known.
    pub(crate) fn after_commit(&mut self, tell: impl FnOnce(Result<()>) + Send + 'static) {
        self.after_commit.push(Box::new(tell));
    }
}
