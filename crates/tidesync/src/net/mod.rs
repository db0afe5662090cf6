//! The WebSocket driver: dialling, listening, and moving frames between sockets and the store.

#[cfg(feature = "listen")]
mod auth;
mod credentials;
mod cutter;
mod dial;
mod dialler;
mod ending;
mod endpoint;
mod executor;
mod gatherer;
#[cfg(feature = "listen")]
mod guest;
mod list;
#[cfg(feature = "listen")]
mod listen;
#[cfg(feature = "listen")]
mod monitor;
#[cfg(feature = "listen")]
mod port;
#[cfg(feature = "listen")]
mod relay;
#[cfg(feature = "listen")]
mod requests;
#[cfg(feature = "http")]
mod rest;
mod socket;
#[cfg(feature = "tls")]
mod tls;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

pub use dial::Dial;
pub(crate) use dial::Target;
pub(crate) use ending::{Cause, Ending};
pub use executor::Executor;
#[cfg(feature = "http")]
pub use rest::Http;
pub(crate) use socket::Outbound;
use tidesync_doc::Space;
use tidesync_sync::{ConnId, wire::SPACES_MAX};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinHandle,
};
#[cfg(feature = "listen")]
pub use {
    auth::Denial,
    listen::{Limits, Listen, Listener},
    relay::Relay,
};

use crate::{Config, Error, Result, engine::Handle, gate::Gate, lock};

/// Sockets stop reading once this much waits for the store's thread.
const RECEIVED_BYTES_MAX: usize = 1 << 20;

/// How many large frames are unpacked at once.
const UNPACKERS: usize = 2;

/// What the app has said about connecting.
#[derive(Debug, Default)]
pub(crate) struct Controls {
    pub(crate) paused: bool,
    pub(crate) paused_remotes: BTreeSet<String>,
    pub(crate) offline: bool,
    /// Each one ends any wait to connect again.
    pub(crate) nudges: u64,
}

/// What every connection of a replica needs.
#[derive(Debug)]
struct Context {
    engine: Handle,
    config: Config,
    received: Arc<Gate>,
    /// Frames of which only a part has arrived.
    unfinished: Arc<Gate>,
    unpackers: Semaphore,
    ids: AtomicU64,
    bytes_received: AtomicU64,
    bytes_sent: AtomicU64,
    /// How often the app has said that someone's rights have changed.
    #[cfg(feature = "listen")]
    rechecks: AtomicU64,
}

impl Context {
    fn next_id(&self) -> u64 {
        self.ids.fetch_add(1, Ordering::Relaxed)
    }

    /// Says that a frame has left, if it had a flush token.
    fn flushed(&self, conn: ConnId, token: Option<u64>) {
        if let Some(token) = token {
            (self.engine).tell(move |engine| engine.node.flushed(conn, token));
        }
    }
}

/// A task that ends when this is dropped.
#[derive(Debug)]
struct Task(JoinHandle<()>);

impl Task {
    async fn stop(mut self) {
        self.0.abort();
        let _ = (&mut self.0).await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Debug)]
struct Dialling {
    target: Target,
    id: u64,
    _task: Task,
}

/// A replica's dialling and listening tasks.
#[derive(Debug)]
pub(crate) struct Network {
    context: Arc<Context>,
    controls: watch::Sender<Controls>,
    dialling: Mutex<BTreeMap<String, Dialling>>,
    listening: Mutex<BTreeMap<u64, Task>>,
}

impl Network {
    pub(crate) fn new(engine: Handle, config: Config) -> Self {
        Self {
            context: Arc::new(Context {
                engine,
                unfinished: Gate::new(config.change_bytes_max.max(64 << 20).saturating_mul(8)),
                config,
                received: Gate::new(RECEIVED_BYTES_MAX),
                unpackers: Semaphore::new(UNPACKERS),
                ids: AtomicU64::new(0),
                bytes_received: AtomicU64::new(0),
                bytes_sent: AtomicU64::new(0),
                #[cfg(feature = "listen")]
                rechecks: AtomicU64::new(0),
            }),
            controls: watch::Sender::default(),
            dialling: Mutex::default(),
            listening: Mutex::default(),
        }
    }

    pub(crate) fn control(&self, change: impl FnOnce(&mut Controls)) {
        self.controls.send_modify(change);
    }

    /// Starts to dial a remote, and gives the task's number and the target that it replaces.
    pub(crate) fn start(&self, target: Target, entries_max: u64) -> (u64, Option<Target>) {
        let mut dialling = lock(&self.dialling);
        let id = self.context.next_id();
        let (context, controls) = (self.context.clone(), self.controls.subscribe());
        let _task = dialler::spawn(context, target.clone(), id, entries_max, controls);
        let replaced = dialling.insert(target.name.clone(), Dialling { target, id, _task });
        (id, replaced.map(|dialling| dialling.target))
    }

    pub(crate) fn stop_remote(&self, name: &str) {
        let id = lock(&self.dialling).get(name).map(|dialling| dialling.id);
        id.map(|id| self.stop_task(name, id));
    }

    /// Stops a dialling task, unless another has replaced it, and says whether it did.
    pub(crate) fn stop_task(&self, name: &str, id: u64) -> bool {
        let mut dialling = lock(&self.dialling);
        let is_current = dialling.get(name).is_some_and(|current| current.id == id);
        if is_current {
            dialling.remove(name);
            let name = name.to_owned();
            self.context
                .engine
                .tell(move |engine| dialler::forget(engine, &name));
        }
        is_current
    }

    /// Stops dialling and accepting, and waits until the ports are free.
    pub(crate) async fn stop(&self) {
        lock(&self.dialling).clear();
        let listening = std::mem::take(&mut *lock(&self.listening));
        for task in listening.into_values() {
            task.stop().await;
        }
    }
}

/// The spaces that are to be synced, each once.
fn parse_spaces(names: &[String]) -> Result<Vec<Space>> {
    let spaces: BTreeSet<Space> = names.iter().map(|n| n.parse()).collect::<Result<_, _>>()?;
    if spaces.iter().any(Space::is_local) {
        return Err(Error::Address(format!(
            "the space {} never syncs",
            Space::local()
        )));
    }
    if !(1..=SPACES_MAX).contains(&spaces.len()) {
        return Err(Error::Address(format!(
            "name between 1 and {SPACES_MAX} spaces"
        )));
    }
    Ok(spaces.into_iter().collect())
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.is_loopback())
}
