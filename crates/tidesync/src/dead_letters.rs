//! A replica's control of its outbox.

use tidesync_doc::DocRef;
use tidesync_queue::{Letter, StoreError};
use tidesync_sync::{Stored, discarded_copy};
use uuid::Uuid;

use crate::{
    DeadLetter, Entry, Error, Replica, Result, blocking,
    outbox::{self, Export},
};

impl Replica {
    /// The outbox, up to so many entries.
    pub async fn outbox(&self, limit: usize) -> Result<Vec<Entry>> {
        let entries = move |store: &_| outbox::entries(store, limit);
        self.shared.engine.read(entries).await
    }

    /// Every dead letter: those of documents and then those of operations, oldest first.
    pub async fn dead_letters(&self) -> Result<Vec<DeadLetter>> {
        self.shared.engine.read(outbox::dead_letters).await
    }

    /// The dead letters now, and again whenever they change.
    pub fn watch_dead_letters(
        &self,
    ) -> impl futures::Stream<Item = Vec<DeadLetter>> + Send + Unpin + use<> {
        self.watch(|engine| outbox::dead_letters(engine.node.store()))
    }

    /// Puts a dead letter back in the outbox, with all of its attempts. What waits behind it
    /// follows in order.
    pub async fn retry(&self, key: Uuid) -> Result<()> {
        let retry = self.shared.engine.write(move |node| {
            if node.retry_operation(key)? {
                return Ok(());
            }
            for letter in outbox::letters(node.store(), key)?.1 {
                if !node.retry(&letter)? {
                    let reason = "these edits no longer apply: export or discard them";
                    return Err(Error::NeedsAttention(reason.into()));
                }
            }
            Ok(())
        });
        retry.await
    }

    /// A dead letter's data. For a refused entry it is the whole local document, as a file that
    /// `Automerge::load` reads. For edits that were set aside it is their changes, end to end.
    /// For an operation it is the payload.
    pub async fn export(&self, key: Uuid) -> Result<Vec<u8>> {
        let export = (self.shared.engine).read(move |store| Export::read(store, key));
        let export = export.await?;
        blocking(|| export.into_bytes()).await?
    }

    /// Gives up a dead letter and what waits behind it, in one transaction that needs no network.
    ///
    /// The document is rebuilt without those edits, and their receipts fail with
    /// [`Error::Discarded`]. The version that had them is kept as a copy that never syncs, which
    /// this returns. Changes that another peer already holds stay in the document, and are only no
    /// longer offered to the remote; if that is all of them, there is no copy. Nor is there one
    /// of edits that were set aside with an invalid change: [`export`](Self::export) them first.
    ///
    /// Operations that depend on what is discarded become dead letters themselves.
    pub async fn discard(&self, key: Uuid) -> Result<Option<DocRef>> {
        let engine = &self.shared.engine;
        if engine
            .write(move |node| Ok(node.discard_operation(key)?))
            .await?
        {
            return Ok(None);
        }
        let (doc, letters) = engine
            .read(move |store| outbox::letters(store, key))
            .await?;
        let copy = discarded_copy(key, &doc);
        for letter in letters {
            if letter.remote.is_none() {
                // The letter is all that is left of this version.
                match self.export(key).await {
                    Err(Error::Damaged { .. } | Error::Store(StoreError::Damaged)) => {}
                    data => drop(self.import_files(&copy, vec![data?]).await?),
                }
            }
            self.discard_one(&doc, letter).await?;
        }
        let exists =
            move |store: &_| Stored::exists(store, &copy).map(|yes| yes.then(|| copy.clone()));
        engine.read(exists).await
    }

    async fn discard_one(&self, doc: &DocRef, letter: Letter) -> Result<()> {
        let engine = &self.shared.engine;
        let is_left = || {
            let (doc, letter) = (doc.clone(), letter.clone());
            engine.wait(move |engine| match engine.node.is_rebuilding(&doc) {
                true => Ok(None),
                false => Ok(Some(engine.node.store().has_letter(&letter)?)),
            })
        };
        // Another rebuild of the document may remove the letter too.
        if is_left().await? {
            let letter = letter.clone();
            engine.write(move |node| Ok(node.discard(&letter)?)).await?;
        }
        if is_left().await? {
            let cause = self.status().await?.last_error.unwrap_or_default();
            let reason = format!("the dead letter was not discarded: {cause}");
            return Err(Error::NeedsAttention(reason));
        }
        Ok(())
    }
}
