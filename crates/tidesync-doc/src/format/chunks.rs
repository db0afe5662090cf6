//! The bytes that other Automerge software writes and sends: chunks of any type, end to end.

use std::panic::catch_unwind;

use super::{
    Batch, Budget, FormatError, MAGIC, Snapshot,
    change::{CHANGE_CHUNK, layout},
    column,
    reader::{Reader, chunk_hash, inflate},
    snapshot::DOCUMENT_CHUNK,
};

const DEFLATED_CHANGE_CHUNK: u8 = 2;
const BUNDLE_CHUNK: u8 = 3;

/// What changes are gathered to, until they are put in order and cut anew.
const BATCH_BYTES: usize = 512 << 10;

/// What one chunk of a file may inflate to.
const INFLATED_BYTES_MAX: usize = 256 << 20;

/// Chunks whose checksums are right. Nothing is known of their order.
#[derive(Debug, Clone, Default)]
pub struct Chunks {
    /// Whole documents that are not empty, each with what it holds.
    pub snapshots: Vec<(Vec<u8>, Snapshot)>,
    /// Changes, uncompressed.
    pub changes: Vec<Batch>,
}

impl Chunks {
    /// Adds the chunks that a peer sent. Each whole document may take long to inspect, so only
    /// one is accepted. Bundles are not, since only unpacking them tells their size.
    pub(super) fn push_sent(
        &mut self,
        sent: &[u8],
        budget: &mut Budget,
    ) -> Result<(), FormatError> {
        let mut reader = Reader(sent);
        let mut documents = self.snapshots.len();
        while !reader.is_empty() {
            let chunk = Chunk::read(&mut reader)?;
            documents += usize::from(chunk.kind == DOCUMENT_CHUNK);
            super::within(documents as u64, 1, "whole document")?;
            self.push(&chunk, budget)?;
        }
        Ok(())
    }

    /// Every sound chunk of a file, and what is wrong with the first that is not.
    pub fn of_file(file: &[u8]) -> (Self, Option<FormatError>) {
        let mut chunks = Self::default();
        let mut damage = file.is_empty().then_some(FormatError::Truncated);
        let mut rest = file;
        while !rest.is_empty() {
            let mut reader = Reader(rest);
            let pushed = Chunk::read(&mut reader).and_then(|chunk| match chunk.kind {
                BUNDLE_CHUNK => chunks.push_bundle(&chunk),
                _ => chunks.push(&chunk, &mut Budget::new(INFLATED_BYTES_MAX)),
            });
            rest = match pushed {
                Ok(()) => reader.0,
                Err(error) => {
                    damage.get_or_insert(error);
                    // The damage may be in the chunk's length, so that cannot be trusted.
                    let next = rest[1..].windows(4).position(|bytes| bytes == MAGIC);
                    next.map_or(&[], |next| &rest[1 + next..])
                }
            };
        }
        (chunks, damage)
    }

    fn push(&mut self, chunk: &Chunk<'_>, budget: &mut Budget) -> Result<(), FormatError> {
        match chunk.kind {
            DOCUMENT_CHUNK => {
                let snapshot = Snapshot::inspect(chunk.whole)?;
                if snapshot.clock.changes() > 0 {
                    self.snapshots.push((chunk.whole.to_vec(), snapshot));
                }
                Ok(())
            }
            CHANGE_CHUNK => {
                budget.spend(chunk.body.len() as u64)?;
                self.push_change(chunk.checksum, chunk.body)
            }
            DEFLATED_CHANGE_CHUNK => {
                self.push_change(chunk.checksum, &inflate(chunk.body, budget)?)
            }
            _ => Err(FormatError::Malformed("a chunk of an unknown type")),
        }
    }

    fn push_change(&mut self, checksum: &[u8], body: &[u8]) -> Result<(), FormatError> {
        let mut change = Batch::default();
        if !change.push_body(body)?.0.starts_with(checksum) {
            return Err(FormatError::Checksum);
        }
        change.add_to(&mut self.changes, BATCH_BYTES);
        Ok(())
    }

    fn push_bundle(&mut self, chunk: &Chunk<'_>) -> Result<(), FormatError> {
        let bundle = chunk.whole;
        if !chunk_hash(bundle).starts_with(chunk.checksum) {
            return Err(FormatError::Checksum);
        }
        check_bundle(chunk.body)?;
        let unbundle = || automerge::Bundle::try_from(bundle).ok()?.to_changes().ok();
        let changes = catch_unwind(unbundle).ok().flatten();
        let changes = changes.ok_or(FormatError::Malformed("a bundle does not unpack"))?;
        let chunks = changes.iter().map(automerge::Change::raw_bytes);
        self.changes.extend(Batch::cut(chunks, BATCH_BYTES)?);
        Ok(())
    }

    /// The size of all of it in bytes.
    pub fn size(&self) -> usize {
        let snapshots = self.snapshots.iter().map(|(saved, _)| saved.len());
        snapshots.chain(self.changes.iter().map(Batch::size)).sum()
    }
}

/// A bundle is its dependencies, its actors, the columns of its changes and those of their operations.
fn check_bundle(body: &[u8]) -> Result<(), FormatError> {
    let (mut reader, mut budget) = (Reader(body), Budget::new(INFLATED_BYTES_MAX));
    reader.hashes()?;
    for _actor in 0..reader.unsigned()? {
        reader.actor()?;
    }
    for _table in 0..2 {
        for place in layout(&mut reader)? {
            column::read(&mut reader, place, &mut budget)?;
        }
    }
    Ok(())
}

struct Chunk<'a> {
    kind: u8,
    checksum: &'a [u8],
    body: &'a [u8],
    whole: &'a [u8],
}

impl<'a> Chunk<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, FormatError> {
        let before = reader.0;
        let kind = *before.get(8).ok_or(FormatError::Truncated)?;
        let (checksum, body) = reader.chunk(kind)?;
        Ok(Self {
            kind,
            checksum,
            body,
            whole: &before[..before.len() - reader.0.len()],
        })
    }
}
