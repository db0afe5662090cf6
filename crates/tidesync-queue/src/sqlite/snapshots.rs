use rusqlite::params;

use super::Sqlite;
use crate::{DocKey, Result, SnapshotRow, Snapshots, SpaceKey, blob::Checked};

impl Snapshots for Sqlite {
    fn snapshot(&self, doc: DocKey) -> Result<Option<SnapshotRow>> {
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

    fn snapshot_summary(&self, doc: DocKey) -> Result<Vec<u8>> {
        self.blob("SELECT summary FROM snapshots WHERE doc = ?", doc.0)
    }

    fn snapshot_body(&self, doc: DocKey) -> Result<Vec<u8>> {
        self.blob("SELECT body FROM snapshots WHERE doc = ?", doc.0)
    }

    fn put_snapshot(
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
