//! A relay's own tokens, of which only hashes are kept.

use rusqlite::params;

use crate::{Result, Store};

/// The SHA-256 hash of a token.
pub type TokenHash = [u8; 32];

impl Store {
    /// What a token grants, if it is one.
    pub fn token(&self, hash: &TokenHash) -> Result<Option<String>> {
        self.value("SELECT rights FROM tokens WHERE hash = ?", [hash])
    }

    /// Every token, with what it grants.
    pub fn tokens(&self) -> Result<Vec<(TokenHash, String)>> {
        self.rows("SELECT hash, rights FROM tokens", [], |row| row.try_into())
    }

    /// Adds a token, or changes what it grants.
    pub fn put_token(&mut self, hash: &TokenHash, rights: &str) -> Result<()> {
        self.write("REPLACE INTO tokens VALUES (?, ?)", params![hash, rights])
            .map(drop)
    }

    /// Removes a token.
    pub fn remove_token(&mut self, hash: &TokenHash) -> Result<()> {
        self.write("DELETE FROM tokens WHERE hash = ?", [hash])
            .map(drop)
    }

    /// A number that changes whenever another connection commits, as one that manages tokens does.
    pub fn outside_version(&self) -> Result<i64> {
        Ok(self.value("PRAGMA data_version", [])?.unwrap_or(0))
    }
}
