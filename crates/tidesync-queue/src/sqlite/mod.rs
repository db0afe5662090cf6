//! The tables in SQLite, and what all of this crate's SQL is run with.

mod backup;
mod catalogue;
mod log;
mod memo;
mod open;
mod seen;
mod snapshots;
mod tokens;
mod usage;

use std::{collections::HashMap, fs::File, path::Path};

use memo::Memo;
pub use open::FORMAT_VERSION;
use rusqlite::{Connection, OptionalExtension, Params, Row, config::DbConfig};

use crate::{Mark, Result, SpaceKey, Tables};

pub(crate) const SCHEMA: &str = include_str!("schema.sql");

/// How many pages the write-ahead log holds before it starts again. A flush takes half as long
/// where the log is written over as where it grows, so with small commits that is soon. Large ones
/// would then pay for a checkpoint each.
const LOG_PAGES_SMALL: u32 = 512;
const LOG_PAGES_LARGE: u32 = 4096;
const LARGE_COMMIT_ROWS: u64 = 128;

#[derive(Debug)]
pub(crate) struct Sqlite {
    pub(crate) connection: Connection,
    pub(crate) epoch: u64,
    /// The end of each log that has been asked for.
    ends: HashMap<SpaceKey, Mark>,
    /// How far each space's size is from its stored total.
    drifts: HashMap<SpaceKey, i64>,
    /// The rows written before this transaction, and the length of the write-ahead log.
    rows_committed: u64,
    log_pages: u32,
    pub(crate) memo: Memo,
    is_writer: bool,
    /// Dropped last, so that the next writer finds the database closed.
    lock: Option<File>,
}

impl Tables for Sqlite {
    fn is_writing(&self) -> bool {
        !self.connection.is_autocommit()
    }

    fn commit(&mut self) -> Result<()> {
        if self.is_writing() {
            self.memo.written = None;
            self.size_log()?;
            self.connection.prepare_cached("COMMIT")?.execute([])?;
        }
        Ok(())
    }

    fn rollback(&mut self) {
        self.ends.clear();
        self.drifts.clear();
        self.memo = Memo::default();
        // This fails when SQLite has rolled back by itself, as it does after some errors.
        let _ = self.connection.execute_batch("ROLLBACK");
    }

    fn shrink(&mut self) -> Result<()> {
        (self.store_drifts().and_then(|()| self.commit())).inspect_err(|_| self.rollback())?;
        // Each step of the vacuum frees one page.
        self.rows("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
        // A reader in another process must not hold the writer up.
        self.connection.execute_batch("PRAGMA busy_timeout = 0")?;
        let truncated = self.rows("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
        self.connection
            .execute_batch("PRAGMA busy_timeout = 5000")?;
        truncated.map(drop)
    }

    fn integrity_problems(&self) -> Result<Vec<String>> {
        let mut problems = self.rows("PRAGMA integrity_check", [], |row| row.get(0))?;
        problems.retain(|line| line != "ok");
        Ok(problems)
    }

    fn back_up(&self, path: &Path) -> Result<()> {
        backup::copy(&self.connection, path)
    }
}

impl Sqlite {
    pub(crate) fn new(connection: Connection, epoch: u64) -> Self {
        connection.set_prepared_statement_cache_capacity(128);
        // Without stable plans, SQLite compiles a range query again for each value that is bound.
        let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true);
        Self {
            connection,
            epoch,
            ends: HashMap::new(),
            drifts: HashMap::new(),
            rows_committed: 0,
            log_pages: 0,
            memo: Memo::default(),
            is_writer: false,
            lock: None,
        }
    }

    fn size_log(&mut self) -> Result<()> {
        let total = self.connection.total_changes();
        let pages = match total - std::mem::replace(&mut self.rows_committed, total) {
            ..LARGE_COMMIT_ROWS => LOG_PAGES_SMALL,
            _ => LOG_PAGES_LARGE,
        };
        if std::mem::replace(&mut self.log_pages, pages) != pages {
            self.connection
                .pragma_update(None, "wal_autocheckpoint", pages)?;
        }
        Ok(())
    }

    pub(crate) fn begin(&mut self) -> Result<()> {
        if !self.is_writing() {
            // A deferred transaction fails at once if another process has written meanwhile.
            self.connection
                .prepare_cached("BEGIN IMMEDIATE")?
                .execute([])?;
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, sql: &str, params: impl Params) -> Result<usize> {
        self.begin()?;
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    pub(crate) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_row(params, read).optional()?)
    }

    /// The first column of the first row, if there is one and it is not NULL.
    pub(crate) fn value<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<T>> {
        Ok(self.row(sql, params, |row| row.get(0))?.flatten())
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows = statement.query_map(params, read)?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}
