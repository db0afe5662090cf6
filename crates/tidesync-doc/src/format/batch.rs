use std::ops::Range;

use super::{
    CHANGES_MAX, Clock, FormatError, Hash, MAGIC, OPS_MAX,
    change::{CHANGE_CHUNK, Fields, count_ops},
    reader::{Put, Reader, chunk_hash},
    within,
};

/// Changes of one document, in an order in which they can be applied. Each has been parsed as
/// far as its header and hashed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Batch {
    chunks: Vec<u8>,
    slots: Vec<Slot>,
    ops: u64,
}

/// Where one change lies in the chunks.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Slot {
    hash: Hash,
    chunk: Range<usize>,
    body_start: usize,
    seq: u64,
    ops: u64,
}

/// What is known of a change without walking its operations.
#[derive(Debug, Clone, Copy)]
pub struct Header<'a> {
    /// The change's hash.
    pub hash: &'a Hash,
    /// The changes that it was made on.
    pub deps: &'a [Hash],
    /// Who made it.
    pub actor: &'a [u8],
    /// Its number among its actor's changes, from 1.
    pub seq: u64,
    /// How many operations it has.
    pub ops: u64,
    /// The whole change, as Automerge reads it.
    pub chunk: &'a [u8],
    pub(super) body: &'a [u8],
}

impl Header<'_> {
    /// The counter of the change's first operation.
    pub fn start_op(&self) -> u64 {
        Fields::parse(self.body).map_or(1, |fields| fields.start_op)
    }
}

/// How much memory unpacking may still take. One budget can span many batches.
#[derive(Debug, Clone)]
pub struct Budget {
    limit: u64,
    spent: u64,
}

impl Budget {
    /// A budget of so many bytes.
    pub fn new(bytes: usize) -> Self {
        let limit = bytes as u64;
        Self { limit, spent: 0 }
    }

    /// A budget for data that this replica checked when it stored it.
    pub fn unlimited() -> Self {
        Self::new(usize::MAX)
    }

    /// Takes from the budget, or fails if too little is left.
    pub fn spend(&mut self, bytes: u64) -> Result<(), FormatError> {
        self.spent = self.spent.saturating_add(bytes);
        within(self.spent, self.limit, "bytes")
    }

    /// How much has been taken.
    pub fn spent(&self) -> usize {
        usize::try_from(self.spent).unwrap_or(usize::MAX)
    }
}

impl From<Header<'_>> for Batch {
    fn from(change: Header<'_>) -> Self {
        let slot = Slot {
            hash: *change.hash,
            chunk: 0..change.chunk.len(),
            body_start: change.chunk.len() - change.body.len(),
            seq: change.seq,
            ops: change.ops,
        };
        Self {
            chunks: change.chunk.to_vec(),
            slots: vec![slot],
            ops: change.ops,
        }
    }
}

impl Batch {
    /// Reads uncompressed Automerge changes that stand end to end.
    pub fn from_chunks(chunks: &[u8]) -> Result<Self, FormatError> {
        let mut batch = Self::default();
        batch.push_chunks(chunks)?;
        Ok(batch)
    }

    /// Appends uncompressed Automerge changes that stand end to end.
    pub(crate) fn push_chunks(&mut self, chunks: &[u8]) -> Result<(), FormatError> {
        let mut reader = Reader(chunks);
        while !reader.is_empty() {
            let (checksum, body) = reader.chunk(CHANGE_CHUNK)?;
            if !self.push_body(body)?.0.starts_with(checksum) {
                return Err(FormatError::Checksum);
            }
        }
        Ok(())
    }

    /// Appends a change from its body, and gives its hash and operation count.
    pub(super) fn push_body(&mut self, body: &[u8]) -> Result<(Hash, u64), FormatError> {
        let fields = Fields::parse(body)?;
        let ops = count_ops(&fields.columns)?;
        within(self.ops + ops, OPS_MAX, "operations")?;
        within(self.len() as u64 + 1, CHANGES_MAX as u64, "changes")?;

        let start = self.chunks.len();
        self.chunks.reserve(body.len() + 16);
        self.chunks.extend(MAGIC);
        self.chunks.extend([0, 0, 0, 0, CHANGE_CHUNK]);
        self.chunks.bytes(body);
        let hash = chunk_hash(&self.chunks[start..]);
        self.chunks[start + 4..start + 8].copy_from_slice(&hash[..4]);

        self.ops += ops;
        self.slots.push(Slot {
            hash,
            chunk: start..self.chunks.len(),
            body_start: self.chunks.len() - body.len(),
            seq: fields.seq,
            ops,
        });
        Ok((hash, ops))
    }

    /// Whether `other` can be appended without passing `bytes_max` or a limit of the format.
    /// Anything fits an empty batch.
    pub fn fits(&self, other: &Self, bytes_max: usize) -> bool {
        self.is_empty()
            || (self.size() + other.size() <= bytes_max
                && self.ops + other.ops <= OPS_MAX
                && self.len() + other.len() <= CHANGES_MAX)
    }

    /// Appends a batch that [fits](Self::fits).
    pub fn append(&mut self, other: &Self) {
        let shift = self.chunks.len();
        self.chunks.extend_from_slice(&other.chunks);
        self.ops += other.ops;
        self.slots.extend(other.slots.iter().map(|slot| Slot {
            chunk: slot.chunk.start + shift..slot.chunk.end + shift,
            body_start: slot.body_start + shift,
            ..*slot
        }));
    }

    /// Cuts changes into batches of about `bytes_max`. A larger change stands alone.
    pub fn cut<'a>(
        chunks: impl IntoIterator<Item = &'a [u8]>,
        bytes_max: usize,
    ) -> Result<Vec<Self>, FormatError> {
        let mut batches: Vec<Self> = Vec::new();
        for chunk in chunks {
            Self::from_chunks(chunk)?.add_to(&mut batches, bytes_max);
        }
        Ok(batches)
    }

    /// Appends this to the last of some batches if it fits, and otherwise after it.
    pub(super) fn add_to(self, batches: &mut Vec<Self>, bytes_max: usize) {
        match batches.last_mut() {
            Some(last) if last.fits(&self, bytes_max) => last.append(&self),
            _ => batches.push(self),
        }
    }

    /// The changes, in order.
    pub fn headers(&self) -> impl DoubleEndedIterator<Item = Header<'_>> + ExactSizeIterator {
        self.slots.iter().map(|slot| {
            let body = &self.chunks[slot.body_start..slot.chunk.end];
            // The body parsed when it was pushed, so the defaults are never taken.
            let mut reader = Reader(body);
            Header {
                hash: &slot.hash,
                deps: reader.hashes().unwrap_or_default(),
                actor: reader.bytes().unwrap_or_default(),
                seq: slot.seq,
                ops: slot.ops,
                chunk: &self.chunks[slot.chunk.clone()],
                body,
            }
        })
    }

    /// Each actor's latest sequence number in this batch.
    pub fn clock(&self) -> Clock {
        let mut clock = Clock::default();
        for header in self.headers() {
            clock.raise(header.actor, header.seq);
        }
        clock
    }

    /// The name that the change creating the document gives it, if that change is here.
    pub fn claimed_name(&self) -> Option<&str> {
        self.headers()
            .filter(|header| header.deps.is_empty() && header.ops == 0)
            .filter_map(|header| str::from_utf8(Fields::parse(header.body).ok()?.message).ok())
            .find(|message| !message.is_empty())
    }

    /// The changes end to end, as `Automerge::load_incremental` reads them.
    pub fn chunks(&self) -> &[u8] {
        &self.chunks
    }

    /// How many changes there are.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether there are no changes.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The changes' size in bytes, unpacked.
    pub fn size(&self) -> usize {
        self.chunks.len()
    }

    /// How many operations the changes have in all.
    pub fn ops(&self) -> u64 {
        self.ops
    }
}
