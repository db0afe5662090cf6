use rusqlite::{Params, params};

use super::Sqlite;
use crate::{
    Catalogue, DocKey, DocumentRow, Life, Log, Result, SpaceKey, Store, StoreError,
    blob::{Checked, checked},
};

/// Spaces share a row id with log positions, which leaves them 23 bits.
const SPACES_MAX: i64 = (1 << 23) - 1;

macro_rules! select_documents {
    ($condition:literal) => {
        concat!(
            "SELECT d.key, d.space, s.name, d.id, d.name, d.suspects, d.life, d.forgotten
             FROM documents d JOIN spaces s ON s.key = d.space ",
            $condition
        )
    };
}

fn read_document(row: &rusqlite::Row<'_>) -> rusqlite::Result<DocumentRow> {
    Ok(DocumentRow {
        key: row.get(0)?,
        space: row.get(1)?,
        space_name: row.get(2)?,
        id: row.get(3)?,
        name: row.get(4)?,
        suspects: row.get::<_, Option<_>>(5)?.unwrap_or_default(),
        life: Life(row.get(6)?),
        is_forgotten: row.get(7)?,
    })
}

impl Catalogue for Sqlite {
    fn space(&self, name: &str) -> Result<Option<SpaceKey>> {
        let sql = "SELECT key FROM spaces WHERE name = ?";
        self.recall(&self.memo.space, name, || self.value(sql, [name]))
    }

    fn ensure_space(&mut self, name: &str) -> Result<SpaceKey> {
        if let Some(space) = self.space(name)? {
            return Ok(space);
        }
        self.memo.space.take();
        self.write("INSERT INTO spaces (name) VALUES (?)", [name])?;
        match self.connection.last_insert_rowid() {
            key @ ..=SPACES_MAX => Ok(SpaceKey(key)),
            _ => Err(StoreError::Failed("the store has too many spaces".into())),
        }
    }

    fn spaces(&self) -> Result<Vec<(SpaceKey, String)>> {
        let sql = "SELECT key, name FROM spaces ORDER BY name";
        self.rows(sql, [], |row| row.try_into())
    }

    fn find_document(&self, space: SpaceKey, id: &[u8; 16]) -> Result<Option<DocKey>> {
        let sql = "SELECT key FROM documents WHERE space = ? AND id = ?";
        self.recall(&self.memo.doc_key, &(space, *id), || {
            self.value(sql, params![space, id])
        })
    }

    fn document(&self, doc: DocKey) -> Result<DocumentRow> {
        let sql = select_documents!("WHERE d.key = ?");
        self.recall(&self.memo.document, &doc, || {
            self.row(sql, [doc], read_document)?
                .ok_or(StoreError::Damaged)
        })
    }

    fn documents(&self, space: Option<SpaceKey>) -> Result<Vec<DocumentRow>> {
        let sql = select_documents!(
            "WHERE d.space BETWEEN ? AND ? AND NOT (life % 2 OR forgotten) ORDER BY 3, 5 NULLS LAST, 4"
        );
        let range = space.map_or([0, i64::MAX], |space| [space.0; 2]);
        self.rows(sql, range, read_document)
    }

    fn documents_after(
        &self,
        space: SpaceKey,
        after: Option<[u8; 16]>,
        limit: u32,
    ) -> Result<Vec<DocumentRow>> {
        let sql = select_documents!("WHERE d.space = ? AND d.id > ? ORDER BY d.id LIMIT ?");
        let after = after.as_ref().map_or(&[][..], |id| id);
        self.rows(sql, params![space, after, limit], read_document)
    }

    fn count_documents(&self) -> Result<u64> {
        let sql = "SELECT (SELECT count(*) FROM documents) - count(*)
                   FROM documents INDEXED BY documents_absent WHERE life % 2 OR forgotten";
        Ok(self.value(sql, [])?.unwrap_or(0))
    }

    fn set_life(&mut self, doc: DocKey, life: Life, is_forgotten: bool) -> Result<()> {
        let sql = "UPDATE documents SET life = ?, forgotten = ? WHERE key = ?";
        self.update_document(sql, params![life.0, is_forgotten, doc])
    }

    fn add_document(
        &mut self,
        space: SpaceKey,
        id: &[u8; 16],
        name: Option<&str>,
    ) -> Result<DocKey> {
        let sql = "INSERT INTO documents (space, id, name) VALUES (?, ?, ?)";
        self.memo.doc_key.take();
        self.write(sql, params![space, id, name])?;
        Ok(DocKey(self.connection.last_insert_rowid()))
    }

    fn name_document(&mut self, doc: DocKey, name: &str) -> Result<()> {
        let sql = "UPDATE documents SET name = ? WHERE key = ? AND name IS NULL";
        self.update_document(sql, params![name, doc])
    }

    fn clear_document(&mut self, space: SpaceKey, doc: DocKey) -> Result<()> {
        self.end(space)?;
        self.count_bytes(space, 0, self.content_bytes(space, doc)?)?;
        self.memo.written = None;
        self.write("DELETE FROM log WHERE doc = ?", [doc])?;
        self.write("DELETE FROM snapshots WHERE doc = ?", [doc])?;
        self.write("DELETE FROM lanes WHERE doc = ?", [doc])?;
        let sql = "DELETE FROM dead_letters WHERE doc = ? AND remote IS NOT NULL";
        self.write(sql, [doc]).map(drop)
    }

    fn clear_set_aside(&mut self, space: SpaceKey, doc: DocKey) -> Result<()> {
        self.count_bytes(space, 0, self.set_aside_bytes(doc)?)?;
        self.write("DELETE FROM set_aside WHERE doc = ?", [doc])?;
        self.set_suspects(doc, &[])
    }

    fn set_aside(&mut self, space: SpaceKey, doc: DocKey, body: &[u8]) -> Result<()> {
        self.count_bytes(space, Checked::size(body), 0)?;
        let sql = "INSERT INTO set_aside VALUES (?, ?)";
        self.write(sql, params![doc, Checked(body)]).map(drop)
    }

    fn set_aside_of(&self, doc: DocKey) -> Result<Vec<Vec<u8>>> {
        let sql = "SELECT body FROM set_aside WHERE doc = ? ORDER BY rowid";
        self.rows(sql, [doc], |row| checked(row, 0))
    }

    fn set_suspects(&mut self, doc: DocKey, hashes: &[u8]) -> Result<()> {
        let sql = "UPDATE documents SET suspects = ? WHERE key = ?";
        self.update_document(sql, params![hashes, doc])
    }
}

impl Sqlite {
    fn update_document(&mut self, sql: &str, params: impl Params) -> Result<()> {
        self.memo.document.take();
        self.write(sql, params).map(drop)
    }
}

impl Store {
    /// The ids of a space's forgotten documents.
    pub fn forgotten(&self, space: SpaceKey) -> Result<Vec<[u8; 16]>> {
        let sql = "SELECT id FROM documents INDEXED BY documents_absent
                   WHERE (life % 2 OR forgotten) AND forgotten = 1 AND space = ?";
        self.sqlite.rows(sql, [space], |row| row.get(0))
    }
}
