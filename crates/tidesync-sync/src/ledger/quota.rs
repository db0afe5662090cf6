//! How much peers that dial in may store.

use tidesync_doc::{Batch, DocRef, OPS_MAX};
use tidesync_queue::{RECORD_OVERHEAD, Result};

use super::Ledger;

/// Limits on what peers store. An entry that would pass one is refused, with both numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    /// The Automerge operations in one change. A character of text is one. Default: 4,194,304,
    /// which is also the most that works.
    pub change_ops_max: u64,
    /// The operations and changes in a document's history, on which the memory to load it
    /// depends. Default: 16,777,216.
    pub document_ops_max: u64,
    /// What a document takes in the store. Default: 1 GiB.
    pub document_bytes_max: u64,
    /// What a space takes in the store. Default: 16 GiB.
    pub space_bytes_max: u64,
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            change_ops_max: OPS_MAX,
            document_ops_max: 4 * OPS_MAX,
            document_bytes_max: 1 << 30,
            space_bytes_max: 16 << 30,
        }
    }
}

impl Ledger {
    /// Which limit it would pass to store a batch that packs to so many bytes, if any.
    pub(super) fn excess(
        &mut self,
        quota: &Quota,
        doc: &DocRef,
        batch: &Batch,
        bytes: u64,
    ) -> Result<Option<String>> {
        let index = self.index(doc)?.map(|index| &*index);
        let found = index.map(|index| (index.space, index.key, index.bytes_at_most));
        let work = index.map_or(0, |index| index.base_work + index.tail_work);
        let (bytes, mut doc_bytes) = (bytes + RECORD_OVERHEAD, 0);
        // Compaction frees room behind the index's back, so a refusal rests on a fresh count.
        if let Some((space, key, at_most)) = found
            && at_most + bytes > quota.document_bytes_max
        {
            doc_bytes = self.store.document_bytes(space, key)?;
            self.existing_index(doc)?.bytes_at_most = doc_bytes;
        }
        let space = match found {
            Some((space, ..)) => Some(space),
            None => self.store.space(doc.space().as_str())?,
        };
        let space_bytes = space.map_or(Ok(0), |space| self.store.space_bytes(space))?;
        let largest = batch.headers().map(|change| change.ops).max().unwrap_or(0);
        let work = work + batch.ops() + batch.len() as u64;
        let passed = [
            ("a change", largest, "operations", quota.change_ops_max),
            (
                "the document",
                work,
                "operations and changes",
                quota.document_ops_max,
            ),
            (
                "the document",
                doc_bytes + bytes,
                "bytes",
                quota.document_bytes_max,
            ),
            (
                "the space",
                space_bytes + bytes,
                "bytes",
                quota.space_bytes_max,
            ),
        ];
        let passed = passed
            .into_iter()
            .find(|(_, amount, _, limit)| amount > limit);
        Ok(passed.map(|(what, amount, unit, limit)| {
            format!("{what} would have {amount} {unit}, and the receiver's limit is {limit}")
        }))
    }
}
