//! Accepting peers.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::SinkExt;
use tidesync_doc::Space;
use tidesync_sync::{
    ConnId, Offer, Review, Reviewer,
    wire::handshake::{self, Hello},
};
use tokio::{
    net::{TcpListener, TcpStream, lookup_host},
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout_at},
};
use tokio_tungstenite::tungstenite::{
    Message,
    handshake::server::{Callback, ErrorResponse, Request, Response},
    http::{StatusCode, Uri, header::ORIGIN},
};

use super::{
    Context, Task,
    socket::{self, Attached, Socket},
};
use crate::{Error, Replica, Result, lock};

/// After a failure to accept, which is usually a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Where a replica listens, and what it offers there.
///
/// ```
/// let relay = tidesync::Listen::new("127.0.0.1:7878").all_spaces();
/// ```
#[derive(Clone)]
pub struct Listen {
    address: String,
    spaces: Option<Vec<String>>,
    origins: Vec<String>,
    no_auth: bool,
    reviewer: Option<Reviewer>,
}

impl Listen {
    /// Serves the space `default` at a loopback `host:port`. Port 0 picks a free one.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            spaces: Some(vec![Space::default().to_string()]),
            origins: Vec::new(),
            no_auth: false,
            reviewer: None,
        }
    }

    /// Serves these spaces in place of `default`.
    #[must_use]
    pub fn spaces(mut self, spaces: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.spaces = Some(spaces.into_iter().map(|space| space.to_string()).collect());
        self
    }

    /// Serves any space that a peer names, as a relay does.
    #[must_use]
    pub fn all_spaces(mut self) -> Self {
        self.spaces = None;
        self
    }

    /// Allows an address beyond loopback. Whoever can reach it may read and write all it serves.
    #[must_use]
    pub fn no_auth(mut self) -> Self {
        self.no_auth = true;
        self
    }

    /// Lets web pages from an origin such as `https://example.com` connect. Local ones always may.
    #[must_use]
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Decides on each entry that brings new changes. It runs on the store's thread, so it must
    /// not block.
    #[must_use]
    pub fn review(
        mut self,
        reviewer: impl Fn(&Offer<'_>) -> Review + Send + Sync + 'static,
    ) -> Self {
        self.reviewer = Some(Arc::new(reviewer));
        self
    }
}

impl<T: AsRef<str>> From<T> for Listen {
    fn from(address: T) -> Self {
        Self::new(address.as_ref())
    }
}

impl fmt::Debug for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Listen");
        fields
            .field("address", &self.address)
            .field("spaces", &self.spaces);
        fields.finish_non_exhaustive()
    }
}

/// A port on which a replica accepts peers. Dropping the handle leaves it open.
#[derive(Debug)]
pub struct Listener {
    address: SocketAddr,
    id: u64,
    replica: Replica,
}

impl Listener {
    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL at which peers connect.
    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// Frees the port and closes its connections.
    pub async fn close(self) {
        let task = lock(&self.replica.shared.network.listening).remove(&self.id);
        if let Some(task) = task {
            task.stop().await;
        }
    }
}

/// What every connection on one port shares.
struct Port {
    context: Arc<Context>,
    offer: tidesync_sync::Listen,
    origins: Vec<String>,
    peer_id: String,
}

impl Replica {
    /// Accepts peers at an address, or as a [`Listen`] says, for as long as the replica lives.
    pub async fn listen(&self, listen: impl Into<Listen>) -> Result<Listener> {
        let listen = listen.into();
        let spaces = listen
            .spaces
            .as_deref()
            .map(super::parse_spaces)
            .transpose()?;
        let failed =
            |error| Error::Address(format!("cannot listen on {:?}: {error}", listen.address));
        let addresses: Vec<_> = lookup_host(&listen.address)
            .await
            .map_err(failed)?
            .collect();
        if !listen.no_auth && !addresses.iter().all(|address| address.ip().is_loopback()) {
            let address = &listen.address;
            return Err(Error::Address(format!(
                "{address:?} is not a loopback address, and anyone who reaches it could read and \
                 write: say so with the no-auth option"
            )));
        }
        let listener = TcpListener::bind(&*addresses).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;

        let network = &self.shared.network;
        let port = Port {
            context: network.context.clone(),
            offer: tidesync_sync::Listen {
                spaces: spaces.map(Into::into),
                reviewer: listen.reviewer,
            },
            origins: listen.origins,
            peer_id: uuid::Uuid::new_v4().simple().to_string(),
        };
        let id = network.context.next_id();
        let task = Task(tokio::spawn(accept(listener, Arc::new(port))));
        lock(&network.listening).insert(id, task);
        let replica = self.clone();
        Ok(Listener {
            address,
            id,
            replica,
        })
    }
}

async fn accept(listener: TcpListener, port: Arc<Port>) {
    // Connections see this dropped when the port closes.
    let open = watch::Sender::new(());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(port.clone(), stream, open.subscribe()))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve(port: Arc<Port>, stream: TcpStream, mut open: watch::Receiver<()>) {
    let context = &port.context;
    let now = Instant::now();
    let deadline = now
        .checked_add(context.config.handshake_timeout)
        .unwrap_or(now);
    let _ = stream.set_nodelay(true);
    let upgrade =
        tokio_tungstenite::accept_hdr_async_with_config(stream, &*port, Some(socket::config()));
    // Boxed, so that an idle connection does not keep the room that these steps need.
    let Ok(Ok(mut socket)) = Box::pin(timeout_at(deadline, upgrade)).await else {
        return;
    };
    let reason = match Box::pin(timeout_at(deadline, greet(&port, &mut socket))).await {
        Ok(Ok(peer)) => {
            let (conn, offer) = (ConnId(context.next_id()), port.offer.clone());
            let (sender, outbound) = mpsc::unbounded_channel();
            let _attached = Attached(context, conn);
            context.engine.tell(move |engine| {
                engine.sockets.insert(conn, sender);
                engine.node.accept(conn, offer, peer);
            });
            tokio::select! {
                reason = socket::run(context, conn, &mut socket, outbound) => reason,
                _ = open.changed() => "shutting down".into(),
            }
        }
        Ok(Err(reason)) => reason,
        Err(_) => "the handshake took too long".into(),
    };
    tracing::debug!(reason, "a peer's connection ended");
    Box::pin(socket::goodbye(socket, &reason)).await;
}

async fn greet(port: &Port, socket: &mut Socket) -> Result<Hello, String> {
    let hello = Hello::new(port.context.config.change_bytes_max);
    let answered = handshake::answer(&socket::greeting(socket).await?, &port.peer_id, hello);
    let (peer, reply) = answered.map_err(|error| error.to_string())?;
    let sent = socket.send(Message::binary(reply)).await;
    sent.map(|()| peer).map_err(|error| error.to_string())
}

/// Any web page can open a WebSocket to loopback, so its origin must be local or allowed.
impl Callback for &Port {
    fn on_request(self, request: &Request, response: Response) -> Result<Response, ErrorResponse> {
        let is_allowed = |origin: &str| {
            let is_named =
                |named: &String| named.trim_end_matches('/').eq_ignore_ascii_case(origin);
            is_local(origin) || self.origins.iter().any(is_named)
        };
        let mut origins = request.headers().get_all(ORIGIN).iter();
        if origins.all(|origin| origin.to_str().is_ok_and(is_allowed)) {
            return Ok(response);
        }
        let mut refusal = ErrorResponse::new(Some("this origin is not allowed".into()));
        *refusal.status_mut() = StatusCode::FORBIDDEN;
        Err(refusal)
    }
}

fn is_local(origin: &str) -> bool {
    let origin = origin.parse::<Uri>().unwrap_or_default();
    let host = origin.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
