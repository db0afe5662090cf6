use std::ops::{Deref, DerefMut};

use rusqlite::Connection;

use crate::{Result, Seq, Shared, StoreError, Tables, guest::Watch, sqlite::Sqlite};

/// One connection to a store. It dereferences to its [`Tables`], and has the outbox besides.
#[derive(Debug)]
pub struct Store {
    /// Beside shared tables it is in memory and stays empty: such a relay has no outbox.
    pub(crate) sqlite: Sqlite,
    shared: Option<Box<dyn Shared>>,
    pub(crate) seq_at_open: Seq,
    /// Made for the first SQL that an app runs.
    pub(crate) watch: Option<Watch>,
}

impl Deref for Store {
    type Target = dyn Tables;

    fn deref(&self) -> &Self::Target {
        match &self.shared {
            Some(shared) => &**shared,
            None => &self.sqlite,
        }
    }
}

impl DerefMut for Store {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match &mut self.shared {
            Some(shared) => &mut **shared,
            None => &mut self.sqlite,
        }
    }
}

impl Store {
    pub(crate) fn new(connection: Connection, epoch: u64) -> Self {
        Self {
            sqlite: Sqlite::new(connection, epoch),
            shared: None,
            seq_at_open: 0,
            watch: None,
        }
    }

    /// Makes a store of tables that relays share. `epoch` must be random for each run.
    pub fn on_shared(tables: Box<dyn Shared>, epoch: u64) -> Result<Self> {
        let mut store = Self::on_connection(Connection::open_in_memory()?, epoch)?;
        // What was written there would be lost, so it must fail.
        store.connection().pragma_update(None, "query_only", true)?;
        store.shared = Some(tables);
        Ok(store)
    }

    /// The tables, if other relays write them too.
    pub fn shared(&self) -> Option<&dyn Shared> {
        self.shared.as_deref()
    }

    /// Like [`shared`](Self::shared), to write.
    pub fn shared_mut(&mut self) -> Option<&mut (dyn Shared + 'static)> {
        self.shared.as_deref_mut()
    }

    /// Fails, saying what cannot be done, if the tables are shared.
    pub fn require_own(&self, action: &'static str) -> Result<()> {
        self.shared()
            .map_or(Ok(()), |_| Err(StoreError::Shared(action)))
    }

    /// The random number of this run.
    pub fn epoch(&self) -> u64 {
        self.sqlite.epoch
    }

    /// Goes on as if this were a new run.
    pub fn change_epoch(&mut self, random: u64) {
        self.sqlite.epoch = random;
    }

    /// The SQLite connection underneath.
    pub fn connection(&self) -> &Connection {
        &self.sqlite.connection
    }

    /// Runs reads on one version of each space, whatever another process writes meanwhile.
    pub fn consistently<T>(&mut self, reads: impl FnOnce(&mut Self) -> T) -> Result<T> {
        if self.shared.is_none() {
            self.connection().execute_batch("BEGIN")?;
        }
        let result = reads(self);
        self.rollback();
        Ok(result)
    }
}
