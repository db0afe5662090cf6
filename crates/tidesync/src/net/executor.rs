//! A remote that is no replica: operations are handed to code that runs them.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tidesync_sync::{
    ConnId,
    operations::{Failure, Payload, Request},
    wire::{Frame, Message, Verdict},
};
use tokio::{sync::mpsc::UnboundedReceiver, task::JoinSet};

use super::{Cause, Context, Ending, Outbound, ending::UNTRUSTED};
use crate::{engine::Command, operations::within_limits};

/// Runs operations against a back end that is no replica. Give it to
/// [`Dial::executor`](crate::Dial::executor).
///
/// It gets one operation of a lane at a time, and the same one again after any failure or
/// restart. So the back end must run each [`Request::key`] once.
pub trait Executor: Send + Sync + 'static {
    /// Runs an operation, and gives the reply, or `None` if it ran and that cannot be had.
    fn execute(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Option<Payload>, Failure>> + Send;

    /// How long the back end surely remembers a key. An operation that may have run longer ago
    /// than this becomes a dead letter, and is not sent again.
    fn key_window(&self) -> Duration {
        KEY_WINDOW
    }
}

/// An hour short of the day for which Stripe and its followers keep keys.
pub(super) const KEY_WINDOW: Duration = Duration::from_secs(23 * 60 * 60);

type Execute =
    dyn Fn(Request) -> BoxFuture<'static, Result<Option<Payload>, Failure>> + Send + Sync;

/// An [`Executor`] of any type.
#[derive(Clone)]
pub(super) struct AnyExecutor {
    execute: Arc<Execute>,
    pub(super) key_window: Duration,
}

impl AnyExecutor {
    pub(super) fn new(executor: impl Executor) -> Self {
        let (key_window, executor) = (executor.key_window(), Arc::new(executor));
        let execute: Arc<Execute> = Arc::new(move |request| {
            let executor = executor.clone();
            Box::pin(async move { executor.execute(request).await })
        });
        Self {
            execute,
            key_window,
        }
    }

    /// Plays the listener's part in a session, until that ends.
    pub(super) async fn run(
        &self,
        context: &Context,
        conn: ConnId,
        mut outbound: UnboundedReceiver<Outbound>,
    ) -> Ending {
        let (mut running, mut cause) = (JoinSet::new(), Cause::Passing);
        let reason = loop {
            tokio::select! {
                next = outbound.recv() => match next {
                    Some(Outbound::Frame(bytes, flush_token)) => {
                        match Frame::decode(bytes, context.config.change_bytes_max) {
                            Ok(frame) => self.start(context, frame, &mut running),
                            Err(error) => break error.to_string(),
                        }
                        context.flushed(conn, flush_token);
                    }
                    Some(Outbound::Close(reason)) => break reason,
                    None => break "shutting down".into(),
                },
                Some(Ok(message)) = running.join_next() => {
                    cause = cause_in(&message).unwrap_or(cause);
                    let frame = Frame { messages: vec![message], weight: 0 };
                    let charge = context.received.charge(0);
                    let _ = context.engine.send(Command::Frame(conn, frame, charge));
                }
            }
        };
        Ending { reason, cause }
    }

    fn start(&self, context: &Context, frame: Frame, running: &mut JoinSet<Message>) {
        for message in frame.messages {
            if let Message::Request { lane, request, .. } = message {
                let (key, limit) = (request.key, context.config.operation_timeout);
                let result = within_limits(limit, (self.execute)(*request));
                running.spawn(async move {
                    let verdict = result.await.map_or_else(Verdict::from, Verdict::Ran);
                    Message::Verdict { lane, key, verdict }
                });
            }
        }
    }
}

/// What stands in the way of every operation, if this answer to one says so.
fn cause_in(message: &Message) -> Option<Cause> {
    let Message::Verdict { verdict, .. } = message else {
        return None;
    };
    match verdict {
        Verdict::SignIn(_) => Some(Cause::SignIn),
        Verdict::Away(reason) if reason.starts_with(UNTRUSTED) => Some(Cause::Untrusted),
        _ => None,
    }
}
