//! Copies a SQLite relay's rows, with their positions and epochs, so that devices' cursors hold.

use std::{pin::pin, time::Duration};

use tidesync_queue::{Result, Store, StoreError, rusqlite::types::ValueRef};
use tokio_postgres::{
    Client,
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};

use crate::{
    Postgres,
    connection::{failed, get, only, sql, wait},
};

/// Each table, with what selects its columns in SQLite. The relay's own edits become those of a
/// connection, since the database owes them to no one.
const TABLES: [(&str, &str); 9] = [
    (
        "spaces",
        "SELECT key, name, end_pos,
                coalesce((SELECT epoch FROM epochs WHERE space = key AND first_pos BETWEEN 1 AND end_pos
                          ORDER BY first_pos DESC), 0),
                bytes, (SELECT coalesce(max(d.key), 0) FROM documents d WHERE space = s.key),
                (SELECT count(*) FROM documents WHERE space = s.key AND NOT (life % 2 OR forgotten)), 0
         FROM (SELECT *, (SELECT coalesce(max(place) - (spaces.key << 40), 0) FROM log
                          WHERE place >= spaces.key << 40 AND place < (spaces.key + 1) << 40) AS end_pos
               FROM spaces) s",
    ),
    ("epochs", "SELECT space, first_pos, epoch FROM epochs WHERE first_pos > 0"),
    ("documents", "SELECT space, space << 32 | key, id, name, suspects, life, forgotten FROM documents"),
    (
        "log",
        "SELECT place >> 40, place % (1 << 40), place >> 40 << 32 | doc, iif(origin, origin, -1), work, size,
                key, summary, body FROM log",
    ),
    (
        "snapshots",
        "SELECT space, space << 32 | doc, covers, s.key, proved, summary, body
         FROM snapshots s JOIN documents d ON d.key = doc",
    ),
    (
        "set_aside",
        "SELECT space, space << 32 | doc, row_number() OVER (PARTITION BY doc ORDER BY s.rowid), body
         FROM set_aside s JOIN documents d ON d.key = doc",
    ),
    ("seen_keys", "SELECT subject, run, first, last FROM seen_keys"),
    ("stored_replies", "SELECT subject, key, digest, at_ms, body FROM stored_replies"),
    ("tokens", "SELECT hash, rights FROM tokens"),
];

/// What has been moved in.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// How many documents.
    pub documents: u64,
    /// How many tokens.
    pub tokens: usize,
    /// The app's own tables, which were left behind.
    pub app_tables: Vec<String>,
}

fn refuse<T>(reason: &str) -> Result<T> {
    Err(StoreError::Failed(format!("nothing was moved: {reason}")))
}

impl Postgres {
    /// Copies all of a store's documents, tokens and keys in one transaction. The database must
    /// have no spaces and no keys yet.
    pub fn move_in(self, source: &Store) -> Result<Moved> {
        if source.count_letters()? > 0 || !source.addressees()?.is_empty() {
            return refuse("the store has dead letters or queued operations, which would be lost");
        }
        let mut connection = self.transaction.into_inner().connection;
        connection.queue(sql!(
            "LOCK tidesync_store.spaces, tidesync_store.seen_keys IN EXCLUSIVE MODE"
        ));
        let [used] = connection.run([sql!(
            "SELECT EXISTS (SELECT FROM tidesync_store.spaces) OR EXISTS (SELECT FROM tidesync_store.seen_keys)"
        )])?;
        if get(only(&used)?, 0)? {
            return refuse("the database holds data already");
        }
        let client = connection.client()?;
        for (table, select) in TABLES {
            wait(
                connection.driver.handle(),
                Duration::MAX,
                copy(source, select, &client, table),
            )
            .transpose()?;
        }
        connection.queue(sql!("SELECT setval(pg_get_serial_sequence('tidesync_store.spaces', 'space'), max(space)) FROM tidesync_store.spaces"));
        connection.commit()?;
        Ok(Moved {
            documents: source.count_documents()?,
            tokens: source.tokens()?.len(),
            app_tables: source.app_tables()?,
        })
    }
}

async fn copy(source: &Store, select: &str, client: &Client, table: &str) -> Result<()> {
    let shape = client
        .prepare(&format!("TABLE tidesync_store.{table}"))
        .await
        .map_err(failed)?;
    // In a binary copy, text and UUIDs are their bytes.
    let as_copied = |kind: &Type| match *kind {
        Type::INT8 | Type::BOOL => kind.clone(),
        _ => Type::BYTEA,
    };
    let types: Vec<_> = shape
        .columns()
        .iter()
        .map(|column| as_copied(column.type_()))
        .collect();
    let sink = client
        .copy_in(&format!("COPY tidesync_store.{table} FROM STDIN BINARY"))
        .await;
    let mut writer = pin!(BinaryCopyInWriter::new(sink.map_err(failed)?, &types));
    let mut statement = source.connection().prepare(select)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let mut values: Vec<Box<dyn ToSql + Sync>> = Vec::new();
        for (column, kind) in types.iter().enumerate() {
            values.push(match row.get_ref(column)? {
                ValueRef::Integer(number) if *kind == Type::BOOL => Box::new(number != 0),
                ValueRef::Integer(number) => Box::new(number),
                other => Box::new(other.as_bytes_or_null().map_err(|_| StoreError::Damaged)?),
            });
        }
        writer
            .as_mut()
            .write_raw(values.iter().map(|value| &**value))
            .await
            .map_err(failed)?;
    }
    writer.finish().await.map(drop).map_err(failed)
}
