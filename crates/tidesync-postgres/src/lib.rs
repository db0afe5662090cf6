//! The PostgreSQL store of tidesync, which several relays share. Apps use it through the `postgres`
//! feature of the `tidesync` crate.
//!
//! A transaction holds an advisory lock on each space that it reads or writes. What it has read of
//! a space so stays true until the commit, and is kept in memory. Its writes wait there too, and
//! travel with the next read or the commit. A turn of many writers then takes two round trips.

mod address;
mod cache;
mod connection;
mod guest;
mod herald;
mod move_in;
mod open;
mod tables;
mod transaction;

use std::{cell::RefCell, fmt};

pub use deadpool_postgres::Pool;
pub use guest::Guest;
pub use move_in::Moved;
pub use tokio_postgres;

use crate::{address::Address, herald::Herald, transaction::Transaction};

/// One relay's connection to the database. Its calls block.
pub struct Postgres {
    address: Address,
    pool: Pool,
    transaction: RefCell<Transaction>,
    herald: Option<Herald>,
}

impl Postgres {
    /// Connections to the same database, for an app's own SQL.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Postgres")
    }
}
