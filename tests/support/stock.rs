//! A stock client on a socket, made of Automerge's own sync.

use std::{collections::BTreeMap, future::ready};

use futures::{SinkExt, StreamExt};
use tidesync::DocRef;
use tidesync_testkit::stock::{Cbor, StockPeer, fields, message};
use tokio::net::TcpStream;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, tungstenite::Message as Ws};

use super::soon;

pub(crate) type Fields = BTreeMap<String, Cbor>;

pub(crate) struct StockClient {
    pub(crate) socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    pub(crate) peer: StockPeer,
}

/// The id by which stock peers know a document.
pub(crate) fn bare(doc: &str) -> String {
    doc.parse::<DocRef>().unwrap().id().bare()
}

impl StockClient {
    /// A client that has sent `join`.
    pub(crate) async fn joining(url: &str, mut peer: StockPeer) -> Self {
        peer.disconnect();
        let socket = tokio_tungstenite::connect_async(url).await.unwrap().0;
        let mut client = Self { socket, peer };
        let versions = Cbor::Array(vec!["1".into()]);
        (client.send(message("join", &[("supportedProtocolVersions", versions)]))).await;
        client
    }

    pub(crate) async fn with(url: &str, peer: StockPeer) -> Self {
        let mut client = Self::joining(url, peer).await;
        client.next_of("peer").await;
        client
    }

    pub(crate) async fn new(url: &str) -> Self {
        Self::with(url, StockPeer::default()).await
    }

    /// Sends what it can, since the other side may close in the middle.
    pub(crate) async fn send(&mut self, bytes: Vec<u8>) {
        let _ = self.socket.send(Ws::binary(bytes)).await;
    }

    /// Sends what the peer has to say, and lets it take the next message.
    pub(crate) async fn next(&mut self) -> Fields {
        for bytes in self.peer.take() {
            self.send(bytes).await;
        }
        // Pings must not prolong the wait.
        let mut binary =
            (&mut self.socket).filter(|next| ready(!matches!(next, Ok(Ws::Ping(_) | Ws::Pong(_)))));
        let bytes = soon(binary.next()).await.unwrap().unwrap().into_data();
        self.peer.receive(&bytes);
        fields(&bytes)
    }

    pub(crate) async fn next_of(&mut self, kind: &str) -> Fields {
        loop {
            let fields = self.next().await;
            if fields["type"] == kind.into() {
                return fields;
            }
        }
    }

    /// Opens a document, and syncs until the relay reports the heads that the client has.
    pub(crate) async fn sync(&mut self, id: &str) {
        self.peer.open(id);
        while !self.peer.is_level(id) {
            self.next().await;
        }
    }

    /// Waits until the relay has dealt with all that was sent, by asking for what it cannot have.
    pub(crate) async fn round_trip(&mut self) {
        for _ in 0..3 {
            let id = tidesync::DocId(tidesync::Uuid::new_v4().into_bytes()).bare();
            self.peer.open(&id);
            while self.peer.unavailable.pop_if(|last| *last == id).is_none() {
                self.next().await;
            }
        }
    }

    pub(crate) async fn error(mut self) -> String {
        let fields = self.next_of("error").await;
        fields["message"].as_text().unwrap().into()
    }
}
