//! What a relay needs of its database, whether that is SQLite or one that relays share.

mod catalogue;
mod log;
mod seen;
mod shared;
mod snapshots;
mod tokens;
mod usage;

use std::{fmt::Debug, path::Path};

pub use catalogue::{Catalogue, DocumentRow};
pub use log::{Log, Mark, Record};
pub use seen::{NUMBER_BITS, Run, SeenKeys, split_key};
pub use shared::Shared;
pub use snapshots::{SnapshotRow, Snapshots};
pub use tokens::{TokenHash, Tokens};
pub use usage::{RECORD_OVERHEAD, Usage};

use crate::Result;

/// Documents, tokens and keys, under one open transaction.
pub trait Tables: Catalogue + Log + SeenKeys + Snapshots + Tokens + Usage + Debug + Send {
    /// Whether anything has been written since the last commit.
    fn is_writing(&self) -> bool;

    /// Flushes all that was written since the last commit. After an error the writes may or may
    /// not be found when the store is next opened, but never in part.
    fn commit(&mut self) -> Result<()>;

    /// Undoes all that was written since the last commit.
    fn rollback(&mut self);

    /// Gives free pages and the write-ahead log's room back to the file system.
    fn shrink(&mut self) -> Result<()>;

    /// What the database's own check finds wrong.
    fn integrity_problems(&self) -> Result<Vec<String>>;

    /// Copies one version of the store to a new file, beside any writer. The file appears whole or
    /// not at all.
    fn back_up(&self, path: &Path) -> Result<()>;
}
