use crate::{DocKey, Result, SpaceKey};

/// What a record takes in the store beside its body.
pub const RECORD_OVERHEAD: u64 = 96;

/// How many bytes things take.
pub trait Usage {
    /// The size of the database, with what is still in its write-ahead log.
    fn file_bytes(&self) -> Result<u64>;

    /// About how much a space takes.
    fn space_bytes(&self, space: SpaceKey) -> Result<u64>;

    /// How much a document takes.
    fn document_bytes(&self, space: SpaceKey, doc: DocKey) -> Result<u64>;
}
