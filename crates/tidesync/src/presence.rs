//! Who else is at a document, and what they say there.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};
use serde::{Serialize, de::DeserializeOwned};
use tidesync_doc::DocRef;
use tidesync_sync::presence::{Notice, SIGNAL_BYTES_MAX, Signal};
use tokio::sync::{broadcast, watch};
use uuid::Uuid;

use crate::{Doc, Error, Result, engine::Handle};

/// A listener that falls this many messages behind misses the oldest.
const MESSAGES_BUFFERED: usize = 256;

type States = BTreeMap<String, String>;

/// This app's place among those who are at a document: a state such as a cursor, and one-off
/// messages. Nothing of it is stored, and dropping it leaves.
///
/// ```
/// # async fn example(doc: tidesync::Doc) -> tidesync::Result<()> {
/// let presence = doc.presence();
/// presence.set(&("Sam", 17))?;
/// for (name, cursor) in presence.peers::<(String, usize)>().values() {
///     println!("{name} is at {cursor}");
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Presence {
    doc: DocRef,
    id: String,
    engine: Handle,
    states: watch::Receiver<States>,
    messages: broadcast::Receiver<(String, String)>,
    /// The latest state, while it waits for the store's thread.
    unsent: std::sync::Arc<std::sync::Mutex<Option<Signal>>>,
}

/// The store thread's end of a [`Presence`].
#[derive(Debug)]
pub(crate) struct Member {
    states: watch::Sender<States>,
    messages: broadcast::Sender<(String, String)>,
}

impl Member {
    pub(crate) fn hear(&self, Notice { member, signal, .. }: Notice) {
        match signal {
            Signal::State(Some(state)) => self
                .states
                .send_modify(|all| drop(all.insert(member, state))),
            Signal::Message(message) => drop(self.messages.send((member, message))),
            _ => drop(
                self.states
                    .send_if_modified(|all| all.remove(&member).is_some()),
            ),
        }
    }
}

impl Doc {
    /// Joins those who are at the document, on any replica that syncs it. The others see this one
    /// once it has [a state](Presence::set).
    pub fn presence(&self) -> Presence {
        let (states, messages) = (
            watch::channel(States::new()),
            broadcast::channel(MESSAGES_BUFFERED),
        );
        let member = Member {
            states: states.0,
            messages: messages.0,
        };
        let (id, engine) = (
            Uuid::new_v4().simple().to_string(),
            self.replica.shared.engine.clone(),
        );
        let name = id.clone();
        engine.tell(move |engine| drop(engine.members.insert(name, member)));
        let presence = Presence {
            doc: self.name.clone(),
            id,
            engine,
            states: states.1,
            messages: messages.1,
            unsent: Default::default(),
        };
        presence.say(|| Some(Signal::State(None)));
        presence
    }
}

impl Presence {
    /// The random name by which the others know this one.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Shows the others a state of up to 16 KiB as JSON. Newcomers get it too. Of states that
    /// follow each other quickly, some may be skipped.
    pub fn set(&self, state: &(impl Serialize + ?Sized)) -> Result<()> {
        let signal = Signal::State(Some(encode(state)?));
        if crate::lock(&self.unsent).replace(signal).is_none() {
            let unsent = self.unsent.clone();
            self.say(move || crate::lock(&unsent).take());
        }
        Ok(())
    }

    /// Says something of up to 16 KiB as JSON to those who are connected now. It may be lost.
    pub fn send(&self, message: &(impl Serialize + ?Sized)) -> Result<()> {
        let signal = Signal::Message(encode(message)?);
        self.say(|| Some(signal));
        Ok(())
    }

    /// The others' states by their names, but for any that is no `T`.
    pub fn peers<T: DeserializeOwned>(&self) -> BTreeMap<String, T> {
        decode(&self.states.borrow())
    }

    /// The [peers](Self::peers) now, and again whenever one comes, changes or goes.
    pub fn watch<T: DeserializeOwned>(
        &self,
    ) -> impl Stream<Item = BTreeMap<String, T>> + Send + Unpin + use<T> {
        let mut states = self.states.clone();
        states.mark_changed();
        Box::pin(stream::unfold(states, |mut states| async {
            states.changed().await.ok()?;
            let peers = decode(&states.borrow_and_update());
            Some((peers, states))
        }))
    }

    /// The others' messages from now on, each with its sender's name, but for any that is no `T`.
    pub fn messages<T: DeserializeOwned + Send>(
        &self,
    ) -> impl Stream<Item = (String, T)> + Send + Unpin + use<T> {
        let received = stream::unfold(self.messages.resubscribe(), |mut messages| async {
            match messages.recv().await {
                Err(broadcast::error::RecvError::Closed) => None,
                next => Some((next.ok(), messages)),
            }
        });
        Box::pin(received.filter_map(|next| async {
            let (sender, json) = next?;
            Some((sender, serde_json::from_str(&json).ok()?))
        }))
    }

    fn say(&self, signal: impl FnOnce() -> Option<Signal> + Send + 'static) {
        let (doc, id) = (self.doc.clone(), self.id.clone());
        self.engine.tell(move |engine| {
            if let Some(signal) = signal() {
                engine.node.say(&doc, id, signal);
            }
        });
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.say(|| Some(Signal::Left));
        let id = std::mem::take(&mut self.id);
        self.engine
            .tell(move |engine| drop(engine.members.remove(&id)));
    }
}

fn encode(value: &(impl Serialize + ?Sized)) -> Result<String> {
    let json = serde_json::to_string(value).map_err(|error| Error::Payload(error.to_string()))?;
    match json.len() {
        ..=SIGNAL_BYTES_MAX => Ok(json),
        size => Err(Error::Payload(format!(
            "it takes {size} bytes, and the limit is {SIGNAL_BYTES_MAX}"
        ))),
    }
}

fn decode<T: DeserializeOwned>(states: &States) -> BTreeMap<String, T> {
    let parse =
        |(name, json): (&String, &String)| Some((name.clone(), serde_json::from_str(json).ok()?));
    states.iter().filter_map(parse).collect()
}
