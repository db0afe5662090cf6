//! Blobs end in a CRC-32, since SQLite does not notice damage inside a value.

use rusqlite::{
    ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};

pub(crate) struct Checked<T>(pub(crate) T);

impl Checked<&[u8]> {
    /// The length of the blob that holds these bytes.
    pub(crate) fn size(bytes: &[u8]) -> u64 {
        (bytes.len() + size_of::<u32>()) as u64
    }
}

impl ToSql for Checked<&[u8]> {
    fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
        let checksum = crc32fast::hash(self.0).to_le_bytes();
        target.assign_transient_blob([self.0, &checksum].concat())
    }
}

impl FromSql for Checked<Vec<u8>> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value.as_bytes()?.split_last_chunk() {
            Some((bytes, checksum)) if crc32fast::hash(bytes).to_le_bytes() == *checksum => {
                Ok(Self(bytes.to_vec()))
            }
            _ => Err(FromSqlError::Other("the checksum does not match".into())),
        }
    }
}

pub(crate) fn checked(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<Vec<u8>> {
    row.get(column).map(|Checked(bytes)| bytes)
}
