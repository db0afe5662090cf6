//! Reaching a remote's WebSocket.

use futures::SinkExt;
use tidesync_sync::wire::{
    handshake::{self, Hello, Protocol},
    printable,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::tungstenite::{Message, http::Uri};
use uuid::Uuid;

use super::socket::{self, Socket};
use crate::Config;

#[derive(Clone)]
pub(super) struct Endpoint {
    url: String,
    address: String,
}

impl Endpoint {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let url: Uri = text.parse().ok()?;
        let host = url.host().filter(|host| !host.is_empty())?;
        // `Uri` reads a port that is no 16-bit number as no port at all.
        let has_no_port = url.authority()?.as_str().ends_with(host);
        let address = format!("{host}:{}", url.port_u16().or(has_no_port.then_some(80))?);
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let url = format!("ws://{address}/{}", path.trim_start_matches('/'));
        Some(Self { url, address })
    }

    /// Connects and shakes hands, or says why that failed.
    pub(super) async fn open(&self, config: &Config) -> Result<(Socket, Protocol), String> {
        let opened = timeout(config.handshake_timeout, self.shake_hands(config)).await;
        let opened = opened.unwrap_or_else(|_| Err("no answer in time".into()));
        opened.map_err(|cause| format!("cannot connect to {}: {cause}", self.address))
    }

    async fn shake_hands(&self, config: &Config) -> Result<(Socket, Protocol), String> {
        fn cause(error: impl ToString) -> String {
            printable(&error.to_string())
        }
        let stream = TcpStream::connect(&self.address).await.map_err(cause)?;
        stream.set_nodelay(true).map_err(cause)?;
        let upgrade = tokio_tungstenite::client_async_with_config(
            &self.url,
            socket::transport(stream),
            Some(socket::config()),
        );
        let (mut socket, _) = upgrade.await.map_err(cause)?;
        let hello = Hello::new(config.change_bytes_max);
        let peer_id = Uuid::new_v4().simple().to_string();
        let join = handshake::join(&peer_id, hello);
        socket.send(Message::binary(join)).await.map_err(cause)?;
        let answer = socket::greeting(&mut socket).await?;
        let peer = handshake::read_answer(&answer, &peer_id).map_err(cause)?;
        Ok((socket, peer))
    }
}
