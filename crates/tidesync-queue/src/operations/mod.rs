//! The operations that this replica has queued.

mod finished;
mod needs;
mod queued;

pub use finished::FinishedRow;
pub use needs::NeededEdit;
pub use queued::{OperationRow, OperationState, Progress};

/// An operation's place in the order of queueing. A later run may use it again.
pub type Seq = u64;

/// Stands for what an operation asks, to tell a repeat from another request under its key.
pub type Digest = [u8; 16];
