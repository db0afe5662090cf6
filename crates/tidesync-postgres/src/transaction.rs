//! The open transaction: which spaces it holds, and what it has yet to send.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tidesync_queue::{DocumentRow, Mark, Result, SpaceKey, StoreError};
use tokio_postgres::Row;

use crate::{
    cache::{Cache, Held, LogRow, Space, space_of},
    connection::{Connection, Statement, count, get, only, sql},
    tables::Ranges,
};

/// PostgreSQL has room for 64 locks for each connection that it allows, shared among all of them.
const LOCKS_MAX: usize = 256;

/// The first half of an advisory lock's key. These spell "tid" and a digit.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    Schema = 0x7469_6430,
    Space,
    Subject,
    Run,
}

pub(crate) fn lock_key(name: &[u8]) -> i32 {
    crc32fast::hash(name).cast_signed()
}

pub(crate) const LOCK: &str = "SELECT pg_advisory_xact_lock($1, $2)";
pub(crate) const TOKEN_CHANGES: &str = "SELECT token_changes FROM tidesync_store.meta";

pub(crate) struct Transaction {
    pub(crate) connection: Connection,
    pub(crate) cache: Cache,
    pub(crate) open: Open,
}

/// What ends with the commit.
#[derive(Default)]
pub(crate) struct Open {
    /// The names that are held, whether or not a space has them.
    pub(crate) names: HashMap<String, Option<SpaceKey>>,
    pub(crate) held: HashMap<SpaceKey, Held>,
    /// While keys are held, nothing is committed early.
    pub(crate) ranges: Option<Ranges>,
    pub(crate) token_changes: Option<i64>,
    /// Rows that are inserted together, which costs a fraction of a statement for each.
    pub(crate) new_records: Vec<LogRow>,
    pub(crate) new_documents: Vec<DocumentRow>,
    pub(crate) is_writing: bool,
}

fn column<T, U>(rows: &[T], field: impl FnMut(&T) -> U) -> Vec<U> {
    rows.iter().map(field).collect()
}

impl Transaction {
    pub(crate) fn new(connection: Connection) -> Self {
        Self {
            connection,
            cache: Cache::default(),
            open: Open::default(),
        }
    }

    /// Reads, after all that has been written.
    pub(crate) fn read<const N: usize>(
        &mut self,
        statements: [Statement; N],
    ) -> Result<[Vec<Row>; N]> {
        self.queue_new_rows();
        self.connection.run(statements)
    }

    pub(crate) fn write(&mut self, statement: Statement) -> Result<()> {
        self.queue_new_rows();
        self.open.is_writing = true;
        self.connection.queue(statement);
        self.connection.check()
    }

    fn queue_new_rows(&mut self) {
        for write in self.open.ranges.iter_mut().flat_map(Ranges::take_writes) {
            self.connection.queue(write);
        }
        let rows = std::mem::take(&mut self.open.new_documents);
        if !rows.is_empty() {
            self.connection.queue(sql!(
                "INSERT INTO tidesync_store.documents (space, doc, id, name)
                 SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[], $4::text[])",
                column(&rows, |row| row.space.0),
                column(&rows, |row| row.key.0),
                column(&rows, |row| row.id.to_vec()),
                column(&rows, |row| row.name.clone()),
            ));
        }
        let rows = std::mem::take(&mut self.open.new_records);
        if !rows.is_empty() {
            self.connection.queue(sql!(
                "INSERT INTO tidesync_store.log SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[],
                     $4::bigint[], $5::bigint[], $6::bigint[], $7::uuid[], $8::bytea[], $9::bytea[])",
                column(&rows, |row| space_of(row.record.doc).0),
                column(&rows, |row| row.record.pos as i64),
                column(&rows, |row| row.record.doc.0),
                column(&rows, |row| row.record.origin.0),
                column(&rows, |row| row.record.work as i64),
                column(&rows, |row| row.record.size as i64),
                column(&rows, |row| row.record.key),
                column(&rows, |row| row.summary.clone()),
                Vec::from_iter(rows.into_iter().map(|row| row.body)),
            ));
        }
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        self.queue_new_rows();
        let held = std::mem::take(&mut self.open).held.into_iter();
        let changed = held.filter(|(_, held)| held.is_changed);
        let rows: Vec<_> = changed
            .filter_map(|(key, _)| Some((key, self.cache.spaces.peek(&key)?)))
            .collect();
        if !rows.is_empty() {
            self.connection.queue(sql!(
                "UPDATE tidesync_store.spaces SET (end_pos, end_epoch, bytes, last_doc, documents, revision) = (b, c, d, e, f, g)
                 FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[],
                             $6::bigint[], $7::bigint[]) AS new (a, b, c, d, e, f, g)
                 WHERE space = a AND space = ANY ($1)",
                column(&rows, |(key, _)| key.0),
                column(&rows, |(_, space)| space.end.pos as i64),
                column(&rows, |(_, space)| space.end.epoch as i64),
                column(&rows, |(_, space)| space.bytes),
                column(&rows, |(_, space)| space.last_doc),
                column(&rows, |(_, space)| space.documents),
                column(&rows, |(_, space)| space.revision),
            ));
        }
        self.cache.trim();
        self.connection.commit()
    }

    pub(crate) fn rollback(&mut self) {
        (self.open, self.cache) = Default::default();
        self.connection.rollback();
    }

    /// Everyone waits for locks in one order, and only while holding none, so there is no deadlock.
    pub(crate) fn hold(&mut self, names: &[&str]) -> Result<()> {
        self.connection.check()?;
        if names.iter().all(|name| self.open.names.contains_key(*name)) {
            return Ok(());
        }
        let mut names = names.to_vec();
        let may_commit = self.open.ranges.is_none();
        if may_commit {
            names.truncate(LOCKS_MAX);
            let held = self.open.names.len();
            if held > 0 && held + names.len() <= LOCKS_MAX && self.lock(&names, false)? {
                return Ok(());
            } else if held > 0 {
                self.commit()?;
            }
        }
        self.lock(&names, true).map(drop)
    }

    /// Locks spaces and reads their rows. Says whether it got them all.
    fn lock(&mut self, names: &[&str], waits: bool) -> Result<bool> {
        let is_new = |name: &&&str| !self.open.names.contains_key(**name);
        let names: Vec<_> = names
            .iter()
            .filter(is_new)
            .map(|name| name.to_string())
            .collect();
        let keys: BTreeSet<_> = names.iter().map(|name| lock_key(name.as_bytes())).collect();
        let lock = match waits {
            true => {
                "SELECT count(pg_advisory_xact_lock($1, key)) > 0 FROM unnest($2::integer[]) AS key"
            }
            false => {
                "SELECT bool_and(pg_try_advisory_xact_lock($1, key)) FROM unnest($2::integer[]) AS key"
            }
        };
        self.connection.begin();
        let [locked, rows, tokens] = self.connection.run([
            sql!(lock, Lock::Space as i32, Vec::from_iter(keys)),
            sql!(
                "SELECT space, name, end_pos, end_epoch, bytes, last_doc, documents, revision
                 FROM tidesync_store.spaces WHERE name = ANY ($1)",
                names.clone(),
            ),
            sql!(TOKEN_CHANGES),
        ])?;
        if !get::<bool>(only(&locked)?, 0)? {
            return Ok(false);
        }
        self.open.token_changes = Some(get(only(&tokens)?, 0)?);
        self.open
            .names
            .extend(names.into_iter().map(|name| (name, None)));
        for row in &rows {
            let space = Space {
                name: get(row, 1)?,
                end: Mark {
                    pos: count(row, 2)?,
                    epoch: count(row, 3)?,
                },
                bytes: get(row, 4)?,
                last_doc: get(row, 5)?,
                documents: get(row, 6)?,
                revision: get(row, 7)?,
                has_epoch: false,
            };
            self.take_space(SpaceKey(get(row, 0)?), space)?;
        }
        Ok(true)
    }

    /// Takes the row of a space whose name is held.
    pub(crate) fn take_space(&mut self, key: SpaceKey, mut space: Space) -> Result<()> {
        if let Some(known) = self.cache.spaces.peek(&key) {
            if known.end.pos > space.end.pos || known.name != space.name {
                return Err(self.connection.fail(StoreError::Away(
                    "it has gone back to an earlier state".into(),
                )));
            }
            space.has_epoch = known.has_epoch;
        }
        let held = Held {
            whole_after: space.end.pos,
            ..Held::default()
        };
        self.open.held.insert(key, held);
        self.open.names.insert(space.name.clone(), Some(key));
        self.cache.spaces.put(key, space);
        Ok(())
    }

    /// Holds a space that must exist.
    pub(crate) fn space(&mut self, key: SpaceKey) -> Result<(&mut Space, &mut Held)> {
        self.connection.check()?;
        if !self.open.held.contains_key(&key) {
            let name = match self.cache.spaces.peek(&key) {
                Some(space) => space.name.clone(),
                None => {
                    let [rows] = self.read([sql!(
                        "SELECT name FROM tidesync_store.spaces WHERE space = $1",
                        key.0
                    )])?;
                    get(only(&rows)?, 0)?
                }
            };
            self.hold(&[&name])?;
        }
        let found = self
            .cache
            .spaces
            .peek_mut(&key)
            .zip(self.open.held.get_mut(&key));
        found.ok_or(StoreError::Damaged)
    }

    /// Holds a space, and has its row written with the commit.
    pub(crate) fn change_space(&mut self, key: SpaceKey) -> Result<(&mut Space, &mut Held)> {
        self.space(key)?.1.is_changed = true;
        self.open.is_writing = true;
        self.space(key)
    }
}
