//! The store's calls, as statements and as changes to what the transaction keeps in memory.

mod catalogue;
mod contents;
mod log;
mod seen;
mod tokens;

use std::{any::Any, cell::RefMut, path::Path, time::Duration};

pub(crate) use seen::Ranges;
use tidesync_queue::{Mishap, Pos, Result, Shared, SpaceKey, StoreError, Tables, split_key};
use uuid::Uuid;

use crate::{
    Herald, Postgres, Transaction,
    connection::{count, get, sql},
};

impl Postgres {
    fn tx(&self) -> RefMut<'_, Transaction> {
        self.transaction.borrow_mut()
    }
}

impl Tables for Postgres {
    fn is_writing(&self) -> bool {
        self.tx().open.is_writing
    }

    fn commit(&mut self) -> Result<()> {
        self.tx().commit()
    }

    fn rollback(&mut self) {
        self.tx().rollback();
    }

    /// That is autovacuum's work.
    fn shrink(&mut self) -> Result<()> {
        Ok(())
    }

    /// PostgreSQL has no such check built in.
    fn integrity_problems(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn back_up(&self, _: &Path) -> Result<()> {
        Err(StoreError::Shared("be copied to a file: use pg_dump"))
    }
}

impl Shared for Postgres {
    fn hold(&self, spaces: &[&str]) -> Result<()> {
        self.tx().hold(spaces)
    }

    fn hold_keys(&mut self, subject: &str, keys: &[Uuid]) -> Result<()> {
        self.tx().hold_keys(
            subject,
            &Vec::from_iter(keys.iter().copied().map(split_key)),
        )
    }

    fn preload_logs(&self, after: &[(&str, Pos)]) -> Result<()> {
        self.tx().read_tails(after)
    }

    fn preload(&self, ids: &[(SpaceKey, [u8; 16])]) -> Result<()> {
        let mut tx = self.tx();
        let held = ids
            .iter()
            .filter(|(space, _)| tx.open.held.contains_key(space));
        let held: Vec<_> = held.copied().collect();
        let docs = tx.find_documents(&held)?;
        tx.load_documents(&docs)?;
        tx.load_contents(&docs)
    }

    fn ends(&self, spaces: &[&str]) -> Result<Vec<(String, Pos)>> {
        let names: Vec<_> = spaces.iter().map(|name| name.to_string()).collect();
        let [rows] = self.tx().read([sql!(
            "SELECT name, end_pos FROM tidesync_store.spaces WHERE name = ANY ($1)",
            names
        )])?;
        rows.iter()
            .map(|row| Ok((get(row, 0)?, count(row, 1)?)))
            .collect()
    }

    fn broadcast(&self, word: Vec<u8>) {
        if let Some(herald) = &self.herald {
            herald.say(word);
        }
    }

    fn listen(&mut self, hear: Box<dyn Fn(Vec<u8>) + Send + Sync>) {
        let driver = self.tx().connection.driver.handle().clone();
        self.herald = Some(Herald::start(&driver, self.address.clone(), hear));
    }

    fn host_guest(
        &mut self,
        limit: Duration,
        work: &mut dyn FnMut(&dyn Any) -> bool,
    ) -> Result<Result<(), Mishap>> {
        self.tx().host_guest(limit, work)
    }

    fn undo_guest(&mut self) -> Result<()> {
        self.tx().undo_guest()
    }
}
