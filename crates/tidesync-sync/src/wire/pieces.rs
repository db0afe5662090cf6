//! Cuts frames into WebSocket messages, so that no message is large and a slow link shows signs
//! of life in the middle of a large change.

use bytes::Bytes;

use super::{WireError, frame_bytes_max};

/// The largest WebSocket message of the protocol.
pub const PIECE_BYTES_MAX: usize = 64 << 10;

// The first byte of a piece.
const LAST: u8 = 0;
const MORE: u8 = 1;

/// The sending half of a connection's framing.
#[derive(Debug, Default)]
pub struct Splitter {}

impl Splitter {
    /// The WebSocket messages that carry a frame.
    pub fn split<'a>(&mut self, frame: &'a [u8]) -> impl Iterator<Item = Vec<u8>> + use<'a> {
        let mut parts = frame.chunks(PIECE_BYTES_MAX - 1).peekable();
        std::iter::from_fn(move || {
            let part = parts.next()?;
            let flag = if parts.peek().is_some() { MORE } else { LAST };
            Some([&[flag], part].concat())
        })
    }
}

/// The receiving half of a connection's framing.
#[derive(Debug)]
pub struct Joiner {
    partial: Vec<u8>,
    bytes_max: usize,
}

impl Joiner {
    /// Accepts frames that hold a change of up to this size.
    pub fn new(change_bytes_max: usize) -> Self {
        Self {
            partial: Vec::new(),
            bytes_max: frame_bytes_max(change_bytes_max),
        }
    }

    /// Takes a WebSocket message, and gives the frame if this completes one.
    pub fn join(&mut self, piece: &[u8]) -> Result<Option<Bytes>, WireError> {
        let Some((&flag @ (LAST | MORE), part)) = piece.split_first() else {
            return Err(WireError::Malformed("not a piece of a frame".into()));
        };
        if self.partial.len() + part.len() > self.bytes_max {
            return Err(WireError::TooLarge(self.bytes_max, "bytes"));
        }
        self.partial.extend_from_slice(part);
        Ok((flag == LAST).then(|| std::mem::take(&mut self.partial).into()))
    }
}
