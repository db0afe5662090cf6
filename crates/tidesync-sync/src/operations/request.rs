use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest as _, Sha256};
use tidesync_queue::{Digest, Result, StoreError};
use uuid::Uuid;

use crate::Rights;

/// What an operation does to its object.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// It makes something new, or concerns no object. Over HTTP it is a POST.
    #[default]
    Create,
    /// It changes some of the object's fields. Over HTTP it is a PATCH.
    Update,
    /// It removes the object. Over HTTP it is a DELETE.
    Delete,
}

/// The data of an operation or of its reply: JSON, or plain bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    is_json: bool,
    /// On the wire and in the store, the bytes follow whatever holds the payload.
    #[serde(skip)]
    pub(crate) bytes: Bytes,
}

impl Payload {
    /// A value as JSON.
    pub fn from_json(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        serde_json::to_vec(value).map(Self::from_json_text)
    }

    /// Bytes that are JSON already. They are not checked.
    pub fn from_json_text(text: impl Into<Bytes>) -> Self {
        let (is_json, bytes) = (true, text.into());
        Self { is_json, bytes }
    }

    /// Bytes that mean nothing to tidesync.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Self {
        let (is_json, bytes) = (false, bytes.into());
        Self { is_json, bytes }
    }

    /// Parses the data as JSON. No data at all reads as `null`.
    pub fn json<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(match self.bytes.is_empty() {
            true => b"null",
            false => &self.bytes,
        })
    }

    /// The data.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Whether the data was given as JSON.
    pub fn is_json(&self) -> bool {
        self.is_json
    }
}

/// An operation, as whoever runs it sees it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The operation's own id.
    pub id: Uuid,
    /// Its idempotency key, which is the same each time it is sent.
    pub key: Uuid,
    /// What it does.
    pub kind: Kind,
    /// Where it goes, with no slash at either end.
    pub endpoint: String,
    /// The object that it concerns.
    pub object: Option<String>,
    /// Its data.
    pub payload: Payload,
    /// When it was queued, as time since the Unix epoch on its sender's clock.
    pub queued_at: Duration,
    /// How often it has failed before.
    pub retries: u32,
    /// Who sent it, if the listener that runs it demands tokens.
    #[serde(skip)]
    pub sender: Option<Arc<Rights>>,
}

impl Request {
    /// The bytes that it holds.
    pub(super) fn size(&self) -> usize {
        self.payload.bytes.len() + self.endpoint.len() + self.object.as_ref().map_or(0, String::len)
    }

    pub(crate) fn digest(&self) -> Digest {
        // HTTP has no place for the object of a create, and a repeat may come that way.
        let object = self.object.as_ref().filter(|_| self.kind != Kind::Create);
        let hash = Sha256::digest(pack(&(self.kind, &self.endpoint, object), &self.payload));
        hash.first_chunk().copied().unwrap_or_default()
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        pack(self, &self.payload)
    }

    /// Reads the body of a queued operation.
    pub fn decode(body: Vec<u8>) -> Result<Self> {
        let (mut request, bytes): (Self, _) = unpack(body)?;
        request.payload.bytes = bytes;
        Ok(request)
    }
}

/// A value, and then the bytes of its payload.
pub(super) fn pack(value: &impl Serialize, payload: &Payload) -> Vec<u8> {
    let mut body = Vec::with_capacity(128 + payload.bytes.len());
    // Neither these types nor a `Vec` can make serialising fail.
    let _ = postcard::to_io(value, &mut body);
    body.extend_from_slice(&payload.bytes);
    body
}

pub(super) fn unpack<T: DeserializeOwned>(body: Vec<u8>) -> Result<(T, Bytes)> {
    let body = Bytes::from(body);
    let (value, rest) = postcard::take_from_bytes(&body).map_err(|_| StoreError::Damaged)?;
    Ok((value, body.slice_ref(rest)))
}
