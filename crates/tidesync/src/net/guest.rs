//! A peer that has dialled in, from its WebSocket's start to its end.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use futures::SinkExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tidesync_doc::Space;
use tidesync_sync::{
    ConnId, Listen,
    wire::{
        Route,
        handshake::{self, Hello, Protocol},
    },
};
use tokio::{sync::mpsc, time::timeout};
use tokio_tungstenite::tungstenite::{Message, protocol::Role};

use super::{
    Cause, Ending,
    auth::Denial,
    relay::{Door, Seat},
    socket::{self, Attached, Manner, Socket},
};

/// A request for a WebSocket that has been granted.
pub(super) struct Knock {
    pub(super) upgrade: OnUpgrade,
    pub(super) path: String,
    pub(super) token: Option<String>,
    pub(super) _seat: Seat,
}

/// A peer that has shaken hands.
enum Guest {
    Replica(Hello),
    Stock(Space, Route),
}

pub(super) async fn serve(door: Arc<Door>, mut knock: Knock) {
    let (context, mut closing) = (&door.context, door.closing.subscribe());
    let Ok(stream) = (&mut knock.upgrade).await else {
        return;
    };
    let stream = socket::transport(TokioIo::new(stream));
    let mut socket = Socket::from_raw_socket(stream, Role::Server, Some(socket::config())).await;
    let rechecks = context.rechecks.load(SeqCst);
    // Boxed, so that an idle connection does not keep the room that these steps need.
    let greeted = Box::pin(timeout(
        context.config.handshake_timeout,
        greet(&door, &mut socket, &knock),
    ))
    .await;
    let greeted = greeted.unwrap_or_else(|_| Err("the handshake took too long".to_owned().into()));
    let is_replica = matches!(greeted, Ok((Guest::Replica(_), _)));
    let Ending { reason, cause } = match greeted {
        Ok((guest, offer)) => {
            let (conn, access) = (ConnId(context.next_id()), offer.access.clone());
            let subject = access.0.as_ref().map(|rights| rights.subject());
            tracing::info!(
                conn = conn.0,
                subject,
                stock = !is_replica,
                "a peer connected"
            );
            let (sender, outbound) = mpsc::unbounded_channel();
            let _attached = Attached(context, conn);
            context.engine.tell(move |engine| {
                engine.sockets.insert(conn, sender);
                match guest {
                    Guest::Replica(hello) => engine.node.accept(conn, offer, hello),
                    Guest::Stock(space, route) => {
                        engine.node.accept_stock(conn, offer, space, route)
                    }
                }
            });
            let manner = Manner {
                is_stock: !is_replica,
                messages_per_second: door.messages_per_second,
            };
            // A change of rights may have come between the check and the session.
            let is_doubtful = context.rechecks.load(SeqCst) != rechecks;
            let reason = tokio::select! {
                reason = socket::run(context, conn, &mut socket, manner, outbound) => reason,
                reason = door.auth.lapse(context, knock.token.as_deref(), &access, is_doubtful) => reason,
                _ = closing.wait_for(|is_closing| *is_closing) => "shutting down".into(),
            };
            tracing::info!(conn = conn.0, subject, reason, "a peer's connection ended");
            reason.into()
        }
        Err(ending) => {
            tracing::info!(reason = ending.reason, "a peer was turned away");
            ending
        }
    };
    let last_word = (!is_replica).then(|| handshake::refusal(&reason, cause == Cause::SignIn));
    Box::pin(socket::goodbye(socket, last_word, &reason)).await;
}

/// A peer is refused here and not by an HTTP status, which a stock client under Node would throw.
async fn greet(door: &Door, socket: &mut Socket, knock: &Knock) -> Result<(Guest, Listen), Ending> {
    // A refusal that came ahead of this would reach a dialler in the middle of its upgrade.
    let join = socket::greeting(socket).await?;
    let access = door
        .admit(knock.token.as_deref())
        .await
        .map_err(|denial| match denial {
            Denial::SignIn(reason) => Ending::sign_in(reason),
            Denial::Unavailable(reason) => reason.into(),
        })?;
    let hello = Hello::new(door.context.config.change_bytes_max);
    let subject = access.0.as_ref().map(|rights| rights.subject());
    let answered = handshake::answer(&join, &door.peer_id, hello, subject);
    let (protocol, reply) = answered.map_err(|error| error.to_string())?;
    let offer = Listen {
        access,
        ..door.offer.clone()
    };
    let guest = match (
        protocol,
        space_at(&knock.path).filter(|space| offer.serves(space)),
    ) {
        (Protocol::Tidesync(hello), _) => Guest::Replica(hello),
        (Protocol::Stock(route), Some(space)) => Guest::Stock(space, route),
        (Protocol::Stock(_), None) => {
            return Err("the URL's path names no space that is served"
                .to_owned()
                .into());
        }
    };
    socket
        .send(Message::binary(reply))
        .await
        .map_err(|error| error.to_string())?;
    Ok((guest, offer))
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
