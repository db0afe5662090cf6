use std::time::Duration;

use tidesync_doc::TextUnit;
use tidesync_queue::RetryPolicy;
use tidesync_sync::{Settings, operations::MergeRule};

/// A replica's limits and timings. No setting weakens durability.
///
/// ```
/// let config = tidesync::Config { outbox_edits_max: Some(10_000), ..Default::default() };
/// ```
#[derive(Debug, Clone)]
pub struct Config {
    /// When a failed entry is sent again, and how often before it is a dead letter.
    pub retry: RetryPolicy,
    /// When to connect again. Default: from 250 ms up to 30 s.
    pub reconnect: RetryPolicy,
    /// How long a peer may be silent before its connection is dropped. Each side pings at a
    /// third of this, and answers the other's pings. Default: 30 s.
    pub heartbeat_timeout: Duration,
    /// How long connecting and the handshake may take. Default: 10 s.
    pub handshake_timeout: Duration,
    /// The largest edit or payload that is made or accepted. Default: 64 MiB.
    pub change_bytes_max: usize,
    /// With this many edits and operations pending, further ones are refused. Default: no bound.
    pub outbox_edits_max: Option<u64>,
    /// How long a document stays loaded after it was last opened, if no handle holds it.
    /// At most 32 are kept so. Default: 30 s.
    pub keep_loaded: Duration,
    /// What positions in text count, in edits, reads and patches. Default: Unicode code points.
    pub text_unit: TextUnit,
    /// How an unsent create or update takes in a later update of its object.
    pub merge: MergeRule,
    /// How long the outcomes of this replica's operations can be collected. Default: 30 days.
    pub keep_outcomes: Duration,
    /// How long a repeat of an operation that ran here gets the first reply. A later one still
    /// runs nothing. Default: 24 hours.
    pub keep_replies: Duration,
    /// How long a transactional handler's SQL may run. Default: 1 s.
    pub sql_timeout: Duration,
    /// How long an async handler or an executor may take over one operation. Default: 30 s.
    pub operation_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        let settings = Settings::default();
        Self {
            retry: settings.retry,
            reconnect: RetryPolicy {
                base: Duration::from_millis(250),
                cap: Duration::from_secs(30),
                ..settings.retry
            },
            heartbeat_timeout: Duration::from_secs(30),
            handshake_timeout: Duration::from_secs(10),
            change_bytes_max: settings.change_bytes_max,
            outbox_edits_max: None,
            keep_loaded: Duration::from_secs(30),
            text_unit: settings.text_unit,
            merge: settings.merge,
            keep_outcomes: settings.keep_outcomes,
            keep_replies: settings.keep_replies,
            sql_timeout: settings.sql_time,
            operation_timeout: Duration::from_secs(30),
        }
    }
}

impl Config {
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            retry: self.retry,
            change_bytes_max: self.change_bytes_max,
            text_unit: self.text_unit,
            merge: self.merge.clone(),
            keep_outcomes: self.keep_outcomes,
            keep_replies: self.keep_replies,
            sql_time: self.sql_timeout,
            ..Settings::default()
        }
    }
}
