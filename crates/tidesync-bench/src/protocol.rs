//! What the harness and a driver process say to each other, one JSON value a line.
//!
//! The harness sends a script, which is an array of commands. The driver parses all of it, runs it
//! and answers once, so neither the pipe nor JSON is inside a measured time.

use std::{ops::Range, path::PathBuf};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tidesync_testkit::trace::Patch;

/// Every document holds one text. Commands that name no document act on the current one.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub(crate) enum Command {
    /// Becomes a device whose files are in the folder `store`.
    Open {
        store: PathBuf,
    },
    /// Becomes a relay on a free loopback port. Gives `url`.
    Serve {
        store: PathBuf,
    },
    Connect {
        url: String,
    },
    Disconnect,
    /// Makes a document for each text. Gives `ids`; the last becomes current.
    Create {
        texts: Vec<String>,
    },
    /// Makes a document current, from the store or else from the relay.
    Find {
        id: String,
    },
    /// Fetches these documents from the relay.
    Download {
        ids: Vec<String>,
    },
    /// Edits without waiting for the disk. A `burst` may reach the library in one call.
    Type {
        edits: Vec<Vec<Patch>>,
        burst: bool,
    },
    /// Types and watches for another device's keystrokes. Gives `sent_ms` and `seen_ms`.
    Keystrokes(Keystrokes),
    /// Runs a writer per document, each awaiting `edits` keystrokes in turn. Gives `sent_ms` and,
    /// for when each was saved, `seen_ms`.
    SaveEach {
        ids: Vec<String>,
        edits: usize,
    },
    /// Waits until the text has this many characters.
    AwaitLength {
        chars: usize,
    },
    /// Gives `texts`, with the current document's.
    Read,
    /// Gives `texts`, with those of these documents.
    ReadAll {
        ids: Vec<String>,
    },
    /// Waits until everything that this process holds is in its store.
    Flush,
    /// Waits until the relay has confirmed all of this device's changes and has none to add.
    Sync,
    /// Waits until background work, such as compaction, is over.
    Settle,
    /// Opens connections that join the relay and then stay silent.
    HoldIdle {
        url: String,
        connections: usize,
    },
    /// Queues an operation for each number, without waiting for the disk.
    Order {
        numbers: Range<usize>,
    },
    /// Has a relay take orders, and waits until it has run so many.
    AwaitOrders {
        count: usize,
    },
    /// Gives `texts`, with how many orders have run, and how many of them in their right places.
    CountOrders,
    /// Shuts the store down in good order.
    Close,
}

/// One device's part in a typing session. A keystroke inserts one [`KEY`], so the text's length
/// tells how many have arrived.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Keystrokes {
    /// The length of the text before anyone types.
    pub chars: usize,
    pub position: usize,
    /// When to type, on the clock of [`now_ms`].
    pub due_ms: Vec<f64>,
    /// How many keystrokes to await from others.
    pub expected: usize,
}

pub(crate) const KEY: &str = "x";

/// What a script's commands gave. Fields that none of them sets stay empty.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reply {
    pub error: Option<String>,
    pub elapsed_ms: f64,
    pub url: String,
    pub ids: Vec<String>,
    pub texts: Vec<String>,
    pub sent_ms: Vec<f64>,
    pub seen_ms: Vec<f64>,
}

/// The system's monotonic clock, which all processes share and Node's `hrtime` reads too.
pub(crate) fn now_ms() -> f64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as f64 * 1e3 + now.tv_nsec as f64 / 1e6
}
