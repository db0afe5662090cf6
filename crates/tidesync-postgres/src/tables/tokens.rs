use foldhash::HashMap;
use tidesync_queue::{Result, TokenHash, Tokens};

use crate::{
    Postgres,
    connection::{Statement, fixed, get, only, sql},
    transaction::TOKEN_CHANGES,
};

impl Postgres {
    fn list_tokens<T: FromIterator<(TokenHash, String)>>(&self, select: Statement) -> Result<T> {
        let [rows] = self.tx().read([select])?;
        rows.iter()
            .map(|row| Ok((fixed(row, 0)?, get(row, 1)?)))
            .collect()
    }

    /// Has every relay look at its connections' tokens again, which a new token does not call for.
    fn note_change(&self, hash: &TokenHash) -> Result<()> {
        self.tx().write(sql!(
            "UPDATE tidesync_store.meta SET token_changes = token_changes + 1
             WHERE EXISTS (SELECT FROM tidesync_store.tokens WHERE hash = $1)",
            hash.to_vec(),
        ))
    }
}

impl Tokens for Postgres {
    fn grants(&self, hashes: &[TokenHash]) -> Result<Vec<Option<String>>> {
        let wanted: Vec<_> = hashes.iter().map(Vec::from).collect();
        let found: HashMap<_, _> = self.list_tokens(sql!(
            "SELECT hash, rights FROM tidesync_store.tokens WHERE hash = ANY ($1)",
            wanted
        ))?;
        Ok(hashes.iter().map(|hash| found.get(hash).cloned()).collect())
    }

    fn tokens(&self) -> Result<Vec<(TokenHash, String)>> {
        self.list_tokens(sql!(
            "SELECT hash, rights FROM tidesync_store.tokens ORDER BY hash"
        ))
    }

    fn put_token(&mut self, hash: &TokenHash, rights: &str) -> Result<()> {
        self.note_change(hash)?;
        self.tx().write(sql!(
            "INSERT INTO tidesync_store.tokens VALUES ($1, $2) ON CONFLICT (hash) DO UPDATE SET rights = $2",
            hash.to_vec(),
            rights.to_owned(),
        ))
    }

    fn remove_token(&mut self, hash: &TokenHash) -> Result<()> {
        self.note_change(hash)?;
        self.tx().write(sql!(
            "DELETE FROM tidesync_store.tokens WHERE hash = $1",
            hash.to_vec()
        ))
    }

    /// It is read along with each lock, which saves a turn the round trip.
    fn outside_version(&self) -> Result<i64> {
        let mut tx = self.tx();
        if let Some(changes) = tx.open.token_changes {
            return Ok(changes);
        }
        let [rows] = tx.read([sql!(TOKEN_CHANGES)])?;
        get(only(&rows)?, 0)
    }
}
