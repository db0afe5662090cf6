//! What answers a listener's HTTP requests, at a port of its own or inside an app's server.

use std::{
    convert::Infallible,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use hyper::{
    Method, Request, StatusCode, Uri,
    body::Body,
    header::{ORIGIN, UPGRADE},
};
use tidesync_sync::{Access, Level, Scope};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{
    Context,
    auth::{Auth, Denial, token_of},
    guest::{self, Knock},
    monitor::{self, Counts},
    requests::{self, Problem, Response},
};

/// What every connection to one listener shares.
pub(super) struct Door {
    pub(super) context: Arc<Context>,
    pub(super) offer: tidesync_sync::Listen,
    pub(super) auth: Auth,
    pub(super) origins: Vec<String>,
    pub(super) peer_id: String,
    pub(super) messages_per_second: u32,
    pub(super) seats: Arc<Semaphore>,
    pub(super) counts: Counts,
    /// Each connection holds a receiver, and ends once this is set.
    pub(super) closing: watch::Sender<bool>,
}

/// One of the connections that a listener allows. A WebSocket keeps that of its HTTP connection.
pub(super) type Seat = Arc<OwnedSemaphorePermit>;

const FULL: &str = "the relay has as many connections as it allows";

impl Door {
    pub(super) fn seat(&self) -> Option<Seat> {
        let seat = self.seats.clone().try_acquire_owned().ok();
        let counts = &self.counts;
        (if seat.is_some() {
            &counts.accepted
        } else {
            &counts.turned_away
        })
        .fetch_add(1, Relaxed);
        seat.map(Arc::new)
    }

    pub(super) async fn admit(&self, token: Option<&str>) -> Result<Access, Denial> {
        let admitted = self.auth.admit(&self.context, token).await;
        admitted.inspect_err(|denial| {
            self.counts
                .denied
                .fetch_add(matches!(denial, Denial::SignIn(_)).into(), Relaxed);
        })
    }

    pub(super) async fn respond(
        self: Arc<Self>,
        request: Request<impl Body<Data = Bytes> + Unpin>,
        seat: Seat,
    ) -> Response {
        self.route(request, seat)
            .await
            .unwrap_or_else(Response::from)
    }

    async fn route(
        self: Arc<Self>,
        mut request: Request<impl Body<Data = Bytes> + Unpin>,
        seat: Seat,
    ) -> Result<Response, Problem> {
        let mut origins = request.headers().get_all(ORIGIN).iter();
        if !origins.all(|origin| origin.to_str().is_ok_and(|origin| self.allows(origin))) {
            return Err(Problem(
                StatusCode::FORBIDDEN,
                "this origin is not allowed".into(),
            ));
        }
        let (token, path) = (token_of(&request), request.uri().path().to_owned());
        let upgrade = request.headers().get(UPGRADE);
        if upgrade.is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            let accepted = create_response_with_body(&request, Default::default);
            let accepted = accepted.map_err(|e| Problem(StatusCode::BAD_REQUEST, e.to_string()))?;
            let knock = Knock {
                upgrade: hyper::upgrade::on(&mut request),
                path,
                token,
                _seat: seat,
            };
            tokio::spawn(tracing::Instrument::in_current_span(guest::serve(
                self, knock,
            )));
            return Ok(accepted);
        }
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        if is_read && path == "/health" {
            return monitor::health(&self.context).await;
        }
        let admit = || async {
            self.admit(token.as_deref())
                .await
                .map_err(|denial| match denial {
                    Denial::SignIn(reason) => Problem(StatusCode::UNAUTHORIZED, reason),
                    Denial::Unavailable(reason) => Problem(StatusCode::SERVICE_UNAVAILABLE, reason),
                })
        };
        let (access, handlers) = (admit().await?, &self.offer.handlers);
        match is_read && path == "/metrics" {
            true if access.allows(Level::Read, Scope::Everything) => {
                monitor::metrics(&self.context, &self.counts).await
            }
            true => Err(Problem(
                StatusCode::FORBIDDEN,
                "metrics need the right to read every space".into(),
            )),
            false => {
                let operation = requests::parse(&self.context, handlers, request).await?;
                // The token may have ended while the body arrived.
                requests::run(&self.context, (handlers, admit().await?), operation).await
            }
        }
    }

    /// Any web page can reach loopback, so its origin must be local or allowed.
    fn allows(&self, origin: &str) -> bool {
        let is_named = |named: &String| named.trim_end_matches('/').eq_ignore_ascii_case(origin);
        let url = origin.parse::<Uri>().unwrap_or_default();
        super::is_loopback(url.host().unwrap_or_default()) || self.origins.iter().any(is_named)
    }
}

/// A listener as a [tower](https://docs.rs/tower) service, to mount in axum or any other server on
/// hyper. [`Replica::relay`](crate::Replica::relay) makes one, and it keeps the replica alive.
#[derive(Clone)]
pub struct Relay {
    pub(super) door: Arc<Door>,
    pub(super) replica: crate::Replica,
}

impl<B: Body<Data = Bytes> + Send + Unpin + 'static> tower_service::Service<Request<B>> for Relay {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let door = self.door.clone();
        Box::pin(async move {
            Ok(match door.seat() {
                Some(seat) => door.respond(request, seat).await,
                None => Problem(StatusCode::SERVICE_UNAVAILABLE, FULL.into()).into(),
            })
        })
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").finish_non_exhaustive()
    }
}
