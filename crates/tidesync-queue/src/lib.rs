//! The SQLite store of tidesync: the log, the outbox, the retry policy, dead letters and seen keys.
//!
//! It holds bytes, and knows nothing of documents or sockets. Apps use it through the `tidesync`
//! crate.
//!
//! Every write joins one open transaction, and [`Store::commit`] ends it. So nothing that a
//! method writes is durable when the method returns, and after any error the caller must
//! [roll back](Store::rollback).

mod backup;
mod blob;
mod dead_letters;
mod documents;
mod error;
mod guest;
mod keys;
mod lanes;
mod life;
mod links;
mod log;
mod open;
mod operations;
mod owners;
mod retry;
mod snapshots;
mod store;
mod tokens;
mod usage;

pub use dead_letters::Letter;
pub use documents::DocumentRow;
pub use error::StoreError;
pub use guest::Mishap;
pub use keys::{DocKey, Origin, Pos, RemoteKey, SpaceKey};
pub use lanes::{Lane, LaneState, Want};
pub use life::Life;
pub use links::{Backlog, Cursor, Link};
pub use log::{Mark, Record};
pub use open::FORMAT_VERSION;
pub use operations::{
    Digest, FinishedRow, NUMBER_BITS, NeededEdit, OperationRow, OperationState, Progress, Seq,
};
pub use owners::Owner;
pub use retry::RetryPolicy;
pub use rusqlite;
pub use snapshots::SnapshotRow;
pub use store::Store;
pub use tokens::TokenHash;
pub use usage::RECORD_OVERHEAD;

/// The result of a store call.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;
