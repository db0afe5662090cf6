//! What a listener tells those who watch over it: `/health`, and `/metrics` for Prometheus.

use std::{
    fmt::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use hyper::StatusCode;

use super::{
    Context,
    requests::{Problem, Response, respond},
};
use crate::{Error, engine::Engine};

const UNWELL_TIME: Duration = Duration::from_secs(3);

/// What has happened at a port since it opened.
#[derive(Debug, Default)]
pub(super) struct Counts {
    pub(super) accepted: AtomicU64,
    pub(super) turned_away: AtomicU64,
    pub(super) denied: AtomicU64,
}

fn unavailable(error: Error) -> Problem {
    Problem(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

/// Healthy means that the store's thread answers, and that its last write worked. A shared database
/// must answer too, and its failures lapse: a relay that gets no traffic would never write again.
pub(super) async fn health(context: &Context) -> Result<Response, Problem> {
    let is_failing = context.engine.wait(|engine| {
        let failed_at = engine.commits.failed_at;
        Ok(Some(match engine.node.store().shared() {
            Some(shared) => {
                shared.ends(&[]).is_err() || failed_at.is_some_and(|at| at.elapsed() < UNWELL_TIME)
            }
            None => failed_at.is_some(),
        }))
    });
    match is_failing.await.map_err(unavailable)? {
        false => Ok(respond(StatusCode::OK, "text/plain", "ok\n".into())),
        true => Err(Problem(
            StatusCode::SERVICE_UNAVAILABLE,
            "the store cannot be written".into(),
        )),
    }
}

pub(super) async fn metrics(context: &Context, counts: &Counts) -> Result<Response, Problem> {
    let of_engine = |engine: &mut Engine| {
        let (store, commits) = (engine.node.store(), &engine.commits);
        Ok(Some([
            (
                "peers",
                "Peers that are connected",
                engine.node.peers() as f64,
            ),
            (
                "documents",
                "Documents in the store",
                store.count_documents()? as f64,
            ),
            (
                "store_bytes",
                "The size of the store",
                store.file_bytes()? as f64,
            ),
            (
                "commits_total",
                "Commits that were flushed",
                commits.count as f64,
            ),
            (
                "commit_seconds_total",
                "Time spent in commits",
                commits.time.as_secs_f64(),
            ),
            (
                "commit_failures_total",
                "Commits that failed",
                commits.failures as f64,
            ),
        ]))
    };
    let of_engine = context.engine.wait(of_engine).await.map_err(unavailable)?;
    let count = |counter: &AtomicU64| counter.load(Relaxed) as f64;
    let of_port = [
        (
            "connections_total",
            "Connections that were accepted",
            count(&counts.accepted),
        ),
        (
            "connections_refused_total",
            "Connections that were over the limit",
            count(&counts.turned_away),
        ),
        (
            "sign_in_failures_total",
            "Tokens that were missing or no good",
            count(&counts.denied),
        ),
        (
            "received_bytes_total",
            "Bytes of messages that were received",
            count(&context.bytes_received),
        ),
        (
            "sent_bytes_total",
            "Bytes of messages that were sent",
            count(&context.bytes_sent),
        ),
    ];
    let mut text = String::new();
    for (name, help, value) in of_engine.into_iter().chain(of_port) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let name = format!("tidesync_{name}");
        let _ = writeln!(
            text,
            "# HELP {name} {help}.\n# TYPE {name} {kind}\n{name} {value}"
        );
    }
    Ok(respond(
        StatusCode::OK,
        "text/plain; version=0.0.4",
        text.into(),
    ))
}
