//! One connection's state machine.
//!
//! The dialling side keeps all progress: it pushes its outbox, and pulls the listener's log from
//! a cursor. The listening side remembers nothing once the connection is gone. A peer that
//! is no replica gets a third kind, in either role.

mod dialler;
mod feed;
mod listener;
mod pull;
mod push;
mod stock;

pub(crate) use dialler::Dialler;
pub use dialler::{Dial, Standing};
pub use listener::Listen;
pub(crate) use listener::Listener;
pub(crate) use stock::Stock;
use tidesync_queue::StoreError;

use crate::wire::WireError;

/// How many records one step of a scan reads.
const SCAN_RECORDS: u32 = 512;

#[derive(Debug)]
pub(crate) enum Session {
    Dialler(Box<Dialler>),
    Listener(Box<Listener>),
    Stock(Box<Stock>),
}

/// Why a session ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Peer(#[from] WireError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Away(String),
}

fn out_of_order(what: &'static str) -> Fault {
    WireError::OutOfOrder(what).into()
}
