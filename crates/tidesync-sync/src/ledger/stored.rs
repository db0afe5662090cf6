use tidesync_doc::{Batch, Budget, DocRef, History, Unsound};
use tidesync_queue::{DocKey, Result, SpaceKey, Store};

const SMALL_COST: u64 = 256;

/// A document's bytes as they are in the store. Reading them is quick, and unpacking is not.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    pub(crate) snapshot: Option<Vec<u8>>,
    pub(crate) records: Vec<Vec<u8>>,
    /// The records' work, with their size counted in.
    cost: u64,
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
        Ok(locate(store, doc)?.is_some())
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
        locate(store, doc)?.map(read).transpose()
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
