//! Connecting, and recognising or creating the tables.

use deadpool_postgres::{Manager, Pool};
use tidesync_queue::{FORMAT_VERSION, Result, StoreError};

use crate::{
    Address, Postgres, Transaction,
    connection::{Connection, get, only, sql},
    transaction::{LOCK, Lock},
};

const CONNECTIONS_MAX: usize = 16;

impl Postgres {
    /// Connects to the database at a `postgres://` URL, and creates the tables if need be.
    pub fn open(url: &str) -> Result<Self> {
        Self::connect(url, true)
    }

    /// Connects to a database that has the tables.
    pub fn open_existing(url: &str) -> Result<Self> {
        Self::connect(url, false)
    }

    fn connect(url: &str, may_create: bool) -> Result<Self> {
        let address = Address::parse(url)?;
        let manager = Manager::new(address.config.clone(), address.tls.clone());
        let pool = Pool::builder(manager).max_size(CONNECTIONS_MAX).build();
        let pool = pool.map_err(|error| StoreError::Failed(error.to_string()))?;
        let mut connection = Connection::new(pool.clone())?;

        connection.queue(sql!(LOCK, Lock::Schema as i32, 0));
        let [found] = connection.run([sql!(
            "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'tidesync_store' AND tablename = 'meta'),
                    current_setting('fsync')::boolean, current_database()::text, getdatabaseencoding()::text"
        )])?;
        let found = only(&found)?;
        let encoding = get(found, 3)?;
        if !matches!(encoding, "UTF8" | "SQL_ASCII") {
            return Err(StoreError::Failed(format!(
                "the database's encoding is {encoding}, and names need UTF8"
            )));
        }
        if !get::<bool>(found, 1)? {
            tracing::warn!(
                "PostgreSQL runs with fsync off: a power cut can lose what is acknowledged"
            );
        }
        match (get(found, 0)?, may_create) {
            (true, _) => {}
            (false, true) => connection.with_client(async |client| {
                client.batch_execute(include_str!("schema.sql")).await
            })?,
            (false, false) => {
                return Err(StoreError::Missing(
                    format!("postgres:///{}", get::<&str>(found, 2)?).into(),
                ));
            }
        }
        let [format] = connection.run([sql!("SELECT format FROM tidesync_store.meta")])?;
        match get::<i32>(only(&format)?, 0)?.cast_unsigned() {
            FORMAT_VERSION => connection.commit()?,
            newer => return Err(StoreError::Newer(newer)),
        }
        Ok(Self {
            address,
            pool,
            transaction: Transaction::new(connection).into(),
            herald: None,
        })
    }
}
