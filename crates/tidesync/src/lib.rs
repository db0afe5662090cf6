#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]

mod changes;
mod config;
mod conflicts;
mod dead_letters;
mod doc;
mod engine;
mod error;
mod gate;
mod import;
mod location;
mod net;
mod open_doc;
mod operations;
mod outbox;
#[cfg(feature = "postgres")]
pub mod postgres;
mod presence;
mod reader;
mod receipt;
mod registry;
mod remote;
mod removal;
mod replica;
mod status;
mod sync_once;
#[cfg(feature = "listen")]
mod tokens;
mod undo;

pub use changes::{Change, Origin, SpaceChange};
pub use config::Config;
pub use doc::Doc;
pub use error::{Error, Result};
pub use import::Imported;
#[cfg(feature = "http")]
pub use net::Http;
#[cfg(feature = "listen")]
pub use net::{Denial, Limits, Listen, Listener, Relay};
pub use net::{Dial, Executor};
pub use operations::{After, Operation, OperationReceipt};
pub use outbox::{DeadLetter, Entry, EntryState, QueuedOperation};
pub use presence::Presence;
pub use reader::{Problem, Reader};
pub use receipt::Receipt;
pub use remote::Remote;
pub use replica::Replica;
pub use status::{Confirmation, Connection, RemoteStatus, Status};
pub use sync_once::{SyncLimits, SyncOutcome};
pub use tidesync_doc::{
    Action, Conflict, Counter, Cursor, DocError, DocId, DocRef, Editor, Expand, JsonPatch, Mark,
    NameError, Patch, Policy, Revision, Space, Text, TextUnit, Value, View, automerge, pointer,
};
pub use tidesync_queue::{RetryPolicy, StoreError, rusqlite};
pub use tidesync_sync::{
    Level, Offer, Quota, Review, Rights, Scope,
    operations::{
        Failure, Finished, Handlers, Kind, MergeRule, Outcome, Payload, Reply, Request, merge_json,
    },
};
#[cfg(feature = "listen")]
pub use tokens::{Token, Tokens};
pub use undo::Undo;
pub use uuid::Uuid;

/// Locks a mutex whose data stays valid even if a holder panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs slow work off the async runtime.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::Closed)
}

/// Compiles the guide's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/documents.md")]
struct Documents;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/conflicts.md")]
struct Conflicts;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/operations.md")]
struct Operations;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/relay.md")]
struct RunningARelay;

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../../../docs/postgres.md")]
struct ManyRelays;
