//! Changes that come out identical on every device, so that what two devices create apart is
//! one thing when they meet. Each has no dependencies, time zero and a derived actor.

use automerge::{
    ActorId, Change, ExpandedChange, ObjType, ScalarValue,
    legacy::{Key, ObjectId, Op, OpType, SortedVec},
};
use sha2::{Digest, Sha256};

use crate::{Batch, DocRef};

/// What a top-level key can start as.
#[derive(Debug, Clone, Copy)]
pub(super) enum Container {
    Map,
    List,
    Text,
    Counter,
}

/// The empty change that creates a document. Its message carries the document's name.
pub fn genesis(doc: &DocRef) -> Batch {
    // A device that knows only the id makes another change, which needs another actor.
    let name = doc.name().unwrap_or_default().as_bytes();
    let change = seed(&[b"genesis", &doc.id().0, name], doc.name(), Vec::new());
    Batch::from_chunks(change.raw_bytes()).unwrap_or_default()
}

/// The change that puts an empty container at a top-level key.
pub(super) fn container(key: &str, container: Container) -> Change {
    let (label, action) = match container {
        Container::Map => ("map", OpType::Make(ObjType::Map)),
        Container::List => ("list", OpType::Make(ObjType::List)),
        Container::Text => ("text", OpType::Make(ObjType::Text)),
        Container::Counter => ("counter", OpType::Put(ScalarValue::counter(0))),
    };
    let op = Op {
        action,
        obj: ObjectId::Root,
        key: Key::Map(key.into()),
        pred: SortedVec::new(),
        insert: false,
    };
    seed(&[label.as_bytes(), key.as_bytes()], None, vec![op])
}

pub(super) fn derived_actor(parts: &[&[u8]]) -> ActorId {
    let mut hasher = Sha256::new_with_prefix("tidesync");
    for part in parts {
        hasher.update([0]);
        hasher.update(part);
    }
    ActorId::from(&hasher.finalize()[..16])
}

fn seed(identity: &[&[u8]], message: Option<&str>, operations: Vec<Op>) -> Change {
    Change::from(ExpandedChange {
        operations,
        actor_id: derived_actor(identity),
        hash: None,
        seq: 1,
        start_op: std::num::NonZeroU64::MIN,
        time: 0,
        message: message.map(str::to_owned),
        deps: Vec::new(),
        extra_bytes: Vec::new(),
        author: None,
    })
}
