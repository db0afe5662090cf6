//! Connections with no replica behind them, which would need a store each.

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt};
use tidesync::Space;
use tidesync_sync::wire::{
    FrameWriter, Joiner, Message, Splitter,
    handshake::{self, Hello},
};
use tokio::net::TcpStream;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, tungstenite};

pub(crate) const FRAME_BYTES_MAX: usize = 1 << 20;

pub(crate) type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub(crate) async fn subscribe(url: &str, space: Space) -> Result<Socket> {
    Ok(subscribe_to_talk(url, space).await?.0)
}

/// Also gives what further frames must pass through, since earlier ones help to compress them.
pub(crate) async fn subscribe_to_talk(
    url: &str,
    space: Space,
) -> Result<(Socket, Splitter, Joiner)> {
    let config = tungstenite::protocol::WebSocketConfig::default().read_buffer_size(1024);
    let (mut socket, _) =
        tokio_tungstenite::connect_async_with_config(url, Some(config), true).await?;
    let mut frames = FrameWriter::default();
    frames.push(&Message::Subscribe {
        space,
        peer: Default::default(),
        pulled: Default::default(),
        is_chosen: false,
        view: 0,
    });
    let (mut splitter, mut joiner) = (Splitter::default(), Joiner::new(FRAME_BYTES_MAX));
    let subscribe = Vec::from_iter(splitter.split(&frames.take().concat())).concat();
    let mut ask = async |request: Vec<u8>| {
        socket.send(tungstenite::Message::binary(request)).await?;
        anyhow::Ok(
            socket
                .next()
                .await
                .context("the relay closed")??
                .into_data(),
        )
    };
    ask(handshake::join("idle", Hello::new(FRAME_BYTES_MAX))).await?;
    joiner.join(&ask(subscribe).await?)?;
    Ok((socket, splitter, joiner))
}
