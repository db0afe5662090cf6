//! Deleting documents everywhere, and forgetting them here.

use std::fmt::Display;

use tidesync_doc::DocRef;
use tidesync_sync::NotRemoved;

use crate::{Doc, Error, Receipt, Replica, Result};

impl Replica {
    /// Deletes a document here, and on every replica that this reaches. It needs no network, and
    /// the receipt tells when the deletion is delivered.
    ///
    /// This replica's undelivered edits of it are never sent. On another replica, such edits
    /// become a dead letter. Opening the name gives [`Error::Deleted`] until it is
    /// [created again](Self::recreate).
    pub async fn delete(&self, doc: impl Display) -> Result<Receipt> {
        let (doc, engine): (DocRef, _) = (doc.to_string().parse()?, &self.shared.engine);
        let deleted = engine.write(move |node| node.delete(&doc)?.map_err(|why| explain(why, doc)));
        let (ticket, (receipt, saving)) = (deleted.await?, Receipt::new(engine.clone()));
        saving.settle(Ok(ticket));
        Ok(receipt)
    }

    /// Like [`doc`](Self::doc), but a deleted document starts again, empty, as a new generation.
    /// Nothing of an earlier generation ever joins it.
    pub async fn recreate(&self, doc: impl Display) -> Result<Doc> {
        let doc: DocRef = doc.to_string().parse()?;
        match self.doc(&doc).await {
            Err(Error::Deleted(_)) => {}
            other => return other,
        }
        let name = doc.clone();
        (self.shared.engine)
            .write(move |node| Ok(node.recreate(&name)?))
            .await?;
        self.doc(doc).await
    }

    /// Removes a document from this store alone, and stops taking remotes' changes to it. It
    /// comes back when it is [found](Self::find) or [opened](Self::doc), or a peer sends it here.
    ///
    /// It fails with [`Error::Undelivered`] if that would lose anything.
    pub async fn forget(&self, doc: impl Display) -> Result<()> {
        let doc: DocRef = doc.to_string().parse()?;
        (self.shared.engine)
            .write(move |node| node.forget(&doc)?.map_err(|why| explain(why, doc)))
            .await
    }
}

fn explain(why: NotRemoved, doc: DocRef) -> Error {
    match why {
        NotRemoved::Absent => Error::NotFound(doc),
        NotRemoved::Deleted => Error::Deleted(doc),
        NotRemoved::Owed => Error::Undelivered(doc),
    }
}
