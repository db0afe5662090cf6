//! The log: what a replica has stored, in commit order, numbered per space.

use rusqlite::params;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    DocKey, Origin, Pos, RECORD_OVERHEAD, Result, SpaceKey, Store, StoreError,
    blob::{Checked, checked},
    keys::POS_MAX,
};

/// A position, with the epoch of the run that wrote it. A store that was restored or wiped
/// gives the position to another run, and so does not know the mark.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The writing run's random number.
    pub epoch: u64,
    /// The position.
    pub pos: Pos,
}

impl Mark {
    /// What a link holds of a stock server, which has no log. No log knows this mark, so a replica
    /// that takes the server's place is healed, and inherits nothing that was only seen.
    pub const STOCK: Self = Self { epoch: 1, pos: 0 };
}

/// One batch of a document's changes. It is also the outbox entry for every remote whose
/// cursor has yet to pass it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    /// Where it is in its space's log.
    pub pos: Pos,
    /// Its document.
    pub doc: DocKey,
    /// Its idempotency key.
    pub key: Uuid,
    /// Where it came from.
    pub origin: Origin,
    /// How many of this replica's own edits it holds.
    pub edits: u64,
    /// How many edits of its own this replica had made to the document, with these.
    pub edits_through: u64,
    /// What it costs to apply: its changes plus their operations.
    pub work: u64,
    /// Its size in bytes, unpacked.
    pub size: u64,
    /// Its size as stored, or `None` if the document's snapshot stands for it.
    pub stored_size: Option<u64>,
}

impl Record {
    /// Whether it holds no changes: its document was deleted or forgotten there.
    pub fn is_blank(&self) -> bool {
        self.size == 0 && self.stored_size.is_some()
    }
}

macro_rules! select_records {
    ($condition:literal) => {
        concat!(
            "SELECT place, doc, key, origin, edits, edits_through, work, size, length(body)
             FROM log WHERE ",
            $condition
        )
    };
}

fn read_record(row: &rusqlite::Row<'_>) -> rusqlite::Result<Record> {
    Ok(Record {
        pos: row.get::<_, u64>(0)? & POS_MAX,
        doc: row.get(1)?,
        key: row.get(2)?,
        origin: row.get(3)?,
        edits: row.get(4)?,
        edits_through: row.get(5)?,
        work: row.get(6)?,
        size: row.get(7)?,
        stored_size: row.get(8)?,
    })
}

impl Store {
    /// The mark of a log's last record.
    pub fn end(&mut self, space: SpaceKey) -> Result<Mark> {
        if let Some(end) = self.ends.get(&space) {
            return Ok(*end);
        }
        let sql = "SELECT max(place) FROM log WHERE place BETWEEN ? AND ?";
        let last = self.value::<u64>(sql, [space.place(0), space.place(POS_MAX)])?;
        let pos = last.unwrap_or(0) & POS_MAX;
        let epoch = self.epoch_at(space, pos)?;
        self.ends.insert(space, Mark { epoch, pos });
        Ok(Mark { epoch, pos })
    }

    /// Whether the log is the one that gave out this mark, or a continuation of it.
    pub fn knows(&mut self, space: SpaceKey, mark: Mark) -> Result<bool> {
        Ok(mark.pos <= self.end(space)?.pos && self.epoch_at(space, mark.pos)? == mark.epoch)
    }

    /// Makes every mark that a log has given out unknown, so that the peers which hold one heal.
    pub fn void_marks(&mut self, space: SpaceKey, random: u64) -> Result<()> {
        let end = self.end(space)?.pos;
        // The old epochs move to negative positions, where they still name this store's runs.
        let retire = "UPDATE OR REPLACE epochs SET first_pos = epoch | (1 << 63) WHERE space = ?";
        self.write(retire, [space])?;
        self.write(
            "INSERT INTO epochs VALUES (?, 1, ?)",
            params![space, random as i64],
        )?;
        self.ends.insert(
            space,
            Mark {
                epoch: random,
                pos: end,
            },
        );
        Ok(())
    }

    /// Whether a run of this store had the epoch.
    pub fn had_epoch(&self, epoch: u64) -> Result<bool> {
        let sql = "SELECT 1 FROM epochs WHERE epoch = ?";
        Ok(self.value::<bool>(sql, [epoch as i64])?.is_some())
    }

    fn epoch_at(&self, space: SpaceKey, pos: Pos) -> Result<u64> {
        let sql = "SELECT epoch FROM epochs WHERE space = ? AND first_pos BETWEEN 1 AND ?
                   ORDER BY first_pos DESC LIMIT 1";
        Ok(self.value::<i64>(sql, params![space, pos])?.unwrap_or(0) as u64)
    }

    /// Takes the next position of a log, for a record to be [put](Self::put) there.
    pub fn next_pos(&mut self, space: SpaceKey) -> Result<Pos> {
        let (end, epoch) = (self.end(space)?, self.epoch);
        let pos = end.pos + 1;
        if pos > POS_MAX {
            return Err(StoreError::Failed("the space's log is full".into()));
        }
        if end.epoch != epoch {
            let sql = "INSERT INTO epochs VALUES (?, ?, ?)";
            self.write(sql, params![space, pos, epoch as i64])?;
        }
        self.ends.insert(space, Mark { epoch, pos });
        Ok(pos)
    }

    /// Writes a record at its position. Without a body, the document's snapshot stands for it.
    pub fn put(
        &mut self,
        space: SpaceKey,
        record: &Record,
        summary: &[u8],
        body: Option<&[u8]>,
    ) -> Result<()> {
        let values = params![
            space.place(record.pos),
            record.doc,
            record.key,
            record.origin,
            record.edits,
            record.edits_through,
            record.work,
            record.size,
            Checked(summary),
            body.map(Checked),
        ];
        let sql = "INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.write(sql, values)?;
        self.count_bytes(space, body.map_or(0, Checked::size) + RECORD_OVERHEAD, 0)
    }

    /// Removes a document's records from `first` to `last`, for one to be put at `last`.
    pub fn remove(&mut self, space: SpaceKey, doc: DocKey, first: Pos, last: Pos) -> Result<()> {
        self.count_bytes(space, 0, self.record_bytes(space, doc, first, last)?)?;
        let sql = "DELETE FROM log WHERE doc = ? AND place BETWEEN ? AND ?";
        self.write(sql, params![doc, space.place(first), space.place(last)])
            .map(drop)
    }

    /// The first records of a space after a position.
    pub fn records(&self, space: SpaceKey, after: Pos, limit: u32) -> Result<Vec<Record>> {
        let sql = select_records!("place > ? AND place <= ? ORDER BY place");
        self.first_records(sql, [space.place(after), space.place(POS_MAX)], limit)
    }

    /// The first records of a document after a position.
    pub fn records_of(
        &self,
        space: SpaceKey,
        doc: DocKey,
        after: Pos,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let sql = select_records!("doc = ? AND place > ? ORDER BY place");
        self.first_records(sql, [doc.0, space.place(after)], limit)
    }

    fn first_records(&self, sql: &str, bounds: [i64; 2], limit: u32) -> Result<Vec<Record>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let records = statement.query_map(bounds, read_record)?;
        Ok(records.take(limit as usize).collect::<Result<_, _>>()?)
    }

    /// A document's last record.
    pub fn last_record(&self, doc: DocKey) -> Result<Option<Record>> {
        let sql = select_records!("doc = ? ORDER BY place DESC LIMIT 1");
        self.row(sql, [doc], read_record)
    }

    /// The documents with records in a range of positions, and whether any was made here.
    pub fn documents_between(
        &self,
        space: SpaceKey,
        after: Pos,
        through: Pos,
    ) -> Result<Vec<(DocKey, bool)>> {
        // The plus sign keeps SQLite from walking the index of every document.
        let sql = "SELECT +doc, max(edits > 0 OR origin = ?) FROM log
                   WHERE place > ? AND place <= ? GROUP BY 1";
        let range = params![Origin::LOCAL, space.place(after), space.place(through)];
        self.rows(sql, range, |row| row.try_into())
    }

    /// The summary of a record that must exist.
    pub fn summary(&self, space: SpaceKey, pos: Pos) -> Result<Vec<u8>> {
        self.blob("SELECT summary FROM log WHERE place = ?", space.place(pos))
    }

    /// The body of a record that must exist and have one.
    pub fn body(&self, space: SpaceKey, pos: Pos) -> Result<Vec<u8>> {
        self.blob(
            "SELECT body FROM log WHERE place = ? AND body NOT NULL",
            space.place(pos),
        )
    }

    pub(crate) fn blob(&self, sql: &str, id: i64) -> Result<Vec<u8>> {
        self.row(sql, [id], |row| checked(row, 0))?
            .ok_or(StoreError::Damaged)
    }
}
