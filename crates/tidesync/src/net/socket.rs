//! One WebSocket, in either role.

use std::{
    io::ErrorKind,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use tidesync_sync::{
    ConnId,
    wire::{
        Frame, Joiner, PIECE_BYTES_MAX, Splitter, StockMessage, WireError, piece_flag, printable,
    },
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        error::ProtocolError,
        protocol::{
            CloseFrame, WebSocketConfig,
            frame::{
                self,
                coding::{CloseCode, Data, OpCode},
            },
        },
    },
};

use super::{
    Context,
    cutter::Cutter,
    gatherer::{FRAGMENT_BYTES, Gatherer},
};
use crate::{blocking, engine::Command};

/// How long a peer gets to take the reason for closing.
const GOODBYE_TIME: Duration = Duration::from_secs(1);
/// An ordinary frame has no more pieces than this, and is taken however many large ones are arriving.
const FREE_PIECES: usize = 16;
/// Within a frame, so much must arrive for each heartbeat timeout.
const PROGRESS_BYTES: usize = 16 << 10;
/// A peer may leave its socket full for so many heartbeat timeouts.
const STALLS_MAX: u32 = 4;
const CLOSE_REASON_BYTES_MAX: usize = 123;

pub(super) type Socket = WebSocketStream<Cutter<Box<dyn Transport>>>;

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub(super) fn transport(stream: impl Transport + 'static) -> Cutter<Box<dyn Transport>> {
    Cutter::new(Box::new(Gatherer::new(stream)))
}

/// What the store's thread has for a socket.
#[derive(Debug)]
pub(crate) enum Outbound {
    Frame(Bytes, Option<u64>),
    Close(String),
}

/// How a connection is spoken.
#[derive(Debug, Clone, Copy)]
pub(super) struct Manner {
    pub(super) is_stock: bool,
    /// Zero is no limit.
    pub(super) messages_per_second: u32,
}

/// Holds a reader to a rate, after a second's worth at once.
struct Pace {
    interval: Duration,
    /// When all that was read will have been paid for.
    paid_at: Instant,
}

impl Pace {
    const BURST: Duration = Duration::from_secs(1);

    fn of(per_second: u32) -> Option<Self> {
        let interval = Self::BURST.checked_div(per_second)?;
        Some(Self {
            interval,
            paid_at: Instant::now(),
        })
    }

    async fn step(&mut self) {
        let now = Instant::now();
        self.paid_at = self.paid_at.max(now) + self.interval;
        if self.paid_at > now + Self::BURST {
            sleep_until(self.paid_at - Self::BURST).await;
        }
    }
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
        self.0.engine.tell(move |engine| engine.disconnect(conn));
    }
}

/// The next binary message, or `None` for a ping or pong.
pub(super) async fn next_message(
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
        Some(Err(tungstenite::Error::Protocol(ProtocolError::ResetWithoutClosingHandshake))) => {
            Err("the peer has gone".into())
        }
        Some(Err(tungstenite::Error::Io(error))) if error.kind() == ErrorKind::UnexpectedEof => {
            Err("the peer has gone".into())
        }
        Some(Err(error)) => Err(printable(&error.to_string())),
    }
}

/// The peer's half of the handshake.
pub(super) async fn greeting(socket: &mut Socket) -> Result<Bytes, String> {
    // The peer may be a stock one, and send more at once.
    socket.get_mut().is_on = true;
    loop {
        if let Some(piece) = next_message(socket).await? {
            return match piece.first() == Some(&piece_flag(true)) {
                true => Ok(piece.slice(1..)),
                false => Err("the handshake is too long".into()),
            };
        }
    }
}

/// Moves frames both ways until the connection ends, and gives the reason.
pub(super) async fn run(
    context: &Arc<Context>,
    conn: ConnId,
    socket: &mut Socket,
    manner: Manner,
    outbound: UnboundedReceiver<Outbound>,
) -> String {
    socket.get_mut().is_on = manner.is_stock;
    let (mut sink, mut stream) = socket.split();
    let Err(reason) = tokio::select! {
        ended = receive(context, conn, manner, &mut stream) => ended,
        ended = send(context, conn, manner.is_stock, &mut sink, outbound) => ended,
    };
    reason
}

async fn receive(
    context: &Arc<Context>,
    conn: ConnId,
    manner: Manner,
    stream: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
) -> Result<std::convert::Infallible, String> {
    let limit = context.config.change_bytes_max;
    let (mut joiner, mut unfinished) = (Joiner::new(limit), Vec::new());
    let mut pace = Pace::of(manner.messages_per_second);
    // When the unfinished frame last made progress, and its bytes since.
    let mut progress = (Instant::now(), 0);
    loop {
        if let Some(pace) = &mut pace {
            pace.step().await;
        }
        let message = timeout(context.config.heartbeat_timeout, next_message(stream)).await;
        if !unfinished.is_empty() && progress.0.elapsed() > context.config.heartbeat_timeout {
            return Err("a frame stopped short".into());
        }
        let Some(piece) = message.map_err(|_| "the peer went silent")?? else {
            continue;
        };
        context
            .bytes_received
            .fetch_add(piece.len() as u64, Relaxed);
        let Some(bytes) = joiner.join(&piece).map_err(|error| error.to_string())? else {
            // Waiting for room could deadlock, since only finishing a frame makes any.
            if unfinished.len() >= FREE_PIECES && context.unfinished.is_full() {
                return Err("too much is arriving at once: try again".into());
            }
            progress.1 += piece.len();
            if unfinished.is_empty() || progress.1 >= PROGRESS_BYTES {
                progress = (Instant::now(), 0);
            }
            unfinished.push(context.unfinished.charge(piece.len().max(1024)));
            continue;
        };
        let _charges = std::mem::take(&mut unfinished);
        if manner.is_stock {
            let decoders = (StockMessage::decode_if_small, StockMessage::decode);
            let message = decode(context, bytes, decoders).await?;
            let charge = context.received.charge(message.weight);
            context.engine.tell(move |engine| {
                engine.node.receive_stock(conn, message);
                drop(charge);
            });
        } else {
            let frame = decode(context, bytes, (Frame::decode_if_small, Frame::decode)).await?;
            let charge = context.received.charge(frame.weight);
            let sent = context.engine.send(Command::Frame(conn, frame, charge));
            sent.map_err(|error| error.to_string())?;
        }
    }
}

/// Waits for room on the store's thread, and decodes what is large on another.
async fn decode<T: Send + 'static>(
    context: &Context,
    bytes: Bytes,
    (if_small, any): (
        impl FnOnce(&Bytes) -> Option<T>,
        impl FnOnce(Bytes, usize) -> Result<T, WireError> + Send + 'static,
    ),
) -> Result<T, String> {
    if let Some(decoded) = if_small(&bytes) {
        context.received.wait_for_room().await;
        return Ok(decoded);
    }
    let (_turn, limit) = (
        context.unpackers.acquire().await,
        context.config.change_bytes_max,
    );
    context.received.wait_for_room().await;
    let decoded = blocking(move || any(bytes, limit)).await;
    (decoded.map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}

/// One WebSocket message, as frames that fit the write buffer and any peer's limit on a frame.
fn fragments(message: &Bytes, bytes_each: usize) -> impl Iterator<Item = Message> {
    let count = message.len().div_ceil(bytes_each);
    (message.chunks(bytes_each).enumerate()).map(move |(index, part)| {
        let kind = if index == 0 {
            Data::Binary
        } else {
            Data::Continue
        };
        let part = message.slice_ref(part);
        Message::Frame(frame::Frame::message(
            part,
            OpCode::Data(kind),
            index + 1 == count,
        ))
    })
}

/// Sends messages and flushes, unless the peer leaves its socket full for long, or past its session's end.
async fn put(
    context: &Context,
    sink: &mut (impl Sink<Message, Error = tungstenite::Error> + Unpin),
    outbound: &UnboundedReceiver<Outbound>,
    messages: impl IntoIterator<Item = Message>,
) -> Result<(), String> {
    let mut messages = futures::stream::iter(messages).map(Ok);
    let (mut sent, mut waited) = (sink.send_all(&mut messages), Duration::ZERO);
    loop {
        if let Ok(sent) = timeout(GOODBYE_TIME, &mut sent).await {
            return sent.map_err(|error| error.to_string());
        }
        waited += GOODBYE_TIME;
        if outbound.is_closed() || waited / STALLS_MAX >= context.config.heartbeat_timeout {
            return Err("the peer does not read".into());
        }
    }
}

async fn send(
    context: &Context,
    conn: ConnId,
    is_stock: bool,
    sink: &mut (impl Sink<Message, Error = tungstenite::Error> + Unpin),
    mut outbound: UnboundedReceiver<Outbound>,
) -> Result<std::convert::Infallible, String> {
    let ping_interval = context.config.heartbeat_timeout / 3;
    let mut splitter = Splitter::default();
    // This side pings on its own clock, busy or not, since the peer's timeout may be longer.
    let mut ping = std::pin::pin!(tokio::time::sleep(ping_interval));
    loop {
        let next = tokio::select! {
            next = outbound.recv() => next,
            () = &mut ping => {
                put(context, sink, &outbound, [Message::Ping(Bytes::new())]).await?;
                ping.set(tokio::time::sleep(ping_interval));
                continue;
            }
        };
        match next {
            Some(Outbound::Frame(message, flush_token)) if is_stock => {
                context.bytes_sent.fetch_add(message.len() as u64, Relaxed);
                for (index, fragment) in fragments(&message, PIECE_BYTES_MAX).enumerate() {
                    // A stock peer never pings, so pongs are its only sign of life while it reads.
                    if index > 0 {
                        put(context, sink, &outbound, [Message::Ping(Bytes::new())]).await?;
                    }
                    put(context, sink, &outbound, [fragment]).await?;
                }
                context.flushed(conn, flush_token);
            }
            Some(Outbound::Frame(frame, flush_token)) => {
                for piece in splitter.split(&frame) {
                    context.bytes_sent.fetch_add(piece.len() as u64, Relaxed);
                    let piece = piece.into();
                    put(context, sink, &outbound, fragments(&piece, FRAGMENT_BYTES)).await?;
                }
                context.flushed(conn, flush_token);
            }
            Some(Outbound::Close(reason)) => return Err(reason),
            None => return Err("shutting down".into()),
        }
    }
}

/// Tells the peer why the connection ends, in the close frame and perhaps in a message too.
pub(super) async fn goodbye(mut socket: Socket, last_word: Option<Vec<u8>>, reason: &str) {
    let fits = |end: &usize| reason.is_char_boundary(*end);
    let end = (0..=CLOSE_REASON_BYTES_MAX).rfind(fits).unwrap_or(0);
    let close = CloseFrame {
        code: CloseCode::Policy,
        reason: reason[..end].into(),
    };
    let say = async {
        if let Some(message) = last_word {
            // This fails if the peer has closed, which is still to be answered.
            let _ = socket.send(Message::binary(message)).await;
        }
        socket.close(Some(close)).await.ok()?;
        // Closing a socket with unread data resets it, and the peer may then miss the reason.
        let stream = socket.get_mut();
        tokio::io::AsyncWriteExt::shutdown(stream).await.ok()?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await.ok()
    };
    let _ = timeout(GOODBYE_TIME, say).await;
}
