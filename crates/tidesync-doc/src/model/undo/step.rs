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
    /// The copy of the replaced value, if the step moved it.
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
        let mut step_start = None;
        for hash in hashes {
            let change = doc.get_change_by_hash(hash).ok_or_else(lost)?;
            let before = change.deps().to_vec();
            let when = Arc::new(Moment {
                step_start: step_start.get_or_insert_with(|| before.clone()).clone(),
                before,
                after: *hash,
                step_end: *hashes.last().unwrap_or(hash),
            });
            let mut copies = HashMap::from_iter(moves_in(change.message(), change.actor_id()));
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
                            let replaced = op.pred.into_iter().max();
                            effects.push(Effect::Wrote(Write {
                                slot,
                                copy: replaced.as_ref().and_then(|id| copies.remove(id)),
                                replaced,
                                written: None,
                                when: when.clone(),
                            }));
                            effects.len() - 1
                        });
                        if let Effect::Wrote(write) = &mut effects[index] {
                            write.written = (action != OpType::Delete).then_some(id);
                        }
                    }
                }
            }
        }
        Ok(Self { effects, marks })
    }
}
