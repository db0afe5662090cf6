//! Dialling a remote, for as long as the replica lives.

use std::{sync::Arc, time::Duration};

use tidesync_sync::{
    ConnId,
    wire::handshake::{Hello, Protocol},
};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

use super::{
    Context, Controls, Ending, Outbound, Task,
    dial::{Target, Way},
    endpoint::Endpoint,
    socket::{self, Attached},
};
use crate::{Connection, Result, engine::Engine, remote::RemoteState};

pub(super) fn spawn(
    context: Arc<Context>,
    target: Target,
    task: u64,
    entries_left: u64,
    controls: watch::Receiver<Controls>,
) -> Task {
    let (name, spaces) = (target.name.clone(), target.spaces.clone());
    context.engine.tell(move |engine| {
        forget(engine, &name);
        // If this write fails, each connection makes it again.
        let _ = engine.node.add_remote(&name, &spaces);
        let state = RemoteState {
            task,
            spaces,
            connection: Connection::Connecting,
            conn: None,
            standing: None,
            failure: None,
            needs_sign_in: false,
            worked: false,
            entries_left,
            entries_sent: 0,
        };
        engine.remotes.insert(name, state);
    });
    let runtime = context.engine.runtime().clone();
    Task(
        runtime.spawn(
            Dialler {
                context,
                target,
                task,
            }
            .run(controls),
        ),
    )
}

/// Ends a remote's session at once, whenever its task notices.
pub(super) fn forget(engine: &mut Engine, name: &str) {
    if let Some(conn) = engine.remotes.remove(name).and_then(|state| state.conn) {
        engine.sockets.remove(&conn);
        engine.node.disconnect(conn);
    }
}

struct Dialler {
    context: Arc<Context>,
    target: Target,
    task: u64,
}

impl Dialler {
    async fn run(self, mut controls: watch::Receiver<Controls>) {
        let name = &self.target.name;
        let is_paused = |c: &Controls| c.paused || c.paused_remotes.contains(name);
        let is_held = |c: &Controls| is_paused(c) || c.offline;
        let mut failures = 0;
        loop {
            let (paused, held, nudges) = {
                let controls = controls.borrow_and_update();
                (is_paused(&controls), is_held(&controls), controls.nudges)
            };
            if held {
                self.report(
                    if paused {
                        Connection::Paused
                    } else {
                        Connection::Offline
                    },
                    None,
                );
                failures = 0;
                match controls.changed().await {
                    Ok(()) => continue,
                    Err(_) => return,
                }
            }

            self.report(Connection::Connecting, None);
            let ending = tokio::select! {
                ending = self.connection() => ending,
                _ = controls.wait_for(is_held) => continue,
            };
            tracing::debug!(
                remote = name,
                reason = ending.reason,
                "the connection ended"
            );
            let Ok(worked) = self.has_worked().await else {
                return;
            };
            self.report(Connection::Offline, Some(ending));
            // Only useful work resets the backoff, or a peer that accepts and closes is hammered.
            failures = if worked { 1 } else { failures + 1 };
            let wait = (self.context.config.reconnect).wait(failures, fastrand::u32(..), None);
            tokio::select! {
                () = sleep(wait) => {}
                _ = controls.wait_for(|c| is_held(c) || c.nudges != nudges) => {}
            }
        }
    }

    /// Changes the remote's state on the store's thread, unless another task has taken over.
    fn update(&self, change: impl FnOnce(&mut RemoteState) + Send + 'static) {
        let (name, task) = (self.target.name.clone(), self.task);
        self.context.engine.tell(move |engine| {
            engine
                .remotes
                .get_mut(&name)
                .filter(|state| state.task == task)
                .map(change);
        });
    }

    fn report(&self, connection: Connection, ending: Option<Ending>) {
        self.update(move |state| {
            state.entries_left = state.entries_left.saturating_sub(state.entries_sent);
            (state.connection, state.conn) = (connection, None);
            (state.worked, state.entries_sent) = (false, 0);
            if let Some(ending) = ending {
                (state.failure, state.needs_sign_in) = (Some(ending.reason), ending.needs_sign_in);
            }
        });
    }

    async fn has_worked(&self) -> Result<bool> {
        let name = self.target.name.clone();
        let worked = move |engine: &mut Engine| {
            Ok(Some(engine.remotes.get(&name).is_some_and(|s| s.worked)))
        };
        self.context.engine.wait(worked).await
    }

    /// One connection from start to end.
    async fn connection(&self) -> Ending {
        match &self.target.way {
            Way::Socket(endpoint) => self.over_socket(endpoint).await.into(),
            Way::Executor(executor) => {
                let peer = Hello::new(self.context.config.change_bytes_max);
                let (attached, outbound) =
                    self.attach(Protocol::Tidesync(peer), Some(executor.key_window));
                executor.run(&self.context, attached.1, outbound).await
            }
        }
    }

    async fn over_socket(&self, endpoint: &Endpoint) -> String {
        let (mut socket, peer) = match endpoint.open(&self.context.config).await {
            Ok(opened) => opened,
            Err(reason) => return reason,
        };
        let is_stock = matches!(peer, Protocol::Stock(_));
        let (attached, outbound) = self.attach(peer, None);
        let reason = socket::run(&self.context, attached.1, &mut socket, is_stock, outbound).await;
        drop(attached);
        let farewell = reason.clone();
        tokio::spawn(async move { socket::goodbye(socket, None, &farewell).await });
        reason
    }

    /// Starts a session, and gives what the store's thread has for it.
    fn attach(
        &self,
        peer: Protocol,
        key_window: Option<Duration>,
    ) -> (Attached<'_>, mpsc::UnboundedReceiver<Outbound>) {
        let (conn, (sender, outbound)) =
            (ConnId(self.context.next_id()), mpsc::unbounded_channel());
        let (remote, task, chosen) = (
            self.target.name.clone(),
            self.task,
            self.target.chosen.clone(),
        );
        self.context.engine.tell(move |engine| {
            if let Some(state) = engine.remotes.get_mut(&remote).filter(|s| s.task == task) {
                (state.connection, state.conn) = (Connection::Online, Some(conn));
                let dial = tidesync_sync::Dial {
                    remote,
                    spaces: state.spaces.clone(),
                    entries_max: state.entries_left,
                    key_window,
                    chosen,
                };
                engine.sockets.insert(conn, sender);
                match peer {
                    Protocol::Tidesync(hello) => engine.node.dial(conn, &dial, hello),
                    Protocol::Stock(route) => engine.node.dial_stock(conn, &dial, route),
                }
            }
        });
        (Attached(&self.context, conn), outbound)
    }
}
