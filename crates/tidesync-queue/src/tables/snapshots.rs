use uuid::Uuid;

use crate::{DocKey, Pos, Result, SpaceKey};

/// What is known of a snapshot without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SnapshotRow {
    /// The idempotency key under which it is sent.
    pub key: Uuid,
    /// It holds every record of its document up to this position.
    pub covers: Pos,
    /// Whether this replica has seen it load. Until then it replaces no record.
    pub proved: bool,
    /// Its size in bytes.
    pub size: u64,
}

/// Each compacted document's one snapshot.
pub trait Snapshots {
    /// A document's snapshot, if it has one.
    fn snapshot(&self, doc: DocKey) -> Result<Option<SnapshotRow>>;

    /// The summary of a snapshot that must exist.
    fn snapshot_summary(&self, doc: DocKey) -> Result<Vec<u8>>;

    /// The bytes of a snapshot that must exist.
    fn snapshot_body(&self, doc: DocKey) -> Result<Vec<u8>>;

    /// Replaces a document's snapshot.
    fn put_snapshot(
        &mut self,
        place: (SpaceKey, DocKey),
        row: &SnapshotRow,
        summary: &[u8],
        body: &[u8],
    ) -> Result<()>;
}
