//! What a replica says of itself. Every count is read from the store when it is asked for.

use std::collections::BTreeMap;

use serde::Serialize;
use tidesync_queue::{
    LaneState, OperationRow, OperationState, Origin, Record, SpaceKey, Store, StoreError,
};

use crate::{Space, engine::Engine, remote::RemoteState};

/// A replica at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Nothing is pending, dead or parked, and every remote is synced. With no remote, that
    /// needs a connected peer.
    pub synced: bool,
    /// How many documents the store has.
    pub documents: u64,
    /// This replica's own edits and operations that are not delivered, dead ones included.
    pub pending: u64,
    /// How many dead letters there are.
    pub dead: u64,
    /// Documents with changes from elsewhere that a remote refuses, or that cannot be stored here.
    pub parked: u64,
    /// How many peers have dialled in.
    pub peers: usize,
    /// Every remote that the store knows, first one first.
    pub remotes: Vec<RemoteStatus>,
    /// The latest failure of the store, of a document or of a connection to a remote.
    pub last_error: Option<String>,
}

/// One remote at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RemoteStatus {
    /// The remote's name.
    pub name: String,
    /// The state of the connection to it.
    pub connection: Connection,
    /// It is connected, has acknowledged all that it is owed, and all that it has is stored here.
    pub synced: bool,
    /// This replica's own edits and operations that it has not acknowledged.
    pub pending: u64,
    /// What it means that it has acknowledged something.
    pub confirms: Confirmation,
    /// How many entries of its logs have yet to arrive, at most, as of its last word.
    pub behind: u64,
    /// It wants a token that it has not been given. Nothing uses attempts meanwhile.
    pub needs_sign_in: bool,
    /// Its TLS certificate was not accepted at the last connection. Nothing is sent to it meanwhile.
    pub untrusted: bool,
    /// The spaces that it does not serve, or not to this user, as of the present connection.
    pub denied: Vec<Space>,
    /// Why the last connection failed or ended, until the next one works.
    pub last_error: Option<String>,
}

/// What a remote's acknowledgements mean, as of the last connection to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Confirmation {
    /// It is a replica, and what it acknowledges is on its disk.
    #[default]
    Delivered,
    /// It is a stock server, which promises nothing about its disk.
    Seen,
}

/// The state of the connection to a remote.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Connection {
    /// It has not been asked for in this run, or this is a [`Reader`](crate::Reader).
    Stopped,
    /// It is being made.
    Connecting,
    /// It is up.
    Online,
    /// It is down, and will be tried again.
    Offline,
    /// The app has paused it.
    Paused,
}

/// What stands between a remote and being synced, in some spaces.
#[derive(Debug, Default)]
pub(crate) struct Debt {
    pub(crate) entries: u64,
    edits: u64,
    parked: u64,
    confirms: Confirmation,
    /// Why something is dead or parked.
    pub(crate) obstacle: Option<String>,
}

impl Debt {
    pub(crate) fn of(
        store: &Store,
        name: &str,
        spaces: impl IntoIterator<Item = SpaceKey>,
    ) -> Result<Self, StoreError> {
        let mut debt = Self::of_operations(store, name)?;
        let Some(remote) = store.remote(name)? else {
            return Ok(debt);
        };
        let operations = debt.entries;
        for space in spaces {
            if (store.link(remote, space)?).is_some_and(|link| link.is_stock()) {
                debt.confirms = Confirmation::Seen;
            }
            let backlog = store.backlog(remote, space)?;
            debt.entries += backlog.entries;
            debt.edits += backlog.edits;
            for lane in store.stuck_lanes(remote, space)? {
                // A document that was only opened here holds nothing that the remote could miss.
                if matches!(
                    store.records_of(space, lane.doc, lane.pos, 2)?[..],
                    [Record {
                        work: 1,
                        edits: 0,
                        origin: Origin::LOCAL,
                        ..
                    }]
                ) {
                    debt.entries = debt.entries.saturating_sub(1);
                    continue;
                }
                debt.parked += u64::from(lane.state == LaneState::Parked);
                if debt.obstacle.is_none() {
                    let doc = tidesync_sync::doc_ref(&store.document(lane.doc)?)?;
                    let reason = lane.reason.unwrap_or_default();
                    debt.obstacle = Some(format!("{doc} was not delivered: {reason}"));
                }
            }
            for want in store.wants(remote, space)? {
                if let Some(reason) = want.reason {
                    debt.parked += 1;
                    let id = tidesync_doc::DocId(want.id);
                    (debt.obstacle).get_or_insert(format!("{id} was not received: {reason}"));
                }
            }
        }
        if debt.confirms == Confirmation::Seen && operations > 0 {
            (debt.obstacle).get_or_insert("operations wait, and a stock server runs none".into());
        }
        Ok(debt)
    }

    fn of_operations(store: &Store, remote: &str) -> Result<Self, StoreError> {
        let count = store.count_operations(remote, None)?;
        let mut stuck = None;
        for state in [OperationState::Held, OperationState::Dead] {
            stuck = store.any_operation(remote, state)?.or(stuck);
        }
        let describe = |OperationRow { key, progress, .. }| {
            format!(
                "operation {key} was not delivered: {}",
                progress.reason.unwrap_or_default()
            )
        };
        Ok(Self {
            entries: count,
            edits: count,
            obstacle: stuck.map(describe),
            ..Self::default()
        })
    }
}

/// This replica's own edits and operations that are not delivered.
pub(crate) fn pending(store: &Store) -> Result<u64, StoreError> {
    Ok(pending_by_space(store)?.values().sum::<u64>() + count_operations(store, None)?)
}

fn count_operations(store: &Store, state: Option<OperationState>) -> Result<u64, StoreError> {
    let remotes = store.addressees()?.into_iter();
    remotes
        .map(|remote| store.count_operations(&remote, state))
        .sum()
}

pub(crate) fn pending_by_space(store: &Store) -> Result<BTreeMap<String, u64>, StoreError> {
    if store.shared().is_some() {
        return Ok(BTreeMap::new());
    }
    let count = |(space, name)| {
        Ok((
            name,
            store.backlog(store.first_remote(space)?, space)?.edits,
        ))
    };
    store.spaces()?.into_iter().map(count).collect()
}

impl Status {
    /// The status of a store, with what is known of the connections of this run.
    pub(crate) fn of_store(
        store: &Store,
        live: &BTreeMap<String, RemoteState>,
    ) -> Result<Self, StoreError> {
        let mut status = Self {
            synced: false,
            documents: store.count_documents()?,
            pending: pending(store)?,
            dead: store.count_letters()? + count_operations(store, Some(OperationState::Dead))?,
            parked: 0,
            peers: 0,
            remotes: Vec::new(),
            last_error: None,
        };
        for (remote, name) in store.remotes()? {
            let debt = Debt::of(store, &name, store.spaces_of(remote)?)?;
            let state = live.get(&name);
            let standing = state.and_then(|state| state.standing.as_ref());
            status.parked += debt.parked;
            status.remotes.push(RemoteStatus {
                connection: state.map_or(Connection::Stopped, |state| state.connection),
                synced: standing
                    .is_some_and(|standing| standing.idle && standing.denied.is_empty())
                    && debt.entries == 0
                    && debt.obstacle.is_none(),
                pending: debt.edits,
                confirms: debt.confirms,
                behind: standing.map_or(0, |standing| standing.behind),
                last_error: state.and_then(RemoteState::last_error),
                needs_sign_in: state.is_some_and(RemoteState::needs_sign_in),
                untrusted: state.is_some_and(RemoteState::is_untrusted),
                denied: standing.map_or_else(Vec::new, |standing| standing.denied.clone()),
                name,
            });
        }
        Ok(status)
    }

    pub(crate) fn of_engine(engine: &Engine) -> Result<Self, StoreError> {
        let mut status = Self::of_store(engine.node.store(), &engine.remotes)?;
        status.peers = engine.node.peers();
        let of_remotes = status.remotes.iter().find_map(|r| r.last_error.clone());
        status.last_error = of_remotes.or_else(|| engine.last_error.clone());
        status.synced = status.pending + status.dead == 0
            && status.remotes.iter().all(|remote| remote.synced)
            && status.remotes.len() + status.peers > 0;
        Ok(status)
    }
}
