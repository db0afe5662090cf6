use serde::{Deserialize, Serialize};
use tidesync_doc::{Batch, Budget, DocRef, History, Unsound};
use tidesync_queue::{DocKey, Result, SpaceKey, Store, StoreError};

const SMALL_COST: u64 = 256;

/// A document's bytes as they are in the store. Reading them is quick, and unpacking is not.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stored {
    pub(crate) snapshot: Option<Vec<u8>>,
    pub(crate) records: Vec<Vec<u8>>,
    /// The records' work, with their size counted in.
    cost: u64,
}

/// Whether a store has a document.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Existence {
    /// It never had it, or has forgotten it.
    Absent,
    /// It has it.
    Present,
    /// It knows that it is deleted.
    Deleted,
}

pub(super) fn locate(store: &Store, doc: &DocRef) -> Result<Option<(SpaceKey, DocKey)>> {
    let Some(space) = store.space(doc.space().as_str())? else {
        return Ok(None);
    };
    Ok(store
        .find_document(space, &doc.id().0)?
        .map(|key| (space, key)))
}

impl Stored {
    /// Whether the store has a document.
    pub fn exists(store: &Store, doc: &DocRef) -> Result<bool> {
        Ok(Self::existence(store, doc)? == Existence::Present)
    }

    /// Whether the store has a document, or knows that it is deleted.
    pub fn existence(store: &Store, doc: &DocRef) -> Result<Existence> {
        Ok(
            match locate(store, doc)?
                .map(|(_, key)| store.document(key))
                .transpose()?
            {
                Some(row) if row.is_present() => Existence::Present,
                Some(row) if row.life.is_deleted() => Existence::Deleted,
                _ => Existence::Absent,
            },
        )
    }

    /// Some changes, as a dead letter keeps them.
    pub(crate) fn of_batches(batches: &[Batch]) -> Self {
        let records = batches.iter().map(Batch::pack).collect();
        Self {
            records,
            ..Self::default()
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    /// Reads a dead letter's data.
    pub fn decode(data: &[u8]) -> Result<Self> {
        postcard::from_bytes(data).map_err(|_| StoreError::Damaged)
    }

    /// Why a document has never arrived whole, if that is so.
    pub fn why_unreceived(store: &Store, doc: &DocRef) -> Result<Option<String>> {
        match store.space(doc.space().as_str())? {
            Some(space) => store.why_wanted(space, &doc.id().0),
            None => Ok(None),
        }
    }

    /// Reads a document, if the store has it.
    pub fn find(store: &Store, doc: &DocRef) -> Result<Option<Self>> {
        let read = |(space, key)| Self::read(store, space, key);
        let found = Self::exists(store, doc)?.then(|| locate(store, doc));
        found.transpose()?.flatten().map(read).transpose()
    }

    /// Reads a document's snapshot and the records after it.
    pub fn read(store: &Store, space: SpaceKey, doc: DocKey) -> Result<Self> {
        let snapshot = store.snapshot(doc)?;
        let covers = snapshot.map_or(0, |snapshot| snapshot.covers);
        let tail = store.records_of(space, doc, covers, u32::MAX)?;
        Ok(Self {
            cost: tail
                .iter()
                .map(|record| record.work + record.size / 256)
                .sum(),
            snapshot: snapshot.map(|_| store.snapshot_body(doc)).transpose()?,
            records: (tail.iter().map(|record| store.body(space, record.pos)))
                .collect::<Result<_>>()?,
        })
    }

    /// Whether loading it takes well under a millisecond.
    pub fn is_small(&self) -> bool {
        self.snapshot.is_none() && self.cost <= SMALL_COST
    }

    /// Unpacks the records.
    pub fn unpack(self) -> Result<History, Unsound> {
        let unpack = |packed: Vec<u8>| Batch::unpack(&packed, &mut Budget::unlimited());
        Ok(History {
            snapshot: self.snapshot,
            tail: (self.records.into_iter().map(unpack)).collect::<Result<_, _>>()?,
        })
    }
}
