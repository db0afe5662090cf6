use std::path::PathBuf;

use rusqlite::ErrorCode;

use crate::FORMAT_VERSION;

/// Why the store could not be opened, read or written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// There is no store to read.
    #[error("there is no store at {0:?}")]
    Missing(PathBuf),
    /// The file is an empty database.
    #[error("the store {0:?} is empty; a copy of an open store needs its -wal file too")]
    Empty(PathBuf),
    /// Another replica has the store open for writing.
    #[error("store in use: another process is writing to {0:?}")]
    InUse(PathBuf),
    /// The file is something else. It has not been touched.
    #[error("the file is not a tidesync store")]
    Foreign,
    /// A later release wrote the file. It has not been touched.
    #[error("the store has format {0}, and this release reads up to format {FORMAT_VERSION}")]
    Newer(u32),
    /// There is no room to write.
    #[error("the disk is full")]
    Full,
    /// One document's stored bytes do not match their checksum. The rest of the store works.
    #[error("stored bytes do not match their checksum")]
    Damaged,
    /// A shared database cannot be reached.
    #[error("there is no connection to the database: {0}")]
    Away(String),
    /// A replica on a shared database was asked for what only one on SQLite does.
    #[error("a replica on a shared database cannot {0}")]
    Shared(&'static str),
    /// The database or the file system failed otherwise.
    #[error("storage failed: {0}")]
    Failed(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange};
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DiskFull), _) => Self::Full,
            (Some(ErrorCode::NotADatabase), _) => Self::Foreign,
            (_, FromSqlConversionFailure(..) | IntegralValueOutOfRange(..)) => Self::Damaged,
            _ => Self::Failed(error.to_string()),
        }
    }
}
