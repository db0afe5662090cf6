use tidesync_doc::{DocError, DocRef, NameError};
use tidesync_queue::{Store, StoreError};
use tidesync_sync::{Existence, SaveError, Stored};
use uuid::Uuid;

/// The result of a tidesync call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store could not be opened, read or written. An edit that gets this is not saved.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The edit or read does not fit the document. Nothing of the edit is kept.
    #[error(transparent)]
    Doc(#[from] DocError),
    /// A document or space is badly named.
    #[error(transparent)]
    Name(#[from] NameError),
    /// Neither this replica nor any remote that syncs its space has the document.
    #[error("there is no document {0}")]
    NotFound(DocRef),
    /// The document has been deleted, here or elsewhere.
    #[error("the document {0} was deleted")]
    Deleted(DocRef),
    /// The document cannot be forgotten yet.
    #[error("the document {0} has changes that are not delivered")]
    Undelivered(DocRef),
    /// A remote gave no list of its documents.
    #[error("could not list the remote's documents: {0}")]
    NotListed(String),
    /// The document is not here, and a remote that may have it gave no answer.
    #[error("could not ask for {doc}: {reason}")]
    CouldNotAsk {
        /// The document.
        doc: DocRef,
        /// What is in the way.
        reason: String,
    },
    /// The document exists and cannot be read. Others are not affected.
    #[error("the document {doc} cannot be read: {reason}")]
    Damaged {
        /// The document.
        doc: DocRef,
        /// What is wrong with it.
        reason: String,
    },
    /// The edit was made on top of something that failed or was removed, and is not saved.
    #[error("the edit was not saved, because the document had to be loaded again")]
    NotSaved,
    /// The outbox is at its bound. The edit was not made, or the operation not queued.
    #[error("the outbox is full: {0} edits and operations are pending")]
    OutboxFull(u64),
    /// The edit or operation is in a dead letter or waits behind one. It is still saved.
    #[error("it was not delivered: {0}")]
    Refused(String),
    /// The edit or operation was discarded with a dead letter.
    #[error("it was discarded")]
    Discarded,
    /// The operation cannot be queued as it is.
    #[error("the operation was not queued: {0}")]
    Operation(String),
    /// Another operation was queued under the same key.
    #[error("the key {0} was used before, for another operation")]
    KeyReused(Uuid),
    /// A value cannot be written as JSON or is too large, or a reply is not the JSON that was expected.
    #[error("the payload does not fit: {0}")]
    Payload(String),
    /// The operation has ended with no reply to give.
    #[error("the operation has no reply: {0}")]
    NoReply(&'static str),
    /// The app's own SQL failed, and was undone.
    #[error("the app's SQL failed: {0}")]
    Sql(String),
    /// The remote is a stock server, which has seen the edit and will never confirm more.
    #[error("the remote has seen the edit, and promises nothing about its disk")]
    OnlySeen,
    /// A plain document cannot be merged with this replica's.
    #[error("{doc} was not imported: {reason}")]
    NotImported {
        /// The document.
        doc: DocRef,
        /// What is in the way.
        reason: String,
    },
    /// The edit cannot reach that remote.
    #[error("no such remote syncs the edit's space")]
    NoRoute,
    /// Syncing cannot finish until the app or the remote's operator does something.
    #[error("{0}")]
    NeedsAttention(String),
    /// There is no dead letter with this key.
    #[error("there is no dead letter {0}")]
    NoSuchLetter(Uuid),
    /// A URL, an address or what is to be synced there cannot be used.
    #[error("{0}")]
    Address(String),
    /// A certificate or key cannot be used, or a peer's is not trusted.
    #[error("TLS failed: {0}")]
    Tls(String),
    /// A handler was written for SQLite and the store is PostgreSQL, or the other way round.
    #[error(
        "the handler of {0:?} is for another kind of store: SQLite takes `on`, and PostgreSQL `on_postgres`"
    )]
    WrongStore(String),
    /// The store has no such token.
    #[error("there is no such token")]
    NoSuchToken,
    /// The replica has been closed.
    #[error("the replica is closed")]
    Closed,
}

impl Error {
    pub(crate) fn damaged(doc: &DocRef, reason: impl ToString) -> Self {
        let (doc, reason) = (doc.clone(), reason.to_string());
        Self::Damaged { doc, reason }
    }

    /// Why a document is not in the store, though a remote may have tried to send it.
    pub(crate) fn absent(store: &Store, doc: &DocRef) -> Self {
        match (
            Stored::existence(store, doc),
            Stored::why_unreceived(store, doc),
        ) {
            (Err(error), _) | (_, Err(error)) => error.into(),
            (Ok(Existence::Deleted), _) => Self::Deleted(doc.clone()),
            (_, Ok(Some(reason))) => Self::damaged(doc, reason),
            (_, Ok(None)) => Self::NotFound(doc.clone()),
        }
    }

    /// A store's error while reading one document.
    pub(crate) fn reading(doc: &DocRef, error: StoreError) -> Self {
        match error {
            StoreError::Damaged => Self::damaged(doc, error),
            other => other.into(),
        }
    }
}

impl From<SaveError> for Error {
    fn from(error: SaveError) -> Self {
        match error {
            SaveError::Stale => Self::NotSaved,
            SaveError::Store(error) => error.into(),
        }
    }
}
