//! The peers that a replica dials, as an app controls them.

mod ask;
mod state;

pub(crate) use ask::ask_for;
pub(crate) use state::{RemoteState, Verdict, drained, verdict};

use crate::{Dial, Error, Replica, Result};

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
        let network = &self.replica.shared.network;
        network.control(|controls| _ = controls.paused_remotes.insert(self.name.clone()));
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
