use std::{sync::Arc, time::Duration};

use tidesync_doc::{DocRef, TextUnit};
use tidesync_queue::RetryPolicy;
use uuid::Uuid;

use crate::operations::MergeRule;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The limits and timings of a [`Node`](crate::Node).
#[derive(Debug, Clone)]
pub struct Settings {
    /// When a failed entry is sent again.
    pub retry: RetryPolicy,
    /// The largest edit that is made or accepted.
    pub change_bytes_max: usize,
    /// What batches are cut to, unpacked. A larger edit is a batch of its own.
    pub batch_bytes: usize,
    /// How much work a document's log must hold before compacting it pays.
    pub compact_work_min: u64,
    /// How many small records a document gathers before they are merged.
    pub fold_records: u32,
    /// How many documents' indexes stay in memory.
    pub indexes_max: usize,
    /// What positions in text count in handlers' edits.
    pub text_unit: TextUnit,
    /// How two unsent operations on one object become one.
    pub merge: MergeRule,
    /// How long a repeated operation gets its first reply.
    pub keep_replies: Duration,
    /// How long the outcomes of this replica's operations can be collected.
    pub keep_outcomes: Duration,
    /// How long one handler's SQL may run.
    pub sql_time: Duration,
    /// How long handlers may run one after another before other work gets a turn.
    pub round_time: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retry: RetryPolicy::default(),
            change_bytes_max: 64 << 20,
            batch_bytes: 512 << 10,
            compact_work_min: 512,
            fold_records: 256,
            indexes_max: 2048,
            text_unit: TextUnit::default(),
            merge: MergeRule::default(),
            keep_replies: DAY,
            keep_outcomes: 30 * DAY,
            sql_time: Duration::from_secs(1),
            round_time: Duration::from_millis(5),
        }
    }
}

/// New changes, or a deletion, that a peer offers to a listener.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Offer<'a> {
    /// The document that they change.
    pub doc: &'a DocRef,
    /// The entry's idempotency key, which is the same each time it is sent.
    pub key: Uuid,
    /// Their size in bytes, unpacked.
    pub size: usize,
    /// How many of the entry's changes are new here.
    pub changes: usize,
    /// Whether it deletes the document. It then has no changes.
    pub deletes: bool,
}

/// A listener's answer to an [`Offer`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Review {
    /// Store it.
    Accept,
    /// Fail for now, which uses one of the sender's attempts.
    Retry {
        /// What the sender's app is told.
        reason: String,
        /// The least time that the sender should wait.
        after: Option<Duration>,
    },
    /// Fail for good, with this reason. The sender keeps a dead letter.
    Refuse(String),
}

/// Decides on offers. It runs on the store's thread, so it must not block.
pub type Reviewer = Arc<dyn Fn(&Offer<'_>) -> Review + Send + Sync>;
