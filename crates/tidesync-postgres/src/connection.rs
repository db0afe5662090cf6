//! Statements, sent in a pipeline and waited for on the calling thread.

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use deadpool_postgres::{Object, Pool, PoolError};
use futures::future::{maybe_done, try_join_all};
use tidesync_queue::{Result, StoreError};
use tokio::runtime::{self, Handle, Runtime};
use tokio_postgres::{
    Row,
    error::SqlState,
    types::{FromSql, ToSql},
};

/// How long the database may take to answer, also while it waits for another relay's locks.
const PATIENCE: Duration = Duration::from_secs(30);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// After a failure to connect, calls fail at once for this long.
const RECONNECT_WAIT: Duration = Duration::from_millis(250);

/// A commit must be flushed whatever the server's default, and a relay that has frozen must lose
/// its locks before the others lose patience. One that gives up must leave no backend waiting.
/// A handler that has lost its transaction must write nothing more.
pub(crate) const SETTINGS: &str = "
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false);
    SET idle_in_transaction_session_timeout = '20s'; SET tcp_user_timeout = '20s'; SET lock_timeout = '25s';
    SET default_transaction_read_only = on";

pub(crate) struct Statement {
    pub(crate) sql: &'static str,
    pub(crate) values: Vec<Box<dyn ToSql + Send + Sync>>,
}

macro_rules! sql {
    ($sql:expr $(, $value:expr)* $(,)?) => {
        $crate::connection::Statement { sql: $sql, values: vec![$(Box::new($value)),*] }
    };
}
pub(crate) use sql;

/// A column of a row.
pub(crate) fn get<'a, T: FromSql<'a>>(row: &'a Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(|_| StoreError::Damaged)
}

/// A column that holds a count or a position.
pub(crate) fn count(row: &Row, column: usize) -> Result<u64> {
    get::<i64>(row, column).map(i64::cast_unsigned)
}

/// A column that holds so many bytes.
pub(crate) fn fixed<const N: usize>(row: &Row, column: usize) -> Result<[u8; N]> {
    get::<&[u8]>(row, column)?
        .try_into()
        .map_err(|_| StoreError::Damaged)
}

pub(crate) fn only(rows: &[Row]) -> Result<&Row> {
    rows.first().ok_or(StoreError::Damaged)
}

/// The driver's errors keep their causes out of their messages. The detail may quote data.
pub(crate) fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => match said.hint() {
            Some(hint) => format!("{} ({hint})", said.message()),
            None => said.message().to_owned(),
        },
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

pub(crate) fn failed(error: tokio_postgres::Error) -> StoreError {
    match error.code() {
        Some(&SqlState::DISK_FULL) => StoreError::Full,
        // The classes of a lost connection, and of a server that is stopping or starting.
        Some(code)
            if !["08", "57P"]
                .iter()
                .any(|class| code.code().starts_with(class)) =>
        {
            StoreError::Failed(explain(&error))
        }
        _ => StoreError::Away(explain(&error)),
    }
}

/// The thread that does the driver's I/O. The caller may be anywhere, so it has its own.
pub(crate) struct Driver(Handle, Option<Runtime>);

impl Driver {
    pub(crate) fn start() -> Result<Self> {
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder
            .worker_threads(1)
            .thread_name("tidesync-postgres")
            .enable_all()
            .build();
        let runtime = runtime.map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self(runtime.handle().clone(), Some(runtime)))
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(runtime) = self.1.take() {
            runtime.shutdown_background();
        }
    }
}

/// Blocks on a future, and gives `None` if it passes the limit. Unlike the runtime's own way to
/// block, this does not panic within another runtime.
pub(crate) fn wait<T>(
    driver: &Handle,
    limit: Duration,
    future: impl Future<Output = T>,
) -> Option<T> {
    let _entered = driver.enter();
    let limited = tokio::time::timeout(limit, future);
    futures::executor::block_on(tokio::task::unconstrained(limited)).ok()
}

pub(crate) struct Connection {
    pool: Pool,
    client: Option<Arc<Object>>,
    queued: Vec<Statement>,
    in_transaction: bool,
    /// Kept until the rollback, so that nothing goes on as if the transaction were still there.
    failure: Option<StoreError>,
    refusal: Option<(Instant, StoreError)>,
    pub(crate) driver: Driver,
}

impl Connection {
    pub(crate) fn new(pool: Pool) -> Result<Self> {
        Ok(Self {
            pool,
            client: None,
            queued: Vec::new(),
            in_transaction: false,
            failure: None,
            refusal: None,
            driver: Driver::start()?,
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn fail(&mut self, error: StoreError) -> StoreError {
        self.failure.get_or_insert(error).clone()
    }

    pub(crate) fn begin(&mut self) {
        if !std::mem::replace(&mut self.in_transaction, true) {
            // Each statement must see what was committed while the locks before it were waited for.
            self.queued
                .push(sql!("BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE"));
        }
    }

    /// Has a statement run in the transaction, ahead of the next that is waited for.
    pub(crate) fn queue(&mut self, statement: Statement) {
        self.begin();
        self.queued.push(statement);
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    pub(crate) fn end(&mut self, how: &'static str) -> Result<()> {
        match std::mem::take(&mut self.in_transaction) {
            true => self.run([sql!(how)]).map(drop),
            false => self.check(),
        }
    }

    /// After a failure it also drops the connection, whose state no one knows.
    pub(crate) fn rollback(&mut self) {
        self.queued.clear();
        if std::mem::take(&mut self.in_transaction) && self.client.is_some() {
            let _ = self.run([sql!("ROLLBACK")]);
        }
        if self.failure.take().is_some() {
            self.client
                .take()
                .and_then(Arc::into_inner)
                .map(Object::take);
        }
    }

    /// Sends what is queued and then these, in one round trip, and gives the rows of these.
    pub(crate) fn run<const N: usize>(&mut self, last: [Statement; N]) -> Result<[Vec<Row>; N]> {
        let mut statements = std::mem::take(&mut self.queued);
        statements.extend(last);
        let mut results = self.with_client(async |client| pipeline(client, &statements).await)?;
        let last = results.split_off(results.len() - N);
        last.try_into().map_err(|_| StoreError::Damaged)
    }

    pub(crate) fn with_client<T>(
        &mut self,
        work: impl AsyncFnOnce(&Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let client = self.client()?;
        let result = match wait(self.driver.handle(), PATIENCE, work(&client)) {
            Some(result) => result.map_err(failed),
            None => Err(StoreError::Away(format!("no answer within {PATIENCE:?}"))),
        };
        result.map_err(|error| self.fail(error))
    }

    pub(crate) fn client(&mut self) -> Result<Arc<Object>> {
        self.check()?;
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let connected = match &self.refusal {
            Some((at, error)) if at.elapsed() < RECONNECT_WAIT => Err(error.clone()),
            _ => (self.connect())
                .inspect_err(|error| self.refusal = Some((Instant::now(), error.clone()))),
        };
        let client = connected.map_err(|error| self.fail(error))?;
        Ok(self.client.insert(client.into()).clone())
    }

    fn connect(&self) -> Result<Object> {
        let connect = async {
            let client = self.pool.get().await.map_err(|error| match error {
                PoolError::Backend(error) => StoreError::Away(explain(&error)),
                other => StoreError::Away(other.to_string()),
            })?;
            client.batch_execute(SETTINGS).await.map_err(failed)?;
            Ok(client)
        };
        wait(self.driver.handle(), CONNECT_PATIENCE, connect).unwrap_or_else(|| {
            Err(StoreError::Away(format!(
                "no answer within {CONNECT_PATIENCE:?}"
            )))
        })
    }
}

async fn pipeline(
    client: &Object,
    statements: &[Statement],
) -> Result<Vec<Vec<Row>>, tokio_postgres::Error> {
    let mut prepared = Vec::new();
    for statement in statements {
        let values: Vec<_> = statement.values.iter().map(|value| &**value as _).collect();
        prepared.push((client.prepare_cached(statement.sql).await?, values));
    }
    // The driver sends a statement when its future is first polled.
    let mut sent = Vec::new();
    for (statement, values) in &prepared {
        let mut query = Box::pin(maybe_done(client.query(statement, values)));
        let _ = futures::poll!(&mut query);
        // A statement that could not be sent must keep the commit from being sent.
        if let Some(Err(_)) = query.as_mut().output_mut() {
            return query.as_mut().take_output().into_iter().collect();
        }
        sent.push(async move {
            (&mut query).await;
            query.as_mut().take_output().unwrap_or(Ok(Vec::new()))
        });
    }
    try_join_all(sent).await
}
