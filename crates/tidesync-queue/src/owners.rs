//! Whose work is queued for each remote. It outlasts the remote's removal, as its operations do.

use rusqlite::params;

use crate::{Result, Store};

/// Who last signed in at a remote.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Owner {
    /// As the app named them.
    pub name: Option<String>,
    /// As the remote named them.
    pub subject: Option<String>,
    /// How much was pending when someone else was first turned away. Any more may be that one's.
    pub contested: Option<u64>,
}

impl Store {
    /// The owner of a remote's queue.
    pub fn owner(&self, remote: &str) -> Result<Owner> {
        let sql = "SELECT name, subject, contested FROM owners WHERE remote = ?";
        let (name, subject, contested) = self
            .sqlite
            .row(sql, [remote], |row| row.try_into())?
            .unwrap_or_default();
        Ok(Owner {
            name,
            subject,
            contested,
        })
    }

    /// Records the owner of a remote's queue.
    pub fn put_owner(&mut self, remote: &str, owner: &Owner) -> Result<()> {
        let values = params![remote, owner.name, owner.subject, owner.contested];
        self.sqlite
            .write("REPLACE INTO owners VALUES (?, ?, ?, ?)", values)
            .map(drop)
    }
}
