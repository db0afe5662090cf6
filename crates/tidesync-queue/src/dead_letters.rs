//! What could not be delivered, kept until the app retries or discards it.

use rusqlite::params;
use uuid::Uuid;

use crate::{DocKey, RemoteKey, Result, Store, blob::Checked};

/// A dead letter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Letter {
    /// The key of the entry that failed.
    pub key: Uuid,
    /// Who did not take it, or `None` for edits that were set aside here.
    pub remote: Option<RemoteKey>,
    /// Its document.
    pub doc: DocKey,
    /// How often it was sent.
    pub attempts: u32,
    /// Why it was given up.
    pub reason: String,
}

macro_rules! select_letters {
    ($condition:literal) => {
        concat!(
            "SELECT key, remote, doc, attempts, reason FROM dead_letters ",
            $condition
        )
    };
}

fn read_letter(row: &rusqlite::Row<'_>) -> rusqlite::Result<Letter> {
    let (key, remote, doc, attempts, reason) = row.try_into()?;
    Ok(Letter {
        key,
        remote,
        doc,
        attempts,
        reason,
    })
}

impl Store {
    /// Every dead letter, oldest first.
    pub fn letters(&self) -> Result<Vec<Letter>> {
        self.sqlite
            .rows(select_letters!("ORDER BY rowid"), [], read_letter)
    }

    /// How many dead letters there are.
    pub fn count_letters(&self) -> Result<u64> {
        Ok(self
            .sqlite
            .value("SELECT count(*) FROM dead_letters", [])?
            .unwrap_or(0))
    }

    /// The dead letters of an entry: one for each remote that did not take it.
    pub fn letters_under(&self, key: Uuid) -> Result<Vec<Letter>> {
        self.sqlite
            .rows(select_letters!("WHERE key = ?"), [key], read_letter)
    }

    /// Whether a dead letter is still there.
    pub fn has_letter(&self, letter: &Letter) -> Result<bool> {
        let letters = self.letters_under(letter.key)?;
        Ok(letters.iter().any(|other| other.remote == letter.remote))
    }

    /// A letter's data, unless that is still in the log.
    pub fn letter_data(&self, key: Uuid) -> Result<Option<Vec<u8>>> {
        let data = self
            .sqlite
            .value("SELECT data FROM dead_letters WHERE key = ?", [key])?;
        Ok(data.map(|Checked(data)| data))
    }

    /// Adds a dead letter, with its data unless that stays in the log.
    pub fn add_letter(&mut self, letter: &Letter, data: Option<&[u8]>) -> Result<()> {
        let values = params![
            letter.key,
            letter.remote,
            letter.doc,
            letter.attempts,
            letter.reason,
            data.map(Checked),
        ];
        self.sqlite
            .write(
                "REPLACE INTO dead_letters VALUES (?, ?, ?, ?, ?, ?)",
                values,
            )
            .map(drop)
    }

    /// Removes a dead letter.
    pub fn remove_letter(&mut self, letter: &Letter) -> Result<()> {
        let sql = "DELETE FROM dead_letters WHERE key = ? AND remote IS ?";
        self.sqlite
            .write(sql, params![letter.key, letter.remote])
            .map(drop)
    }
}
