use std::collections::BTreeSet;

use tidesync_queue::{
    Catalogue, DocKey, DocumentRow, Life, Log, Result, SpaceKey, StoreError, with_checksum,
    without_checksum,
};
use tokio_postgres::Row;

use super::contents::keys_of;
use crate::{
    Postgres, Transaction,
    cache::{Contents, Space, doc_key, space_of},
    connection::{Statement, count, fixed, get, only, sql},
};

macro_rules! select_documents {
    ($rest:literal) => {
        concat!(
            "SELECT doc, space, s.name, id, d.name, suspects, life, forgotten
             FROM tidesync_store.documents d JOIN tidesync_store.spaces s USING (space) ",
            $rest
        )
    };
}

fn read_document(row: &Row) -> Result<DocumentRow> {
    Ok(DocumentRow {
        key: DocKey(get(row, 0)?),
        space: SpaceKey(get(row, 1)?),
        space_name: get(row, 2)?,
        id: fixed(row, 3)?,
        name: get(row, 4)?,
        suspects: get::<Option<_>>(row, 5)?.unwrap_or_default(),
        life: Life(count(row, 6)? as u32),
        is_forgotten: get(row, 7)?,
    })
}

impl Transaction {
    fn list_documents(&mut self, select: Statement) -> Result<Vec<DocumentRow>> {
        let [rows] = self.read([select])?;
        rows.iter().map(read_document).collect()
    }

    fn remember(&mut self, row: DocumentRow) -> Result<()> {
        let revision = self.space(row.space)?.0.revision;
        self.cache.remember(revision, row);
        Ok(())
    }

    fn known_document(&mut self, doc: DocKey) -> Option<&DocumentRow> {
        let current = self.cache.spaces.peek(&space_of(doc))?.revision;
        let (revision, row) = self.cache.documents.get(&doc)?;
        (*revision == current).then_some(row)
    }

    /// Their spaces must be held.
    pub(super) fn load_documents(&mut self, docs: &[DocKey]) -> Result<()> {
        let unknown: BTreeSet<_> = docs
            .iter()
            .copied()
            .filter(|doc| self.known_document(*doc).is_none())
            .collect();
        if unknown.is_empty() {
            return Ok(());
        }
        let (spaces, keys) = keys_of(&unknown);
        let select = select_documents!(
            "JOIN unnest($1::bigint[], $2::bigint[]) AS wanted (space, doc) USING (space, doc)"
        );
        let rows = self.list_documents(sql!(select, spaces, keys))?;
        rows.into_iter().try_for_each(|row| self.remember(row))
    }

    /// Those of the documents that exist. Their spaces must be held.
    pub(super) fn find_documents(&mut self, ids: &[(SpaceKey, [u8; 16])]) -> Result<Vec<DocKey>> {
        let (mut found, mut unknown) = (Vec::new(), BTreeSet::new());
        for &(space, id) in ids {
            match self.cache.ids.get(&(space, id)) {
                Some(doc) => found.push(*doc),
                None => unknown
                    .extend((!self.space(space)?.1.absent.contains(&id)).then_some((space, id))),
            }
        }
        if !unknown.is_empty() {
            let (spaces, ids): (Vec<_>, Vec<_>) = unknown
                .iter()
                .map(|(space, id)| (space.0, id.to_vec()))
                .unzip();
            let select = select_documents!(
                "JOIN unnest($1::bigint[], $2::bytea[]) AS wanted (space, id) USING (space, id)"
            );
            for row in self.list_documents(sql!(select, spaces, ids))? {
                unknown.remove(&(row.space, row.id));
                found.push(row.key);
                self.remember(row)?;
            }
        }
        for (space, id) in unknown {
            self.space(space)?.1.absent.insert(id);
        }
        Ok(found)
    }

    fn document(&mut self, doc: DocKey) -> Result<DocumentRow> {
        self.space(space_of(doc))?;
        self.load_documents(&[doc])?;
        self.known_document(doc).cloned().ok_or(StoreError::Damaged)
    }

    fn change_document(
        &mut self,
        doc: DocKey,
        change: impl FnOnce(&mut DocumentRow),
    ) -> Result<()> {
        let old = self.document(doc)?;
        let mut new = old.clone();
        change(&mut new);
        if new == old {
            return Ok(());
        }
        let (space, _) = self.change_space(new.space)?;
        space.revision += 1;
        space.documents += i64::from(new.is_present()) - i64::from(old.is_present());
        self.remember(new.clone())?;
        self.write(sql!(
            "UPDATE tidesync_store.documents SET (name, suspects, life, forgotten) = ($3, $4, $5, $6)
             WHERE space = $1 AND doc = $2",
            new.space.0,
            doc.0,
            new.name,
            new.suspects,
            i64::from(new.life.0),
            new.is_forgotten,
        ))
    }
}

impl Catalogue for Postgres {
    fn space(&self, name: &str) -> Result<Option<SpaceKey>> {
        let mut tx = self.tx();
        tx.hold(&[name])?;
        Ok(tx.open.names.get(name).copied().flatten())
    }

    fn ensure_space(&mut self, name: &str) -> Result<SpaceKey> {
        if let Some(space) = self.space(name)? {
            return Ok(space);
        }
        let (mut tx, name) = (self.tx(), name.to_owned());
        let [rows] = tx.read([sql!(
            "INSERT INTO tidesync_store.spaces (name) VALUES ($1) RETURNING space",
            name.clone()
        )])?;
        let key = SpaceKey(get(only(&rows)?, 0)?);
        tx.open.is_writing = true;
        tx.take_space(
            key,
            Space {
                name,
                ..Space::default()
            },
        )
        .map(|()| key)
    }

    fn spaces(&self) -> Result<Vec<(SpaceKey, String)>> {
        let [rows] = self.tx().read([sql!(
            "SELECT space, name FROM tidesync_store.spaces ORDER BY name"
        )])?;
        rows.iter()
            .map(|row| Ok((SpaceKey(get(row, 0)?), get(row, 1)?)))
            .collect()
    }

    fn find_document(&self, space: SpaceKey, id: &[u8; 16]) -> Result<Option<DocKey>> {
        Ok(self.tx().find_documents(&[(space, *id)])?.pop())
    }

    fn document(&self, doc: DocKey) -> Result<DocumentRow> {
        self.tx().document(doc)
    }

    fn documents(&self, space: Option<SpaceKey>) -> Result<Vec<DocumentRow>> {
        let select = select_documents!(
            "WHERE space BETWEEN $1 AND $2 AND life % 2 = 0 AND NOT forgotten ORDER BY 3, 5, 4"
        );
        let [first, last] = space.map_or([0, i64::MAX], |space| [space.0; 2]);
        self.tx().list_documents(sql!(select, first, last))
    }

    fn documents_after(
        &self,
        space: SpaceKey,
        after: Option<[u8; 16]>,
        limit: u32,
    ) -> Result<Vec<DocumentRow>> {
        let select = select_documents!("WHERE space = $1 AND id > $2 ORDER BY id LIMIT $3");
        let after = after.map(Vec::from).unwrap_or_default();
        self.tx()
            .list_documents(sql!(select, space.0, after, i64::from(limit)))
    }

    /// As of the last commit.
    fn count_documents(&self) -> Result<u64> {
        let [rows] = self.tx().read([sql!(
            "SELECT coalesce(sum(documents), 0)::bigint FROM tidesync_store.spaces"
        )])?;
        count(only(&rows)?, 0)
    }

    fn set_life(&mut self, doc: DocKey, life: Life, is_forgotten: bool) -> Result<()> {
        self.tx().change_document(doc, |row| {
            (row.life, row.is_forgotten) = (life, is_forgotten)
        })
    }

    fn add_document(
        &mut self,
        space: SpaceKey,
        id: &[u8; 16],
        name: Option<&str>,
    ) -> Result<DocKey> {
        let mut tx = self.tx();
        let (row, held) = tx.change_space(space)?;
        let number = u32::try_from(row.last_doc + 1);
        let key = doc_key(
            space,
            number.map_err(|_| StoreError::Failed("the space has too many documents".into()))?,
        );
        (row.last_doc, row.documents) = (row.last_doc + 1, row.documents + 1);
        held.absent.remove(id);
        held.contents.insert(key, Contents::default());
        let new = DocumentRow {
            key,
            space,
            space_name: row.name.clone(),
            id: *id,
            name: name.map(str::to_owned),
            suspects: Vec::new(),
            life: Life::default(),
            is_forgotten: false,
        };
        tx.open.new_documents.push(new.clone());
        tx.remember(new).map(|()| key)
    }

    fn name_document(&mut self, doc: DocKey, name: &str) -> Result<()> {
        self.tx()
            .change_document(doc, |row| _ = row.name.get_or_insert(name.into()))
    }

    fn clear_document(&mut self, space: SpaceKey, doc: DocKey) -> Result<()> {
        self.remove(space, doc, 0, i64::MAX as u64)?;
        let mut tx = self.tx();
        let snapshot = tx.contents(doc)?.snapshot.take();
        tx.change_space(space)?.0.bytes -= snapshot.map_or(0, |(row, _)| row.size as i64);
        tx.write(sql!(
            "DELETE FROM tidesync_store.snapshots WHERE space = $1 AND doc = $2",
            space.0,
            doc.0
        ))
    }

    fn clear_set_aside(&mut self, space: SpaceKey, doc: DocKey) -> Result<()> {
        self.set_suspects(doc, &[])?;
        let mut tx = self.tx();
        let bytes: usize = tx
            .contents(doc)?
            .set_aside
            .drain(..)
            .map(|blob| blob.len())
            .sum();
        tx.change_space(space)?.0.bytes -= bytes as i64;
        tx.write(sql!(
            "DELETE FROM tidesync_store.set_aside WHERE space = $1 AND doc = $2",
            space.0,
            doc.0
        ))
    }

    fn set_aside(&mut self, space: SpaceKey, doc: DocKey, body: &[u8]) -> Result<()> {
        let (mut tx, blob) = (self.tx(), with_checksum(body));
        let all = &mut tx.contents(doc)?.set_aside;
        all.push(blob.clone());
        let seq = all.len() as i64;
        tx.change_space(space)?.0.bytes += blob.len() as i64;
        tx.write(sql!(
            "INSERT INTO tidesync_store.set_aside VALUES ($1, $2, $3, $4)",
            space.0,
            doc.0,
            seq,
            blob
        ))
    }

    fn set_aside_of(&self, doc: DocKey) -> Result<Vec<Vec<u8>>> {
        self.tx()
            .contents(doc)?
            .set_aside
            .iter()
            .map(|blob| without_checksum(blob))
            .collect()
    }

    fn set_suspects(&mut self, doc: DocKey, hashes: &[u8]) -> Result<()> {
        self.tx()
            .change_document(doc, |row| row.suspects = hashes.to_vec())
    }
}
