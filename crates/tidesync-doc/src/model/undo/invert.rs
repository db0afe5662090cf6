//! The operations that take a step's effects back, where no one else has written since.

use std::{collections::hash_map::Entry, rc::Rc};

use automerge::{
    Automerge, ChangeHash, ObjId, ObjType, Prop, ReadDoc,
    legacy::{ElementId, Key, ObjectId, OpId, OpType},
};
use foldhash::HashMap;

use super::step::{Effect, Write};
use crate::model::{
    DEPTH_MAX, DocError, Mark, Value, moves,
    ops::{self, Ops, Slot},
    path::Found,
    source::Source,
};

/// A restored value has a new id. Older steps know it by its old one, and follow it from there.
#[derive(Debug, Default)]
pub(super) struct StandIns(HashMap<OpId, (Slot, OpId)>);

impl StandIns {
    /// Where the value that `id` wrote is now, and its id there, if it has been restored.
    pub(super) fn of(&self, id: &OpId) -> Option<&(Slot, OpId)> {
        std::iter::successors(self.0.get(id), |(_, next)| self.0.get(next)).last()
    }

    fn follow(&self, slot: &Slot, id: &OpId) -> (Slot, OpId) {
        (self.of(id).cloned()).unwrap_or_else(|| (slot.clone(), id.clone()))
    }

    pub(super) fn object(&self, obj: &ObjectId) -> ObjectId {
        match obj {
            ObjectId::Id(id) => ObjectId::Id(self.of(id).map_or(id, |(_, new)| new).clone()),
            ObjectId::Root => ObjectId::Root,
        }
    }
}

/// A list or text at a past version.
struct Past<'a> {
    items: Vec<Found<'a>>,
    indexes: HashMap<ObjId, usize>,
}

/// A value that a write replaced, with the sequence that it was in.
type Replaced<'a> = (Found<'a>, Option<Rc<Past<'a>>>);

/// Where a restored value goes.
enum Target {
    /// In a slot, in place of the value with this id if there is one.
    In(Slot, Option<OpId>),
    After(Slot),
}

pub(super) struct Inverter<'a> {
    doc: &'a Automerge,
    ops: &'a mut Ops,
    stand_ins: &'a mut StandIns,
    /// The marks that restored texts need, which a transaction has to make.
    marks: &'a mut Vec<(ObjId, Mark)>,
    pasts: HashMap<(ObjId, Vec<ChangeHash>), Rc<Past<'a>>>,
}

impl<'a> Inverter<'a> {
    pub(super) fn new(
        doc: &'a Automerge,
        ops: &'a mut Ops,
        stand_ins: &'a mut StandIns,
        marks: &'a mut Vec<(ObjId, Mark)>,
    ) -> Self {
        Self {
            doc,
            ops,
            stand_ins,
            marks,
            pasts: HashMap::default(),
        }
    }

    /// Gives back the effects in objects that are not in the document, if some may be once these
    /// operations are applied.
    pub(super) fn invert(mut self, effects: Vec<Effect>) -> Result<Vec<Effect>, DocError> {
        let mut is_there = HashMap::default();
        let (ready, waiting): (Vec<_>, _) = effects.into_iter().partition(|effect| {
            let obj = self.stand_ins.object(effect.object());
            *is_there.entry(obj).or_insert_with_key(|obj| {
                let place = Source::plain(self.doc).locate(&ops::public_object(obj));
                place.is_ok_and(|(_, is_there)| is_there)
            })
        });
        let (writes, additions): (Vec<_>, _) =
            (ready.into_iter()).partition(|effect| matches!(effect, Effect::Wrote(_)));
        for effect in writes.into_iter().chain(additions) {
            match effect {
                Effect::Wrote(write) => self.unwrite(&write)?,
                Effect::Added {
                    slot,
                    counter,
                    amount,
                } => {
                    let (slot, counter) = self.stand_ins.follow(&slot, &counter);
                    if self.holding(&slot, &counter).is_some() {
                        let subtract = OpType::Increment(amount.wrapping_neg());
                        self.ops.write(slot, subtract, Some(counter));
                    }
                }
            }
        }
        Ok(if self.ops.is_empty() {
            Vec::new()
        } else {
            waiting
        })
    }

    fn unwrite(&mut self, write: &Write) -> Result<(), DocError> {
        let Some(written) = &write.written else {
            return self.undelete(write);
        };
        let (slot, id) = self.stand_ins.follow(&write.slot, written);
        let Some((mine, has_rivals)) = self.holding(&slot, &id) else {
            return Ok(());
        };
        if mine.0.is_object() && !self.is_as_written(&mine, written, write)? {
            // Someone else has written in it, and would lose that.
            return Ok(());
        }
        match self.replaced(write)?.filter(|_| !has_rivals) {
            Some((old, _)) => drop(self.restore(&old, Target::In(slot, Some(id)), 0)?),
            None => drop(self.ops.write(slot, OpType::Delete, Some(id))),
        }
        Ok(())
    }

    /// Whether an object holds what the one that `made` made did at the end of a write's step.
    fn is_as_written(&self, now: &Found<'_>, made: &OpId, write: &Write) -> Result<bool, DocError> {
        let (source, step_end) = (Source::plain(self.doc), [write.when.step_end]);
        let then = (now.0.clone(), ops::public_id(made));
        Ok((source.read(now, 0)?).looks_like(&source.at(&step_end).read(&then, 0)?))
    }

    /// The object that now stands for the one that `made` made.
    fn present(&self, made: &OpId) -> ObjId {
        ops::public_object(&self.stand_ins.object(&ObjectId::Id(made.clone())))
    }

    /// Whether the copy of a moved item is there to be taken back, and the original is due.
    fn takes_back(&self, copy: &OpId, write: &Write) -> Result<bool, DocError> {
        let id = self.present(copy);
        let is_there = Source::plain(self.doc).locate(&id)?.1;
        let now = (automerge::Value::Object(self.doc.object_type(&id)?), id);
        Ok(is_there && self.is_as_written(&now, copy, write)?)
    }

    fn undelete(&mut self, write: &Write) -> Result<(), DocError> {
        if let Some(copy) = &write.copy
            && !self.takes_back(copy, write)?
        {
            return Ok(());
        }
        let Some((old, past)) = self.replaced(write)? else {
            return Ok(());
        };
        let obj = self.stand_ins.object(&write.slot.obj);
        let target = match (&write.slot.key, past) {
            (Key::Map(key), _) => match self.doc.get(ops::public_object(&obj), key.as_str())? {
                Some(_) => return Ok(()),
                None => Target::In(Slot::key(obj, key), None),
            },
            // A sequence that was itself restored has no deleted elements to go beside.
            (_, Some(past)) if obj != write.slot.obj => {
                let earlier = &past.items[..past.indexes.get(&old.1).copied().unwrap_or(0)];
                let earlier = earlier.iter().rev().filter_map(|(_, id)| ops::op_id(id));
                let mut restored = earlier.filter_map(|id| Some(&self.stand_ins.of(&id)?.0));
                let previous = restored.find(|slot| slot.obj == obj).cloned();
                Target::After(previous.unwrap_or(Slot::element(obj, None)))
            }
            _ => Target::After(write.slot.clone()),
        };
        let restored = self.restore(&old, target, 0)?;
        if let (Some(copy), Key::Seq(ElementId::Id(restored))) = (&write.copy, restored.key) {
            let copy = self.present(copy);
            moves::note(self.ops.message(), &copy, restored.0);
        }
        Ok(())
    }

    /// The value that `id` wrote if the slot still holds it, and whether it holds others too.
    fn holding(&self, slot: &Slot, id: &OpId) -> Option<(Found<'a>, bool)> {
        let obj = ops::public_object(&slot.obj);
        let prop = match &slot.key {
            Key::Map(key) => Prop::Map(key.to_string()),
            Key::Seq(ElementId::Id(element)) => {
                ops::index_of(self.doc, &obj, element, None)?.into()
            }
            Key::Seq(ElementId::Head) => return None,
        };
        let values = self.doc.get_all(obj, prop).ok()?;
        let (has_rivals, id) = (values.len() > 1, ops::public_id(id));
        let mine = values.into_iter().find(|(_, other)| *other == id)?;
        Some((mine, has_rivals))
    }

    fn replaced(&mut self, write: &Write) -> Result<Option<Replaced<'a>>, DocError> {
        let Some(id) = write.replaced.as_ref().map(ops::public_id) else {
            return Ok(None);
        };
        let obj = ops::public_object(&write.slot.obj);
        // The second version serves for what arrived in the middle of the step.
        for heads in [&write.when.step_start, &write.when.before] {
            let found = match &write.slot.key {
                Key::Map(key) => (self.doc.get_at(&obj, key.as_str(), heads)?).map(|it| (it, None)),
                Key::Seq(_) => {
                    let past = self.past(&obj, heads)?;
                    let item = past.indexes.get(&id).map(|at| past.items[*at].clone());
                    item.map(|item| (item, Some(past)))
                }
            };
            if found.as_ref().is_some_and(|((_, other), _)| *other == id) {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn past(&mut self, sequence: &ObjId, heads: &[ChangeHash]) -> Result<Rc<Past<'a>>, DocError> {
        let vacant = match self.pasts.entry((sequence.clone(), heads.to_vec())) {
            Entry::Occupied(known) => return Ok(known.get().clone()),
            Entry::Vacant(vacant) => vacant,
        };
        let items = self.doc.list_range_at(sequence, .., heads);
        let items: Vec<_> = items
            .map(|it| (it.value.clone().into_value(), it.id()))
            .collect();
        let indexes = items.iter().map(|(_, id)| id.clone()).zip(0..).collect();
        Ok(vacant.insert(Rc::new(Past { items, indexes })).clone())
    }

    /// Writes a value again, with all that it holds now. Gives the slot that it is in.
    fn restore(&mut self, old: &Found<'_>, target: Target, depth: usize) -> Result<Slot, DocError> {
        if depth > DEPTH_MAX {
            return Err(DocError::TooDeep);
        }
        let action = ops::making(&Value::shallow(&old.0));
        let (slot, id) = match target {
            Target::In(slot, replaces) => (slot.clone(), self.ops.write(slot, action, replaces)),
            Target::After(previous) => {
                let id = self.ops.insert_after(previous.clone(), action);
                (Slot::element(previous.obj, Some(id.clone())), id)
            }
        };
        let stand_in = ops::op_id(&old.1).map(|old| (old, (slot.clone(), id.clone())));
        self.stand_ins.0.extend(stand_in);
        if let automerge::Value::Object(kind) = old.0 {
            self.restore_content((kind, &old.1), &ObjectId::Id(id), depth + 1)?;
        }
        Ok(slot)
    }

    fn restore_content(
        &mut self,
        old: (ObjType, &ObjId),
        new: &ObjectId,
        depth: usize,
    ) -> Result<(), DocError> {
        let source = Source::plain(self.doc);
        let mut last = Slot::element(new.clone(), None);
        if old.0 != ObjType::Text {
            return source.each_child(old, |child| {
                let target = match child.prop.as_str() {
                    Some(key) => Target::In(Slot::key(new.clone(), key), None),
                    None => Target::After(last.clone()),
                };
                last = self.restore(&child.found, target, depth)?;
                Ok(())
            });
        }
        // Walking a text as a list would give the ends of its marks too.
        let mut position = 0;
        while let Some(element) = source.child(old.1, position.into())? {
            position += source.unit().width(&element.0).max(1);
            last = self.restore(&element, Target::After(last), depth)?;
        }
        let marks = source.marks(old.1)?.into_iter();
        (self.marks).extend(marks.map(|mark| (ops::public_object(new), mark)));
        Ok(())
    }
}
