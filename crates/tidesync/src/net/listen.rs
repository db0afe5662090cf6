//! Accepting peers.

use std::{
    fmt,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tidesync_doc::Space;
use tidesync_sync::{Offer, Quota, Review, Reviewer, Rights, operations::Handlers};
use tokio::{
    net::{TcpListener, TcpSocket, lookup_host},
    sync::Semaphore,
};

use super::{
    Task,
    auth::{Auth, Denial},
    port::Port,
    relay::{Door, Relay},
};
use crate::{Error, Replica, Result, lock};

/// How long closing waits for connections to end in good order.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// After a restart every peer connects at once, and the usual backlog of 128 would turn most away.
const BACKLOG: u32 = 4096;

/// Where a replica listens, who may connect, and what it offers there.
///
/// ```
/// let relay = tidesync::Listen::new("0.0.0.0:7878").all_spaces().tokens();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Listen {
    address: String,
    spaces: Option<Vec<String>>,
    origins: Vec<String>,
    auth: Auth,
    limits: Limits,
    reviewer: Option<Reviewer>,
    handlers: Handlers,
    #[cfg(feature = "tls")]
    tls: Option<tokio_rustls::TlsAcceptor>,
}

/// What a listener allows its peers. [`Config`](crate::Config) has the size of a change and the
/// time for a handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Further connections are answered with status 503. Default: 16,384.
    pub connections_max: usize,
    /// A connection that sends WebSocket messages faster, for more than a second, is read no
    /// faster than this. Zero is no limit. Default: 10,000.
    pub messages_per_second: u32,
    /// How much peers may store.
    pub quota: Quota,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections_max: 1 << 14,
            messages_per_second: 10_000,
            quota: Quota::default(),
        }
    }
}

impl Default for Listen {
    /// Serves the space `default` at `127.0.0.1:7878`.
    fn default() -> Self {
        Self::new("127.0.0.1:7878")
    }
}

impl Listen {
    /// Serves the space `default` at a `host:port`. Port 0 picks a free one. An address beyond
    /// loopback needs [`tokens`](Self::tokens), [`authenticate`](Self::authenticate) or
    /// [`no_auth`](Self::no_auth).
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            spaces: Some(vec![Space::default().to_string()]),
            origins: Vec::new(),
            auth: Auth::default(),
            limits: Limits::default(),
            reviewer: None,
            handlers: Handlers::default(),
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    /// Serves these spaces in place of `default`.
    pub fn spaces(mut self, spaces: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.spaces = Some(spaces.into_iter().map(|space| space.to_string()).collect());
        self
    }

    /// Serves any space that a peer names, as a relay does.
    pub fn all_spaces(mut self) -> Self {
        self.spaces = None;
        self
    }

    /// Demands one of the store's own [`Tokens`](crate::Tokens).
    pub fn tokens(mut self) -> Self {
        self.auth = Auth::Tokens;
        self
    }

    /// Demands a token, and has the app say what it grants. The app is asked again about every
    /// minute for as long as the connection lasts, and at once after [`Replica::recheck`].
    pub fn authenticate<F>(mut self, check: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Rights, Denial>> + Send + 'static,
    {
        self.auth = Auth::Check(Arc::new(move |token| Box::pin(check(token))));
        self
    }

    /// Demands nothing, at any address. Whoever can reach it may read and write all it serves.
    pub fn no_auth(mut self) -> Self {
        self.auth = Auth::Anyone;
        self
    }

    /// Speaks only TLS, with a certificate chain and its private key as PEM.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, chain: &[u8], key: &[u8]) -> Result<Self> {
        self.tls = Some(super::tls::acceptor(chain, key)?);
        Ok(self)
    }

    /// Sets other limits than the default ones.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Lets web pages from an origin such as `https://example.com` connect. Local ones always may.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Runs the operations that peers send, and plain HTTP requests with an `Idempotency-Key`.
    pub fn handlers(mut self, handlers: Handlers) -> Self {
        self.handlers = handlers;
        self
    }

    /// Decides on each entry that brings new changes or a deletion. It runs on the store's thread,
    /// so it must not block.
    pub fn review(
        mut self,
        reviewer: impl Fn(&Offer<'_>) -> Review + Send + Sync + 'static,
    ) -> Self {
        self.reviewer = Some(Arc::new(reviewer));
        self
    }

    /// Says what [`Replica::listen`] would find wrong with the address, short of binding it.
    pub async fn validate(&self) -> Result<Vec<SocketAddr>> {
        let address = &self.address;
        let found: Vec<_> = lookup_host(address)
            .await
            .map_err(|e| self.failed(&e))?
            .collect();
        if matches!(self.auth, Auth::Loopback) && !found.iter().all(|it| it.ip().is_loopback()) {
            return Err(Error::Address(format!(
                "{address:?} is not a loopback address, and anyone who reaches it could read and \
                 write: demand tokens with the auth option, or say so with the no-auth option"
            )));
        }
        Ok(found)
    }

    fn failed(&self, error: &std::io::Error) -> Error {
        Error::Address(format!("cannot listen on {:?}: {error}", self.address))
    }

    fn door(&self, replica: &Replica) -> Result<Arc<Door>> {
        let spaces = self.spaces.as_deref().map(super::parse_spaces);
        if let Some(endpoint) = self.handlers.misfit(replica.shared.has_siblings) {
            return Err(Error::WrongStore(endpoint.into()));
        }
        Ok(Arc::new(Door {
            context: replica.shared.network.context.clone(),
            offer: tidesync_sync::Listen {
                spaces: spaces.transpose()?.map(Into::into),
                reviewer: self.reviewer.clone(),
                handlers: self.handlers.clone(),
                quota: Some(self.limits.quota),
                access: Default::default(),
            },
            auth: self.auth.clone(),
            origins: self.origins.clone(),
            peer_id: uuid::Uuid::new_v4().simple().to_string(),
            messages_per_second: self.limits.messages_per_second,
            seats: Semaphore::new(self.limits.connections_max.min(Semaphore::MAX_PERMITS)).into(),
            counts: Default::default(),
            closing: Default::default(),
        }))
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
    scheme: &'static str,
    id: u64,
    relay: Relay,
}

impl Listener {
    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL at which peers connect.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }

    /// Frees the port, tells its peers, and gives HTTP requests a few seconds to finish.
    pub async fn close(self) {
        let task = lock(&self.relay.replica.shared.network.listening).remove(&self.id);
        if let Some(task) = task {
            task.stop().await;
        }
        let _ = tokio::time::timeout(CLOSING_TIME, self.relay.door.closing.closed()).await;
    }
}

impl Replica {
    /// Accepts peers at an address, or as a [`Listen`] says, for as long as the replica lives.
    pub async fn listen(&self, listen: impl Into<Listen>) -> Result<Listener> {
        let listen = listen.into();
        let (door, mut bound) = (
            listen.door(self)?,
            Err(std::io::ErrorKind::AddrNotAvailable.into()),
        );
        for address in listen.validate().await? {
            bound = bound.or_else(|_| bind(address));
        }
        let listener = bound.map_err(|error| listen.failed(&error))?;
        let address = listener
            .local_addr()
            .map_err(|error| listen.failed(&error))?;
        let port = Port {
            listener,
            door: door.clone(),
            #[cfg(feature = "tls")]
            tls: listen.tls,
        };
        let (network, scheme) = (&self.shared.network, port.scheme());
        let id = network.context.next_id();
        lock(&network.listening).insert(id, Task(tokio::spawn(port.accept())));
        let relay = Relay {
            door,
            replica: self.clone(),
        };
        Ok(Listener {
            address,
            scheme,
            id,
            relay,
        })
    }

    /// What [`listen`](Self::listen) serves, as a service for the app's own HTTP server. That
    /// server sees to the address and to TLS, so the [`Listen`] must say who may connect.
    pub fn relay(&self, listen: Listen) -> Result<Relay> {
        if matches!(listen.auth, Auth::Loopback) {
            let cause = "a mounted relay needs `tokens`, `authenticate` or `no_auth`";
            return Err(Error::Address(cause.into()));
        }
        let (door, replica) = (listen.door(self)?, self.clone());
        Ok(Relay { door, replica })
    }

    /// Closes a subject's connections, after its rights have changed. They are made again, and
    /// [checked](Listen::authenticate) again.
    pub async fn recheck(&self, subject: impl Into<String>) -> Result<()> {
        let subject = subject.into();
        self.shared.network.context.rechecks.fetch_add(1, SeqCst);
        let expel = move |node: &mut tidesync_sync::Node| {
            node.expel(&subject);
            Ok(())
        };
        self.shared.engine.write(expel).await
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    // On Windows this would let another program take the port over.
    socket.set_reuseaddr(!cfg!(windows))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
