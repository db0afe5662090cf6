//! Cuts frames into WebSocket messages, so that no message is large and a slow link shows signs
//! of life in the middle of a large change.

use bytes::Bytes;
use lz4_flex::block;

use super::{WireError, frame_bytes_max};

/// The largest WebSocket message of the protocol.
pub const PIECE_BYTES_MAX: usize = 64 << 10;

/// One keystroke's frame differs from the last in little but a hash, so a frame up to this size
/// is compressed against the previous such frame.
const SMALL_BYTES_MAX: usize = 512;

// The first byte of a piece.
const LAST: u8 = 0;
const MORE: u8 = 1;
const SMALL: u8 = 2;

/// The first byte of a piece that is not compressed.
pub fn piece_flag(is_last: bool) -> u8 {
    if is_last { LAST } else { MORE }
}

/// The sending half of a connection's framing.
#[derive(Debug, Default)]
pub struct Splitter {
    previous_small: Vec<u8>,
}

impl Splitter {
    /// The WebSocket messages that carry a frame.
    pub fn split<'a>(&mut self, frame: &'a [u8]) -> impl Iterator<Item = Vec<u8>> + use<'a> {
        let small = (frame.len() <= SMALL_BYTES_MAX).then(|| {
            let compressed = block::compress_with_dict(frame, &self.previous_small);
            frame.clone_into(&mut self.previous_small);
            [&[SMALL], &compressed[..]].concat()
        });
        let large = if small.is_some() { &[] } else { frame };
        let mut parts = large.chunks(PIECE_BYTES_MAX - 1).peekable();
        small.into_iter().chain(std::iter::from_fn(move || {
            let part = parts.next()?;
            Some([&[piece_flag(parts.peek().is_none())], part].concat())
        }))
    }
}

/// The receiving half of a connection's framing.
#[derive(Debug)]
pub struct Joiner {
    partial: Vec<u8>,
    previous_small: Bytes,
    bytes_max: usize,
}

impl Joiner {
    /// Accepts frames that hold a change of up to this size.
    pub fn new(change_bytes_max: usize) -> Self {
        Self {
            partial: Vec::new(),
            previous_small: Bytes::new(),
            bytes_max: frame_bytes_max(change_bytes_max),
        }
    }

    /// Takes a WebSocket message, and gives the frame if this completes one.
    pub fn join(&mut self, piece: &[u8]) -> Result<Option<Bytes>, WireError> {
        match piece.split_first() {
            Some((&SMALL, compressed)) if self.partial.is_empty() => {
                let frame =
                    block::decompress_with_dict(compressed, SMALL_BYTES_MAX, &self.previous_small);
                self.previous_small = frame
                    .map_err(|error| WireError::Malformed(error.to_string()))?
                    .into();
                Ok(Some(self.previous_small.clone()))
            }
            Some((&(LAST | MORE), part)) if self.partial.len() + part.len() > self.bytes_max => {
                Err(WireError::TooLarge(self.bytes_max, "bytes"))
            }
            Some((&flag @ (LAST | MORE), part)) => {
                self.partial.extend_from_slice(part);
                Ok((flag == LAST).then(|| std::mem::take(&mut self.partial).into()))
            }
            _ => Err(WireError::Malformed("not a piece of a frame".into())),
        }
    }
}
