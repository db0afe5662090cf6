//! The wire protocol of tidesync, and all of a replica's sync logic.
//!
//! A [`Node`] has no sockets, threads, clock or randomness of its own. A driver hands it edits,
//! frames and finished jobs, commits, and carries out its [`Event`]s. The `tidesync` crate drives
//! it with tokio, and the tests drive it in a simulation.

mod connections;
mod delivery;
mod event;
mod ledger;
mod node;
pub mod operations;
pub mod presence;
mod rights;
mod session;
mod settings;
mod timers;
mod upkeep;
pub mod wire;

pub use delivery::{Fate, Ticket};
pub use event::{ConnId, Event};
pub use ledger::{Existence, NotRemoved, Quota, Stored, doc_ref};
pub use node::{Import, Node, Opened, SaveError};
pub use rights::{Access, Level, Rights, Scope};
pub use session::{Dial, Listen, Standing};
pub use settings::{Offer, Review, Reviewer, Settings};
pub use upkeep::{Done, Job, discarded_copy};

/// The name of a remote that is given none.
pub const DEFAULT_REMOTE: &str = "origin";

/// Why a connection is closed whose rights are no longer what they were.
pub const RIGHTS_CHANGED: &str = "the rights have changed: connect again";
