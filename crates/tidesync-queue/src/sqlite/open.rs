//! Opening a store: recognising the file, taking the writer's lock and setting durability.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, config::DbConfig};

use super::SCHEMA;
use crate::{Result, Store, StoreError};

/// The storage format that this release writes.
pub const FORMAT_VERSION: u32 = 1;

/// "tide", in the header of every store.
const APPLICATION_ID: i32 = 0x7469_6465;

const FULL: i64 = 2;

impl Store {
    /// Opens or creates a store as its only writer. `epoch` must be random for each run.
    pub fn open(path: &Path, epoch: u64) -> Result<Self> {
        // An absolute path is never taken for a URI or for `:memory:`.
        let path = &std::path::absolute(path).map_err(|error| io_error(path, &error))?;
        recognise_untouched(path)?;
        let lock = lock(path)?;
        let mut store = Self::on_connection(Connection::open(path)?, epoch)?;
        store.sqlite.lock = Some(lock);
        Ok(store)
    }

    /// Opens a store for reading, beside any writer. It creates nothing.
    pub fn open_to_read(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path).map_err(|error| io_error(path, &error))?;
        if !absolute.exists() {
            return Err(StoreError::Missing(path.to_owned()));
        }
        recognise_untouched(&absolute)?;
        // A read-only connection could not remove the side files that it makes.
        let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE;
        let connection = Connection::open_with_flags(absolute, flags)?;
        connection.pragma_update(None, "query_only", true)?;
        if !recognise(&connection)? {
            return Err(StoreError::Empty(path.to_owned()));
        }
        Ok(Self::new(connection, 0))
    }

    /// Opens or creates a store beside any writer, to change only its tokens.
    pub fn open_beside(path: &Path) -> Result<Self> {
        let mut store = match Self::open_to_read(path) {
            Err(StoreError::Missing(_) | StoreError::Empty(_)) => {
                Self::open(path, 0)?;
                Self::open_to_read(path)?
            }
            other => other?,
        };
        let settings = "PRAGMA query_only = OFF; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
        store.sqlite.connection.execute_batch(settings)?;
        // A busy writer lets go only for moments, which SQLite's own growing waits would miss.
        store.sqlite.connection.busy_handler(Some(|tries| {
            std::thread::sleep(Duration::from_micros(100));
            tries < 100_000
        }))?;
        Ok(store)
    }

    /// Makes a store of a connection that the caller keeps all other writers away from.
    pub fn on_connection(connection: Connection, epoch: u64) -> Result<Self> {
        let exists = recognise(&connection)?;
        if !exists {
            // Every table and index takes a page when empty, and every commit writes whole ones.
            connection.pragma_update(None, "page_size", 2048)?;
            connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST;",
        )?;
        // SQLite ignores a setting that it cannot follow.
        let journal: String = pragma(&connection, "journal_mode")?;
        let synchronous: i64 = pragma(&connection, "synchronous")?;
        if !matches!(&*journal, "wal" | "memory") || synchronous != FULL {
            let cause = "this file system does not allow a flushed write-ahead log";
            return Err(StoreError::Failed(cause.into()));
        }
        flush_leftovers(&connection)?;

        let mut store = Self::new(connection, epoch);
        store.sqlite.is_writer = true;
        if !exists {
            store.sqlite.begin()?;
            store.sqlite.connection.execute_batch(&format!(
                "{SCHEMA} PRAGMA application_id = {APPLICATION_ID};
                 PRAGMA user_version = {FORMAT_VERSION};"
            ))?;
        }
        let last = store.sqlite.value("SELECT max(seq) FROM operations", [])?;
        store.seq_at_open = last.unwrap_or(0);
        store.seal_after_crash()?;
        store.commit()?;
        Ok(store)
    }
}

/// A killed run may have written a commit and not flushed it. This run finds it, and would
/// acknowledge a repeat of it with no flush of its own. After a clean close there is nothing to do.
fn flush_leftovers(connection: &Connection) -> Result<()> {
    match pragma::<i64>(connection, "wal_checkpoint") {
        // A checkpoint flushes the log before it needs any room.
        Ok(_) | Err(StoreError::Full) => Ok(()),
        Err(error) => Err(error),
    }
}

fn pragma<T: rusqlite::types::FromSql>(connection: &Connection, name: &str) -> Result<T> {
    Ok(connection.pragma_query_value(None, name, |row| row.get(0))?)
}

/// Whether the database is a store that this release reads, as opposed to an empty one.
fn recognise(connection: &Connection) -> Result<bool> {
    let header = (
        pragma(connection, "application_id")?,
        pragma::<i64>(connection, "user_version")?,
        pragma::<i64>(connection, "schema_version")?,
    );
    let refusal = match header {
        (0, 0, 0 | 1) if !has_tables(connection)? => return Ok(false),
        (APPLICATION_ID, version, _) if version == FORMAT_VERSION.into() => return Ok(true),
        (APPLICATION_ID, version @ 1.., _) => StoreError::Newer(version as u32),
        _ => StoreError::Foreign,
    };
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Err(refusal)
}

fn has_tables(connection: &Connection) -> Result<bool> {
    Ok(
        connection.query_row("SELECT EXISTS (SELECT 1 FROM sqlite_schema)", [], |row| {
            row.get(0)
        })?,
    )
}

/// Refuses what it can from the main file alone. An ordinary open would put side files beside
/// someone else's database, and replay its journal.
fn recognise_untouched(path: &Path) -> Result<()> {
    match recognise_main_file(path) {
        // A power cut may have torn the header, which SQLite then repairs.
        Err(StoreError::Foreign) if was_left_open(path) => Ok(()),
        other => other,
    }
}

/// Whether a store's writer has been here, and there is a log or journal to replay.
fn was_left_open(path: &Path) -> bool {
    let has_bytes = |suffix| (side_file(path, suffix).metadata()).is_ok_and(|file| file.len() > 0);
    side_file(path, "-lock").exists() && (has_bytes("-wal") || has_bytes("-journal"))
}

fn recognise_main_file(path: &Path) -> Result<()> {
    let length = path.metadata().map_or(0, |metadata| metadata.len());
    if length == 0 {
        return Ok(());
    }
    // SQLite takes a file that is shorter than its header for an empty database.
    if length < 512 || path.is_dir() {
        return Err(StoreError::Foreign);
    }
    let escaped = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?;
    match recognise(&connection) {
        Err(refusal @ (StoreError::Foreign | StoreError::Newer(_))) => Err(refusal),
        // In the middle of a checkpoint the main file alone may make no sense.
        _ => Ok(()),
    }
}

fn side_file(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path
        .canonicalize()
        .unwrap_or_else(|_| path.to_owned())
        .into_os_string();
    name.push(suffix);
    name.into()
}

/// Locks a file beside the store. The system releases it however the process ends.
fn lock(path: &Path) -> Result<File> {
    let file = File::create(side_file(path, "-lock")).map_err(|error| io_error(path, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path.to_owned())),
        Err(TryLockError::Error(error)) => Err(io_error(path, &error)),
    }
}

fn io_error(path: &Path, error: &std::io::Error) -> StoreError {
    StoreError::Failed(format!("cannot open {path:?}: {error}"))
}
