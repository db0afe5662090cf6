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
    dial::{Identity, Target, Way},
    endpoint::{Endpoint, Opened},
    socket::{self, Attached, Manner},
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
    let identity = target.identity.clone();
    context.engine.tell(move |engine| {
        forget(engine, &name);
        // If these writes fail, each connection makes them again.
        let _ = engine.node.add_remote(&name, &spaces);
        if identity.name.is_some() {
            let _ = engine
                .node
                .sign_in(&name, (identity.name, None), identity.adopts_queue);
        }
        let state = RemoteState::new(task, spaces, entries_left);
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
        engine.disconnect(conn);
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
                state.fail(ending);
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
        if let Err(ending) = self.sign_in(None).await {
            return ending;
        }
        match &self.target.way {
            Way::Socket(endpoint) => self
                .over_socket(endpoint)
                .await
                .unwrap_or_else(|ending| ending),
            Way::Executor(executor) => {
                let peer = Hello::new(self.context.config.change_bytes_max);
                let (attached, outbound) =
                    self.attach(Protocol::Tidesync(peer), Some(executor.key_window));
                executor.run(&self.context, attached.1, outbound).await
            }
        }
    }

    /// Records who has signed in, unless another's work is queued.
    async fn sign_in(&self, subject: Option<String>) -> Result<(), Ending> {
        let (remote, Identity { name, adopts_queue }) =
            (self.target.name.clone(), self.target.identity.clone());
        if name.is_none() && subject.is_none() {
            return Ok(());
        }
        let signed_in = self
            .context
            .engine
            .write(move |node| Ok(node.sign_in(&remote, (name, subject), adopts_queue)?));
        (signed_in.await.map_err(|error| error.to_string())?).map_err(|cause| {
            Ending::sign_in(format_args!(
                "{cause}: only the adopt-queue option sends it as this one"
            ))
        })
    }

    async fn over_socket(&self, endpoint: &Endpoint) -> Result<Ending, Ending> {
        let Opened {
            mut socket,
            peer,
            subject,
        } = endpoint.open(&self.context.config).await?;
        self.sign_in(subject).await?;
        let manner = Manner {
            is_stock: matches!(peer, Protocol::Stock(_)),
            messages_per_second: 0,
        };
        let (attached, outbound) = self.attach(peer, None);
        let reason = socket::run(&self.context, attached.1, &mut socket, manner, outbound).await;
        drop(attached);
        let farewell = reason.clone();
        tokio::spawn(async move { socket::goodbye(socket, None, &farewell).await });
        Ok(reason.into())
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
