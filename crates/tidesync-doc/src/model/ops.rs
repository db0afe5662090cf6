//! Builds a change operation by operation, for what a transaction cannot say: the same bytes on
//! every device, a write beside a deleted item, or the removal of one value of a conflict.

use std::num::NonZeroU64;

use automerge::{
    ActorId, Automerge, Change, ChangeHash, Cursor, ExpandedChange, ObjId, ObjType, ReadDoc,
    ScalarValue,
    legacy::{ElementId, Key, ObjectId, Op, OpId, OpType},
};

use super::Value;

/// A key of a map, or an element of a list or text.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Slot {
    pub(super) obj: ObjectId,
    pub(super) key: Key,
}

impl Slot {
    pub(super) fn key(map: ObjectId, key: &str) -> Self {
        let (obj, key) = (map, Key::Map(key.into()));
        Self { obj, key }
    }

    /// With no element, the place before the first one.
    pub(super) fn element(sequence: ObjectId, element: Option<OpId>) -> Self {
        let key = Key::Seq(element.map_or(ElementId::Head, ElementId::Id));
        Self { obj: sequence, key }
    }

    /// What the operation `id` writes to.
    pub(super) fn of(op: &Op, id: &OpId) -> Self {
        let (obj, key) = (op.obj.clone(), op.key.clone());
        match op.insert {
            true => Self::element(obj, Some(id.clone())),
            false => Self { obj, key },
        }
    }
}

#[derive(Debug)]
pub(super) struct Ops(ExpandedChange);

impl Ops {
    /// An actor's first change, on dependencies whose highest operation counter is `after`.
    pub(super) fn first(actor_id: ActorId, mut deps: Vec<ChangeHash>, after: u64) -> Self {
        deps.sort_unstable();
        deps.dedup();
        Self(ExpandedChange {
            operations: Vec::new(),
            actor_id,
            hash: None,
            seq: 1,
            start_op: NonZeroU64::MIN.saturating_add(after),
            time: 0,
            message: None,
            deps,
            extra_bytes: Vec::new(),
            author: None,
        })
    }

    /// The next change of a document's own actor, whose last one was `previous`.
    pub(super) fn next(doc: &Automerge, previous: Option<ChangeHash>, time: i64) -> Self {
        let mut deps = doc.get_heads();
        let meta = |hash: &ChangeHash| doc.get_change_meta_by_hash(hash);
        let after = deps.iter().filter_map(meta).map(|head| head.max_op).max();
        deps.extend(previous);
        let mut ops = Self::first(doc.get_actor().clone(), deps, after.unwrap_or(0));
        ops.0.seq += previous.as_ref().and_then(meta).map_or(0, |it| it.seq);
        ops.0.time = time;
        ops
    }

    pub(super) fn with_message(mut self, message: Option<&str>) -> Self {
        self.0.message = message.map(str::to_owned);
        self
    }

    pub(super) fn message(&mut self) -> &mut Option<String> {
        &mut self.0.message
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.operations.is_empty()
    }

    /// Writes to a slot, in place of the value that `replaces` wrote.
    pub(super) fn write(&mut self, slot: Slot, action: OpType, replaces: Option<OpId>) -> OpId {
        self.push(slot, action, replaces, false)
    }

    pub(super) fn insert_after(&mut self, slot: Slot, action: OpType) -> OpId {
        self.push(slot, action, None, true)
    }

    fn push(&mut self, slot: Slot, action: OpType, replaces: Option<OpId>, insert: bool) -> OpId {
        let counter = self.0.start_op.get() + self.0.operations.len() as u64;
        self.0.operations.push(Op {
            action,
            obj: slot.obj,
            key: slot.key,
            pred: replaces.into_iter().collect(),
            insert,
        });
        OpId(counter, self.0.actor_id.clone())
    }

    /// Writes what a map, list or text holds into an empty object of its kind.
    pub(super) fn fill(&mut self, obj: &ObjectId, value: &Value) {
        let mut last = None;
        let mut append = |ops: &mut Self, action| {
            let id = ops.insert_after(Slot::element(obj.clone(), last.take()), action);
            last.insert(id).clone()
        };
        match value {
            Value::Map(map) => map.iter().for_each(|(key, value)| {
                let id = self.write(Slot::key(obj.clone(), key), making(value), None);
                self.fill(&ObjectId::Id(id), value);
            }),
            Value::List(items) => items.iter().for_each(|item| {
                let id = append(self, making(item));
                self.fill(&ObjectId::Id(id), item);
            }),
            Value::Text(text) => text.chars().for_each(|character| {
                append(self, OpType::Put(ScalarValue::from(character)));
            }),
            _ => {}
        }
    }

    pub(super) fn into_change(self) -> Change {
        self.0.into()
    }
}

/// The operation that writes a scalar, or makes an empty object of the value's kind.
pub(super) fn making(value: &Value) -> OpType {
    match (value, value.to_scalar()) {
        (_, Some(scalar)) => OpType::Put(scalar),
        (Value::Text(_), _) => OpType::Make(ObjType::Text),
        (Value::List(_), _) => OpType::Make(ObjType::List),
        _ => OpType::Make(ObjType::Map),
    }
}

/// The operations of a change, each with its id.
pub(super) fn numbered(change: &Change) -> impl Iterator<Item = (OpId, Op)> + use<> {
    let actor = change.actor_id().clone();
    let ids = (change.start_op().get()..).map(move |counter| OpId(counter, actor.clone()));
    ids.zip(change.decode().operations)
}

/// The slot that an operation of the document wrote to.
pub(super) fn slot_of(doc: &Automerge, id: &ObjId) -> Option<Slot> {
    let change = doc.get_change_by_hash(&doc.hash_for_opid(id)?)?;
    let (id, op) = numbered(&change).find(|(other, _)| public_id(other) == *id)?;
    Some(Slot::of(&op, &id))
}

/// The id as reads take it. The last field is a hint, which Automerge checks before using it.
pub(super) fn public_id(id: &OpId) -> ObjId {
    ObjId::Id(id.0, id.1.clone(), 0)
}

pub(super) fn public_object(obj: &ObjectId) -> ObjId {
    match obj {
        ObjectId::Root => ObjId::Root,
        ObjectId::Id(id) => public_id(id),
    }
}

/// The id as operations hold it. The root has none.
pub(super) fn op_id(id: &ObjId) -> Option<OpId> {
    match id {
        ObjId::Root => None,
        ObjId::Id(counter, actor, _) => Some(OpId(*counter, actor.clone())),
    }
}

/// The index at which an operation of this sequence is, or would be if it were visible.
pub(super) fn index_of(
    doc: &impl ReadDoc,
    sequence: &ObjId,
    id: &OpId,
    heads: Option<&[ChangeHash]>,
) -> Option<usize> {
    let cursor = Cursor::try_from(format!("{}@{}", id.0, id.1)).ok()?;
    doc.get_cursor_position(sequence, &cursor, heads).ok()
}
