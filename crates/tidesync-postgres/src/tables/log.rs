use tidesync_queue::{
    DocKey, Log, Mark, Origin, Pos, Record, Result, SpaceKey, StoreError, with_checksum,
    without_checksum,
};
use tokio_postgres::Row;
use uuid::Uuid;

use crate::{
    Postgres, Transaction,
    cache::{LogRow, bytes_of, space_of},
    connection::{count, get, only, sql},
};

/// Bodies up to this size come with their rows. The statement below has the number too.
const SMALL_BODY_BYTES: usize = 4096;

/// How many rows of one space a transaction keeps, for readers that are far apart.
const ROWS_KEPT_MAX: usize = 1 << 14;

/// The most rows of one space that are read ahead.
const TAIL_ROWS_MAX: u64 = 64;

macro_rules! select_log {
    ($rest:literal) => {
        concat!(
            "SELECT pos, doc, key, origin, work, size, length(body)::bigint, summary,
                    CASE WHEN length(body) <= 4096 THEN body END FROM tidesync_store.log ",
            $rest
        )
    };
}
pub(super) use select_log;

pub(super) fn read_log_row(row: &Row) -> Result<LogRow> {
    let record = Record {
        pos: count(row, 0)?,
        doc: DocKey(get(row, 1)?),
        key: get(row, 2)?,
        origin: Origin(get(row, 3)?),
        edits: 0,
        edits_through: 0,
        work: count(row, 4)?,
        size: count(row, 5)?,
        stored_size: get::<Option<i64>>(row, 6)?.map(i64::cast_unsigned),
    };
    Ok(LogRow {
        record,
        summary: get(row, 7)?,
        body: get(row, 8)?,
    })
}

impl Transaction {
    fn read_records(&mut self, space: SpaceKey, after: Pos, limit: u32) -> Result<Vec<Record>> {
        let select = select_log!("WHERE space = $1 AND pos > $2 ORDER BY pos LIMIT $3");
        let [rows] = self.read([sql!(select, space.0, after as i64, i64::from(limit))])?;
        let (row, held) = self.space(space)?;
        if held.log.len() > ROWS_KEPT_MAX {
            (held.log, held.contents, held.whole_after) =
                (Default::default(), Default::default(), row.end.pos);
        }
        let mut records = Vec::new();
        for row in &rows {
            let row = read_log_row(row)?;
            records.push(row.record);
            held.log.insert(row.record.pos, row);
        }
        if records.len() < limit as usize
            || records
                .last()
                .is_some_and(|last| last.pos >= held.whole_after)
        {
            held.whole_after = after;
        }
        self.load_documents(&Vec::from_iter(records.iter().map(|record| record.doc)))?;
        Ok(records)
    }

    /// One round trip for all, since siblings wait for these spaces meanwhile.
    pub(super) fn read_tails(&mut self, after: &[(&str, Pos)]) -> Result<()> {
        let near = after.iter().filter_map(|(name, after)| {
            let space = (*self.open.names.get(*name)?)?;
            let unread = self
                .open
                .held
                .get(&space)?
                .whole_after
                .checked_sub(*after)?;
            (1..=TAIL_ROWS_MAX)
                .contains(&unread)
                .then_some((space.0, *after as i64))
        });
        let (spaces, positions): (Vec<_>, Vec<_>) = near.unzip();
        if spaces.is_empty() {
            return Ok(());
        }
        // The ordering keeps the planner from making one scan of whole logs.
        let select = concat!(
            "SELECT tail.* FROM unnest($1::bigint[], $2::bigint[]) AS wanted (its, after), LATERAL (",
            select_log!("WHERE space = its AND pos > after ORDER BY pos"),
            ") AS tail"
        );
        let [rows] = self.read([sql!(select, spaces.clone(), positions.clone())])?;
        let mut docs = Vec::new();
        for row in &rows {
            let row = read_log_row(row)?;
            docs.push(row.record.doc);
            (self.space(space_of(row.record.doc))?.1.log).insert(row.record.pos, row);
        }
        for (space, after) in spaces.into_iter().zip(positions) {
            self.space(SpaceKey(space))?.1.whole_after = after as Pos;
        }
        self.load_documents(&docs)
    }

    fn blob(
        &mut self,
        select: &'static str,
        (space, pos): (SpaceKey, Pos),
        kept: fn(&LogRow) -> Option<&[u8]>,
    ) -> Result<Vec<u8>> {
        if let Some(blob) = self.space(space)?.1.log.get(&pos).and_then(kept) {
            return without_checksum(blob);
        }
        let [rows] = self.read([sql!(select, space.0, pos as i64)])?;
        without_checksum(get(only(&rows)?, 0)?)
    }
}

impl Log for Postgres {
    /// As of when the space was last held: every reader asks at each turn.
    fn end(&mut self, space: SpaceKey) -> Result<Mark> {
        let mut tx = self.tx();
        match tx.cache.spaces.get(&space) {
            Some(row) => Ok(row.end),
            None => Ok(tx.space(space)?.0.end),
        }
    }

    fn epoch_at(&self, space: SpaceKey, pos: Pos) -> Result<u64> {
        let mut tx = self.tx();
        match tx.space(space)?.0.end {
            _ if pos == 0 => return Ok(0),
            end if pos >= end.pos => return Ok(end.epoch),
            _ => {}
        }
        let select =
            "SELECT epoch FROM tidesync_store.epochs WHERE space = $1 AND first_pos BETWEEN 1 AND $2
                      ORDER BY first_pos DESC LIMIT 1";
        let [rows] = tx.read([sql!(select, space.0, pos as i64)])?;
        rows.first().map_or(Ok(0), |row| count(row, 0))
    }

    /// Relays share the epochs of a log, so these name no run.
    fn had_epoch(&self, _: u64) -> Result<bool> {
        Ok(false)
    }

    /// A database loses commits only while its connections are down. So each connection begins an
    /// epoch with its first record in a space, and after that writes under whichever is the latest.
    fn next_pos(&mut self, space: SpaceKey) -> Result<Pos> {
        let mut tx = self.tx();
        let (row, _) = tx.change_space(space)?;
        row.end.pos += 1;
        let pos = row.end.pos;
        if !std::mem::replace(&mut row.has_epoch, true) {
            let (high, low) = Uuid::new_v4().as_u64_pair();
            row.end.epoch = high ^ low;
            tx.write(sql!(
                "INSERT INTO tidesync_store.epochs VALUES ($1, $2, $3)",
                space.0,
                pos as i64,
                (high ^ low) as i64
            ))?;
        }
        Ok(pos)
    }

    fn put(
        &mut self,
        space: SpaceKey,
        record: &Record,
        summary: &[u8],
        body: Option<&[u8]>,
    ) -> Result<()> {
        if record.edits > 0 {
            return Err(StoreError::Shared("owe its edits to anyone"));
        }
        let mut tx = self.tx();
        let (summary, body) = (with_checksum(summary), body.map(with_checksum));
        let record = Record {
            stored_size: body.as_ref().map(|body| body.len() as u64),
            ..*record
        };
        let (row, held) = tx.change_space(space)?;
        row.bytes += bytes_of(record) as i64;
        let small = body
            .as_ref()
            .filter(|body| body.len() <= SMALL_BODY_BYTES)
            .cloned();
        held.log.insert(
            record.pos,
            LogRow {
                record,
                summary: summary.clone(),
                body: small,
            },
        );
        held.contents
            .get_mut(&record.doc)
            .map(|contents| contents.positions.insert(record.pos));
        tx.open.new_records.push(LogRow {
            record,
            summary,
            body,
        });
        Ok(())
    }

    fn remove(&mut self, space: SpaceKey, doc: DocKey, first: Pos, last: Pos) -> Result<()> {
        let mut tx = self.tx();
        let all = &mut tx.contents(doc)?.positions;
        let positions = Vec::from_iter(all.range(first..=last).copied());
        all.retain(|pos| !(first..=last).contains(pos));
        let (row, held) = tx.change_space(space)?;
        for removed in positions.iter().filter_map(|pos| held.log.remove(pos)) {
            row.bytes -= bytes_of(removed.record) as i64;
        }
        let delete = "DELETE FROM tidesync_store.log WHERE space = $1 AND doc = $2 AND pos BETWEEN $3 AND $4";
        tx.write(sql!(delete, space.0, doc.0, first as i64, last as i64))
    }

    fn records(&self, space: SpaceKey, after: Pos, limit: u32) -> Result<Vec<Record>> {
        let mut tx = self.tx();
        let (_, held) = tx.space(space)?;
        if after < held.whole_after {
            return tx.read_records(space, after, limit);
        }
        let rows = held
            .log
            .range(after.saturating_add(1)..)
            .take(limit as usize);
        Ok(rows.map(|(_, row)| row.record).collect())
    }

    fn records_of(
        &self,
        space: SpaceKey,
        doc: DocKey,
        after: Pos,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let mut tx = self.tx();
        tx.contents(doc)?;
        Ok(tx
            .space(space)?
            .1
            .records_of(doc, after)
            .take(limit as usize)
            .collect())
    }

    fn last_record(&self, doc: DocKey) -> Result<Option<Record>> {
        let mut tx = self.tx();
        tx.contents(doc)?;
        Ok(tx.space(space_of(doc))?.1.records_of(doc, 0).next_back())
    }

    fn summary(&self, space: SpaceKey, pos: Pos) -> Result<Vec<u8>> {
        let select = "SELECT summary FROM tidesync_store.log WHERE space = $1 AND pos = $2";
        self.tx()
            .blob(select, (space, pos), |row| Some(&row.summary))
    }

    fn body(&self, space: SpaceKey, pos: Pos) -> Result<Vec<u8>> {
        let select = "SELECT body FROM tidesync_store.log WHERE space = $1 AND pos = $2";
        self.tx()
            .blob(select, (space, pos), |row| row.body.as_deref())
    }
}
