//! Each compacted document's one snapshot.

use rusqlite::params;
use uuid::Uuid;

use crate::{DocKey, Pos, Result, SpaceKey, Store, blob::Checked};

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

impl Store {
    /// A document's snapshot, if it has one.
    pub fn snapshot(&self, doc: DocKey) -> Result<Option<SnapshotRow>> {
        let sql = "SELECT key, covers, proved, length(body) FROM snapshots WHERE doc = ?";
        self.row(sql, [doc], |row| {
            Ok(SnapshotRow {
                key: row.get(0)?,
                covers: row.get(1)?,
                proved: row.get(2)?,
                size: row.get(3)?,
            })
        })
    }

    /// The summary of a snapshot that must exist.
    pub fn snapshot_summary(&self, doc: DocKey) -> Result<Vec<u8>> {
        self.blob("SELECT summary FROM snapshots WHERE doc = ?", doc.0)
    }

    /// The bytes of a snapshot that must exist.
    pub fn snapshot_body(&self, doc: DocKey) -> Result<Vec<u8>> {
        self.blob("SELECT body FROM snapshots WHERE doc = ?", doc.0)
    }

    /// Replaces a document's snapshot.
    pub fn put_snapshot(
        &mut self,
        (space, doc): (SpaceKey, DocKey),
        row: &SnapshotRow,
        summary: &[u8],
        body: &[u8],
    ) -> Result<()> {
        let replaced = self.snapshot(doc)?.map_or(0, |old| old.size);
        self.count_bytes(space, Checked::size(body), replaced)?;
        let (summary, body) = (Checked(summary), Checked(body));
        let values = params![doc, row.key, row.covers, row.proved, summary, body];
        self.write("REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?, ?)", values)
            .map(drop)
    }
}
