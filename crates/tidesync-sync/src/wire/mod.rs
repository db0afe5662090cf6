//! What travels on a connection. `docs/protocol.md` describes it.
//!
//! After the [`handshake`], each WebSocket message is a piece of a frame, and a frame is a
//! sequence of [`Message`]s. With a stock peer, each is a [`StockMessage`].

mod entry;
mod ephemeral;
mod frame;
pub mod handshake;
mod message;
mod pieces;
pub(crate) mod stock;

pub(crate) use ephemeral::Ephemeral;
pub use frame::{Frame, FrameWriter};
pub use message::{
    Channel, Content, Entry, LaneSlot, Message, Outcome, Suspect, Unpacked, Verdict,
};
pub use pieces::{Joiner, PIECE_BYTES_MAX, Splitter, piece_flag};
pub use stock::{Route, StockMessage};
use tidesync_doc::FormatError;

/// The most spaces on one connection.
pub const SPACES_MAX: usize = 4096;

/// Why a peer's bytes end its connection.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// The bytes are no message.
    #[error("malformed message: {0}")]
    Malformed(String),
    /// The changes in a message are not well-formed, or are too large.
    #[error("bad changes: {0}")]
    Changes(#[from] FormatError),
    /// A frame passes a limit.
    #[error("a frame is over the limit of {0} {1}")]
    TooLarge(usize, &'static str),
    /// A message makes no sense at this point.
    #[error("message out of order: {0}")]
    OutOfOrder(&'static str),
    /// The peer does not speak this version of the protocol, or turned the connection down.
    #[error("{0}")]
    Handshake(String),
    /// The listener wants a token, or another one.
    #[error("{0}")]
    SignIn(String),
}

/// The most bytes that a frame may have, packed or unpacked, given the largest change.
pub(crate) fn frame_bytes_max(change_bytes_max: usize) -> usize {
    change_bytes_max.saturating_add(8 << 20)
}

/// A peer's words, cut short and safe to put in a log line or a terminal.
pub fn printable(text: &str) -> String {
    let safe = |c: char| if c.is_control() { ' ' } else { c };
    text.chars().take(300).map(safe).collect()
}
