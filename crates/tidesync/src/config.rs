use std::time::Duration;

use tidesync_queue::RetryPolicy;
use tidesync_sync::Settings;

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
    /// The largest edit that is made or accepted. Default: 64 MiB.
    pub change_bytes_max: usize,
    /// With this many edits pending, further ones are refused. Default: no bound.
    pub outbox_edits_max: Option<u64>,
    /// How long a document stays loaded after it was last opened, if no handle holds it.
    /// At most 32 are kept so. Default: 30 s.
    pub keep_loaded: Duration,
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
        }
    }
}

impl Config {
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            retry: self.retry,
            change_bytes_max: self.change_bytes_max,
            ..Settings::default()
        }
    }
}
