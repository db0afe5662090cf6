//! An app's own SQL, in the transaction that records an operation's key.

use std::{
    any::Any,
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use deadpool_postgres::Object;
use tidesync_queue::{Mishap, Result};
use tokio::runtime::Handle;
use tokio_postgres::{Client, error::SqlState};

use crate::{
    Transaction,
    connection::{SETTINGS, explain, sql, wait},
    transaction::Open,
};

/// Such a cursor is read at the commit, which then fails. So a handler cannot commit without its key.
const GUARD: &str = "DECLARE tidesync_guard CURSOR WITH HOLD FOR
                     SELECT ('a handler must not commit, in process ' || pg_backend_pid())::integer";

/// Deferred constraints are checked here, so that the handler fails and not the commit.
const FAREWELL: &str = "SET CONSTRAINTS ALL IMMEDIATE; CLOSE tidesync_guard;";

/// A handler's role and settings must reach neither the commit nor the next handler.
const RESET: &str = "RESET ROLE; RESET ALL;";

/// Past this, the connection's own timeouts could end the whole turn before the handler's limit.
const LIMIT_MAX: Duration = Duration::from_secs(10);

/// What a handler is run with.
pub struct Guest {
    client: Arc<Object>,
    driver: Handle,
    limit: Duration,
    is_late: Cell<bool>,
}

impl Guest {
    /// Runs a handler's work in the transaction, and gives `None` if it passes the time limit.
    pub fn run<T>(&self, work: impl AsyncFnOnce(&Client) -> T) -> Option<T> {
        let result = wait(&self.driver, self.limit, async { work(&self.client).await });
        self.is_late.set(result.is_none());
        result
    }
}

impl Transaction {
    pub(crate) fn host_guest(
        &mut self,
        limit: Duration,
        work: &mut dyn FnMut(&dyn Any) -> bool,
    ) -> Result<Result<(), Mishap>> {
        let limit = limit.min(LIMIT_MAX);
        let millis = limit.as_millis().max(1).to_string();
        self.write(sql!(
            "SELECT set_config('statement_timeout', $1, true)",
            millis
        ))?;
        self.read([sql!(GUARD)])?;
        let guest = Guest {
            client: self.connection.client()?,
            driver: self.connection.driver.handle().clone(),
            limit,
            is_late: false.into(),
        };
        let outcome = match catch_unwind(AssertUnwindSafe(|| work(&guest))) {
            Err(_) => Err(Mishap::Panicked),
            Ok(_) if guest.is_late.get() => Err(Mishap::TooSlow),
            Ok(false) => Ok(false),
            Ok(true) => self.see_off()?.map(|()| true),
        };
        if outcome != Ok(true) {
            self.undo_guest()?;
        }
        Ok(outcome.map(drop))
    }

    /// If it was the connection that failed, the rollback that follows finds that out.
    fn see_off(&mut self) -> Result<Result<(), Mishap>> {
        let farewell = [FAREWELL, RESET, SETTINGS].concat();
        let left = self
            .connection
            .with_client(async |client| Ok(client.batch_execute(&farewell).await))?;
        Ok(left.map_err(|error| match error.code() {
            Some(&SqlState::INVALID_CURSOR_NAME) => Mishap::RolledBack,
            _ => Mishap::Rejected(explain(&error)),
        }))
    }

    /// The transaction holds nothing but the guest's work, so all of it goes.
    pub(crate) fn undo_guest(&mut self) -> Result<()> {
        self.open = Open::default();
        self.connection.end("ROLLBACK")?;
        // The guest may have ended the transaction itself, and changed them after that.
        let reset = [RESET, SETTINGS].concat();
        (self.connection).with_client(async |client| client.batch_execute(&reset).await)
    }
}
