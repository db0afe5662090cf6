//! Finds writes that a concurrent removal hid. Automerge shows no trace of them.
//!
//! Two kinds of container are watched, because whoever removed them did not mean to drop what
//! others wrote: shared ones, which a device may have created without ever seeing the remover's,
//! and list items that were moved, which is a removal and a copy.

use std::sync::PoisonError;

use automerge::{
    ActorId, Automerge, ChangeHash, ChangeMetadata, ObjId, ObjType, Prop, ReadDoc,
    legacy::{Key, OpType},
};
use foldhash::HashMap;

use crate::model::{DocError, Value, View, moves::moves_in, ops, seed, source::Source};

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
            for (original, copy) in moves_in(change.message.as_deref(), &change.actor) {
                let (change, copy) = (change.hash, ops::public_id(&copy));
                let moves = self.moves.entry(ops::public_id(&original)).or_default();
                moves.push(Move { change, copy });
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
        let unseen = |(kind, id): &(ObjType, ObjId), removers: &[_]| {
            let found = (automerge::Value::Object(*kind), id.clone());
            let content = source.read(&found, 0)?;
            let seen = source.at(removers).read(&found, 0)?;
            Ok::<_, DocError>(Some(content).filter(|it| !it.is_empty() && !it.looks_like(&seen)))
        };
        let mut overlooked = Vec::new();
        for shared in self.shared.iter().filter(|it| !it.removers.is_empty()) {
            if source.locate(&shared.parent)?.1
                && let Some(content) = unseen(&shared.container, &shared.removers)?
            {
                overlooked.push(Overlooked {
                    parent: shared.parent.clone(),
                    prop: Prop::from(&shared.key),
                    container: shared.container.clone(),
                    content,
                });
            }
        }
        for (original, moves) in &self.moves {
            let movers: Vec<_> = moves.iter().map(|it| it.change).collect();
            // The place comes last, since finding it walks every later move of the item.
            if let Ok(container) =
                (source.doc.object_type(original)).map(|it| (it, original.clone()))
                && source.locate(original).is_ok_and(|(_, is_there)| !is_there)
                && let Some(content) = unseen(&container, &movers)?
                && let Some(place) = self.place_of_copy(source, original)
            {
                overlooked.push(Overlooked {
                    parent: place.obj,
                    prop: place.prop,
                    container,
                    content,
                });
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
