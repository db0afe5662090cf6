use std::time::SystemTime;

use bytes::Bytes;
use serde::Serialize;
use tidesync_doc::Space;
use tidesync_sync::operations::{Dependency, Kind, NewOperation, Payload, Request};
use uuid::Uuid;

use super::{Keys, OperationReceipt, key_from};
use crate::{Config, Error, Receipt, Result};

const NAME_BYTES_MAX: usize = 2048;

/// A request that must run once on a remote. [`Replica::send`](crate::Replica::send) queues it,
/// and reports anything that is wrong with it.
///
/// ```
/// use tidesync::Operation;
///
/// let order = Operation::create("orders").object("o-17").json(&["milk", "eggs"]);
/// let change = Operation::update("orders", "o-17").json(&serde_json::json!({"rush": true}));
/// let message = Operation::create("messages").bytes("on my way").lane("chat").to("api");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Operation {
    kind: Kind,
    endpoint: String,
    object: Option<String>,
    payload: Result<Payload>,
    key: Option<String>,
    remote: Option<String>,
    lane: String,
    after: Vec<After>,
    follows_its_edit: bool,
}

/// An edit or an operation to wait for. It is made from a reference to either kind of receipt.
#[derive(Debug, Clone)]
pub struct After(Awaited);

#[derive(Debug, Clone)]
enum Awaited {
    Edit(Receipt),
    Operation(OperationReceipt),
}

impl From<&Receipt> for After {
    fn from(receipt: &Receipt) -> Self {
        Self(Awaited::Edit(receipt.clone()))
    }
}

impl From<&OperationReceipt> for After {
    fn from(receipt: &OperationReceipt) -> Self {
        Self(Awaited::Operation(receipt.clone()))
    }
}

impl Operation {
    /// Makes something at an endpoint such as `orders`, or just asks for something to be done.
    pub fn create(endpoint: impl AsRef<str>) -> Self {
        Self {
            kind: Kind::Create,
            endpoint: endpoint.as_ref().trim_matches('/').to_owned(),
            object: None,
            payload: Ok(Payload::default()),
            key: None,
            remote: None,
            lane: String::new(),
            after: Vec::new(),
            follows_its_edit: false,
        }
    }

    /// Sets some fields of an object. While unsent it may merge with its neighbours, so it must
    /// not mean "add one": make that a [`create`](Self::create) with no object.
    pub fn update(endpoint: impl AsRef<str>, object: impl ToString) -> Self {
        let kind = Kind::Update;
        Self {
            kind,
            ..Self::create(endpoint)
        }
        .object(object)
    }

    /// Removes an object.
    pub fn delete(endpoint: impl AsRef<str>, object: impl ToString) -> Self {
        let kind = Kind::Delete;
        Self {
            kind,
            ..Self::create(endpoint)
        }
        .object(object)
    }

    /// Names the object that it concerns. It then waits for earlier operations on that object, in
    /// any lane, and may merge with the last of them.
    pub fn object(mut self, object: impl ToString) -> Self {
        self.object = Some(object.to_string());
        self
    }

    /// Carries a value as JSON.
    pub fn json(mut self, value: &(impl Serialize + ?Sized)) -> Self {
        self.payload = Payload::from_json(value).map_err(|error| Error::Payload(error.to_string()));
        self
    }

    /// Carries plain bytes.
    pub fn bytes(mut self, bytes: impl Into<Bytes>) -> Self {
        self.payload = Ok(Payload::from_bytes(bytes));
        self
    }

    /// Uses the app's own idempotency key: a UUID, or any other text, of which one is derived.
    /// Queueing the same request under it again does nothing, so a double tap counts once.
    pub fn key(mut self, key: impl ToString) -> Self {
        self.key = Some(key.to_string());
        self
    }

    /// Goes to the remote of this name, and not to the first one.
    pub fn to(mut self, remote: impl Into<String>) -> Self {
        self.remote = Some(remote.into());
        self
    }

    /// Takes a named lane. Each lane is first in, first out, and none waits for another.
    pub fn lane(mut self, lane: impl Into<String>) -> Self {
        self.lane = lane.into();
        self
    }

    /// Waits until an edit is delivered, or until another operation has run.
    pub fn after(mut self, receipt: impl Into<After>) -> Self {
        self.after.push(receipt.into());
        self
    }

    /// In [`Doc::edit_and_send`](crate::Doc::edit_and_send), waits until that edit is delivered.
    pub fn after_its_edit(mut self) -> Self {
        self.follows_its_edit = true;
        self
    }

    /// Says what [`Replica::send`](crate::Replica::send) would find wrong with its names or data.
    pub fn validate(&self) -> Result<()> {
        let bad = |what, cause| Err(Error::Operation(format!("its {what} {cause}")));
        let names = [
            ("endpoint", Some(&self.endpoint)),
            ("object", self.object.as_ref()),
            ("lane", Some(&self.lane).filter(|lane| !lane.is_empty())),
            ("key", self.key.as_ref()),
        ];
        for (what, name) in names
            .into_iter()
            .filter_map(|(what, name)| Some((what, name?)))
        {
            if name.is_empty() && what != "endpoint" {
                return bad(what, "is empty");
            } else if name.len() > NAME_BYTES_MAX {
                return bad(what, "is over the limit of 2,048 bytes");
            } else if name.contains(char::is_control) {
                return bad(what, "holds a control character");
            }
        }
        // In a URL these would lead somewhere else.
        let climbs =
            |segment: &str| matches!(&*segment.to_lowercase().replace("%2e", "."), "." | "..");
        let path = self.endpoint.split('?').next().unwrap_or_default();
        if path.split(['/', '\\']).any(climbs) {
            return bad("endpoint", "has . or .. in its path");
        } else if path.contains("://") {
            return bad(
                "endpoint",
                "is a URL, and must be only the path, such as /orders",
            );
        } else if matches!(self.object.as_deref(), Some("." | "..")) {
            return bad("object", "is . or ..");
        }
        // A remote's name follows the rules of a space's.
        self.remote
            .as_deref()
            .map(str::parse::<Space>)
            .transpose()?;
        self.payload.as_ref().map(drop).map_err(Error::clone)
    }

    pub(super) fn follows_its_edit(&self) -> bool {
        self.follows_its_edit
    }

    /// Waits until what the operation depends on is saved, since it must not go without that.
    pub(super) async fn check(self, config: &Config, keys: &Keys) -> Result<NewOperation> {
        self.validate()?;
        let (payload, limit) = (self.payload?, config.change_bytes_max);
        let size = payload.bytes().len();
        if size > limit {
            let cause = format!("its payload takes {size} bytes, and the limit is {limit}");
            return Err(Error::Operation(cause));
        }
        let mut after = Vec::new();
        for After(awaited) in self.after {
            after.push(match awaited {
                Awaited::Edit(receipt) => Dependency::Edit(receipt.ticket().await?),
                Awaited::Operation(receipt) => {
                    (receipt.saved().await).map(|()| Dependency::Operation(receipt.key()))?
                }
            });
        }
        Ok(NewOperation {
            may_repeat: self.key.is_some(),
            request: Request {
                id: Uuid::new_v4(),
                key: (self.key.as_deref()).map_or_else(|| keys.next(&self.remote), key_from),
                kind: self.kind,
                endpoint: self.endpoint,
                object: self.object,
                payload,
                queued_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
                retries: 0,
                sender: None,
            },
            remote: self.remote,
            lane: self.lane,
            after,
        })
    }
}
