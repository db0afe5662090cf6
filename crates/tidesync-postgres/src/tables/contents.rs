//! What is stored of a document. It is read in one round trip, since whoever wants a part wants all.

use std::collections::BTreeSet;

use tidesync_queue::{
    DocKey, Result, SnapshotRow, Snapshots, SpaceKey, StoreError, Usage, with_checksum,
    without_checksum,
};

use super::log::{read_log_row, select_log};
use crate::{
    Postgres, Transaction,
    cache::{Contents, bytes_of, space_of},
    connection::{count, get, only, sql},
};

/// The two arrays by which a statement names documents, each with its space.
pub(super) fn keys_of(docs: &BTreeSet<DocKey>) -> (Vec<i64>, Vec<i64>) {
    docs.iter().map(|doc| (space_of(*doc).0, doc.0)).unzip()
}

impl Transaction {
    /// Their spaces must be held.
    pub(super) fn load_contents(&mut self, docs: &[DocKey]) -> Result<()> {
        let is_unread = |doc: &DocKey| {
            (self.open.held.get(&space_of(*doc)))
                .is_some_and(|held| !held.contents.contains_key(doc))
        };
        let docs: BTreeSet<_> = docs.iter().copied().filter(is_unread).collect();
        if docs.is_empty() {
            return Ok(());
        }
        let (spaces, keys) = keys_of(&docs);
        let [log, snapshots, set_aside] = self.read([
            select_log!("JOIN unnest($1::bigint[], $2::bigint[]) AS wanted (space, doc) USING (space, doc)"),
            "SELECT doc, key, covers, proved, length(body)::bigint, summary FROM tidesync_store.snapshots
             JOIN unnest($1::bigint[], $2::bigint[]) AS wanted (space, doc) USING (space, doc)",
            "SELECT doc, body FROM tidesync_store.set_aside
             JOIN unnest($1::bigint[], $2::bigint[]) AS wanted (space, doc) USING (space, doc) ORDER BY seq",
        ].map(|select| sql!(select, spaces.clone(), keys.clone())))?;
        for doc in docs {
            self.space(space_of(doc))?
                .1
                .contents
                .insert(doc, Contents::default());
        }
        for row in &log {
            let row = read_log_row(row)?;
            self.contents(row.record.doc)?
                .positions
                .insert(row.record.pos);
            self.space(space_of(row.record.doc))?
                .1
                .log
                .insert(row.record.pos, row);
        }
        for row in &snapshots {
            let snapshot = SnapshotRow {
                key: get(row, 1)?,
                covers: count(row, 2)?,
                proved: get(row, 3)?,
                size: count(row, 4)?,
            };
            self.contents(DocKey(get(row, 0)?))?.snapshot = Some((snapshot, get(row, 5)?));
        }
        for row in &set_aside {
            self.contents(DocKey(get(row, 0)?))?
                .set_aside
                .push(get(row, 1)?);
        }
        Ok(())
    }

    pub(super) fn contents(&mut self, doc: DocKey) -> Result<&mut Contents> {
        self.space(space_of(doc))?;
        self.load_contents(&[doc])?;
        self.space(space_of(doc))?
            .1
            .contents
            .get_mut(&doc)
            .ok_or(StoreError::Damaged)
    }
}

impl Snapshots for Postgres {
    fn snapshot(&self, doc: DocKey) -> Result<Option<SnapshotRow>> {
        Ok(self
            .tx()
            .contents(doc)?
            .snapshot
            .as_ref()
            .map(|(row, _)| *row))
    }

    fn snapshot_summary(&self, doc: DocKey) -> Result<Vec<u8>> {
        let mut tx = self.tx();
        let (_, summary) = tx
            .contents(doc)?
            .snapshot
            .as_ref()
            .ok_or(StoreError::Damaged)?;
        without_checksum(summary)
    }

    fn snapshot_body(&self, doc: DocKey) -> Result<Vec<u8>> {
        let (mut tx, space) = (self.tx(), space_of(doc));
        tx.space(space)?;
        let [rows] = tx.read([sql!(
            "SELECT body FROM tidesync_store.snapshots WHERE space = $1 AND doc = $2",
            space.0,
            doc.0
        )])?;
        without_checksum(get(only(&rows)?, 0)?)
    }

    fn put_snapshot(
        &mut self,
        (space, doc): (SpaceKey, DocKey),
        row: &SnapshotRow,
        summary: &[u8],
        body: &[u8],
    ) -> Result<()> {
        let (mut tx, summary, body) = (self.tx(), with_checksum(summary), with_checksum(body));
        let new = SnapshotRow {
            size: body.len() as u64,
            ..*row
        };
        let old = tx.contents(doc)?.snapshot.replace((new, summary.clone()));
        tx.change_space(space)?.0.bytes +=
            new.size as i64 - old.map_or(0, |(old, _)| old.size as i64);
        tx.write(sql!(
            "INSERT INTO tidesync_store.snapshots VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (space, doc)
             DO UPDATE SET (covers, key, proved, summary, body) = ($3, $4, $5, $6, $7)",
            space.0, doc.0, new.covers as i64, new.key, new.proved, summary, body,
        ))
    }
}

impl Usage for Postgres {
    fn file_bytes(&self) -> Result<u64> {
        let [rows] = self.tx().read([sql!(
            "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
             WHERE relnamespace = 'tidesync_store'::regnamespace AND relkind = 'r'"
        )])?;
        count(only(&rows)?, 0)
    }

    fn space_bytes(&self, space: SpaceKey) -> Result<u64> {
        Ok(self.tx().space(space)?.0.bytes.max(0) as u64)
    }

    fn document_bytes(&self, space: SpaceKey, doc: DocKey) -> Result<u64> {
        let mut tx = self.tx();
        let contents = tx.contents(doc)?;
        let snapshot = contents.snapshot.as_ref().map_or(0, |(row, _)| row.size);
        let set_aside: usize = contents.set_aside.iter().map(Vec::len).sum();
        let records: u64 = tx.space(space)?.1.records_of(doc, 0).map(bytes_of).sum();
        Ok(snapshot + set_aside as u64 + records)
    }
}
