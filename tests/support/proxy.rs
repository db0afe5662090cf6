//! A proxy that reads the protocol, and can hold any message back or cut the connection at it.

use std::sync::{Arc, Mutex};

use futures::{Sink, SinkExt, Stream, StreamExt};
use tidesync_sync::wire::{Frame, Joiner, Message, Splitter};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
};
use tokio_tungstenite::tungstenite::{self, Message as Ws};

use super::raw::{LIMIT, frame};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    ToListener,
    ToDialler,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Pass,
    /// This message and those behind it wait, until the rule changes.
    Hold,
    Cut,
}

type Rule = Box<dyn FnMut(Way, &Message) -> Step + Send>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Seen {
    pub(crate) connections: usize,
    pub(crate) largest_message: usize,
    /// Every message as it arrived, with the number of its connection.
    pub(crate) messages: Vec<(usize, Way, Message)>,
}

#[derive(Clone)]
pub(crate) struct Proxy {
    pub(crate) url: String,
    upstream: Arc<Mutex<String>>,
    rule: watch::Sender<Mutex<Rule>>,
    seen: Arc<Mutex<Seen>>,
}

impl Proxy {
    pub(crate) async fn to(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            url: format!("ws://{}", listener.local_addr().unwrap()),
            upstream: Arc::new(Mutex::new(upstream.to_owned())),
            rule: watch::Sender::new(Mutex::new(Box::new(|_, _| Step::Pass))),
            seen: Arc::default(),
        };
        let accepting = proxy.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(accepting.clone().serve(stream));
            }
        });
        proxy
    }

    /// New connections go elsewhere, as if another relay had taken the address.
    pub(crate) fn redirect(&self, upstream: &str) {
        upstream.clone_into(&mut self.upstream.lock().unwrap());
    }

    pub(crate) fn set_rule(&self, rule: impl FnMut(Way, &Message) -> Step + Send + 'static) {
        self.rule.send_replace(Mutex::new(Box::new(rule)));
    }

    /// Has held messages judged again.
    pub(crate) fn reconsider(&self) {
        self.rule.send_modify(|_| {});
    }

    pub(crate) fn hold_answers(&self) {
        self.set_rule(|_, message| match message {
            Message::Answer { .. } => Step::Hold,
            _ => Step::Pass,
        });
    }

    pub(crate) fn pass_all(&self) {
        self.set_rule(|_, _| Step::Pass);
    }

    pub(crate) fn seen(&self) -> Seen {
        self.seen.lock().unwrap().clone()
    }

    async fn serve(self, stream: TcpStream) -> Option<()> {
        let connection = {
            let mut seen = self.seen.lock().unwrap();
            seen.connections += 1;
            seen.connections
        };
        stream.set_nodelay(true).ok()?;
        let upstream = self.upstream.lock().unwrap().clone();
        let (far, _) = tokio_tungstenite::connect_async_with_config(upstream, None, true)
            .await
            .ok()?;
        let (to_dialler, from_dialler) =
            tokio_tungstenite::accept_async(stream).await.ok()?.split();
        let (to_listener, from_listener) = far.split();
        tokio::select! {
            end = self.forward(connection, Way::ToListener, from_dialler, to_listener) => end,
            end = self.forward(connection, Way::ToDialler, from_listener, to_dialler) => end,
        }
    }

    async fn forward(
        &self,
        connection: usize,
        way: Way,
        mut from: impl Stream<Item = tungstenite::Result<Ws>> + Unpin,
        mut to: impl Sink<Ws> + Unpin,
    ) -> Option<()> {
        to.send(from.next().await?.ok()?).await.ok()?;
        // Reading goes on while a message is held, so that the sender notices nothing.
        let (queue, mut queued) = mpsc::unbounded_channel();
        let read = async {
            let mut joiner = Joiner::new(LIMIT);
            loop {
                let Ws::Binary(piece) = from.next().await?.ok()? else {
                    continue;
                };
                let mut seen = self.seen.lock().unwrap();
                seen.largest_message = seen.largest_message.max(piece.len());
                if let Some(frame) = joiner.join(&piece).unwrap() {
                    for message in Frame::decode(frame, LIMIT).unwrap().messages {
                        seen.messages.push((connection, way, message.clone()));
                        queue.send(message).ok()?;
                    }
                }
            }
        };
        let write = async {
            let (mut splitter, mut rule) = (Splitter::default(), self.rule.subscribe());
            loop {
                let message = queued.recv().await?;
                loop {
                    let step = (rule.borrow_and_update().lock().unwrap())(way, &message);
                    match step {
                        Step::Pass => break,
                        Step::Hold => rule.changed().await.ok()?,
                        Step::Cut => return None,
                    }
                }
                for piece in splitter.split(&frame(&message)) {
                    to.send(Ws::binary(piece)).await.ok()?;
                }
            }
        };
        tokio::select! {
            end = read => end,
            end = write => end,
        }
    }
}

impl Seen {
    /// The entries that went one way, each with the number of its connection.
    pub(crate) fn entries(&self, wanted: Way) -> Vec<(usize, &tidesync_sync::wire::Entry)> {
        let entries = self
            .messages
            .iter()
            .filter_map(|(connection, way, message)| match message {
                Message::Entry(entry) if *way == wanted => Some((*connection, entry)),
                _ => None,
            });
        entries.collect()
    }

    pub(crate) fn answers(&self) -> usize {
        let is_answer =
            |(_, _, message): &&(_, _, Message)| matches!(message, Message::Answer { .. });
        self.messages.iter().filter(is_answer).count()
    }
}
