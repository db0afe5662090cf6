//! What arrives at a listener's port: peers' WebSockets, and plain HTTP requests.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::SinkExt;
use hyper::{
    Request, StatusCode, Uri,
    body::Incoming,
    header::{ORIGIN, UPGRADE},
    server::conn::http1,
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use tidesync_doc::Space;
use tidesync_sync::{
    ConnId,
    wire::{
        Route,
        handshake::{self, Hello, Protocol},
    },
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::{
    Message, handshake::server::create_response_with_body, protocol::Role,
};

use super::{
    Context,
    requests::{self, Problem, Response},
    socket::{self, Attached, Socket},
};

/// After a failure to accept, which is usually a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const HEAD_BYTES_MAX: usize = 64 << 10;

/// What every connection on one port shares.
pub(super) struct Port {
    pub(super) context: Arc<Context>,
    pub(super) offer: tidesync_sync::Listen,
    pub(super) origins: Vec<String>,
    pub(super) peer_id: String,
}

/// Closes when the port does.
type Open = watch::Receiver<()>;

pub(super) async fn accept(listener: TcpListener, port: Arc<Port>) {
    let open = watch::Sender::new(());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(port.clone().serve(stream, open.subscribe()))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

impl Port {
    async fn serve(self: Arc<Self>, stream: TcpStream, mut open: Open) {
        let _ = stream.set_nodelay(true);
        let (patience, for_peers) = (self.context.config.handshake_timeout, open.clone());
        let service = service_fn(|request| {
            let response = self.clone().respond(request, for_peers.clone());
            async { Ok::<_, Infallible>(response.await.unwrap_or_else(Response::from)) }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).max_buf_size(HEAD_BYTES_MAX);
        // The timer cannot take a time beyond the clock's range.
        http.header_read_timeout(patience.min(Duration::from_secs(u32::MAX.into())));
        tokio::select! {
            _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
            _ = open.changed() => {}
        }
    }

    async fn respond(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        open: Open,
    ) -> Result<Response, Problem> {
        let mut origins = request.headers().get_all(ORIGIN).iter();
        if !origins.all(|origin| origin.to_str().is_ok_and(|origin| self.allows(origin))) {
            return Err(Problem(
                StatusCode::FORBIDDEN,
                "this origin is not allowed".into(),
            ));
        }
        let upgrade = request.headers().get(UPGRADE);
        if !upgrade.is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            return requests::run(&self.context, &self.offer.handlers, request).await;
        }
        let accepted = create_response_with_body(&request, Default::default);
        let accepted = accepted.map_err(|e| Problem(StatusCode::BAD_REQUEST, e.to_string()))?;
        let space = space_at(request.uri().path());
        tokio::spawn(self.serve_peer(hyper::upgrade::on(&mut request), space, open));
        Ok(accepted)
    }

    /// Any web page can reach loopback, so its origin must be local or allowed.
    fn allows(&self, origin: &str) -> bool {
        let is_named = |named: &String| named.trim_end_matches('/').eq_ignore_ascii_case(origin);
        let url = origin.parse::<Uri>().unwrap_or_default();
        super::is_loopback(url.host().unwrap_or_default()) || self.origins.iter().any(is_named)
    }

    async fn serve_peer(self: Arc<Self>, upgrade: OnUpgrade, space: Option<Space>, mut open: Open) {
        let context = &self.context;
        let Ok(stream) = upgrade.await else { return };
        let stream = socket::transport(TokioIo::new(stream));
        let mut socket =
            Socket::from_raw_socket(stream, Role::Server, Some(socket::config())).await;
        // Boxed, so that an idle connection does not keep the room that these steps need.
        let greeted = Box::pin(timeout(
            context.config.handshake_timeout,
            self.greet(&mut socket, space),
        ));
        let greeted = greeted.await;
        let is_replica = matches!(greeted, Ok(Ok(Guest::Replica(_))));
        let reason = match greeted {
            Ok(Ok(guest)) => {
                let (conn, offer) = (ConnId(context.next_id()), self.offer.clone());
                let (sender, outbound) = mpsc::unbounded_channel();
                let _attached = Attached(context, conn);
                context.engine.tell(move |engine| {
                    engine.sockets.insert(conn, sender);
                    match guest {
                        Guest::Replica(hello) => engine.node.accept(conn, offer, hello),
                        Guest::Stock(space, route) => {
                            engine.node.accept_stock(conn, offer, space, route);
                        }
                    }
                });
                tokio::select! {
                    reason = socket::run(context, conn, &mut socket, !is_replica, outbound) => reason,
                    _ = open.changed() => "shutting down".into(),
                }
            }
            Ok(Err(reason)) => reason,
            Err(_) => "the handshake took too long".into(),
        };
        tracing::debug!(reason, "a peer's connection ended");
        let last_word = (!is_replica).then(|| handshake::refusal(&reason));
        Box::pin(socket::goodbye(socket, last_word, &reason)).await;
    }

    /// A stock client is refused here and not by an HTTP status, which under Node it would throw.
    async fn greet(&self, socket: &mut Socket, space: Option<Space>) -> Result<Guest, String> {
        let hello = Hello::new(self.context.config.change_bytes_max);
        let answered = handshake::answer(&socket::greeting(socket).await?, &self.peer_id, hello);
        let (protocol, reply) = answered.map_err(|error| error.to_string())?;
        let guest = match (protocol, space.filter(|space| self.offer.serves(space))) {
            (Protocol::Tidesync(hello), _) => Guest::Replica(hello),
            (Protocol::Stock(route), Some(space)) => Guest::Stock(space, route),
            (Protocol::Stock(_), None) => {
                return Err("the URL's path names no space that is served".into());
            }
        };
        let sent = socket.send(Message::binary(reply)).await;
        sent.map(|()| guest).map_err(|error| error.to_string())
    }
}

/// A peer that has shaken hands.
enum Guest {
    Replica(Hello),
    Stock(Space, Route),
}

/// The space in which a stock client works, if the path is the name of one.
fn space_at(path: &str) -> Option<Space> {
    match &*percent_decode_str(path.trim_matches('/'))
        .decode_utf8()
        .ok()?
    {
        "" => Some(Space::default()),
        name => name.parse().ok(),
    }
}
