//! A peer that speaks the protocol by hand, and can get it wrong.

use futures::{SinkExt, StreamExt};
use tidesync::{DocRef, Space, Uuid};
use tidesync_doc::Batch;
use tidesync_sync::wire::{
    Content, Entry, Frame, FrameWriter, Joiner, Message, Outcome, Splitter, Unpacked,
    handshake::{self, Hello},
};
use tokio::net::TcpStream;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, tungstenite::Message as Ws};

use super::soon;

pub(crate) const LIMIT: usize = 64 << 20;

pub(crate) struct RawPeer {
    pub(crate) socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    splitter: Splitter,
    joiner: Joiner,
}

impl RawPeer {
    pub(crate) async fn connect(url: &str) -> Self {
        Self {
            socket: tokio_tungstenite::connect_async(url).await.unwrap().0,
            splitter: Splitter::default(),
            joiner: Joiner::new(LIMIT),
        }
    }

    /// A peer that has shaken hands, unless it is turned away.
    pub(crate) async fn signed_in(url: &str) -> Option<Self> {
        let mut peer = Self::connect(url).await;
        let join = handshake::join("raw", Hello::new(LIMIT));
        peer.socket.send(Ws::binary(join)).await.unwrap();
        let reply = peer.socket.next().await.unwrap().unwrap().into_data();
        handshake::read_answer(&reply, "raw").ok().map(|_| peer)
    }

    /// A peer that has shaken hands and subscribed to the default space.
    pub(crate) async fn subscribed(url: &str) -> Self {
        let mut peer = Self::signed_in(url).await.unwrap();
        peer.send(&Message::Subscribe {
            space: Space::default(),
            peer: Default::default(),
            is_chosen: false,
            view: 0,
            pulled: Default::default(),
        })
        .await;
        peer
    }

    pub(crate) async fn send(&mut self, message: &Message) {
        self.send_frame(&frame(message)).await;
    }

    /// Sends what it can, since the other side may close in the middle.
    pub(crate) async fn send_frame(&mut self, frame: &[u8]) {
        for piece in self.splitter.split(frame) {
            if self.socket.send(Ws::binary(piece)).await.is_err() {
                return;
            }
        }
    }

    /// Offers changes to a document of the default space, until the answer is not "busy".
    pub(crate) async fn offer(&mut self, doc: &DocRef, batch: &Batch) -> Outcome {
        let message = Message::Entry(entry(doc, batch));
        self.send(&message).await;
        loop {
            for reply in self.replies().await {
                match reply {
                    Message::Answer { outcome, .. } if outcome != Outcome::Busy => return outcome,
                    Message::Resume { .. } => self.send(&message).await,
                    _ => {}
                }
            }
        }
    }

    async fn replies(&mut self) -> Vec<Message> {
        let Ws::Binary(piece) = soon(self.socket.next()).await.unwrap().unwrap() else {
            return Vec::new();
        };
        let frame = self.joiner.join(&piece).unwrap();
        frame.map_or(Vec::new(), |frame| {
            Frame::decode(frame, LIMIT).unwrap().messages
        })
    }

    /// Sends messages, and gives all that comes back within a few turns of the listener.
    pub(crate) async fn exchange(&mut self, messages: &[Message]) -> Vec<Message> {
        for message in messages {
            self.send(message).await;
        }
        let mut replies = Vec::new();
        // A space that is never served is denied at once, which marks a turn.
        for _ in 0..3 {
            let (peer, pulled) = Default::default();
            self.send(&Message::Subscribe {
                space: Space::local(),
                peer,
                pulled,
                is_chosen: false,
                view: 0,
            })
            .await;
            let is_mark = |reply: &mut Message| matches!(reply, Message::Denied { channel: 1.. });
            while replies.extract_if(.., is_mark).count() == 0 {
                replies.extend(self.replies().await);
            }
        }
        replies
    }

    pub(crate) async fn close_reason(mut self) -> String {
        loop {
            if let Ws::Close(close) = soon(self.socket.next()).await.unwrap().unwrap() {
                return close.unwrap().reason.to_string();
            }
        }
    }
}

pub(crate) fn entry(doc: &DocRef, batch: &Batch) -> Entry {
    Entry {
        channel: 0,
        id: doc.id(),
        life: Default::default(),
        key: Uuid::new_v4(),
        restart: true,
        suspects: Vec::new(),
        content: Content::Changes,
        payload: batch.pack().into(),
        unpacked: Unpacked::Nothing,
    }
}

pub(crate) fn frame(message: &Message) -> Vec<u8> {
    let mut frames = FrameWriter::default();
    frames.push(message);
    frames.take().concat()
}
