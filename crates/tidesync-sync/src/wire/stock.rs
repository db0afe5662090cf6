//! automerge-repo's protocol, as that library and samod speak it: a CBOR map a message.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidesync_doc::{Budget, Chunks, DocId, SyncMessage};

use super::{Ephemeral, WireError, frame_bytes_max, printable};

/// Ids of peers, sessions and documents are kept and sent on, so they are bounded.
const ID_BYTES_MAX: usize = 512;

const SMALL_BYTES: usize = 4 << 10;
const SMALL_UNPACKED_BYTES: usize = 64 << 10;

/// The ids under which the two ends of a connection joined.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// This end's.
    pub ours: String,
    /// The peer's.
    pub theirs: String,
}

/// A message from a stock peer, with its changes checked.
#[derive(Debug)]
pub struct StockMessage {
    pub(crate) body: Body,
    /// About how much memory it holds.
    pub weight: usize,
}

#[derive(Debug)]
pub(crate) enum Body {
    Sync(DocId, Box<Sync>),
    Unavailable(DocId),
    Ephemeral(DocId, Ephemeral),
    /// A request or sync for an id that is not of 16 bytes, which automerge-repo allows.
    Foreign(String),
    /// What needs no answer and goes no further: remote heads, or a type from a later version.
    Other,
}

#[derive(Debug)]
pub(crate) struct Sync {
    /// The sender lacks the document, and waits to hear whether the receiver does too.
    pub(crate) is_request: bool,
    pub(crate) message: SyncMessage,
    pub(crate) chunks: Chunks,
}

/// The fields of every message after the handshake. samod takes no `null`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Envelope {
    r#type: String,
    sender_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    document_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

pub(super) fn to_cbor(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Neither these types nor a `Vec` can make serialising fail.
    let _ = ciborium::into_writer(value, &mut bytes);
    bytes
}

pub(super) fn checked_id(id: Option<String>, what: &str) -> Result<String, WireError> {
    id.filter(|id| id.len() <= ID_BYTES_MAX)
        .ok_or_else(|| WireError::Malformed(format!("the {what} id is missing or too long")))
}

impl StockMessage {
    /// Parses a message, and inflates and hashes its changes. That takes time in proportion to
    /// them, so a driver does it away from the store's thread.
    pub fn decode(bytes: Bytes, change_bytes_max: usize) -> Result<Self, WireError> {
        Self::decode_within(&bytes, Budget::new(frame_bytes_max(change_bytes_max)))
    }

    /// Decodes a message if that is quick and finds nothing wrong.
    pub fn decode_if_small(bytes: &Bytes) -> Option<Self> {
        let decode = || Self::decode_within(bytes, Budget::new(SMALL_UNPACKED_BYTES)).ok();
        (bytes.len() <= SMALL_BYTES).then(decode).flatten()
    }

    fn decode_within(bytes: &[u8], mut budget: Budget) -> Result<Self, WireError> {
        let envelope: Envelope = ciborium::from_reader(bytes)
            .map_err(|_| WireError::Malformed("it is not automerge-repo's CBOR".into()))?;
        let body = envelope.into_body(&mut budget)?;
        let weight = size_of::<Sync>() + bytes.len() + budget.spent();
        Ok(Self { body, weight })
    }
}

impl Envelope {
    fn into_body(self, budget: &mut Budget) -> Result<Body, WireError> {
        let kind = self.r#type.as_str();
        match kind {
            "sync" | "request" | "doc-unavailable" | "ephemeral" => {}
            "join" | "peer" => return Err(WireError::OutOfOrder("the handshake is over")),
            "leave" => return Err(WireError::Handshake("the peer left".into())),
            "error" => {
                let reason = printable(&self.message.unwrap_or_default());
                return Err(WireError::Handshake(format!("the peer says: {reason}")));
            }
            _ => return Ok(Body::Other),
        }
        let id = checked_id(self.document_id, "document")?;
        let data = self.data.unwrap_or_default();
        Ok(match (kind, DocId::from_bare(&id)) {
            ("sync" | "request", None) => Body::Foreign(id),
            (_, None) => Body::Other,
            ("doc-unavailable", Some(id)) => Body::Unavailable(id),
            ("ephemeral", Some(id)) => {
                let message = Ephemeral {
                    sender: checked_id(Some(self.sender_id), "sender")?,
                    session: checked_id(self.session_id, "session")?,
                    count: self.count.unwrap_or_default(),
                    data,
                };
                match message.is_cbor() {
                    true => Body::Ephemeral(id, message),
                    false => Body::Other,
                }
            }
            (_, Some(id)) => {
                let (message, chunks) = SyncMessage::decode(&data, budget)?;
                let sync = Sync {
                    is_request: kind == "request",
                    message,
                    chunks,
                };
                Body::Sync(id, Box::new(sync))
            }
        })
    }
}

impl Route {
    fn envelope(&self, kind: &str, bare_id: String) -> Envelope {
        Envelope {
            r#type: kind.into(),
            sender_id: self.ours.clone(),
            target_id: Some(self.theirs.clone()),
            document_id: Some(bare_id),
            ..Envelope::default()
        }
    }

    /// With no heads it is a request: samod can take an empty `sync` for a document it has found.
    pub(crate) fn sync(&self, id: DocId, message: SyncMessage, chunks: Vec<Vec<u8>>) -> Vec<u8> {
        let kind = match message.heads.is_empty() {
            true => "request",
            false => "sync",
        };
        to_cbor(&Envelope {
            data: Some(message.encode(chunks).into()),
            ..self.envelope(kind, id.bare())
        })
    }

    pub(crate) fn unavailable(&self, bare_id: String) -> Vec<u8> {
        to_cbor(&self.envelope("doc-unavailable", bare_id))
    }

    pub(crate) fn ephemeral(&self, id: DocId, message: &Ephemeral) -> Vec<u8> {
        to_cbor(&Envelope {
            sender_id: message.sender.clone(),
            session_id: Some(message.session.clone()),
            count: Some(message.count),
            data: Some(message.data.clone()),
            ..self.envelope("ephemeral", id.bare())
        })
    }
}
