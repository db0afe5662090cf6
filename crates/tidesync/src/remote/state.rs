//! What the store's thread knows of each remote, and how far syncing with it has got.

use std::time::Duration;

use tidesync_doc::Space;
use tidesync_queue::{Store, StoreError};
use tidesync_sync::{ConnId, Node, Standing};

use crate::{
    Connection, Error, Result,
    engine::Engine,
    net::{Cause, Ending},
    status::{self, Debt},
};

/// A remote that is being dialled in this run.
#[derive(Debug)]
pub(crate) struct RemoteState {
    /// Tells one dialling task from the one that replaced it.
    pub(crate) task: u64,
    pub(crate) spaces: Vec<Space>,
    pub(crate) connection: Connection,
    pub(crate) conn: Option<ConnId>,
    pub(crate) standing: Option<Standing>,
    failure: Option<Ending>,
    /// How many connections in a row have failed for want of a good token.
    sign_in_failures: u64,
    /// Whether the latest connection did useful work.
    pub(crate) worked: bool,
    /// How many more entries may be sent, as of the start of the latest connection.
    pub(crate) entries_left: u64,
    pub(crate) entries_sent: u64,
}

impl RemoteState {
    pub(crate) fn new(task: u64, spaces: Vec<Space>, entries_left: u64) -> Self {
        Self {
            task,
            spaces,
            connection: Connection::Connecting,
            conn: None,
            standing: None,
            failure: None,
            sign_in_failures: 0,
            worked: false,
            entries_left,
            entries_sent: 0,
        }
    }

    pub(crate) fn fail(&mut self, ending: Ending) {
        self.sign_in_failures = match ending.cause {
            Cause::SignIn => self.sign_in_failures + 1,
            Cause::Passing | Cause::Untrusted => 0,
        };
        self.failure = Some(ending);
    }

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

    pub(crate) fn needs_sign_in(&self) -> bool {
        self.sign_in_failures > 0
    }

    pub(crate) fn is_untrusted(&self) -> bool {
        (self.failure.as_ref()).is_some_and(|ending| ending.cause == Cause::Untrusted)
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
        denied.or_else(|| Some(self.failure.as_ref()?.reason.clone()))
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
    /// Operations are left, which wait for something that goes elsewhere.
    Blocked,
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
        _ if is_spent => Some(Verdict::OutOfBudget),
        _ => (engine.node.store().count_operations(name, None)? > 0).then_some(Verdict::Blocked),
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
            _ if state.is_locked_out() || state.is_untrusted() => true,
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
