//! Opening a store by its name: a SQLite file, or a `postgres://` URL.

use std::path::Path;

use tidesync_queue::{Store, StoreError};

/// What a store is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To write, under this epoch.
    Write(u64),
    Read,
    #[cfg(feature = "listen")]
    Tokens,
}

pub(crate) struct Opened {
    pub(crate) store: Store,
    #[cfg(feature = "postgres")]
    pub(crate) pool: Option<tidesync_postgres::Pool>,
}

/// It blocks.
pub(crate) fn open(name: &Path, purpose: Purpose) -> Result<Opened, StoreError> {
    // A URL that was taken for a file would be created as one, and quoted with its password.
    if let Some(url) = name.to_str().filter(|name| is_url(name)) {
        return open_url(url, purpose);
    }
    let store = match purpose {
        Purpose::Write(epoch) => Store::open(name, epoch),
        Purpose::Read => Store::open_to_read(name),
        #[cfg(feature = "listen")]
        Purpose::Tokens => Store::open_beside(name),
    }?;
    Ok(Opened {
        store,
        #[cfg(feature = "postgres")]
        pool: None,
    })
}

/// Near misses count too: one in quotes or with a mistyped start, one for JDBC, or libpq's keywords.
fn is_url(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let signs = ["://", "postgres:", "postgresql:", "password=", "dbname="];
    signs.iter().any(|sign| name.contains(sign))
        || name.starts_with("postgres") && name.contains('@')
}

#[cfg(feature = "postgres")]
fn open_url(url: &str, purpose: Purpose) -> Result<Opened, StoreError> {
    use tidesync_postgres::Postgres;
    let (tables, epoch) = match purpose {
        Purpose::Write(epoch) => (Postgres::open(url)?, epoch),
        Purpose::Tokens => (Postgres::open(url)?, 0),
        Purpose::Read => (Postgres::open_existing(url)?, 0),
    };
    let pool = Some(tables.pool().clone());
    let store = Store::on_shared(Box::new(tables), epoch)?;
    Ok(Opened { store, pool })
}

#[cfg(not(feature = "postgres"))]
fn open_url(_: &str, _: Purpose) -> Result<Opened, StoreError> {
    Err(StoreError::Failed(
        "a store at a URL needs the cargo feature `postgres`".into(),
    ))
}
