//! Relays that share a PostgreSQL database. [`Replica::open`], [`Reader`] and
//! [`Tokens`](crate::Tokens) take its `postgres://` URL in place of a file.

use std::path::Path;

use tidesync_postgres::{Guest, Postgres};
pub use tidesync_postgres::{
    Moved, Pool,
    tokio_postgres::{self, Client},
};
use tidesync_queue::Store;

use crate::{Failure, Handlers, Reader, Replica, Reply, Request, Result};

/// Handlers whose tables are in PostgreSQL.
pub trait PostgresHandlers {
    /// Runs an endpoint's operations exactly once, however many relays they reach.
    ///
    /// The client is in the transaction that records the key, which the handler must not end. What
    /// it wrote is undone if it fails, panics or passes [`sql_timeout`](crate::Config::sql_timeout).
    /// Its relay waits for it, so it must be quick. It must have no effect outside the database,
    /// since it may run again if a commit fails.
    #[must_use]
    fn on_postgres(
        self,
        endpoint: &str,
        handler: impl AsyncFn(&Request, &Client) -> Result<Reply, Failure> + Send + Sync + 'static,
    ) -> Self;
}

impl PostgresHandlers for Handlers {
    fn on_postgres(
        self,
        endpoint: &str,
        handler: impl AsyncFn(&Request, &Client) -> Result<Reply, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.on_shared(endpoint, move |request, guest| {
            let guest = guest.downcast_ref::<Guest>();
            let result =
                guest.and_then(|guest| guest.run(async |client| handler(request, client).await));
            result.unwrap_or_else(|| Err(Failure::retry("the handler did not finish")))
        })
    }
}

impl Replica {
    /// Connections to the replica's database, if that is PostgreSQL: to create the tables that
    /// handlers write, or to read them.
    pub fn postgres(&self) -> Option<&Pool> {
        self.shared.pool.as_ref()
    }
}

/// Copies a stopped relay's documents, tokens and keys to a database that has no data yet, whole
/// or not at all. Devices go on from their cursors. The file is left as it is. This blocks.
pub fn move_in(file: impl AsRef<Path>, url: &str) -> Result<Moved> {
    Reader::open(&file)?.require_file()?;
    // As its writer, so that nothing is acknowledged there meanwhile.
    let source = Store::open(file.as_ref(), 0)?;
    Ok(Postgres::open(url)?.move_in(&source)?)
}
