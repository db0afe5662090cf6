//! The catalogue of spaces and documents.

use rusqlite::params;

use crate::{
    DocKey, Life, Result, SpaceKey, Store, StoreError,
    blob::{Checked, checked},
};

/// Spaces share a row id with log positions, which leaves them 23 bits.
const SPACES_MAX: i64 = (1 << 23) - 1;

/// What the catalogue says of a document.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DocumentRow {
    /// The document.
    pub key: DocKey,
    /// Its space.
    pub space: SpaceKey,
    /// Its space's name.
    pub space_name: String,
    /// Its id, which is the same on every replica.
    pub id: [u8; 16],
    /// Its name, if it has one.
    pub name: Option<String>,
    /// Hashes of invalid changes, end to end, that peers are warned of.
    pub suspects: Vec<u8>,
    /// Whether it is deleted, and how often it has been.
    pub life: Life,
    /// Whether this store has dropped it, and ignores remotes' changes to it.
    pub is_forgotten: bool,
}

impl DocumentRow {
    /// Whether it is neither deleted nor forgotten.
    pub fn is_present(&self) -> bool {
        !self.life.is_deleted() && !self.is_forgotten
    }
}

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

impl Store {
    /// The space of this name, if anything has used it.
    pub fn space(&self, name: &str) -> Result<Option<SpaceKey>> {
        self.value("SELECT key FROM spaces WHERE name = ?", [name])
    }

    /// The space of this name, added if it is new.
    pub fn ensure_space(&mut self, name: &str) -> Result<SpaceKey> {
        if let Some(space) = self.space(name)? {
            return Ok(space);
        }
        self.write("INSERT INTO spaces (name) VALUES (?)", [name])?;
        match self.connection.last_insert_rowid() {
            key @ ..=SPACES_MAX => Ok(SpaceKey(key)),
            _ => Err(StoreError::Failed("the store has too many spaces".into())),
        }
    }

    /// Every space, by name.
    pub fn spaces(&self) -> Result<Vec<(SpaceKey, String)>> {
        let sql = "SELECT key, name FROM spaces ORDER BY name";
        self.rows(sql, [], |row| row.try_into())
    }

    /// The document with this id.
    pub fn find_document(&self, space: SpaceKey, id: &[u8; 16]) -> Result<Option<DocKey>> {
        let sql = "SELECT key FROM documents WHERE space = ? AND id = ?";
        self.value(sql, params![space, id])
    }

    /// A document that must exist.
    pub fn document(&self, doc: DocKey) -> Result<DocumentRow> {
        self.row(select_documents!("WHERE d.key = ?"), [doc], read_document)?
            .ok_or(StoreError::Damaged)
    }

    /// The documents that are present in one space, or in all.
    pub fn documents(&self, space: Option<SpaceKey>) -> Result<Vec<DocumentRow>> {
        let sql = select_documents!(
            "WHERE d.space BETWEEN ? AND ? AND NOT (life % 2 OR forgotten) ORDER BY 3, 5 NULLS LAST, 4"
        );
        let range = space.map_or([0, i64::MAX], |space| [space.0; 2]);
        self.rows(sql, range, read_document)
    }

    /// The next rows of a space's catalogue by id, whether or not their documents are present.
    pub fn documents_after(
        &self,
        space: SpaceKey,
        after: Option<[u8; 16]>,
        limit: u32,
    ) -> Result<Vec<DocumentRow>> {
        let sql = select_documents!("WHERE d.space = ? AND d.id > ? ORDER BY d.id LIMIT ?");
        let after = after.as_ref().map_or(&[][..], |id| id);
        self.rows(sql, params![space, after, limit], read_document)
    }

    /// The ids of a space's forgotten documents.
    pub fn forgotten(&self, space: SpaceKey) -> Result<Vec<[u8; 16]>> {
        let sql = "SELECT id FROM documents INDEXED BY documents_absent
                   WHERE (life % 2 OR forgotten) AND forgotten = 1 AND space = ?";
        self.rows(sql, [space], |row| row.get(0))
    }

    /// How many documents are present.
    pub fn count_documents(&self) -> Result<u64> {
        let sql = "SELECT (SELECT count(*) FROM documents) - count(*)
                   FROM documents INDEXED BY documents_absent WHERE life % 2 OR forgotten";
        Ok(self.value(sql, [])?.unwrap_or(0))
    }

    /// Records that a document is deleted, forgotten or neither.
    pub fn set_life(&mut self, doc: DocKey, life: Life, is_forgotten: bool) -> Result<()> {
        let sql = "UPDATE documents SET life = ?, forgotten = ? WHERE key = ?";
        self.write(sql, params![life.0, is_forgotten, doc])
            .map(drop)
    }

    /// Adds a document to the catalogue.
    pub fn add_document(
        &mut self,
        space: SpaceKey,
        id: &[u8; 16],
        name: Option<&str>,
    ) -> Result<DocKey> {
        let sql = "INSERT INTO documents (space, id, name) VALUES (?, ?, ?)";
        self.write(sql, params![space, id, name])?;
        Ok(DocKey(self.connection.last_insert_rowid()))
    }

    /// Records a name that was learned after the document.
    pub fn name_document(&mut self, doc: DocKey, name: &str) -> Result<()> {
        let sql = "UPDATE documents SET name = ? WHERE key = ? AND name IS NULL";
        self.write(sql, params![name, doc]).map(drop)
    }

    /// Removes a document's records, snapshot and lanes, so that it can be written anew.
    /// Something must be appended to its space before the commit, or the log's end moves back.
    pub fn clear_document(&mut self, space: SpaceKey, doc: DocKey) -> Result<()> {
        self.end(space)?;
        self.count_bytes(space, 0, self.content_bytes(space, doc)?)?;
        self.write("DELETE FROM log WHERE doc = ?", [doc])?;
        self.write("DELETE FROM snapshots WHERE doc = ?", [doc])?;
        self.write("DELETE FROM lanes WHERE doc = ?", [doc])?;
        let sql = "DELETE FROM dead_letters WHERE doc = ? AND remote IS NOT NULL";
        self.write(sql, [doc]).map(drop)
    }

    /// Removes what is known of a document's invalid changes.
    pub fn clear_set_aside(&mut self, space: SpaceKey, doc: DocKey) -> Result<()> {
        self.count_bytes(space, 0, self.set_aside_bytes(doc)?)?;
        self.write("DELETE FROM set_aside WHERE doc = ?", [doc])?;
        self.set_suspects(doc, &[])
    }

    /// Keeps changes that were taken out of a document, so that they are known if they return.
    pub fn set_aside(&mut self, space: SpaceKey, doc: DocKey, body: &[u8]) -> Result<()> {
        self.count_bytes(space, Checked::size(body), 0)?;
        let sql = "INSERT INTO set_aside VALUES (?, ?)";
        self.write(sql, params![doc, Checked(body)]).map(drop)
    }

    /// What was set aside from a document.
    pub fn set_aside_of(&self, doc: DocKey) -> Result<Vec<Vec<u8>>> {
        let sql = "SELECT body FROM set_aside WHERE doc = ? ORDER BY rowid";
        self.rows(sql, [doc], |row| checked(row, 0))
    }

    /// Replaces the hashes that peers are warned of.
    pub fn set_suspects(&mut self, doc: DocKey, hashes: &[u8]) -> Result<()> {
        let sql = "UPDATE documents SET suspects = ? WHERE key = ?";
        self.write(sql, params![hashes, doc]).map(drop)
    }
}
