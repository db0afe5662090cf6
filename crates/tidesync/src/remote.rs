//! Remotes: the handle that an app holds, and what the store's thread knows of each.

use std::time::Duration;

use tidesync_doc::{DocRef, Space};
use tidesync_queue::{Store, StoreError};
use tidesync_sync::{ConnId, Node, Standing, Stored};

use crate::{
    Connection, Dial, Error, Replica, Result,
    engine::{Engine, Handle},
    status::{self, Debt},
};

/// A peer that this replica dials. Dropping the handle leaves the connection as it is.
#[derive(Debug, Clone)]
pub struct Remote {
    name: String,
    replica: Replica,
}

impl Replica {
    /// Starts syncing with a remote, at a `ws://` URL or as a [`Dial`] says. It returns at once,
    /// and connects again for as long as the replica lives.
    ///
    /// The remote is owed every change in its spaces, also those made before this call. It stays
    /// the same remote in later runs and at other URLs, as long as it has the same name.
    pub fn connect(&self, dial: impl Into<Dial>) -> Result<Remote> {
        self.shared.require_outbox("dial a remote")?;
        let target = dial.into().check()?;
        let name = target.name.clone();
        self.shared.network.start(target, u64::MAX);
        let replica = self.clone();
        Ok(Remote { name, replica })
    }

    /// Disconnects from a remote and forgets its progress and dead letters, so that nothing is
    /// kept for it. The documents stay, and so do its operations, until that name is dialled again.
    /// Says whether there was such a remote.
    pub async fn remove_remote(&self, name: &str) -> Result<bool> {
        self.shared.network.stop_remote(name);
        let name = name.to_owned();
        (self.shared.engine)
            .write(move |node| Ok(node.remove_remote(&name)?))
            .await
    }

    /// Disconnects from every remote until [`resume`](Self::resume). Edits are still saved.
    pub fn pause(&self) {
        self.shared
            .network
            .control(|controls| controls.paused = true);
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.shared
            .network
            .control(|controls| controls.paused = false);
    }

    /// Says that the network is gone. Connections are dropped, and none is tried until
    /// [`network_restored`](Self::network_restored).
    pub fn network_lost(&self) {
        self.shared
            .network
            .control(|controls| controls.offline = true);
    }

    /// Says that the network is back. Any wait to connect again ends at once.
    pub fn network_restored(&self) {
        self.shared.network.control(|controls| {
            controls.offline = false;
            controls.nudges += 1;
        });
    }
}

impl Remote {
    /// The remote's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits until the remote has acknowledged all that it is owed, and all that it has is stored
    /// here. Offline this waits for as long as it takes.
    ///
    /// It fails with [`Error::NeedsAttention`] once all else is done but something is dead or
    /// parked, or a space is not served.
    pub async fn synced(&self) -> Result<()> {
        let name = self.name.clone();
        let synced = self
            .replica
            .shared
            .engine
            .wait(move |engine| match verdict(engine, &name)? {
                Some(Verdict::Synced) => Ok(Some(())),
                Some(Verdict::Stuck(reason)) => Err(Error::NeedsAttention(reason)),
                _ => Ok(None),
            });
        synced.await
    }

    /// Disconnects from this remote until [`resume`](Self::resume).
    pub fn pause(&self) {
        let pause =
            |controls: &mut crate::net::Controls| controls.paused_remotes.insert(self.name.clone());
        self.replica
            .shared
            .network
            .control(|controls| _ = pause(controls));
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        let network = &self.replica.shared.network;
        network.control(|controls| _ = controls.paused_remotes.remove(&self.name));
    }

    /// Disconnects for the rest of this run. The remote is still owed its outbox.
    pub fn disconnect(&self) {
        self.replica.shared.network.stop_remote(&self.name);
    }
}

/// A remote that is being dialled in this run.
#[derive(Debug)]
pub(crate) struct RemoteState {
    /// Tells one dialling task from the one that replaced it.
    pub(crate) task: u64,
    pub(crate) spaces: Vec<Space>,
    pub(crate) connection: Connection,
    pub(crate) conn: Option<ConnId>,
    pub(crate) standing: Option<Standing>,
    pub(crate) failure: Option<String>,
    /// How many connections in a row have failed for want of a good token.
    pub(crate) sign_in_failures: u64,
    /// Whether the latest connection did useful work.
    pub(crate) worked: bool,
    /// How many more entries may be sent, as of the start of the latest connection.
    pub(crate) entries_left: u64,
    pub(crate) entries_sent: u64,
}

impl RemoteState {
    pub(crate) fn refresh(&mut self, node: &mut Node) {
        self.standing = self
            .conn
            .and_then(|conn| node.standing(conn).ok().flatten());
        if let Some(standing) = &self.standing {
            self.entries_sent = standing.sent;
            self.worked |= standing.worked;
            self.failure.take_if(|_| standing.worked);
            if standing.worked {
                self.sign_in_failures = 0;
            }
        }
    }

    /// Whether a token source has had its chances to give a better token.
    pub(crate) fn is_locked_out(&self) -> bool {
        self.sign_in_failures >= 3
    }

    pub(crate) fn last_error(&self) -> Option<String> {
        let denied = self.standing.as_ref().and_then(|s| s.denied.first());
        let denied = denied.map(|space| {
            format!("the remote does not serve the space {space}, or not to this user")
        });
        denied.or_else(|| self.failure.clone())
    }

    fn debt(&self, store: &Store, name: &str) -> Result<Debt, StoreError> {
        let mut spaces = Vec::new();
        for space in &self.spaces {
            spaces.extend(store.space(space.as_str())?);
        }
        Debt::of(store, name, spaces)
    }
}

/// How a connection that has nothing on its way has fared.
pub(crate) enum Verdict {
    Synced,
    /// A failed entry is due again after so long.
    Retrying(Duration),
    OutOfBudget,
    Stuck(String),
}

pub(crate) fn verdict(engine: &Engine, name: &str) -> Result<Option<Verdict>> {
    let stopped = || Error::NeedsAttention(format!("the remote {name:?} is disconnected"));
    let state = engine.remotes.get(name).ok_or_else(stopped)?;
    let Some(standing) = state.standing.as_ref().filter(|standing| standing.idle) else {
        return Ok(None);
    };
    let is_spent = standing.sent >= state.entries_left;
    if let Some(due) = standing.retry_at.filter(|_| !is_spent) {
        return Ok(Some(Verdict::Retrying(due.saturating_sub(engine.now()))));
    }
    let debt = state.debt(engine.node.store(), name)?;
    Ok(match state.last_error().or(debt.obstacle) {
        Some(reason) if !is_spent => Some(Verdict::Stuck(reason)),
        None if debt.entries == 0 => Some(Verdict::Synced),
        _ => is_spent.then_some(Verdict::OutOfBudget),
    })
}

/// Whether there is nothing left that waiting could deliver.
pub(crate) fn drained(engine: &mut Engine) -> Result<Option<()>> {
    let store = engine.node.store();
    // An async handler that is cut off would have to run again.
    if engine.node.has_calls() {
        return Ok(None);
    }
    for (name, state) in &engine.remotes {
        let is_done = match (state.connection, verdict(engine, name)?) {
            (Connection::Paused, _) | (_, Some(Verdict::Synced | Verdict::Stuck(_))) => true,
            (Connection::Online, _) => false,
            _ if state.is_locked_out() => true,
            _ => state.debt(store, name)?.entries == 0,
        };
        if !is_done {
            return Ok(None);
        }
    }
    let serves_peers = engine.remotes.is_empty() && engine.node.peers() > 0;
    Ok((!serves_peers
        || status::pending_by_space(store)?
            .values()
            .all(|edits| *edits == 0))
    .then_some(()))
}

/// Waits until the document is in the store, or every remote that syncs its space has said no.
pub(crate) async fn ask_for(engine: &Handle, doc: &DocRef) -> Result<()> {
    let (doc, mut asked) = (doc.clone(), Vec::new());
    let answered = engine.wait(move |engine| {
        let store = engine.node.store();
        if Stored::exists(store, &doc)? {
            let is_arriving = !asked.is_empty() && engine.node.is_asking(&doc);
            return Ok((!is_arriving).then_some(()));
        }
        engine.node.seek(&doc);
        let store = engine.node.store();
        let mut waits = false;
        let mut unasked = None;
        for name in remotes_for(store, doc.space())? {
            let state = engine
                .remotes
                .get(&name)
                .filter(|s| s.spaces.contains(doc.space()));
            let standing = state.and_then(|state| state.standing.as_ref());
            match (state, state.and_then(|state| state.conn).zip(standing)) {
                (_, Some((_, standing))) if standing.denied.contains(doc.space()) => {
                    unasked = state.and_then(RemoteState::last_error);
                }
                (_, Some((conn, _))) if !asked.contains(&conn) => {
                    asked.push(conn);
                    engine.node.ask(&doc);
                }
                (_, Some(_)) => {}
                (Some(state), _) if state.connection == Connection::Connecting => waits = true,
                _ => {
                    let cause = state.and_then(RemoteState::last_error);
                    unasked =
                        Some(cause.unwrap_or(format!("the remote {name:?} is not connected")));
                }
            }
        }
        if waits || engine.node.is_asking(&doc) {
            return Ok(None);
        }
        Err(match (Error::absent(engine.node.store(), &doc), unasked) {
            (Error::NotFound(doc), Some(reason)) => Error::CouldNotAsk { doc, reason },
            (error, _) => error,
        })
    });
    answered.await
}

fn remotes_for(store: &Store, space: &Space) -> Result<Vec<String>, StoreError> {
    let keys = store
        .space(space.as_str())?
        .map(|space| store.remotes_of(space));
    let keys = keys.transpose()?.unwrap_or_default();
    let remotes = store.remotes()?.into_iter();
    Ok(remotes
        .filter_map(|(key, name)| keys.contains(&key).then_some(name))
        .collect())
}
