use std::sync::Arc;

use bytes::{Buf, Bytes};
use tidesync_doc::{Batch, Budget, Snapshot};

use super::{Content, Entry, Message, Unpacked, WireError, frame_bytes_max};

const MESSAGES_MAX: usize = 4096;

/// Decoded messages take far more room than their bytes, so these have a limit of their own.
const HEADER_BYTES_MAX: usize = 4 << 20;

const SMALL_BYTES: usize = 16 << 10;
const SMALL_UNPACKED_BYTES: usize = 64 << 10;

/// What a writer fills a frame to, short of the limits above.
const MESSAGES_TARGET: usize = 512;
const BYTES_TARGET: usize = 128 << 10;
const UNPACKED_BYTES_TARGET: u64 = 256 << 10;

/// Messages that arrived together, with their payloads checked.
#[derive(Debug)]
pub struct Frame {
    /// The messages, in order.
    pub messages: Vec<Message>,
    /// About how much memory they hold.
    pub weight: usize,
}

impl Frame {
    /// Parses a frame, and unpacks and hashes its changes. That takes time in proportion to
    /// them, so a driver does it away from the store's thread.
    pub fn decode(bytes: Bytes, change_bytes_max: usize) -> Result<Self, WireError> {
        Self::decode_within(bytes, Budget::new(frame_bytes_max(change_bytes_max)))
    }

    /// Decodes a frame if that takes only microseconds and finds nothing wrong.
    pub fn decode_if_small(bytes: &Bytes) -> Option<Self> {
        let decode = || Self::decode_within(bytes.clone(), Budget::new(SMALL_UNPACKED_BYTES)).ok();
        (bytes.len() <= SMALL_BYTES).then(decode).flatten()
    }

    fn decode_within(mut bytes: Bytes, mut budget: Budget) -> Result<Self, WireError> {
        let mut header_room = HEADER_BYTES_MAX;
        let mut messages = Vec::new();
        let size = bytes.len();
        while !bytes.is_empty() {
            if messages.len() == MESSAGES_MAX {
                return Err(WireError::TooLarge(MESSAGES_MAX, "messages"));
            }
            let window = &bytes[..bytes.len().min(header_room)];
            let ((mut message, payload_size), rest) =
                postcard::take_from_bytes::<(Message, usize)>(window)
                    .map_err(|error| WireError::Malformed(error.to_string()))?;
            let used = window.len() - rest.len();
            header_room -= used;
            bytes.advance(used);
            match message.payload_mut() {
                Some(payload) if payload_size <= bytes.len() => {
                    *payload = bytes.split_to(payload_size)
                }
                _ if payload_size == 0 => {}
                _ => return Err(WireError::Malformed("a payload has a wrong size".into())),
            }
            if let Message::Entry(entry) = &mut message {
                entry.unpacked = unpack(entry, &mut budget)?;
            }
            messages.push(message);
        }
        let weight = size + budget.spent() + messages.capacity() * size_of::<Message>();
        Ok(Self { messages, weight })
    }
}

fn unpack(entry: &Entry, budget: &mut Budget) -> Result<Unpacked, WireError> {
    Ok(match entry.content {
        Content::Changes => Unpacked::Batch(Arc::new(Batch::unpack(&entry.payload, budget)?)),
        Content::Snapshot(_) => Unpacked::Snapshot(Snapshot::inspect(&entry.payload)?),
        Content::Probe(_) | Content::Unavailable(_) => Unpacked::Nothing,
    })
}

/// Gathers messages into frames that stay within a receiver's limits.
#[derive(Debug, Default)]
pub struct FrameWriter {
    full: Vec<Bytes>,
    bytes: Vec<u8>,
    messages: usize,
    unpacked_bytes: u64,
}

impl FrameWriter {
    /// Adds a message.
    pub fn push(&mut self, message: &Message) {
        self.push_sized(message, 0);
    }

    /// Adds a message whose payload unpacks to so many bytes.
    pub(crate) fn push_sized(&mut self, message: &Message, unpacked_bytes: u64) {
        if self.messages >= MESSAGES_TARGET
            || self.bytes.len() >= BYTES_TARGET
            || self.unpacked_bytes >= UNPACKED_BYTES_TARGET
        {
            self.end_frame();
        }
        let payload = message.payload();
        // Neither these types nor a `Vec` can make serialising fail.
        let _ = postcard::to_io(&(message, payload.len()), &mut self.bytes);
        self.bytes.extend_from_slice(payload);
        self.messages += 1;
        self.unpacked_bytes += unpacked_bytes;
    }

    /// How many bytes have gathered.
    pub(crate) fn len(&self) -> u64 {
        (self.full.iter().map(Bytes::len).sum::<usize>() + self.bytes.len()) as u64
    }

    /// Whether a frame's worth has gathered.
    pub(crate) fn has_plenty(&self) -> bool {
        !self.full.is_empty()
    }

    /// All that was added, as frames.
    pub fn take(&mut self) -> Vec<Bytes> {
        self.end_frame();
        std::mem::take(&mut self.full)
    }

    fn end_frame(&mut self) {
        if !self.bytes.is_empty() {
            self.full.push(std::mem::take(&mut self.bytes).into());
        }
        (self.messages, self.unpacked_bytes) = (0, 0);
    }
}
