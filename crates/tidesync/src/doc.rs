use std::{sync::Arc, time::SystemTime};

use serde::{Serialize, de::DeserializeOwned};
use tidesync_doc::{Batch, DocError, DocRef, Document, Editor, Policies, Value, View};

use crate::{
    Error, Origin, Receipt, Replica, Result,
    conflicts::Copier,
    engine::Rider,
    open_doc::{OpenDoc, State},
};

/// An open document. Clones share it, and it stays in memory while any of them lives.
///
/// Closures run on the calling task, with the document locked. They never wait for a peer.
#[derive(Debug, Clone)]
pub struct Doc {
    pub(crate) name: DocRef,
    pub(crate) open: Arc<OpenDoc>,
    pub(crate) replica: Replica,
    pub(crate) policies: Policies,
    pub(crate) copier: Option<Arc<Copier>>,
}

impl Doc {
    /// The document's space, id and name. Any replica opens it by this, or by its text.
    pub fn id(&self) -> &DocRef {
        &self.name
    }

    /// Makes one edit, and waits until it and its outbox entry are on disk.
    ///
    /// If the closure or the write fails, nothing of the edit is kept.
    pub async fn edit(
        &self,
        edit: impl FnOnce(&mut Editor) -> Result<(), DocError>,
    ) -> Result<Receipt> {
        let receipt = self.submit(edit, false, None).await?;
        receipt.saved().await?;
        Ok(receipt)
    }

    /// Reads the value at a JSON Pointer as a `T`, lets `change` alter it, and saves the difference
    /// as one [edit](Self::edit). Keys that `T` does not know are kept.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        change: impl FnOnce(&mut T),
    ) -> Result<Receipt> {
        self.edit(|editor| editor.update(path, change)).await
    }

    /// Makes one edit, which is visible at once, and does not wait for the disk.
    ///
    /// The receipt tells when it is saved. If a write fails, that edit and every one made on top
    /// of it fail, and the document goes back to what is on disk. The next call then returns the
    /// error and makes no edit, since its caller expects a version that is gone.
    pub async fn edit_pipelined(
        &self,
        edit: impl FnOnce(&mut Editor) -> Result<(), DocError>,
    ) -> Result<Receipt> {
        self.submit(edit, true, None).await
    }

    pub(crate) async fn submit(
        &self,
        edit: impl FnOnce(&mut Editor) -> Result<(), DocError>,
        is_pipelined: bool,
        rider: Option<Rider>,
    ) -> Result<Receipt> {
        let make = |document: &mut Document, bytes_max| {
            let ((), batch) = document.edit(bytes_max, |editor| {
                self.policies.govern(editor);
                edit(editor)
            })?;
            Ok(batch)
        };
        self.submit_changes(make, is_pipelined, rider).await
    }

    /// Saves the changes that `make` makes, within the number of bytes that it is given.
    pub(crate) async fn submit_changes(
        &self,
        make: impl FnOnce(&mut Document, usize) -> Result<Batch, DocError>,
        is_pipelined: bool,
        rider: Option<Rider>,
    ) -> Result<Receipt> {
        let shared = &self.replica.shared;
        shared.edits.wait_for_room().await;
        let _place = match self.name.space().is_local() && rider.is_none() {
            true => None,
            false => self.replica.take_place().await?,
        };
        let mut state = self.open.current().await?;
        if let Some(error) = state.unconfirmed.as_ref().and_then(Receipt::failure) {
            state.unconfirmed = None;
            return Err(error);
        }
        // From here on nothing waits, so an edit that is made is also handed to the store.
        self.open.create(&mut state, &shared.edits)?;
        (state.document).set_time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let batch = make(&mut state.document, shared.config.change_bytes_max)?;
        let receipt = self
            .open
            .save(&state, batch, is_pipelined, rider, &shared.edits)?;
        state.unconfirmed = is_pipelined.then(|| receipt.clone());
        self.open.publish(&mut state, Origin::Local);
        Ok(receipt)
    }

    /// Reads the document, as it is with every change that this replica has.
    pub async fn read<T>(&self, read: impl FnOnce(View<'_>) -> Result<T, DocError>) -> Result<T> {
        self.read_locked(&*self.open.current().await?, read)
    }

    pub(crate) fn read_locked<T>(
        &self,
        state: &State,
        read: impl FnOnce(View<'_>) -> Result<T, DocError>,
    ) -> Result<T> {
        let view = state.document.view();
        let view = view.map_err(|error| Error::damaged(&self.name, error))?;
        Ok(read(self.policies.view(view))?)
    }

    /// The value at a JSON Pointer, or `None` if nothing is there. `""` is the whole document.
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.read(|view| view.get(path)).await
    }

    /// The text or string at a JSON Pointer.
    pub async fn text(&self, path: &str) -> Result<String> {
        self.read(|view| view.text(path)).await
    }

    /// The value at a JSON Pointer as a `T`. Where nothing is there, an `Option` reads as `None`.
    pub async fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.read(|view| view.get_as(path)).await
    }

    /// A clone that keeps no task running.
    pub(crate) fn detached(&self) -> Self {
        let copier = None;
        Self {
            copier,
            ..self.clone()
        }
    }
}
