use std::sync::Arc;

use futures::{Stream, StreamExt};
use tidesync_doc::{DocError, DocRef, Editor, Patch, Value, View};
use tokio::sync::broadcast::error::RecvError;

use crate::{Error, Receipt, Replica, Result, engine::Rider, open_doc::OpenDoc};

/// An open document. Clones share it, and it stays in memory while any of them lives.
///
/// Closures run on the calling task, with the document locked. They never wait for a peer.
#[derive(Debug, Clone)]
pub struct Doc {
    pub(crate) name: DocRef,
    pub(crate) open: Arc<OpenDoc>,
    pub(crate) replica: Replica,
}

/// News of a document.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// The document changed in these steps.
    Patched {
        /// Who changed it.
        origin: Origin,
        /// The steps, in order.
        patches: Arc<[Patch]>,
    },
    /// Steps were missed, because the listener lagged or the document was loaded again. Read it
    /// afresh.
    Reset,
}

/// Who made a [`Change`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// This replica.
    Local,
    /// Another one.
    Remote,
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
        let ((), batch) = state.document.edit(shared.config.change_bytes_max, edit)?;
        let receipt = self
            .open
            .save(&state, batch, is_pipelined, rider, &shared.edits)?;
        state.unconfirmed = is_pipelined.then(|| receipt.clone());
        self.open.publish(&mut state, Origin::Local);
        Ok(receipt)
    }

    /// Reads the document, as it is with every change that this replica has.
    pub async fn read<T>(&self, read: impl FnOnce(View<'_>) -> Result<T, DocError>) -> Result<T> {
        let state = self.open.current().await?;
        let view = state.document.view();
        Ok(read(
            view.map_err(|error| Error::damaged(&self.name, error))?,
        )?)
    }

    /// The value at a JSON Pointer, or `None` if nothing is there. `""` is the whole document.
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.read(|view| view.get(path)).await
    }

    /// The text or string at a JSON Pointer.
    pub async fn text(&self, path: &str) -> Result<String> {
        self.read(|view| view.text(path)).await
    }

    /// Every change from now on, until the replica stops. A slow listener holds nothing up, and
    /// gets [`Change::Reset`].
    pub fn changes(&self) -> impl Stream<Item = Change> + Send + Unpin + use<> {
        let listener = (self.open.subscribe(), self.open.clone());
        let changes = futures::stream::unfold(listener, |(mut changes, open)| async {
            let change = match changes.recv().await {
                Ok(change) => change,
                Err(RecvError::Lagged(_)) => {
                    // What is still buffered is older than the read that follows a reset.
                    changes = changes.resubscribe();
                    Change::Reset
                }
                Err(RecvError::Closed) => return None,
            };
            Some((change, (changes, open)))
        });
        Box::pin(changes.take_until(self.replica.shared.engine.stopped()))
    }
}
