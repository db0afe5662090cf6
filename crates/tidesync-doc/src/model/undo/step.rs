//! What a step did in the end, read from its operations.

use std::sync::Arc;

use automerge::{
    Automerge, ChangeHash, ReadDoc,
    legacy::{ObjectId, OpId, OpType},
};
use foldhash::{HashMap, HashSet};

use super::marks::Marking;
use crate::model::{
    DocError, Expand,
    error::lost,
    moves::moves_in,
    ops::{self, Slot},
};

pub(super) struct Step {
    pub(super) effects: Vec<Effect>,
    pub(super) marks: Vec<Marking>,
}

/// The versions around one change of a step.
pub(super) struct Moment {
    pub(super) step_start: Vec<ChangeHash>,
    pub(super) before: Vec<ChangeHash>,
    pub(super) after: ChangeHash,
    pub(super) step_end: ChangeHash,
}

pub(super) enum Effect {
    Wrote(Write),
    Added {
        slot: Slot,
        counter: OpId,
        amount: i64,
    },
}

/// All that a step did to one key or element.
pub(super) struct Write {
    pub(super) slot: Slot,
    /// The value that was there.
    pub(super) replaced: Option<OpId>,
    /// The value that it left there.
    pub(super) written: Option<OpId>,
    /// The copy of the replaced value, if the step moved it and left it there.
    pub(super) copy: Option<OpId>,
    pub(super) when: Arc<Moment>,
}

impl Effect {
    pub(super) fn object(&self) -> &ObjectId {
        match self {
            Self::Wrote(Write { slot, .. }) | Self::Added { slot, .. } => &slot.obj,
        }
    }
}

impl Step {
    pub(super) fn read(doc: &Automerge, hashes: &[ChangeHash]) -> Result<Self, DocError> {
        let (mut effects, mut marks) = (Vec::new(), Vec::<Marking>::new());
        // An object that the step made goes whole, so what it did in there does not matter.
        let mut made = HashSet::default();
        let mut effect_on = HashMap::default();
        let (mut step_start, mut copies) = (None, HashMap::default());
        for hash in hashes {
            let change = doc.get_change_by_hash(hash).ok_or_else(lost)?;
            let before = change.deps().to_vec();
            let when = Arc::new(Moment {
                step_start: step_start.get_or_insert_with(|| before.clone()).clone(),
                before,
                after: *hash,
                step_end: *hashes.last().unwrap_or(hash),
            });
            copies.extend(moves_in(change.message(), change.actor_id()));
            for (id, op) in ops::numbered(&change) {
                if matches!(op.action, OpType::Make(_)) {
                    made.insert(ObjectId::Id(id.clone()));
                }
                if made.contains(&op.obj) {
                    continue;
                }
                let slot = Slot::of(&op, &id);
                match op.action {
                    OpType::Increment(amount) => {
                        effects.extend(op.pred.into_iter().map(|counter| Effect::Added {
                            slot: slot.clone(),
                            counter,
                            amount,
                        }));
                    }
                    OpType::MarkBegin(mark) => marks.push(Marking {
                        text: op.obj,
                        name: mark.name.into(),
                        value: (&mark.value).into(),
                        expand: Expand::from(mark.expand, false),
                        ends: [id.clone(), id],
                        when: when.clone(),
                    }),
                    OpType::MarkEnd(expands) => {
                        if let Some(marking) = marks.last_mut() {
                            marking.ends[1] = id;
                            marking.expand = Expand::from(marking.expand.before(), expands);
                        }
                    }
                    action => {
                        let index = *effect_on.entry(slot.clone()).or_insert_with(|| {
                            effects.push(Effect::Wrote(Write {
                                slot,
                                replaced: None,
                                copy: None,
                                written: None,
                                when: when.clone(),
                            }));
                            effects.len() - 1
                        });
                        if let Effect::Wrote(write) = &mut effects[index] {
                            // Of a conflict's values, the highest is the one that showed.
                            let preds = op
                                .pred
                                .into_iter()
                                .filter(|it| Some(it) != write.written.as_ref());
                            write.replaced = preds.chain(write.replaced.take()).max();
                            write.written = (action != OpType::Delete).then_some(id);
                        }
                    }
                }
            }
        }
        link_copies(&mut effects, &copies);
        Ok(Self { effects, marks })
    }
}

/// A step may move an item several times, and then remove it.
fn link_copies(effects: &mut [Effect], copies: &HashMap<OpId, OpId>) {
    let writes = effects.iter_mut().filter_map(|effect| match effect {
        Effect::Wrote(write) if !copies.is_empty() => Some(write),
        _ => None,
    });
    let writes = Vec::from_iter(writes);
    let left = HashSet::from_iter(writes.iter().filter_map(|write| write.written.clone()));
    for write in writes {
        let first = write.replaced.as_ref().and_then(|id| copies.get(id));
        let last = std::iter::successors(first, |copy| copies.get(copy)).last();
        write.copy = last.filter(|copy| left.contains(copy)).cloned();
    }
}
