//! Accepting peers.

use std::{fmt, net::SocketAddr, sync::Arc};

use tidesync_doc::Space;
use tidesync_sync::{Offer, Review, Reviewer, operations::Handlers};
use tokio::net::{TcpListener, lookup_host};

use super::{
    Task,
    port::{Port, accept},
};
use crate::{Error, Replica, Result, lock};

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
    handlers: Handlers,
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
            handlers: Handlers::default(),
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

    /// Runs the operations that peers send, and plain HTTP requests with an `Idempotency-Key`.
    #[must_use]
    pub fn handlers(mut self, handlers: Handlers) -> Self {
        self.handlers = handlers;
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
                handlers: listen.handlers,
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
