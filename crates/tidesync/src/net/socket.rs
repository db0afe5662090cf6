//! One WebSocket, in either role.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use tidesync_sync::{
    ConnId,
    wire::{Frame, Joiner, PIECE_BYTES_MAX, Splitter, printable},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc::UnboundedReceiver,
    time::timeout,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        protocol::{CloseFrame, WebSocketConfig, frame::coding::CloseCode},
    },
};

use super::Context;
use crate::{blocking, engine::Command};

/// How long a peer gets to take the reason for closing.
const GOODBYE_TIME: Duration = Duration::from_secs(1);
/// An ordinary frame has no more pieces than this, and is taken however many large ones are arriving.
const FREE_PIECES: usize = 16;
const CLOSE_REASON_BYTES_MAX: usize = 123;

pub(super) type Socket = WebSocketStream<Box<dyn Transport>>;

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// What the store's thread has for a socket.
#[derive(Debug)]
pub(crate) enum Outbound {
    Frame(Bytes, Option<u64>),
    Close(String),
}

/// The default buffers are 128 KiB each, and allocated for every connection.
pub(super) fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(8 << 10)
        .write_buffer_size(0)
        // Pongs for a peer that pings and never reads would otherwise pile up.
        .max_write_buffer_size(4 * PIECE_BYTES_MAX)
        .max_message_size(Some(PIECE_BYTES_MAX))
        .max_frame_size(Some(PIECE_BYTES_MAX))
}

/// Ends a session on the store's thread, however its task ends.
pub(super) struct Attached<'a>(pub(super) &'a Context, pub(super) ConnId);

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        let conn = self.1;
        self.0.engine.tell(move |engine| {
            engine.sockets.remove(&conn);
            engine.node.disconnect(conn);
        });
    }
}

/// The next binary message, or `None` for a ping or pong.
async fn next_message(
    stream: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
) -> Result<Option<Bytes>, String> {
    match stream.next().await {
        Some(Ok(Message::Binary(bytes))) => Ok(Some(bytes)),
        Some(Ok(Message::Ping(_) | Message::Pong(_))) => Ok(None),
        Some(Ok(Message::Close(Some(close)))) if !close.reason.is_empty() => {
            Err(format!("the peer closed: {}", printable(&close.reason)))
        }
        Some(Ok(Message::Close(_))) | None => Err("the peer closed".into()),
        Some(Ok(_)) => Err("malformed message: it is not binary".into()),
        Some(Err(error)) => Err(printable(&error.to_string())),
    }
}

/// The peer's half of the handshake.
pub(super) async fn greeting(socket: &mut Socket) -> Result<Bytes, String> {
    loop {
        if let Some(bytes) = next_message(socket).await? {
            return Ok(bytes);
        }
    }
}

/// Moves frames both ways until the connection ends, and gives the reason.
pub(super) async fn run(
    context: &Arc<Context>,
    conn: ConnId,
    socket: &mut Socket,
    outbound: UnboundedReceiver<Outbound>,
) -> String {
    let (mut sink, mut stream) = socket.split();
    let Err(reason) = tokio::select! {
        ended = receive(context, conn, &mut stream) => ended,
        ended = send(context, conn, &mut sink, outbound) => ended,
    };
    reason
}

async fn receive(
    context: &Arc<Context>,
    conn: ConnId,
    stream: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
) -> Result<std::convert::Infallible, String> {
    let limit = context.config.change_bytes_max;
    let (mut joiner, mut unfinished) = (Joiner::new(limit), Vec::new());
    loop {
        let message = timeout(context.config.heartbeat_timeout, next_message(stream)).await;
        let Some(piece) = message.map_err(|_| "the peer went silent")?? else {
            continue;
        };
        let Some(bytes) = joiner.join(&piece).map_err(|error| error.to_string())? else {
            // Waiting for room could deadlock, since only finishing a frame makes any.
            if unfinished.len() >= FREE_PIECES && context.unfinished.is_full() {
                return Err("too much is arriving at once: try again".into());
            }
            unfinished.push(context.unfinished.charge(piece.len().max(1024)));
            continue;
        };
        let _charges = std::mem::take(&mut unfinished);
        let frame = match Frame::decode_if_small(&bytes) {
            Some(frame) => {
                context.received.wait_for_room().await;
                frame
            }
            None => {
                let _turn = context.unpackers.acquire().await;
                context.received.wait_for_room().await;
                let decoded = blocking(move || Frame::decode(bytes, limit)).await;
                (decoded.map_err(|error| error.to_string())?).map_err(|error| error.to_string())?
            }
        };
        let charge = context.received.charge(frame.weight);
        let sent = context.engine.send(Command::Frame(conn, frame, charge));
        sent.map_err(|error| error.to_string())?;
    }
}

async fn send(
    context: &Context,
    conn: ConnId,
    sink: &mut (impl Sink<Message, Error = tungstenite::Error> + Unpin),
    mut outbound: UnboundedReceiver<Outbound>,
) -> Result<std::convert::Infallible, String> {
    let ping_interval = context.config.heartbeat_timeout / 3;
    let failed = |error: tungstenite::Error| error.to_string();
    let mut splitter = Splitter::default();
    // This side pings on its own clock, busy or not, since the peer's timeout may be longer.
    let mut ping = std::pin::pin!(tokio::time::sleep(ping_interval));
    loop {
        let next = tokio::select! {
            next = outbound.recv() => next,
            () = &mut ping => {
                sink.send(Message::Ping(Bytes::new())).await.map_err(failed)?;
                ping.set(tokio::time::sleep(ping_interval));
                continue;
            }
        };
        match next {
            Some(Outbound::Frame(frame, flush_token)) => {
                for piece in splitter.split(&frame) {
                    sink.send(Message::binary(piece)).await.map_err(failed)?;
                }
                context.flushed(conn, flush_token);
            }
            Some(Outbound::Close(reason)) => return Err(reason),
            None => return Err("shutting down".into()),
        }
    }
}

/// Tells the peer why the connection ends.
pub(super) async fn goodbye(mut socket: Socket, reason: &str) {
    let fits = |end: &usize| reason.is_char_boundary(*end);
    let end = (0..=CLOSE_REASON_BYTES_MAX).rfind(fits).unwrap_or(0);
    let close = CloseFrame {
        code: CloseCode::Policy,
        reason: reason[..end].into(),
    };
    let say = async {
        socket.close(Some(close)).await.ok()?;
        // Closing a socket with unread data resets it, and the peer may then miss the reason.
        let stream = socket.get_mut();
        tokio::io::AsyncWriteExt::shutdown(stream).await.ok()?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await.ok()
    };
    let _ = timeout(GOODBYE_TIME, say).await;
}
