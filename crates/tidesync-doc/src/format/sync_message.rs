//! A message of Automerge's own sync protocol. It is read here, with limits that Automerge's
//! parser lacks, and written by Automerge.

use automerge::{
    ChangeHash,
    sync::{self, BloomFilter, MessageFlags, MessageVersion},
};

use super::{Budget, Chunks, FormatError, Hash, reader::Reader, within};

const VERSIONS: [u8; 2] = [0x42, 0x43];

/// Marks the byte of the flags section that holds flags.
const FLAGS_MARKER: u8 = 0x80;

const HASHES_MAX: u64 = 1 << 16;

// Automerge writes 10 bits an entry and 7 probes. Its arithmetic overflows far above these.
const FILTER_ENTRIES_MAX: u64 = 1 << 24;
const FILTER_BITS_MAX: u64 = 32;
const FILTER_PROBES_MAX: u64 = 32;

/// What one side says of its copy of a document.
#[derive(Debug, Clone, Default)]
pub struct SyncMessage {
    /// The sender's heads.
    pub heads: Vec<Hash>,
    /// Changes that the sender knows it lacks.
    pub need: Vec<Hash>,
    /// A version that the sender has and takes the receiver to have.
    pub last_sync: Vec<Hash>,
    /// The sender's changes beyond that version.
    pub filter: Filter,
    /// Whether the sender takes a whole document in place of many changes.
    pub takes_whole: bool,
    /// Whether the sender ignores changes.
    pub is_read_only: bool,
    /// Whether the sender has dropped changes that it was sent.
    pub is_reset: bool,
}

/// A Bloom filter of changes, which errs once in a hundred times.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    bloom: BloomFilter,
    entries: u64,
    /// In bytes, if it was received.
    size: usize,
}

impl Filter {
    pub(super) fn of(hashes: impl ExactSizeIterator<Item = Hash>) -> Self {
        Self {
            entries: hashes.len() as u64,
            size: 0,
            bloom: BloomFilter::from_hashes(hashes.map(ChangeHash)),
        }
    }

    /// Automerge divides by a filter's size, and allocates by its number of probes.
    fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        const BAD: FormatError = FormatError::Malformed("a bad Bloom filter");
        let mut reader = Reader(bytes);
        if reader.is_empty() {
            return Ok(Self::default());
        }
        let (entries, bits, probes) = (reader.unsigned()?, reader.unsigned()?, reader.unsigned()?);
        within(entries, FILTER_ENTRIES_MAX, "entries in a Bloom filter")?;
        if !(1..=FILTER_BITS_MAX).contains(&bits) || probes > FILTER_PROBES_MAX {
            return Err(BAD);
        }
        let bloom = BloomFilter::try_from(bytes).map_err(|_| BAD)?;
        Ok(Self {
            bloom,
            entries,
            size: bytes.len(),
        })
    }

    /// How many changes were put in it.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    pub(super) fn may_hold(&self, hash: &Hash) -> bool {
        self.bloom.contains_hash(&ChangeHash(*hash))
    }
}

fn hashes(reader: &mut Reader<'_>) -> Result<Vec<Hash>, FormatError> {
    let hashes = reader.hashes()?;
    within(hashes.len() as u64, HASHES_MAX, "hashes in a list")?;
    Ok(hashes.to_vec())
}

impl SyncMessage {
    /// Reads a message, and the changes that it carries.
    pub fn decode(bytes: &[u8], budget: &mut Budget) -> Result<(Self, Chunks), FormatError> {
        let mut reader = Reader(bytes);
        if !VERSIONS.contains(&reader.take(1)?[0]) {
            return Err(FormatError::Malformed("not an Automerge sync message"));
        }
        let mut message = Self {
            heads: hashes(&mut reader)?,
            need: hashes(&mut reader)?,
            ..Self::default()
        };
        // The format allows many of these, and Automerge writes one. Any one of them is true.
        for _ in 0..reader.unsigned()? {
            message.last_sync = hashes(&mut reader)?;
            message.filter = Filter::decode(reader.bytes()?)?;
        }
        let mut chunks = Chunks::default();
        for _ in 0..reader.unsigned()? {
            chunks.push_sent(reader.bytes()?, budget)?;
        }
        if !reader.is_empty() {
            let marked = reader.bytes()?.iter().filter(|b| *b & FLAGS_MARKER != 0);
            let flags = marked.fold(0, |all, flags| all | flags);
            message.takes_whole = true;
            message.is_read_only = flags & MessageFlags::READ_ONLY != 0;
            message.is_reset = flags & MessageFlags::SYNC_RESET != 0;
        }
        Ok((message, chunks))
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let hashes = self.heads.len() + self.need.len() + self.last_sync.len();
        hashes * size_of::<Hash>() + self.filter.size
    }

    /// Writes the message, with chunks to carry.
    pub fn encode(self, chunks: Vec<Vec<u8>>) -> Vec<u8> {
        let sorted = |mut hashes: Vec<Hash>| {
            hashes.sort_unstable();
            hashes.dedup();
            hashes.into_iter().map(ChangeHash).collect()
        };
        let mut flags = MessageFlags::new();
        flags.set(u8::from(self.is_read_only) * MessageFlags::READ_ONLY);
        flags.set(u8::from(self.is_reset) * MessageFlags::SYNC_RESET);
        let message = sync::Message {
            heads: sorted(self.heads),
            need: sorted(self.need),
            have: vec![sync::Have {
                last_sync: sorted(self.last_sync),
                bloom: self.filter.bloom,
            }],
            changes: chunks.into(),
            // Having the section at all invites whole documents.
            flags: (self.takes_whole || flags != MessageFlags::new()).then_some(flags),
            version: MessageVersion::V1,
        };
        message.encode()
    }
}
