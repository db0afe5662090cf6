//! The thread that owns the store and drives the [`Node`].
//!
//! It takes whatever commands have gathered, commits once for all of them, and
//! then answers. Everything else in this crate talks to it through a [`Handle`].

mod clock;
mod handle;

use std::{
    collections::BTreeMap,
    sync::{Weak, mpsc},
    time::{Duration, Instant},
};

use clock::Clock;
use foldhash::HashMap;
pub(crate) use handle::Handle;
use tidesync_doc::{Batch, DocRef};
use tidesync_queue::{DocKey, Store, StoreError};
use tidesync_sync::{
    ConnId, Event, Job, Node, Ticket,
    operations::Call,
    wire::{Frame, Verdict},
};
use tokio::sync::{mpsc::UnboundedSender, oneshot, watch};

use crate::{
    Config, Error, Result,
    gate::Charge,
    net::Outbound,
    open_doc::OpenDoc,
    operations::{Waits, within_limits},
    presence::Member,
    receipt::{Awaited, Saving},
    remote::RemoteState,
};

/// A turn ends after this long, whatever is waiting. If it does, a flood is on and the next may
/// take as long as one that lingers, so that fewer flushes get through it sooner.
const TURN_TIME_MAX: Duration = Duration::from_millis(2);

const LINGER_TIME: Duration = Duration::from_millis(8);

const SHARED_COMMANDS_MAX: usize = 256;

pub(crate) enum Command {
    Edit(Edit),
    Frame(ConnId, Frame, Charge),
    Call(Box<dyn FnOnce(&mut Engine) + Send>),
    /// A call that does not wait for the commit.
    Aside(Box<dyn FnOnce(&mut Engine) + Send>),
    /// Commits what came before, closes the store, and then answers.
    Stop(Stopped),
}

type Stopped = Option<oneshot::Sender<()>>;

impl Command {
    fn can_wait(&self) -> bool {
        matches!(
            self,
            Self::Edit(Edit {
                is_pipelined: true,
                ..
            }) | Self::Aside(_)
        )
    }
}

pub(crate) struct Edit {
    pub(crate) doc: DocRef,
    pub(crate) generation: u64,
    pub(crate) batch: Batch,
    pub(crate) is_pipelined: bool,
    pub(crate) saving: Saving,
    pub(crate) rider: Option<Rider>,
    pub(crate) _charge: Charge,
}

/// Runs right after its edit is taken, so that one commit holds the work of both.
pub(crate) type Rider = Box<dyn FnOnce(&mut Engine, Result<Ticket>) + Send>;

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
    receipts: HashMap<DocKey, Vec<Awaited>>,
    /// Receipts that came in this turn. They are first looked at after the commit.
    pub(crate) new_receipts: Vec<Awaited>,
    pub(crate) operations: Waits,
    /// The app's presences, by name.
    pub(crate) members: HashMap<String, Member>,
    /// HTTP requests that wait for their verdicts. One that was not taken gets `None`.
    pub(crate) submitted: HashMap<ConnId, oneshot::Sender<Option<Verdict>>>,
    operation_timeout: Duration,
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

/// How the commits that wrote something have gone.
#[derive(Debug, Default)]
pub(crate) struct Commits {
    pub(crate) count: u64,
    pub(crate) time: Duration,
    pub(crate) failures: u64,
    pub(crate) is_failing: bool,
}

impl Commits {
    fn note(&mut self, began: Instant, has_failed: bool) {
        self.count += u64::from(!has_failed);
        self.failures += u64::from(has_failed);
        self.time += began.elapsed();
        self.is_failing = has_failed;
    }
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
            receipts: HashMap::default(),
            new_receipts: Vec::new(),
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

    /// Has the turn's result told, once it is known.
    pub(crate) fn after_commit(&mut self, tell: impl FnOnce(Result<()>) + Send + 'static) {
        self.after_commit.push(Box::new(tell));
    }

    fn run(mut self, inbox: mpsc::Receiver<Command>) {
        let (mut was_unhurried, mut time_max) = (false, TURN_TIME_MAX);
        let stopped = loop {
            let waiting = inbox.try_recv().ok();
            let is_flooded = was_unhurried && waiting.is_some();
            let first = waiting.or_else(|| match self.node.timeout() {
                Some(due) => inbox.recv_timeout(due.saturating_sub(self.now())).ok(),
                None => inbox.recv().ok(),
            });
            (self.eventful, self.is_hurried) = (first.is_none(), first.is_none());
            let began = Instant::now();
            let stop = self.gather(first, &inbox, (is_flooded, time_max));
            time_max = if began.elapsed() < TURN_TIME_MAX {
                TURN_TIME_MAX
            } else {
                LINGER_TIME
            };
            was_unhurried = !self.is_hurried && !self.edits.is_empty();
            self.end_turn();
            if let Some(stopped) = stop {
                break stopped;
            }
        };
        drop((self, inbox));
        stopped.map(|stopped| stopped.send(()));
    }

    /// Obeys the commands of one turn: those that are waiting.
    ///
    /// When pipelined edits come faster than the disk takes them, flushing without pause would
    /// take a core from whoever makes them. Then, until someone needs an answer, it lingers.
    fn gather(
        &mut self,
        mut next: Option<Command>,
        inbox: &mpsc::Receiver<Command>,
        (is_flooded, time_max): (bool, Duration),
    ) -> Option<Stopped> {
        self.clock.catch_up();
        self.node.begin(self.now());
        let began = self.now();
        self.has_shown = false;
        if self.node.store().shared().is_some() {
            return self.gather_shared(next, inbox);
        }
        loop {
            if let Some(stopped) = next.and_then(|command| self.obey(command)) {
                return Some(stopped);
            }
            let lingers = is_flooded && !self.is_hurried;
            let limit = if lingers { LINGER_TIME } else { time_max };
            let left = limit.checked_sub(self.now() - began)?;
            next = inbox.try_recv().ok();
            match next {
                Some(_) => {}
                None if lingers => std::thread::park_timeout(left),
                None => return None,
            }
        }
    }

    /// On a shared database a turn takes only what has gathered by its start, so that all of its
    /// spaces are claimed in one round trip.
    fn gather_shared(
        &mut self,
        first: Option<Command>,
        inbox: &mpsc::Receiver<Command>,
    ) -> Option<Stopped> {
        let commands = first.into_iter().chain(inbox.try_iter());
        let commands: Vec<_> = commands.take(SHARED_COMMANDS_MAX).collect();
        self.node
            .foresee(commands.iter().filter_map(|command| match command {
                Command::Frame(conn, frame, _) => Some((*conn, frame)),
                _ => None,
            }));
        let stop = commands.into_iter().find_map(|command| self.obey(command));
        self.node.foresee(std::iter::empty());
        stop
    }

    fn obey(&mut self, command: Command) -> Option<Stopped> {
        self.is_hurried |= !command.can_wait();
        match command {
            Command::Edit(edit) => {
                self.eventful = true;
                let saved = self.node.save(&edit.doc, edit.generation, &edit.batch);
                let saved = saved.map_err(Error::from);
                if let Some(rider) = edit.rider {
                    rider(self, saved.clone());
                }
                match saved {
                    Ok(ticket) => self.edits.push((edit.saving, ticket)),
                    Err(error) => edit.saving.settle(Err(error)),
                }
            }
            Command::Frame(conn, frame, _charge) => {
                self.eventful = true;
                self.node.receive(conn, frame);
            }
            Command::Call(call) | Command::Aside(call) => call(self),
            Command::Stop(stopped) => {
                for (conn, _) in self.sockets.drain() {
                    self.node.disconnect(conn);
                }
                return Some(stopped);
            }
        }
        self.dispatch();
        None
    }

    fn end_turn(&mut self) {
        self.node.prepare();
        self.dispatch();
        let (began, has_written) = (Instant::now(), self.node.store().is_writing());
        let result = self.node.commit().map_err(Error::from);
        if has_written || result.is_err() {
            self.commits.note(began, result.is_err());
        }
        // Stale documents must know it before anyone hears that an edit failed.
        self.dispatch();
        if let Err(error) = &result {
            self.last_error = Some(error.to_string());
        }
        for (saving, ticket) in self.edits.drain(..) {
            saving.settle(result.clone().map(|()| ticket));
        }
        self.after_commit
            .drain(..)
            .for_each(|answer| answer(result.clone()));
        for awaited in std::mem::take(&mut self.new_receipts) {
            if let Some(awaited) = awaited.check(&self.node) {
                let others = self.receipts.entry(awaited.doc()).or_default();
                // An app that waits with a timeout, again and again, leaves dead waits behind.
                if others.len() == others.capacity() {
                    others.retain(Awaited::is_wanted);
                }
                others.push(awaited);
            }
        }
        for remote in self.remotes.values_mut() {
            remote.refresh(&mut self.node);
        }
        let mut waiters = std::mem::take(&mut self.waiters);
        waiters.retain_mut(|is_done| !is_done(self));
        self.waiters.append(&mut waiters);
        self.node.rest();
        self.dispatch();
        if self.eventful {
            self.changed.send_replace(());
        }
    }

    fn dispatch(&mut self) {
        // A document that is to announce an arrival must not leave memory before it has it.
        let mut announcers = Vec::new();
        for event in self.node.take_events() {
            match event {
                Event::Send {
                    conn,
                    frame,
                    flush_token,
                } => {
                    if let Some(socket) = self.sockets.get(&conn) {
                        let _ = socket.send(Outbound::Frame(frame, flush_token));
                    }
                }
                Event::Close { conn, reason } => {
                    if let Some(socket) = self.sockets.remove(&conn) {
                        let _ = socket.send(Outbound::Close(reason));
                    }
                }
                Event::Changed { generation, batch } => {
                    // After a turn's first, changes gather in the inbox and are applied together.
                    let is_first = !std::mem::replace(&mut self.has_shown, true);
                    if let Some(doc) = self.docs.get(&generation).and_then(Weak::upgrade)
                        && !(is_first && doc.apply_at_once(&batch))
                    {
                        doc.deliver(Some(batch));
                    }
                }
                Event::Arrived {
                    doc,
                    generation,
                    before,
                } => {
                    let open = generation.and_then(|it| self.docs.get(&it)?.upgrade());
                    match (open, self.handle.audience.of(doc.space())) {
                        (Some(open), _) => announcers.push(open),
                        (None, Some(space)) => space.note(doc, before),
                        (None, None) => {}
                    }
                }
                Event::Stale { generation } => {
                    if let Some(doc) = self.docs.remove(&generation).and_then(|d| d.upgrade()) {
                        doc.deliver(None);
                    }
                }
                Event::Progress(Some(doc)) => self.check_receipts(doc),
                Event::Progress(None) => {
                    let docs: Vec<_> = self.receipts.keys().copied().collect();
                    docs.into_iter().for_each(|doc| self.check_receipts(doc));
                }
                Event::Run(job) => self.spawn(*job),
                Event::Operation(key) => self.operations.check(key, &self.node),
                Event::Presence { member, notice } => {
                    if let Some(member) = self.members.get(&member) {
                        member.hear(notice);
                    }
                }
                Event::Call(call) => self.call(*call),
                Event::Verdict { conn, verdict } => {
                    let _ = (self.submitted.remove(&conn)).map(|answer| answer.send(Some(verdict)));
                }
                Event::Trouble(reason) => self.last_error = Some(reason),
            }
        }
    }

    fn check_receipts(&mut self, doc: DocKey) {
        let awaited = self.receipts.remove(&doc).into_iter().flatten();
        let still: Vec<_> = awaited.filter_map(|a| a.check(&self.node)).collect();
        if !still.is_empty() {
            self.receipts.insert(doc, still);
        }
    }

    fn call(&self, call: Call) {
        let (handle, limit) = (self.handle.clone(), self.operation_timeout);
        self.handle.runtime().spawn(async move {
            let result = within_limits(limit, async { call.start().await }).await;
            handle.tell(move |engine| engine.node.finish_call(call.end(result)));
        });
    }

    fn spawn(&self, job: Job) {
        let generation = job.wants_copy_of();
        let doc = generation.and_then(|generation| self.docs.get(&generation).cloned());
        let handle = self.handle.clone();
        self.handle.runtime().spawn_blocking(move || {
            let copy = doc.and_then(|doc| doc.upgrade()?.copy(generation?));
            let done = job.run(copy);
            handle.tell(move |engine| engine.node.finish(done));
        });
    }
}
