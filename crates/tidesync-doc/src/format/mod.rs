//! Automerge's changes and snapshots as bytes: read, checked and packed with no document loaded.

mod batch;
mod change;
mod chunks;
mod clock;
mod column;
mod graph;
mod order;
mod pack;
mod reader;
mod snapshot;
mod sync_message;
mod targets;

pub use batch::{Batch, Budget, Header};
pub use chunks::Chunks;
pub use clock::{Actor, Clock};
pub use graph::{Beyond, Graph};
pub use order::Ordered;
pub use snapshot::Snapshot;
pub use sync_message::{Filter, SyncMessage};
pub(crate) use targets::Targets;

/// The SHA-256 hash that names a change.
pub type Hash = [u8; 32];

/// The most Automerge operations in one change or batch. A character of text is one.
pub const OPS_MAX: u64 = 1 << 22;

/// The most changes in one batch.
pub const CHANGES_MAX: usize = 1 << 16;

const MAGIC: [u8; 4] = [0x85, 0x6f, 0x4a, 0x83];

/// Why bytes were not accepted as changes or as a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The bytes stop in the middle of something.
    #[error("the data ends too early")]
    Truncated,
    /// The content does not match its checksum.
    #[error("the checksum does not match")]
    Checksum,
    /// The structure is wrong.
    #[error("the data is malformed: {0}")]
    Malformed(&'static str),
    /// The data would expand past a limit.
    #[error("the data holds more than {limit} {unit}")]
    TooLarge {
        /// The limit that it passes.
        limit: u64,
        /// What the limit counts.
        unit: &'static str,
    },
}

fn within(amount: u64, limit: u64, unit: &'static str) -> Result<(), FormatError> {
    if amount > limit {
        return Err(FormatError::TooLarge { limit, unit });
    }
    Ok(())
}
