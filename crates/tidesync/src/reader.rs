use std::{collections::BTreeMap, path::Path};

use tidesync_doc::{Batch, Budget, DocError, DocRef, Document, History, Space, View};
use tidesync_queue::{DocumentRow, Store, StoreError};
use tidesync_sync::{Stored, doc_ref};
use uuid::Uuid;

use crate::{
    DeadLetter, Entry, Error, Result, Status,
    location::{self, Purpose},
    outbox::{self, Export},
};

/// A window on a store, which works beside the process that writes to it and creates nothing.
///
/// Its calls block, and each sees one version of the store.
#[derive(Debug)]
pub struct Reader {
    store: Store,
}

/// Something that [`Reader::check`] found wrong.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The document, or `None` if it is the file itself.
    pub doc: Option<DocRef>,
    /// What is wrong.
    pub reason: String,
}

impl Reader {
    /// Opens a store that exists.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let store = location::open(path.as_ref(), Purpose::Read)?.store;
        Ok(Self { store })
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn require_file(&self) -> Result<()> {
        Ok(self.store.require_own("be moved")?)
    }

    fn with<T, E>(&mut self, read: impl FnOnce(&Store) -> Result<T, E>) -> Result<T>
    where
        Error: From<E>,
    {
        Ok(self.store.consistently(|store| read(store))??)
    }

    /// Loads a document and reads it.
    pub fn read<T>(
        &mut self,
        doc: &DocRef,
        read: impl FnOnce(View<'_>) -> Result<T, DocError>,
    ) -> Result<T> {
        let stored = self.with(|store| {
            let stored = Stored::find(store, doc).map_err(|error| Error::reading(doc, error))?;
            match (stored, Stored::why_unreceived(store, doc)?) {
                (Some(stored), None) => Ok(stored),
                _ => Err(Error::absent(store, doc)),
            }
        })?;
        let damaged = |error| Error::damaged(doc, error);
        let document = stored.unpack().and_then(|it| Document::for_reading(&it));
        let document = document.map_err(damaged)?;
        Ok(read(document.view().map_err(damaged)?)?)
    }

    /// The documents of one space, or of all, by name.
    pub fn list(&mut self, space: Option<&Space>) -> Result<Vec<DocRef>> {
        self.with(|store| list(store, space))
    }

    /// The store's counts. It knows nothing of another process's connections, so it never says
    /// that anything is synced.
    pub fn status(&mut self) -> Result<Status> {
        self.with(|store| Status::of_store(store, &BTreeMap::new()))
    }

    /// The outbox, up to so many entries.
    pub fn outbox(&mut self, limit: usize) -> Result<Vec<Entry>> {
        self.with(|store| outbox::entries(store, limit))
    }

    /// Every dead letter, oldest first.
    pub fn dead_letters(&mut self) -> Result<Vec<DeadLetter>> {
        self.with(outbox::dead_letters)
    }

    /// A dead letter's data, as [`Replica::export`](crate::Replica::export) gives it.
    pub fn export(&mut self, key: Uuid) -> Result<Vec<u8>> {
        self.with(|store| Export::read(store, key))?.into_bytes()
    }

    /// Copies the store to a new file, which appears whole or not at all. To restore it, open it.
    pub fn back_up(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.store.back_up(path.as_ref())?)
    }

    /// Verifies the file and every checksum, and proves that each document loads and saves.
    /// `progress` is told how many documents are done, and of how many.
    pub fn check(&mut self, mut progress: impl FnMut(usize, usize)) -> Result<Vec<Problem>> {
        let in_file = self.with(|store| store.integrity_problems());
        let in_file = in_file.unwrap_or_else(|error| vec![error.to_string()]);
        let of_file = |reason| Problem { doc: None, reason };
        let mut problems: Vec<_> = in_file.into_iter().map(of_file).collect();
        let rows = match self.with(|store| store.documents(None)) {
            Err(_) if !problems.is_empty() => Vec::new(),
            other => other?,
        };
        for (done, row) in rows.iter().enumerate() {
            progress(done, rows.len());
            let reason = match self.with(|store| read_all_of(store, row)) {
                Ok(stored) => stored
                    .unpack()
                    .and_then(History::compact)
                    .err()
                    .map(|e| e.to_string()),
                Err(error) => Some(error.to_string()),
            };
            let doc = doc_ref(row).ok();
            problems.extend(reason.map(|reason| Problem { doc, reason }));
        }
        Ok(problems)
    }
}

pub(crate) fn list(store: &Store, space: Option<&Space>) -> Result<Vec<DocRef>, StoreError> {
    let rows = match space.map(|space| store.space(space.as_str())).transpose()? {
        Some(None) => Vec::new(),
        space => store.documents(space.flatten())?,
    };
    rows.iter().map(doc_ref).collect()
}

/// Reads a document, and also the parts of it that loading does not need.
fn read_all_of(store: &Store, row: &DocumentRow) -> Result<Stored, StoreError> {
    let covers = store.snapshot(row.key)?.map(|snapshot| snapshot.covers);
    covers
        .map(|_| store.snapshot_summary(row.key))
        .transpose()?;
    store.set_aside_of(row.key)?;
    for record in store.records_of(row.space, row.key, 0, u32::MAX)? {
        store.summary(row.space, record.pos)?;
        if record.stored_size.is_some() && Some(record.pos) <= covers {
            let body = store.body(row.space, record.pos)?;
            Batch::unpack(&body, &mut Budget::unlimited()).map_err(|_| StoreError::Damaged)?;
        }
    }
    Stored::read(store, row.space, row.key)
}
