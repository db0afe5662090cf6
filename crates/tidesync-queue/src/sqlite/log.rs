use rusqlite::params;

use super::Sqlite;
use crate::{
    DocKey, Log, Mark, Origin, Pos, RECORD_OVERHEAD, Record, Result, SpaceKey, Store, StoreError,
    blob::{Checked, checked},
    keys::POS_MAX,
};

/// A larger body takes longer to copy than its query would.
const REMEMBERED_BYTES_MAX: usize = 4096;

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

impl Log for Sqlite {
    fn end(&mut self, space: SpaceKey) -> Result<Mark> {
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

    fn epoch_at(&self, space: SpaceKey, pos: Pos) -> Result<u64> {
        let sql = "SELECT epoch FROM epochs WHERE space = ? AND first_pos BETWEEN 1 AND ?
                   ORDER BY first_pos DESC LIMIT 1";
        Ok(self.value::<i64>(sql, params![space, pos])?.unwrap_or(0) as u64)
    }

    fn had_epoch(&self, epoch: u64) -> Result<bool> {
        let sql = "SELECT 1 FROM epochs WHERE epoch = ?";
        Ok(self.value::<bool>(sql, [epoch as i64])?.is_some())
    }

    fn next_pos(&mut self, space: SpaceKey) -> Result<Pos> {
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

    fn put(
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
        let small = body.filter(|body| body.len() <= REMEMBERED_BYTES_MAX);
        self.memo.written = small.map(|body| {
            let stored_size = Some(Checked::size(body));
            (
                space,
                Record {
                    stored_size,
                    ..*record
                },
                body.to_vec(),
            )
        });
        self.count_bytes(space, body.map_or(0, Checked::size) + RECORD_OVERHEAD, 0)
    }

    fn remove(&mut self, space: SpaceKey, doc: DocKey, first: Pos, last: Pos) -> Result<()> {
        self.count_bytes(space, 0, self.record_bytes(space, doc, first, last)?)?;
        self.memo.written = None;
        let sql = "DELETE FROM log WHERE doc = ? AND place BETWEEN ? AND ?";
        self.write(sql, params![doc, space.place(first), space.place(last)])
            .map(drop)
    }

    fn records(&self, space: SpaceKey, after: Pos, limit: u32) -> Result<Vec<Record>> {
        if let Some((record, _)) = self.just_written(space, after.saturating_add(1))
            && self
                .ends
                .get(&space)
                .is_some_and(|end| end.pos == record.pos)
            && limit > 0
        {
            return Ok(vec![*record]);
        }
        let sql = select_records!("place > ? AND place <= ? ORDER BY place");
        self.first_records(sql, [space.place(after), space.place(POS_MAX)], limit)
    }

    fn records_of(
        &self,
        space: SpaceKey,
        doc: DocKey,
        after: Pos,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let sql = select_records!("doc = ? AND place > ? ORDER BY place");
        self.first_records(sql, [doc.0, space.place(after)], limit)
    }

    fn last_record(&self, doc: DocKey) -> Result<Option<Record>> {
        let sql = select_records!("doc = ? ORDER BY place DESC LIMIT 1");
        self.row(sql, [doc], read_record)
    }

    fn summary(&self, space: SpaceKey, pos: Pos) -> Result<Vec<u8>> {
        self.blob("SELECT summary FROM log WHERE place = ?", space.place(pos))
    }

    fn body(&self, space: SpaceKey, pos: Pos) -> Result<Vec<u8>> {
        if let Some((_, body)) = self.just_written(space, pos) {
            return Ok(body.to_vec());
        }
        self.blob(
            "SELECT body FROM log WHERE place = ? AND body NOT NULL",
            space.place(pos),
        )
    }
}

impl Sqlite {
    /// A keystroke is sent in the turn that stores it, to each peer that has all before it.
    fn just_written(&self, space: SpaceKey, pos: Pos) -> Option<(&Record, &[u8])> {
        let (its_space, record, body) = self.memo.written.as_ref()?;
        ((*its_space, record.pos) == (space, pos)).then_some((record, body))
    }

    fn first_records(&self, sql: &str, bounds: [i64; 2], limit: u32) -> Result<Vec<Record>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let records = statement.query_map(bounds, read_record)?;
        Ok(records.take(limit as usize).collect::<Result<_, _>>()?)
    }

    pub(crate) fn blob(&self, sql: &str, id: i64) -> Result<Vec<u8>> {
        self.row(sql, [id], |row| checked(row, 0))?
            .ok_or(StoreError::Damaged)
    }
}

impl Store {
    /// Makes every mark that a log has given out unknown, so that the peers which hold one heal.
    pub fn void_marks(&mut self, space: SpaceKey, random: u64) -> Result<()> {
        let end = self.end(space)?.pos;
        // The old epochs move to negative positions, where they still name this store's runs.
        let retire = "UPDATE OR REPLACE epochs SET first_pos = epoch | (1 << 63) WHERE space = ?";
        self.sqlite.write(retire, [space])?;
        self.sqlite.write(
            "INSERT INTO epochs VALUES (?, 1, ?)",
            params![space, random as i64],
        )?;
        self.sqlite.ends.insert(
            space,
            Mark {
                epoch: random,
                pos: end,
            },
        );
        Ok(())
    }

    /// The documents with records in a range of positions, and whether any began here.
    pub fn documents_between(
        &self,
        space: SpaceKey,
        after: Pos,
        through: Pos,
    ) -> Result<Vec<(DocKey, bool)>> {
        // The plus sign keeps SQLite from walking the index of every document.
        let sql = "SELECT +doc, max(edits > 0 OR origin IN (?, ?)) FROM log
                   WHERE place > ? AND place <= ? GROUP BY 1";
        let range = params![
            Origin::LOCAL,
            Origin::IMPORTED,
            space.place(after),
            space.place(through)
        ];
        self.sqlite.rows(sql, range, |row| row.try_into())
    }
}
