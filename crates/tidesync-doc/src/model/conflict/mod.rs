//! Values that lost a merge: finding them, and settling on one.

mod copy;
mod policy;
mod removals;

use std::collections::BTreeMap;

use automerge::{Automerge, ObjId, ObjType, Prop, ReadDoc, legacy::OpType};
pub use copy::ConflictedCopy;
use jsonptr::Pointer;
pub use policy::{Policies, Policy};
pub(super) use removals::Removals;
use serde::Serialize;

use super::{
    DEPTH_MAX, DocError, Editor, Value, View, ops,
    path::{self, Found},
    seed,
    source::Source,
};

/// Values that were written to one place by devices that had not seen each other's.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Conflict {
    /// Where it is.
    pub path: String,
    /// The value that won, or `None` if a removal did.
    pub winner: Option<Value>,
    /// The other values, in an order that all replicas share.
    pub losers: Vec<Value>,
    #[serde(skip)]
    site: Site,
}

/// A conflict by its ids, which stay the same while lists around it change.
#[derive(Debug, Clone, PartialEq)]
struct Site {
    parent: ObjId,
    /// `None` in a list.
    key: Option<String>,
    /// Every value that Automerge holds there. The last wins.
    rivals: Vec<ObjId>,
    /// The first of `losers`, which are among the rivals.
    outvoted: Vec<ObjId>,
    /// The rest of `losers`: containers that were removed while someone wrote in them.
    removed: Vec<(ObjType, ObjId)>,
}

impl View<'_> {
    /// The conflicts at and below `path`, whatever their policy. Equal values are no conflict.
    pub fn conflicts(&self, path: &str) -> Result<Vec<Conflict>, DocError> {
        let path = path::parse(path)?;
        let source = self.source.unmerged();
        let mut places = Vec::from_iter(place_of(source, path)?);
        if let Some(found) = source.find(path)? {
            contested_in(source, &found, 0, &mut places)?;
        }
        let mut conflicts = BTreeMap::new();
        for (parent, prop) in places {
            let conflict = Conflict::at(source, parent, prop)?;
            conflicts.insert(conflict.path.clone(), conflict);
        }
        for overlooked in self.overlooked()? {
            let conflict = Conflict::at(source, overlooked.parent, overlooked.prop)?;
            let is_same = |winner: &Value| winner.looks_like(&overlooked.content);
            if path::parse(&conflict.path)?.starts_with(path)
                && !conflict.winner.iter().any(is_same)
            {
                let conflict = conflicts.entry(conflict.path.clone()).or_insert(conflict);
                conflict.losers.push(overlooked.content);
                conflict.site.removed.push(overlooked.container);
            }
        }
        let conflicts = conflicts.into_values();
        Ok(conflicts.filter(|it| !it.losers.is_empty()).collect())
    }
}

/// The key or item that a path names, if its container is there.
fn place_of(
    source: Source<'_, impl ReadDoc>,
    path: &Pointer,
) -> Result<Option<(ObjId, Prop)>, DocError> {
    let Some((above, last)) = path.split_back() else {
        return Ok(None);
    };
    let parent = source.find(above)?;
    Ok(parent.and_then(|(kind, parent)| Some((parent, path::prop_in(&kind, &last)?))))
}

/// Gathers the keys and items below a value that hold more than one value.
fn contested_in(
    source: Source<'_, Automerge>,
    (value, id): &Found<'_>,
    depth: usize,
    places: &mut Vec<(ObjId, Prop)>,
) -> Result<(), DocError> {
    match value {
        _ if depth > DEPTH_MAX => Err(DocError::TooDeep),
        automerge::Value::Object(kind @ (ObjType::Map | ObjType::List)) => {
            source.each_child((*kind, id), |child| {
                places.extend(child.is_contested.then(|| (id.clone(), child.prop)));
                contested_in(source, &child.found, depth + 1, places)
            })
        }
        _ => Ok(()),
    }
}

/// Whether a value is a template's default, or a shared container that no one has written in.
fn is_untouched_seed(id: &ObjId, value: &Value) -> bool {
    let is_untouched = match value {
        Value::Counter(count) => *count == 0,
        other => other.is_empty() || other.to_scalar().is_some(),
    };
    is_untouched && seed::is_seeded(id)
}

impl Conflict {
    fn at(source: Source<'_, Automerge>, parent: ObjId, prop: Prop) -> Result<Self, DocError> {
        let rivals = source.rivals(&parent, prop.clone())?;
        let (mut winner, mut losers, mut outvoted) = (None, Vec::new(), Vec::new());
        if let [others @ .., last] = &rivals[..]
            && let won = winner.insert(source.read(last, 0)?)
        {
            for found in others {
                let value = source.read(found, 0)?;
                if !value.looks_like(won) && !is_untouched_seed(&found.1, &value) {
                    losers.push(value);
                    outvoted.push(found.1.clone());
                }
            }
        }
        Ok(Self {
            path: source.path_of(&parent, &prop)?.to_string(),
            winner,
            losers,
            site: Site {
                parent,
                key: prop.as_str().map(str::to_owned),
                rivals: rivals.into_iter().map(|(_, id)| id).collect(),
                outvoted,
                removed: Vec::new(),
            },
        })
    }

    /// Its key or index now, unless it has other values than when it was listed.
    fn place_if_unchanged(
        &self,
        source: Source<'_, impl ReadDoc>,
        ignores_winner: bool,
    ) -> Result<Option<Prop>, DocError> {
        let site = &self.site;
        let Some(prop) = site.prop(source.doc) else {
            return Ok(None);
        };
        let rivals = source.rivals(&site.parent, prop.clone())?;
        let outvoted = rivals.iter().filter(|(_, id)| site.outvoted.contains(id));
        let removed = site.removed.iter().cloned();
        let removed = removed.map(|(kind, id)| (automerge::Value::Object(kind), id));
        let winner = rivals.last().filter(|_| !ignores_winner);
        let found = outvoted.cloned().chain(removed).chain(winner.cloned());
        let mut is_unchanged =
            source.locate(&site.parent)?.1 && rivals.iter().map(|(_, id)| id).eq(&site.rivals);
        for (found, listed) in found.zip(self.losers.iter().chain(&self.winner)) {
            is_unchanged &= source.read(&found, 0)?.looks_like(listed);
        }
        Ok(is_unchanged.then_some(prop))
    }
}

impl Editor {
    /// Settles a conflict for every replica, with one of its values or any other. `None` removes
    /// what is there.
    ///
    /// It fails with [`DocError::Outdated`] if the place has been written to since the conflict
    /// was listed, or a value that the choice drops has changed. So nothing unseen is lost.
    pub fn resolve(&mut self, conflict: &Conflict, choice: Option<Value>) -> Result<(), DocError> {
        let site = &conflict.site;
        let keeps_winner = choice == conflict.winner;
        let source = self.source()?.unmerged();
        let Some(prop) = conflict.place_if_unchanged(source, keeps_winner)? else {
            return Err(DocError::Outdated(conflict.path.clone()));
        };
        let path = source.path_of(&site.parent, &prop)?;
        for (kind, id) in &site.removed {
            self.empty(*kind, id)?;
        }
        match choice {
            _ if keeps_winner => self.remove_losers(&site.rivals),
            Some(value) => self.write(&path, value, false),
            None => self.with_pen(|pen| pen.delete(&site.parent, prop)),
        }
    }

    /// Settles a conflict with what its merge function gives. Two devices may do that at once, so
    /// neither may add to a container that both have.
    pub(super) fn store_merged(&mut self, path: &Pointer, merged: Value) -> Result<(), DocError> {
        let source = self.source()?;
        let (parent, prop) =
            place_of(source.unmerged(), path)?.ok_or_else(|| path::missing(path))?;
        let rivals = source.rivals(&parent, prop)?;
        if let Some(winner) = rivals.last().filter(|(winner, _)| winner.is_object())
            && source.read(winner, 0)? == merged
        {
            return self.remove_losers(&Vec::from_iter(rivals.into_iter().map(|(_, id)| id)));
        }
        // As after a move, an edit that is under way in one of these is then listed as a conflict.
        // Shared containers are watched already.
        let containers = rivals
            .into_iter()
            .filter(|(value, id)| value.is_object() && !seed::is_seeded(id));
        let containers = Vec::from_iter(containers.map(|(_, id)| id));
        self.write(path, merged, false)?;
        (containers.iter()).try_for_each(|id| self.note_move(id, path))
    }

    /// The winner stays the object that it is, so edits that are under way in it still land.
    fn remove_losers(&mut self, rivals: &[ObjId]) -> Result<(), DocError> {
        let [losers @ .., _] = rivals else {
            return Ok(());
        };
        self.end_typing();
        self.draft.craft(|doc, ops| {
            for (loser, slot) in losers
                .iter()
                .filter_map(|id| Some((id, ops::slot_of(doc, id)?)))
            {
                ops.write(slot, OpType::Delete, ops::op_id(loser));
            }
            Ok(())
        })
    }

    /// Nothing is left to choose once a removed container is empty.
    fn empty(&mut self, kind: ObjType, id: &ObjId) -> Result<(), DocError> {
        let doc = self.draft.reading()?;
        if kind.is_sequence() {
            let length = doc.length(id);
            return self.with_pen(|pen| pen.remove(id, 0, length));
        }
        let keys: Vec<_> = doc.keys(id).collect();
        (keys.into_iter()).try_for_each(|key| self.with_pen(|pen| pen.delete(id, key.into())))
    }
}

impl Site {
    fn prop(&self, doc: &impl ReadDoc) -> Option<Prop> {
        if let Some(key) = &self.key {
            return Some(key.into());
        }
        let winner = ops::op_id(self.rivals.last()?)?;
        ops::index_of(doc, &self.parent, &winner, None).map(Prop::Seq)
    }
}
