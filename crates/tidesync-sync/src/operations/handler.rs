//! What a receiver's app supplies: handlers by endpoint, and what they return.

use std::{any::Any, collections::HashMap, fmt, pin::Pin, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tidesync_doc::{DocError, DocRef, Editor};
use tidesync_queue::{
    StoreError,
    rusqlite::{self, Connection, ErrorCode},
};

use super::{Payload, Request};
use crate::wire::{Verdict, printable};

pub(super) type Edit = Box<dyn FnOnce(&mut Editor) -> Result<(), DocError> + Send>;
pub(super) type Running = Pin<Box<dyn Future<Output = Result<Reply, Failure>> + Send>>;
pub(super) type Transactional =
    dyn Fn(&Request, &Connection) -> Result<Reply, Failure> + Send + Sync;
pub(super) type OnShared = dyn Fn(&Request, &dyn Any) -> Result<Reply, Failure> + Send + Sync;
pub(super) type Outside = dyn Fn(Request) -> Running + Send + Sync;

#[derive(Clone)]
pub(super) enum Handler {
    Transactional(Arc<Transactional>),
    OnShared(Arc<OnShared>),
    Outside(Arc<Outside>),
}

/// The code that runs operations, by endpoint. One with no handler is refused.
#[derive(Clone, Default)]
pub struct Handlers(Arc<HashMap<String, Handler>>);

impl Handlers {
    /// Runs an endpoint's operations exactly once, in the transaction that records their keys.
    ///
    /// The handler writes the app's own tables through the connection. What it wrote is undone if
    /// it fails, panics or passes the time limit on its SQL. It runs on the store's thread, so it
    /// must be quick, and must have no effect outside the database: it may run again if a commit
    /// fails.
    #[must_use]
    pub fn on(
        self,
        endpoint: &str,
        handler: impl Fn(&Request, &Connection) -> Result<Reply, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.with(endpoint, Handler::Transactional(Arc::new(handler)))
    }

    /// Like [`on`](Self::on), for a shared database, whose own handle the handler is given.
    #[doc(hidden)]
    #[must_use]
    pub fn on_shared(
        self,
        endpoint: &str,
        handler: impl Fn(&Request, &dyn Any) -> Result<Reply, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.with(endpoint, Handler::OnShared(Arc::new(handler)))
    }

    /// An endpoint whose handler was written for the other kind of store.
    #[doc(hidden)]
    pub fn misfit(&self, is_shared: bool) -> Option<&str> {
        let misfits = self.0.iter().filter(|(_, handler)| match handler {
            Handler::Transactional(_) => is_shared,
            Handler::OnShared(_) => !is_shared,
            Handler::Outside(_) => false,
        });
        misfits.map(|(endpoint, _)| &**endpoint).min()
    }

    /// Runs an endpoint's operations **at least once**, for effects outside the database.
    ///
    /// The key is recorded only after the handler succeeds. So it runs again if the process dies
    /// or the time limit passes before that. Hand [`Request::key`] on to whatever it calls.
    #[must_use]
    pub fn on_async<F>(
        self,
        endpoint: &str,
        handler: impl Fn(Request) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reply, Failure>> + Send + 'static,
    {
        let boxed = move |request| Box::pin(handler(request)) as Running;
        self.with(endpoint, Handler::Outside(Arc::new(boxed)))
    }

    /// Whether an endpoint has a handler.
    pub fn contains(&self, endpoint: &str) -> bool {
        self.get(endpoint).is_some()
    }

    fn with(mut self, endpoint: &str, handler: Handler) -> Self {
        Arc::make_mut(&mut self.0).insert(endpoint.trim_matches('/').to_owned(), handler);
        self
    }

    pub(super) fn get(&self, endpoint: &str) -> Option<&Handler> {
        self.0
            .get(endpoint.split_once('?').map_or(endpoint, |(path, _)| path))
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// A handler's success: the answer, which is empty by default, and any edits of documents.
#[derive(Default)]
pub struct Reply {
    pub(super) payload: Payload,
    pub(super) edits: Vec<(DocRef, Edit)>,
}

impl Reply {
    /// Answers with a value as JSON.
    pub fn json(value: &(impl Serialize + ?Sized)) -> Result<Self, Failure> {
        Ok(Payload::from_json(value)?.into())
    }

    /// Also edits a document, creating it if need be, in the transaction that records the key.
    /// If the edit fails, so does the operation.
    #[must_use]
    pub fn edit(
        mut self,
        doc: DocRef,
        edit: impl FnOnce(&mut Editor) -> Result<(), DocError> + Send + 'static,
    ) -> Self {
        self.edits.push((doc, Box::new(edit)));
        self
    }
}

impl From<Payload> for Reply {
    fn from(payload: Payload) -> Self {
        let edits = Vec::new();
        Self { payload, edits }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Reply");
        fields
            .field("payload", &self.payload)
            .finish_non_exhaustive()
    }
}

/// Why an operation did not run. Its key is not recorded, so it can run later.
///
/// `?` makes one of any error. That asks for a retry, and is logged here and not told to the sender.
#[derive(Debug)]
pub struct Failure(pub(super) Verdict);

impl Failure {
    /// It will never work: the sender makes a dead letter with this reason.
    pub fn refuse(reason: impl fmt::Display) -> Self {
        Self(Verdict::Refused(printable(&reason.to_string())))
    }

    /// It may work later. This uses one of the sender's attempts.
    pub fn retry(reason: impl fmt::Display) -> Self {
        Self(Verdict::Retry(printable(&reason.to_string()), None))
    }

    /// The receiver is shedding load, and did nothing. This uses no attempt.
    pub fn busy(reason: impl fmt::Display) -> Self {
        Self(Verdict::Later(printable(&reason.to_string()), None))
    }

    /// An executor could not reach its back end, and sent nothing. This uses no attempt: the
    /// remote counts as offline.
    pub fn unreachable(reason: impl fmt::Display) -> Self {
        Self(Verdict::Away(printable(&reason.to_string())))
    }

    /// An executor's back end did nothing, for want of a good token. This uses no attempt.
    pub fn sign_in(reason: impl fmt::Display) -> Self {
        Self(Verdict::SignIn(printable(&reason.to_string())))
    }

    /// Has the sender wait at least this long before it tries again.
    #[must_use]
    pub fn after(mut self, wait: Duration) -> Self {
        if let Verdict::Retry(_, after) | Verdict::Later(_, after) = &mut self.0 {
            *after = Some(wait);
        }
        self
    }
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        tracing::warn!(error = printable(&error.to_string()), "an operation failed");
        let sql = (&error as &dyn std::error::Error).downcast_ref::<rusqlite::Error>();
        match sql.and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::DiskFull) => Self::busy(StoreError::Full),
            _ => Self::retry("the handler failed"),
        }
    }
}

impl Request {
    /// Parses the payload as JSON, and refuses the operation if it is not a `T`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let refuse = |error| Failure::refuse(format_args!("the payload does not fit: {error}"));
        self.payload.json().map_err(refuse)
    }
}
