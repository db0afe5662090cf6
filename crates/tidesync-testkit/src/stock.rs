//! A peer that speaks automerge-repo's protocol with Automerge's own sync, and does no I/O.

use std::collections::BTreeMap;

use automerge::{
    Automerge, ROOT,
    sync::{Message, State, SyncDoc},
    transaction::Transactable,
};
pub use ciborium::Value as Cbor;

/// A message of a type, with more fields.
pub fn message(kind: &str, fields: &[(&str, Cbor)]) -> Vec<u8> {
    let usual = [("type", kind.into()), ("senderId", "stock".into())];
    let is_usual = |(key, _): &&(&str, Cbor)| fields.iter().all(|(given, _)| given != key);
    let all = usual.iter().filter(is_usual).chain(fields);
    encode(&Cbor::Map(
        all.map(|(k, v)| ((*k).into(), v.clone())).collect(),
    ))
}

/// A `sync` message with any bytes as its data.
pub fn sync(id: &str, data: Vec<u8>) -> Vec<u8> {
    message("sync", &[("documentId", id.into()), ("data", data.into())])
}

/// A value as CBOR.
pub fn encode(value: &Cbor) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

/// The fields of a message.
pub fn fields(bytes: &[u8]) -> BTreeMap<String, Cbor> {
    ciborium::from_reader(bytes).unwrap()
}

/// A client or a server, with one connection at a time.
#[derive(Debug, Default)]
pub struct StockPeer {
    /// Its documents, by bare id. An empty one has been asked for.
    pub docs: BTreeMap<String, Automerge>,
    /// The ids that it was told are unavailable.
    pub unavailable: Vec<String>,
    /// How many bytes of changes it has been sent.
    pub received_bytes: usize,
    states: BTreeMap<String, State>,
    out: Vec<Vec<u8>>,
}

impl StockPeer {
    fn state(&mut self, id: &str) -> &mut State {
        self.states.entry(id.into()).or_default()
    }

    /// Ignores a document's changes on this connection, or stops doing so. Its next message says it.
    pub fn set_read_only(&mut self, id: &str, is_read_only: bool) {
        self.state(id).set_read_only(is_read_only);
    }

    /// Starts to sync a document, which it asks for if it lacks it.
    pub fn open(&mut self, id: &str) {
        self.docs.entry(id.into()).or_default();
        self.state(id);
        self.speak(id);
    }

    /// Whether it has the document, with the heads that the other side last told.
    pub fn is_level(&self, id: &str) -> bool {
        let heads = self.docs[id].get_heads();
        !heads.is_empty() && self.states[id].their_heads == Some(heads)
    }

    /// Forgets the connection. A client then opens its documents again.
    pub fn disconnect(&mut self) {
        self.states.clear();
        self.out.clear();
    }

    /// Makes a change that puts a value at a key.
    pub fn put(&mut self, id: &str, key: &str, value: i64) {
        let mut edit = self.docs.entry(id.into()).or_default().transaction();
        edit.put(ROOT, key, value).unwrap();
        edit.commit();
        self.speak(id);
    }

    fn speak(&mut self, id: &str) {
        let (Some(doc), Some(state)) = (self.docs.get(id), self.states.get_mut(id)) else {
            return;
        };
        let is_request = !state.have_responded && state.their_heads.is_none() && doc.is_empty();
        if let Some(next) = doc.generate_sync_message(state) {
            let fields = [("documentId", id.into()), ("data", next.encode().into())];
            (self.out).push(message(
                if is_request { "request" } else { "sync" },
                &fields,
            ));
        }
    }

    /// Takes a message.
    pub fn receive(&mut self, bytes: &[u8]) {
        let fields = fields(bytes);
        let text = |key: &str| fields[key].as_text().unwrap();
        let kind = text("type");
        if kind == "doc-unavailable" {
            self.unavailable.push(text("documentId").into());
        }
        if !matches!(kind, "sync" | "request") {
            return;
        }
        let id = text("documentId");
        let said = Message::decode(fields["data"].as_bytes().unwrap()).unwrap();
        self.received_bytes += said.changes.iter().map(<[u8]>::len).sum::<usize>();
        let mut doc = self.docs.remove(id).unwrap_or_default();
        let is_absent = doc.is_empty() && said.heads.is_empty();
        doc.receive_sync_message(self.state(id), said).unwrap();
        self.docs.insert(id.into(), doc);
        match is_absent {
            true => (self.out).push(message("doc-unavailable", &[("documentId", id.into())])),
            false => self.speak(id),
        }
    }

    /// The messages that it has to send.
    pub fn take(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.out)
    }
}
