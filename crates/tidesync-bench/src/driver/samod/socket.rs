//! WebSockets for samod with Nagle's algorithm off. Its own dialler leaves that on, at a cost in
//! latency.

use std::{convert::Infallible, future::ready};

use anyhow::Result;
use futures::{SinkExt, StreamExt, TryStreamExt, future::BoxFuture};
use samod::{AcceptorHandle, DialError, Dialer, Transport, Url};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_tungstenite::{
    WebSocketStream, accept_async, connect_async_with_config,
    tungstenite::{Error, Message},
};

pub(super) struct SocketDialer(pub Url);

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

pub(super) async fn accept(listener: TcpListener, acceptor: AcceptorHandle) -> Result<()> {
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
