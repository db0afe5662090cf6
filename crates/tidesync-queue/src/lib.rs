//! The store of tidesync: the log, the outbox, the retry policy, dead letters and seen keys.
//!
//! It holds bytes, and knows nothing of documents or sockets. It is in SQLite, unless it is given
//! [`Tables`] that several relays share. Apps use it through the `tidesync` crate.
//!
//! Every write joins one open transaction, and [`Tables::commit`] ends it. So nothing that a
//! method writes is durable when the method returns, and after any error the caller must
//! [roll back](Tables::rollback).

mod blob;
mod dead_letters;
mod error;
mod guest;
mod keys;
mod lanes;
mod life;
mod links;
mod operations;
mod owners;
mod retry;
mod sqlite;
mod store;
mod tables;

pub use blob::{with_checksum, without_checksum};
pub use dead_letters::Letter;
pub use error::StoreError;
pub use guest::Mishap;
pub use keys::{DocKey, Origin, Pos, RemoteKey, SpaceKey};
pub use lanes::{Lane, LaneState, Want};
pub use life::Life;
pub use links::{Backlog, Cursor, Link};
pub use operations::{
    Digest, FinishedRow, NeededEdit, OperationRow, OperationState, Progress, Seq,
};
pub use owners::Owner;
pub use retry::RetryPolicy;
pub use rusqlite;
pub use sqlite::FORMAT_VERSION;
pub use store::Store;
pub use tables::{
    Catalogue, DocumentRow, Log, Mark, NUMBER_BITS, RECORD_OVERHEAD, Record, Run, SeenKeys, Shared,
    SnapshotRow, Snapshots, Tables, TokenHash, Tokens, Usage, split_key,
};

/// The result of a store call.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;
