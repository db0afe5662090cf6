use serde::{Deserialize, Serialize};
use tidesync_doc::{Batch, Clock, Hash, Snapshot};
use tidesync_queue::{Result, StoreError};

/// The first eight bytes of a hash: enough to recognise it, in a quarter of the memory.
pub(crate) fn fingerprint(hash: &Hash) -> u64 {
    hash.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// What is kept beside a record or a snapshot, so that the next changes can be checked without
/// unpacking it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// The latest sequence number of each actor in it.
    pub(crate) clock: Clock,
    /// The changes that later ones are likely to depend on.
    pub(crate) tips: Vec<u64>,
}

impl Summary {
    /// The tips of a batch are each actor's last change.
    pub(crate) fn of(batch: &Batch) -> Self {
        let mut summary = Self::default();
        // The order is not enough to go by: a merged batch may hold a change twice.
        for header in batch.headers().rev() {
            if summary.clock.get(header.actor) < header.seq {
                summary.clock.raise(header.actor, header.seq);
                summary.tips.push(fingerprint(header.hash));
            }
        }
        summary
    }

    pub(crate) fn of_snapshot(snapshot: &Snapshot) -> Self {
        Self {
            clock: snapshot.clock.clone(),
            tips: snapshot.heads.iter().map(fingerprint).collect(),
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    pub(crate) fn decode(bytes: Result<Vec<u8>>) -> Result<Self> {
        postcard::from_bytes(&bytes?).map_err(|_| StoreError::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use tidesync_doc::{Document, History};

    use super::*;

    #[test]
    fn a_repeated_change_does_not_hide_a_later_one() {
        let mut document = Document::default();
        document.load(&History::default(), [1; 16]).unwrap();
        let edits = [1, 2].map(|n| document.edit(999, |d| d.put("/n", n)).unwrap().1);
        let mut batch = Batch::default();
        [0, 1, 0]
            .iter()
            .for_each(|index| batch.append(&edits[*index]));
        assert_eq!(Summary::of(&batch).clock.get(&[1; 16]), 2);
    }
}
