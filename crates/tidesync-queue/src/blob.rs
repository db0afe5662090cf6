//! Blobs end in a CRC-32, since a database may not notice damage inside a value.

use rusqlite::{
    ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};

use crate::{Result, StoreError};

/// The blob that holds some bytes.
pub fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat()
}

/// The bytes in a blob, unless it is damaged.
pub fn without_checksum(blob: &[u8]) -> Result<Vec<u8>> {
    match blob.split_last_chunk() {
        Some((bytes, sum)) if crc32fast::hash(bytes).to_le_bytes() == *sum => Ok(bytes.to_vec()),
        _ => Err(StoreError::Damaged),
    }
}

pub(crate) struct Checked<T>(pub(crate) T);

impl Checked<&[u8]> {
    /// The length of the blob that holds these bytes.
    pub(crate) fn size(bytes: &[u8]) -> u64 {
        (bytes.len() + size_of::<u32>()) as u64
    }
}

impl ToSql for Checked<&[u8]> {
    fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
        target.assign_transient_blob(with_checksum(self.0))
    }
}

impl FromSql for Checked<Vec<u8>> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        without_checksum(value.as_bytes()?)
            .map(Self)
            .map_err(FromSqlError::other)
    }
}

pub(crate) fn checked(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<Vec<u8>> {
    row.get(column).map(|Checked(bytes)| bytes)
}
