//! samod, with WebSockets. Its own dialler needs OpenSSL, and leaves Nagle's algorithm on.

use std::{convert::Infallible, future::ready};

use anyhow::Result;
use futures::{SinkExt, StreamExt, TryStreamExt, future::BoxFuture};
pub use samod::*;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_tungstenite::{
    WebSocketStream, accept_async, connect_async_with_config,
    tungstenite::{Error, Message},
};

/// Dials a `ws://` URL.
#[derive(Debug)]
pub struct SocketDialer(pub Url);

impl Dialer for SocketDialer {
    type Error = Infallible;

    fn url(&self) -> Url {
        self.0.clone()
    }

    fn connect(&self) -> BoxFuture<'static, Result<Transport, DialError<Infallible>>> {
        let disable_nagle = true;
        let connecting = connect_async_with_config(self.0.to_string(), None, disable_nagle);
        Box::pin(async { Ok(transport(connecting.await.map_err(DialError::transient)?.0)) })
    }
}

/// Hands each connection on a port to a repository.
pub async fn accept(listener: TcpListener, acceptor: AcceptorHandle) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        acceptor.accept(transport(accept_async(stream).await?))?;
    }
}

fn transport<S>(socket: WebSocketStream<S>) -> Transport
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let (sink, stream) = socket.split();
    let binary = stream.try_filter(|message| ready(message.is_binary()));
    Transport::new(
        binary.map_ok(|message| message.into_data().into()),
        sink.with(|bytes: Vec<u8>| ready(Ok::<_, Error>(Message::binary(bytes)))),
    )
}
