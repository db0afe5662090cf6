//! What running operations needs beside the store's thread.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tidesync_queue::{Mishap, rusqlite::Connection};
use tidesync_sync::operations::Failure;
use uuid::Uuid;

use crate::{Error, Replica, Result};

const KEY_NAMESPACE: Uuid = Uuid::from_u128(0x7469_6465_7379_4e63_8000_6f70_6b65_7973);

/// The key that an app's or an HTTP client's text stands for.
pub(crate) fn key_from(text: &str) -> Uuid {
    (text.parse()).unwrap_or_else(|_| Uuid::new_v5(&KEY_NAMESPACE, text.as_bytes()))
}

/// Runs an async handler or an executor. Taking too long and panicking are failures like others.
pub(crate) async fn within_limits<T>(
    limit: Duration,
    run: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match tokio::time::timeout(limit, AssertUnwindSafe(run).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(Failure::retry("running it panicked")),
        Err(_) => Err(Failure::retry(format_args!(
            "it had no answer within {limit:?}"
        ))),
    }
}

impl Replica {
    /// Runs the app's own SQL on the store as one transaction: to create the tables that
    /// [handlers](crate::Handlers::on) write, or to read them. An error or a panic undoes it.
    ///
    /// It runs on the store's thread, so all else waits for it. It may not change tidesync's
    /// tables, begin or end a transaction, or defer a foreign key.
    pub async fn sql<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> tidesync_queue::rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut work = Some(work);
        let done = self.shared.engine.wait(move |engine| {
            let result = work.take().map(|work| engine.node.transact(work));
            let result = result.transpose()?.transpose();
            let result = result.map_err(|mishap: Mishap| Error::Sql(mishap.to_string()))?;
            result
                .transpose()
                .map_err(|error| Error::Sql(error.to_string()))
        });
        done.await
    }
}
