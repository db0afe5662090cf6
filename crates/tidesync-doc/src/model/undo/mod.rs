//! Undo and redo of this replica's own edits.
//!
//! A step is only the hashes of its changes. Taking it back is worked out when asked for, from
//! their operations and by ids, so nothing has to be adjusted as other people's edits arrive.

mod invert;
mod marks;
mod step;

use std::{collections::VecDeque, time::Duration};

use automerge::{Automerge, ChangeHash, ObjId, ReadDoc};
use invert::{Inverter, StandIns};
use step::Step;

use super::{DocError, Editor};

/// How many steps can be undone.
const STEPS_MAX: usize = 1000;

/// A pause this long ends a run of typing.
const TYPING_PAUSE: Duration = Duration::from_secs(1);

/// Which way to go through one's own edits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// Take back the last step.
    Undo,
    /// Take back the last undo.
    Redo,
}

#[derive(Debug, Default)]
pub(super) struct Steps {
    done: VecDeque<Vec<ChangeHash>>,
    undone: VecDeque<Vec<ChangeHash>>,
    stand_ins: StandIns,
    /// The text that the last step typed in and when, while more typing may join that step.
    typing: Option<(ObjId, Duration)>,
}

impl Steps {
    /// Records an edit. `typed_in` is its text if it did nothing but splice.
    pub(super) fn record(
        &mut self,
        changes: Vec<ChangeHash>,
        typed_in: Option<ObjId>,
        now: Duration,
    ) {
        if changes.is_empty() {
            return;
        }
        let continues = self.typing.take().is_some_and(|(text, then)| {
            Some(text) == typed_in && now.abs_diff(then) < TYPING_PAUSE
        });
        self.typing = typed_in.map(|text| (text, now));
        self.undone.clear();
        match self.done.back_mut().filter(|_| continues) {
            Some(step) => step.extend(changes),
            None => self.done.push_back(changes),
        }
        if self.done.len() > STEPS_MAX {
            self.done.pop_front();
        }
    }

    pub(super) fn end_step(&mut self) {
        self.typing = None;
    }

    pub(super) fn has(&self, direction: Direction) -> bool {
        match direction {
            Direction::Undo => !self.done.is_empty(),
            Direction::Redo => !self.undone.is_empty(),
        }
    }

    /// Whether a document that was loaded again still has every change of these steps.
    pub(super) fn fit(&self, doc: &Automerge) -> bool {
        let mut steps = self.done.iter().chain(&self.undone);
        steps.all(|step| doc.get_missing_deps(step).is_empty())
    }

    /// Takes back the latest step of which anything is left to take back.
    pub(super) fn take_back(
        &mut self,
        direction: Direction,
        editor: &mut Editor,
    ) -> Result<(), DocError> {
        self.typing = None;
        let steps = match direction {
            Direction::Undo => &mut self.done,
            Direction::Redo => &mut self.undone,
        };
        while editor.draft.ops() == 0
            && let Some(changes) = steps.pop_back()
        {
            let Step { mut effects, marks } =
                editor.draft.between(|doc| Step::read(doc, &changes))?;
            let mut remarks = Vec::new();
            // What the step did inside an object that it then removed waits for that to be back.
            while !effects.is_empty() {
                editor.draft.craft(|doc, ops| {
                    let inverter = Inverter::new(doc, ops, &mut self.stand_ins, &mut remarks);
                    effects = inverter.invert(std::mem::take(&mut effects))?;
                    Ok(())
                })?;
            }
            for (text, mark) in remarks {
                editor.mark_object(&text, mark, Default::default())?;
            }
            for marking in marks.iter().rev() {
                marking.take_back(editor, &self.stand_ins)?;
            }
        }
        Ok(())
    }

    /// Records the changes that [`take_back`](Self::take_back) made, as a step the other way.
    pub(super) fn record_reversal(&mut self, direction: Direction, changes: Vec<ChangeHash>) {
        let steps = match direction {
            Direction::Undo => &mut self.undone,
            Direction::Redo => &mut self.done,
        };
        steps.extend((!changes.is_empty()).then_some(changes));
    }
}
