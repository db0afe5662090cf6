//! Dialling a remote, for as long as the replica lives.

use std::{fmt, sync::Arc};

use futures::SinkExt;
use tidesync_doc::Space;
use tidesync_sync::{
    ConnId,
    wire::{
        handshake::{self, Hello},
        printable,
    },
};
use tokio::{
    net::TcpStream,
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::{Message, http::Uri};
use uuid::Uuid;

use super::{
    Context, Controls, Outbound, Task,
    socket::{self, Attached, Socket},
};
use crate::{Connection, Error, Result, engine::Engine, remote::RemoteState};

/// A remote: where it is, what it is called, and which spaces are synced with it.
///
/// ```
/// let dial = tidesync::Dial::new("ws://localhost:7878").name("office").spaces(["work"]);
/// ```
#[derive(Clone)]
pub struct Dial {
    url: String,
    name: String,
    spaces: Vec<String>,
}

impl Dial {
    /// The remote `origin` at a `ws://` URL, with the space `default`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            name: "origin".into(),
            spaces: vec![Space::default().to_string()],
        }
    }

    /// Gives the remote another name. Progress is kept for each name.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Syncs these spaces in place of `default`. Nothing of any other space is sent.
    #[must_use]
    pub fn spaces(mut self, spaces: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.spaces = spaces.into_iter().map(|space| space.to_string()).collect();
        self
    }

    /// Says what [`Replica::connect`](crate::Replica::connect) would find wrong with this.
    pub fn validate(&self) -> Result<()> {
        self.clone().check().map(drop)
    }

    pub(crate) fn check(self) -> Result<Target> {
        let bad_url = || Error::Address("a remote's URL looks like ws://host:port".into());
        let url: Uri = self.url.trim().parse().map_err(|_| bad_url())?;
        if url.scheme_str() == Some("wss") {
            return Err(Error::Address(
                "TLS is not supported: use a ws:// URL".into(),
            ));
        }
        if !(url.scheme_str()).is_some_and(|scheme| scheme.eq_ignore_ascii_case("ws")) {
            return Err(bad_url());
        }
        let host = url
            .host()
            .filter(|host| !host.is_empty())
            .ok_or_else(bad_url)?;
        // `Uri` reads a port that is no 16-bit number as no port at all.
        if url.port().is_none()
            && !url
                .authority()
                .is_some_and(|all| all.as_str().ends_with(host))
        {
            return Err(bad_url());
        }
        let address = format!("{host}:{}", url.port_u16().unwrap_or(80));
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let url = format!("ws://{address}/{}", path.trim_start_matches('/'));
        // A remote's name follows the rules of a space's.
        self.name.parse::<Space>()?;
        Ok(Target {
            url: Secret(url),
            address,
            name: self.name,
            spaces: super::parse_spaces(&self.spaces)?,
        })
    }
}

impl<T: AsRef<str>> From<T> for Dial {
    fn from(url: T) -> Self {
        Self::new(url.as_ref())
    }
}

/// A URL may hold a token, so it is never shown.
impl fmt::Debug for Dial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Dial");
        fields
            .field("name", &self.name)
            .field("spaces", &self.spaces);
        fields.finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Secret(String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// A [`Dial`] that has been checked.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    url: Secret,
    address: String,
    pub(crate) name: String,
    spaces: Vec<Space>,
}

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
            let reason = tokio::select! {
                reason = self.connection() => reason,
                _ = controls.wait_for(is_held) => continue,
            };
            tracing::debug!(remote = name, reason, "the connection ended");
            let Ok(worked) = self.has_worked().await else {
                return;
            };
            self.report(Connection::Offline, Some(reason));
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

    fn report(&self, connection: Connection, failure: Option<String>) {
        self.update(move |state| {
            state.entries_left = state.entries_left.saturating_sub(state.entries_sent);
            (state.connection, state.conn) = (connection, None);
            (state.worked, state.entries_sent) = (false, 0);
            state.failure = failure.or(state.failure.take());
        });
    }

    async fn has_worked(&self) -> Result<bool> {
        let name = self.target.name.clone();
        let worked = move |engine: &mut Engine| {
            Ok(Some(engine.remotes.get(&name).is_some_and(|s| s.worked)))
        };
        self.context.engine.wait(worked).await
    }

    /// One connection from start to end. Gives the reason why it failed or ended.
    async fn connection(&self) -> String {
        let address = &self.target.address;
        let (mut socket, peer) =
            match timeout(self.context.config.handshake_timeout, self.open()).await {
                Ok(Ok(opened)) => opened,
                Ok(Err(cause)) => return format!("cannot connect to {address}: {cause}"),
                Err(_) => return format!("cannot connect to {address}: no answer in time"),
            };
        let conn = ConnId(self.context.next_id());
        let (sender, outbound) = mpsc::unbounded_channel();
        let attached = Attached(&self.context, conn);
        self.attach(conn, peer, sender);
        let reason = socket::run(&self.context, conn, &mut socket, outbound).await;
        drop(attached);
        let farewell = reason.clone();
        tokio::spawn(async move { socket::goodbye(socket, &farewell).await });
        reason
    }

    async fn open(&self) -> Result<(Socket, Hello), String> {
        fn cause(error: impl ToString) -> String {
            printable(&error.to_string())
        }
        let stream = TcpStream::connect(&self.target.address)
            .await
            .map_err(cause)?;
        stream.set_nodelay(true).map_err(cause)?;
        let upgrade = tokio_tungstenite::client_async_with_config(
            &self.target.url.0,
            stream,
            Some(socket::config()),
        );
        let (mut socket, _) = upgrade.await.map_err(cause)?;
        let hello = Hello::new(self.context.config.change_bytes_max);
        let join = handshake::join(&Uuid::new_v4().simple().to_string(), hello);
        socket.send(Message::binary(join)).await.map_err(cause)?;
        let peer = handshake::read_answer(&socket::greeting(&mut socket).await?).map_err(cause)?;
        Ok((socket, peer))
    }

    fn attach(&self, conn: ConnId, peer: Hello, sender: mpsc::UnboundedSender<Outbound>) {
        let (remote, task) = (self.target.name.clone(), self.task);
        self.context.engine.tell(move |engine| {
            if let Some(state) = engine.remotes.get_mut(&remote).filter(|s| s.task == task) {
                (state.connection, state.conn) = (Connection::Online, Some(conn));
                let dial = tidesync_sync::Dial {
                    remote,
                    spaces: state.spaces.clone(),
                    entries_max: state.entries_left,
                };
                engine.sockets.insert(conn, sender);
                engine.node.dial(conn, &dial, peer);
            }
        });
    }
}
