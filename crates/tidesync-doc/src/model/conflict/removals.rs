//! Finds writes that a concurrent removal hid. Automerge shows no trace of them.
//!
//! Two kinds of container are watched, because whoever removed them did not mean to drop what
//! others wrote: shared ones, which a device may have created without ever seeing the remover's,
//! and list items that were moved, which is a removal and a copy.

use std::{fmt::Write, sync::PoisonError};

use automerge::{
    ActorId, Automerge, ChangeHash, ChangeMetadata, ObjId, ObjType, Prop, ReadDoc,
    legacy::{Key, OpId, OpType},
};
use foldhash::HashMap;
use jsonptr::Pointer;

use crate::model::{DocError, Editor, Value, View, ops, seed, source::Source};

/// A change that moves items says so in its message: this word, then for each item its id, `>`
/// and the counter of its copy.
const MOVED: &str = "moved";

/// What the history says of removals. It is read on first use, and then only where it has grown.
#[derive(Debug, Default)]
pub(in crate::model) struct Removals {
    read_through: Vec<ChangeHash>,
    shared: Vec<Shared>,
    /// By the id of the original item.
    moves: HashMap<ObjId, Vec<Move>>,
}

#[derive(Debug)]
struct Shared {
    container: (ObjType, ObjId),
    parent: ObjId,
    key: String,
    seed: ChangeHash,
    /// The changes that removed or replaced it without having seen each other.
    removers: Vec<ChangeHash>,
}

#[derive(Debug)]
struct Move {
    change: ChangeHash,
    copy: ObjId,
}

/// A removed container that holds something which its removers had not seen.
pub(super) struct Overlooked {
    pub(super) parent: ObjId,
    pub(super) prop: Prop,
    pub(super) container: (ObjType, ObjId),
    pub(super) content: Value,
}

impl View<'_> {
    /// Only the latest version is examined.
    pub(super) fn overlooked(&self) -> Result<Vec<Overlooked>, DocError> {
        if self.source.heads.is_some() {
            return Ok(Vec::new());
        }
        let mut removals = self.removals.lock().unwrap_or_else(PoisonError::into_inner);
        removals.catch_up(self.source.doc);
        removals.overlooked(Source::plain(self.source.doc))
    }
}

impl Removals {
    fn catch_up(&mut self, doc: &Automerge) {
        let changes = doc.get_changes_meta(&self.read_through);
        self.read_through = doc.get_heads();
        let mut by_actor: HashMap<&ActorId, Vec<_>> = HashMap::default();
        for change in &changes {
            if seed::is_seed(&change.actor) {
                self.shared.extend(Shared::made_by(doc, change));
            } else {
                by_actor.entry(&change.actor).or_default().push(change);
            }
            for (original, copy) in moves_in(change) {
                let change = change.hash;
                (self.moves.entry(original).or_default()).push(Move { change, copy });
            }
        }
        for shared in &mut self.shared {
            if shared.is_there(Source::plain(doc)) {
                continue;
            }
            let seed = shared.seed;
            let is_there_at = |heads: &[ChangeHash]| {
                shared.is_there(Source::plain(doc).at(&[heads, &[seed]].concat()))
            };
            // Once an actor has seen the removal, all of its later changes have.
            let first_without = by_actor.values().filter_map(|changes| {
                changes.get(changes.partition_point(|change| is_there_at(&[change.hash])))
            });
            let removers = first_without.filter(|change| is_there_at(&change.deps));
            let removers: Vec<_> = removers.map(|change| change.hash).collect();
            shared.removers.extend(removers);
        }
    }

    fn overlooked(&self, source: Source<'_, Automerge>) -> Result<Vec<Overlooked>, DocError> {
        let mut overlooked = Vec::new();
        let mut examine = |container: (ObjType, ObjId), removers: &[_], parent, prop| {
            let found = (automerge::Value::Object(container.0), container.1.clone());
            let content = source.read(&found, 0)?;
            let seen = source.at(removers).read(&found, 0)?;
            if !content.is_empty() && !content.looks_like(&seen) {
                overlooked.push(Overlooked {
                    parent,
                    prop,
                    container,
                    content,
                });
            }
            Ok::<_, DocError>(())
        };
        for shared in self.shared.iter().filter(|it| !it.removers.is_empty()) {
            if source.locate(&shared.parent)?.1 {
                let (parent, key) = (shared.parent.clone(), Prop::from(&shared.key));
                examine(shared.container.clone(), &shared.removers, parent, key)?;
            }
        }
        for (original, moves) in &self.moves {
            if let Ok(kind) = source.doc.object_type(original)
                && source.locate(original).is_ok_and(|(_, is_there)| !is_there)
                && let Some(place) = self.place_of_copy(source, original)
            {
                let movers: Vec<_> = moves.iter().map(|it| it.change).collect();
                examine((kind, original.clone()), &movers, place.obj, place.prop)?;
            }
        }
        overlooked.sort_by(|a, b| a.container.1.cmp(&b.container.1));
        Ok(overlooked)
    }

    /// Where an item is after all of its moves, unless it has been removed since.
    fn place_of_copy(
        &self,
        source: Source<'_, Automerge>,
        original: &ObjId,
    ) -> Option<automerge::Parent> {
        let mut item = original;
        loop {
            let copies = self.moves.get(item)?.iter().map(|it| &it.copy);
            // A copy is younger than its original, so a message from a peer cannot make a loop.
            item = copies.max().filter(|copy| *copy > item)?;
            if source.locate(item).ok()?.1 {
                return source.doc.parents(item).ok()?.next();
            }
        }
    }
}

impl Shared {
    fn made_by(doc: &Automerge, change: &ChangeMetadata<'_>) -> Option<Self> {
        let seed = Some(change.hash).filter(|_| change.start_op == change.max_op)?;
        let (id, op) = ops::numbered(&doc.get_change_by_hash(&seed)?).next()?;
        let (OpType::Make(kind), Key::Map(key)) = (op.action, op.key) else {
            return None;
        };
        Some(Self {
            container: (kind, ops::public_id(&id)),
            parent: ops::public_object(&op.obj),
            key: key.into(),
            seed,
            removers: Vec::new(),
        })
    }

    fn is_there(&self, source: Source<'_, Automerge>) -> bool {
        let rivals = source.rivals(&self.parent, Prop::from(&self.key));
        rivals.is_ok_and(|rivals| rivals.iter().any(|(_, id)| *id == self.container.1))
    }
}

/// The originals and copies that a change's message names.
fn moves_in<'a>(change: &'a ChangeMetadata<'_>) -> impl Iterator<Item = (ObjId, ObjId)> + 'a {
    let list = (change.message.as_deref()).and_then(|message| message.strip_prefix(MOVED));
    // Automerge panics on a counter beyond 32 bits.
    let counter = |text: &str| text.parse::<u32>().ok().map(u64::from);
    list.unwrap_or_default().split(' ').filter_map(move |one| {
        let (original, copy) = one.split_once('>')?;
        let (number, actor) = original.split_once('@')?;
        let original = OpId(counter(number)?, actor.try_into().ok()?);
        let copy = OpId(counter(copy)?, change.actor.clone().into_owned());
        Some((ops::public_id(&original), ops::public_id(&copy)))
    })
}

impl Editor {
    /// The id of the map, list or text at `path`.
    pub(in crate::model) fn object_at(&self, path: &Pointer) -> Result<Option<ObjId>, DocError> {
        let found = self.source()?.find(path)?;
        Ok(found.and_then(|(value, id)| value.is_object().then_some(id)))
    }

    /// Records that the item which this edit has just put at `path` is a copy of `original`.
    pub(in crate::model) fn note_move(
        &mut self,
        original: &ObjId,
        path: &Pointer,
    ) -> Result<(), DocError> {
        if let Some(ObjId::Id(copy, ..)) = self.object_at(path)? {
            let message = self.draft.message.get_or_insert_with(|| MOVED.into());
            let _ = write!(message, " {original}>{copy}");
        }
        Ok(())
    }
}
