//! Operations: those that this replica has queued, and the keys of those that have run here.

mod finished;
mod needs;
mod queued;
mod seen;

pub use finished::FinishedRow;
pub use needs::NeededEdit;
pub use queued::{OperationRow, OperationState, Progress};
pub use seen::NUMBER_BITS;

/// An operation's place in the order of queueing. A later run may use it again.
pub type Seq = u64;

/// Stands for what an operation asks, to tell a repeat from another request under its key.
pub type Digest = [u8; 16];

/// Answers that every operation of a flood would otherwise ask the database for again.
#[derive(Debug, Default)]
pub(crate) struct Memo {
    /// The last range that a key was added to.
    range: Option<seen::OpenRange>,
    /// Whether any operation waits for another, if that is known.
    has_needs: Option<bool>,
}
