//! Changes that come out identical on every device, so that what two devices create apart is
//! one thing when they meet. Each has time zero, and an actor derived from what it creates.

use automerge::{
    ActorId, Automerge, Change, ChangeHash, ObjId,
    legacy::{ObjectId, OpId, OpType},
};
use sha2::{Digest, Sha256};

use super::{
    Value,
    ops::{self, Ops, Slot},
};
use crate::{Batch, DocRef};

/// A seed has the lowest counter that its place allows, and with this prefix a lower actor than
/// any device. So a value that someone wrote wins against a seed that arrives later.
const SEED_PREFIX: [u8; 4] = [0, 0, 0, 0xd5];

/// The empty change that creates a document, after so many deletions. Its message carries the
/// document's name.
pub fn genesis(doc: &DocRef, generation: u32) -> Batch {
    // A device that knows only the id makes another change, which needs another actor.
    let name = doc.name().unwrap_or_default().as_bytes();
    let actor = derived_actor(&[b"genesis", &doc.id().0, &generation.to_be_bytes(), name]);
    let ops = Ops::first(actor, Vec::new(), 0).with_message(doc.name());
    Batch::from_chunks(ops.into_change().raw_bytes()).unwrap_or_default()
}

/// Whether a change is the first of some history: a [`genesis`], or what other software began a
/// document with. Seeds have no dependencies either, but are the same in every history.
pub fn is_origin(deps: usize, actor: &[u8]) -> bool {
    deps == 0 && !actor.starts_with(&SEED_PREFIX)
}

pub(super) fn derived_actor(parts: &[&[u8]]) -> ActorId {
    let mut hasher = Sha256::new_with_prefix("tidesync");
    for part in parts {
        hasher.update([0]);
        hasher.update(part);
    }
    ActorId::from(&hasher.finalize()[..16])
}

pub(super) fn is_seed(actor: &ActorId) -> bool {
    actor.to_bytes().starts_with(&SEED_PREFIX)
}

pub(super) fn is_seeded(id: &ObjId) -> bool {
    ops::op_id(id).is_some_and(|id| is_seed(&id.1))
}

/// An object that seeds can be put in, with the change that made it and that change's last counter.
#[derive(Debug, Clone)]
pub(super) struct Bed {
    obj: ObjectId,
    origin: Option<(ChangeHash, u64)>,
}

/// A change that puts one scalar or one empty container at a key.
#[derive(Debug)]
pub(super) struct Seed {
    pub(super) change: Change,
    slot: Slot,
    id: OpId,
}

impl Bed {
    pub(super) const ROOT: Self = Self {
        obj: ObjectId::Root,
        origin: None,
    };

    pub(super) fn existing(doc: &Automerge, map: &ObjId) -> Option<Self> {
        let made_by = doc.get_change_meta_by_hash(&doc.hash_for_opid(map)?)?;
        Some(Self {
            obj: ObjectId::Id(ops::op_id(map)?),
            origin: Some((made_by.hash, made_by.max_op)),
        })
    }

    /// The seed of `value` at `key`. Containers and counters start empty, whatever it holds.
    pub(super) fn seed(&self, key: &str, value: &Value) -> Seed {
        let slot = Slot::key(self.obj.clone(), key);
        let action = match value {
            Value::Counter(_) => ops::making(&Value::Counter(0)),
            other => ops::making(other),
        };
        let (change, id) = self.change(|ops| ops.write(slot.clone(), action.clone(), None));
        Seed { change, slot, id }
    }

    /// A change that fills this object.
    pub(super) fn filling(&self, value: &Value) -> Change {
        self.change(|ops| ops.fill(&self.obj, value)).0
    }

    /// The actor is derived from the hash that the same change has under a blank one.
    fn change<T>(&self, write: impl Fn(&mut Ops) -> T) -> (Change, T) {
        let build = |suffix: &[u8]| {
            let actor = ActorId::from([&SEED_PREFIX, suffix].concat());
            let (dep, after) = self.origin.unzip();
            let mut ops = Ops::first(actor, Vec::from_iter(dep), after.unwrap_or(0));
            let result = write(&mut ops);
            (ops.into_change(), result)
        };
        build(&build(&[]).0.hash().0[..12])
    }
}

impl Seed {
    pub(super) fn bed(&self) -> Bed {
        Bed {
            obj: ObjectId::Id(self.id.clone()),
            origin: Some((self.change.hash(), self.id.0)),
        }
    }

    /// The change that gives a new list, text or counter its first content, if it has any.
    pub(super) fn content(&self, value: &Value) -> Option<Change> {
        let add = |ops: &mut Ops, count| {
            let counter = Some(self.id.clone());
            ops.write(self.slot.clone(), OpType::Increment(count), counter)
        };
        match value {
            Value::Counter(0) => None,
            Value::Counter(count) => Some(self.bed().change(|ops| add(ops, *count)).0),
            Value::List(_) | Value::Text(_) if !value.is_empty() => Some(self.bed().filling(value)),
            _ => None,
        }
    }
}
