//! What operations wait for. A need is removed once it is met.

use std::ops::RangeInclusive;

use rusqlite::params;

use super::Seq;
use crate::{DocKey, Result, Store};

/// An edit that an operation waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NeededEdit {
    /// The edited document.
    pub doc: DocKey,
    /// The edit's number among this replica's edits of it.
    pub ordinal: u64,
}

impl Store {
    /// Has an operation wait for an earlier one.
    pub fn need_operation(&mut self, seq: Seq, needed: Seq) -> Result<()> {
        self.sqlite.memo.has_needs = Some(true);
        let sql = "INSERT OR IGNORE INTO needed_operations VALUES (?, ?)";
        self.sqlite.write(sql, [needed, seq]).map(drop)
    }

    /// Has an operation for a remote wait for an edit.
    pub fn need_edit(&mut self, seq: Seq, remote: &str, edit: NeededEdit) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO needed_edits VALUES (?, ?, ?, ?)";
        self.sqlite
            .write(sql, params![edit.doc, remote, edit.ordinal, seq])
            .map(drop)
    }

    /// The operations that one waits for.
    pub fn needed_operations(&self, seq: Seq) -> Result<Vec<Seq>> {
        let sql = "SELECT needed FROM needed_operations WHERE seq = ?";
        self.sqlite.rows(sql, [seq], |row| row.get(0))
    }

    /// The edits that an operation waits for.
    pub fn needed_edits(&self, seq: Seq) -> Result<Vec<NeededEdit>> {
        let sql = "SELECT doc, ordinal FROM needed_edits WHERE seq = ?";
        self.sqlite.rows(sql, [seq], |row| {
            let (doc, ordinal) = row.try_into()?;
            Ok(NeededEdit { doc, ordinal })
        })
    }

    /// The operations that wait for one.
    pub fn dependents(&self, needed: Seq) -> Result<Vec<Seq>> {
        let sql = "SELECT seq FROM needed_operations WHERE needed = ?";
        self.sqlite.rows(sql, [needed], |row| row.get(0))
    }

    /// Ends the wait of those that wait for an operation, and gives them.
    pub fn release_dependents(&mut self, needed: Seq) -> Result<Vec<Seq>> {
        if self.sqlite.memo.has_needs.is_none() {
            self.sqlite.memo.has_needs = self
                .sqlite
                .value("SELECT EXISTS (SELECT 1 FROM needed_operations)", [])?;
        }
        if self.sqlite.memo.has_needs == Some(false) {
            return Ok(Vec::new());
        }
        let dependents = self.dependents(needed)?;
        if !dependents.is_empty() {
            self.sqlite.memo.has_needs = None;
            self.sqlite
                .write("DELETE FROM needed_operations WHERE needed = ?", [needed])?;
        }
        Ok(dependents)
    }

    /// Removes all that an operation waits for.
    pub fn remove_needs(&mut self, seq: Seq) -> Result<()> {
        self.sqlite
            .write("DELETE FROM needed_operations WHERE seq = ?", [seq])?;
        self.sqlite
            .write("DELETE FROM needed_edits WHERE seq = ?", [seq])
            .map(drop)
    }

    /// The first document after another that operations wait for, or the very first.
    pub fn next_needed_document(&self, after: Option<DocKey>) -> Result<Option<DocKey>> {
        let sql = "SELECT min(doc) FROM needed_edits WHERE doc > ?";
        self.sqlite.value(sql, [after.map_or(0, |doc| doc.0)])
    }

    /// The remotes whose operations wait for edits of a document.
    pub fn remotes_needing(&self, doc: DocKey) -> Result<Vec<String>> {
        let sql = "SELECT min(remote) FROM needed_edits WHERE doc = ? AND remote > ?";
        let mut names: Vec<String> = Vec::new();
        while let Some(name) = self
            .sqlite
            .value(sql, params![doc, names.last().map_or("", String::as_str)])?
        {
            names.push(name);
        }
        Ok(names)
    }

    /// A remote's operations that wait for some edits of a document.
    pub fn waiting_for_edits(
        &self,
        doc: DocKey,
        remote: &str,
        ordinals: &RangeInclusive<u64>,
    ) -> Result<Vec<Seq>> {
        let sql = "SELECT seq FROM needed_edits
                   WHERE doc = ? AND remote = ? AND ordinal BETWEEN ? AND ?";
        let last = i64::try_from(*ordinals.end()).unwrap_or(i64::MAX);
        self.sqlite
            .rows(sql, params![doc, remote, ordinals.start(), last], |row| {
                row.get(0)
            })
    }

    /// Ends the wait of those operations, and gives them.
    pub fn release_edits(
        &mut self,
        doc: DocKey,
        remote: &str,
        ordinals: &RangeInclusive<u64>,
    ) -> Result<Vec<Seq>> {
        let waiting = self.waiting_for_edits(doc, remote, ordinals)?;
        if !waiting.is_empty() {
            let sql = "DELETE FROM needed_edits
                       WHERE doc = ? AND remote = ? AND ordinal BETWEEN ? AND ?";
            self.sqlite
                .write(sql, params![doc, remote, ordinals.start(), ordinals.end()])?;
        }
        Ok(waiting)
    }
}
