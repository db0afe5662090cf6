use crate::{DocKey, Life, Result, SpaceKey};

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

/// The spaces, and their documents.
pub trait Catalogue {
    /// The space of this name, if anything has used it.
    fn space(&self, name: &str) -> Result<Option<SpaceKey>>;

    /// The space of this name, added if it is new.
    fn ensure_space(&mut self, name: &str) -> Result<SpaceKey>;

    /// Every space, by name.
    fn spaces(&self) -> Result<Vec<(SpaceKey, String)>>;

    /// The document with this id.
    fn find_document(&self, space: SpaceKey, id: &[u8; 16]) -> Result<Option<DocKey>>;

    /// A document that must exist.
    fn document(&self, doc: DocKey) -> Result<DocumentRow>;

    /// The documents that are present in one space, or in all.
    fn documents(&self, space: Option<SpaceKey>) -> Result<Vec<DocumentRow>>;

    /// The next rows of a space's catalogue by id, whether or not their documents are present.
    fn documents_after(
        &self,
        space: SpaceKey,
        after: Option<[u8; 16]>,
        limit: u32,
    ) -> Result<Vec<DocumentRow>>;

    /// How many documents are present.
    fn count_documents(&self) -> Result<u64>;

    /// Records that a document is deleted, forgotten or neither.
    fn set_life(&mut self, doc: DocKey, life: Life, is_forgotten: bool) -> Result<()>;

    /// Adds a document to the catalogue.
    fn add_document(
        &mut self,
        space: SpaceKey,
        id: &[u8; 16],
        name: Option<&str>,
    ) -> Result<DocKey>;

    /// Records a name that was learned after the document.
    fn name_document(&mut self, doc: DocKey, name: &str) -> Result<()>;

    /// Removes a document's records, snapshot and lanes, so that it can be written anew.
    /// Something must be appended to its space before the commit, or the log's end moves back.
    fn clear_document(&mut self, space: SpaceKey, doc: DocKey) -> Result<()>;

    /// Removes what is known of a document's invalid changes.
    fn clear_set_aside(&mut self, space: SpaceKey, doc: DocKey) -> Result<()>;

    /// Keeps changes that were taken out of a document, so that they are known if they return.
    fn set_aside(&mut self, space: SpaceKey, doc: DocKey, body: &[u8]) -> Result<()>;

    /// What was set aside from a document.
    fn set_aside_of(&self, doc: DocKey) -> Result<Vec<Vec<u8>>>;

    /// Replaces the hashes that peers are warned of.
    fn set_suspects(&mut self, doc: DocKey, hashes: &[u8]) -> Result<()>;
}
