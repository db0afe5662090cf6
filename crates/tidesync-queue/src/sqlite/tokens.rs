use rusqlite::params;

use super::Sqlite;
use crate::{Result, TokenHash, Tokens};

impl Tokens for Sqlite {
    fn grants(&self, hashes: &[TokenHash]) -> Result<Vec<Option<String>>> {
        let sql = "SELECT rights FROM tokens WHERE hash = ?";
        hashes.iter().map(|hash| self.value(sql, [hash])).collect()
    }

    fn tokens(&self) -> Result<Vec<(TokenHash, String)>> {
        self.rows("SELECT hash, rights FROM tokens", [], |row| row.try_into())
    }

    fn put_token(&mut self, hash: &TokenHash, rights: &str) -> Result<()> {
        self.write("REPLACE INTO tokens VALUES (?, ?)", params![hash, rights])
            .map(drop)
    }

    fn remove_token(&mut self, hash: &TokenHash) -> Result<()> {
        self.write("DELETE FROM tokens WHERE hash = ?", [hash])
            .map(drop)
    }

    fn outside_version(&self) -> Result<i64> {
        Ok(self.value("PRAGMA data_version", [])?.unwrap_or(0))
    }
}
