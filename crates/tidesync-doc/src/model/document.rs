use std::{sync::Mutex, time::Duration};

use automerge::{ActorId, Automerge, Change, ChangeHash, ReadDoc};

use super::{
    Direction, DocError, Editor, History, Patch, Removal, TextUnit, Unsound, View,
    conflict::Removals,
    draft::Draft,
    editor::LastText,
    error::{guarded, lost},
    history::{apply_all, check_targets, parse},
    journal::Journal,
    replay::{self, Replay},
    source::Source,
    undo::Steps,
};
use crate::{Batch, format::Targets};

/// Replaying an operation costs about what `apply_changes` spends on this many of a document's.
const REPLAY_COST: u64 = 200;

/// The most operations that light effort takes on at once.
const LIGHT_OPS_MAX: u64 = 64;

/// The largest document, in operations, that light effort gives to `apply_changes`.
const LIGHT_DOCUMENT_MAX: u64 = 2_000;

/// How much work a call may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Only what takes well under a millisecond or two, so that it can run on an async task.
    Light,
    /// Whatever it takes.
    Full,
}

/// A loaded Automerge document.
///
/// An Automerge commit cannot be undone. So a failure after one loses the document: its owner
/// must check [`is_lost`](Self::is_lost), and load it again.
#[derive(Debug)]
pub struct Document {
    doc: Option<Automerge>,
    unit: TextUnit,
    /// Cleared by a replay that gave another hash, so that a peer cannot cause a reload each time.
    may_replay: bool,
    last_text: LastText,
    /// The last change of this load's actor.
    last_own: Option<ChangeHash>,
    now: Duration,
    journal: Journal,
    removals: Mutex<Removals>,
    /// `None` until undo is asked for.
    steps: Option<Steps>,
}

impl Default for Document {
    /// A document that has yet to be loaded, and counts code points.
    fn default() -> Self {
        Self::new(TextUnit::default())
    }
}

impl Document {
    /// A document that has yet to be loaded.
    pub fn new(unit: TextUnit) -> Self {
        Self {
            doc: None,
            unit,
            may_replay: true,
            last_text: None,
            last_own: None,
            now: Duration::ZERO,
            journal: Journal::default(),
            removals: Mutex::default(),
            steps: None,
        }
    }

    /// Loads a history to read it, without any invalid change that is yet to be set aside.
    pub fn for_reading(history: &History) -> Result<Self, Unsound> {
        let mut document = Self::default();
        if let Err(error) = document.load(history, [0; 16]) {
            let suspects = Vec::new();
            let rebuilt = history.rebuild(&Removal::Invalid { suspects }, usize::MAX)?;
            let (snapshot, tail) = (None, rebuilt.ok_or(error)?.kept);
            document.load(&History { snapshot, tail }, [0; 16])?;
        }
        Ok(document)
    }

    /// Replaces the content. The actor must be one that has never been used.
    pub fn load(&mut self, history: &History, actor: [u8; 16]) -> Result<(), Unsound> {
        let journal = std::mem::take(&mut self.journal).fresh();
        (self.last_own, self.removals) = (None, Mutex::default());
        let tail: Vec<_> = history.tail.iter().collect();
        let load = |this: &mut Self| {
            this.doc = None;
            let doc = history.load_snapshot_in(this.unit)?;
            this.doc = Some(doc.with_actor(ActorId::from(actor)));
            this.apply(&tail, Effort::Full)
        };
        let could_replay = self.may_replay;
        let mut loaded = load(self);
        if could_replay && !self.may_replay {
            loaded = load(self);
        }
        self.journal = journal;
        if let (Some(steps), Some(doc)) = (&mut self.steps, &self.doc)
            && !steps.fit(doc)
        {
            *steps = Steps::default();
        }
        loaded.map(drop)
    }

    /// Whether the document must be loaded before it is used.
    pub fn is_lost(&self) -> bool {
        self.doc.is_none()
    }

    /// The document as it is now.
    pub fn view(&self) -> Result<View<'_>, Unsound> {
        let source = Source::plain(self.doc.as_ref().ok_or_else(lost)?);
        let removals = &self.removals;
        Ok(View { source, removals })
    }

    /// Sets the time since the Unix epoch, which later edits carry and undo groups typing by.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// Turns the gathering of patches on or off. It costs time, so it is off at first.
    pub fn gather_patches(&mut self, on: bool) {
        self.journal.set_wanted(on);
    }

    /// The patches gathered since the last call.
    pub fn take_patches(&mut self) -> Vec<Patch> {
        self.journal.take()
    }

    /// Runs one edit, and gives its result and its changes: none if it wrote nothing new.
    pub fn edit<T>(
        &mut self,
        bytes_max: usize,
        edit: impl FnOnce(&mut Editor) -> Result<T, DocError>,
    ) -> Result<(T, Batch), DocError> {
        let mut is_typing = false;
        let (result, changes) = self.transact(bytes_max, |editor| {
            edit(editor).inspect(|_| is_typing = editor.is_typing)
        })?;
        if let (Some(steps), Some(doc)) = (&mut self.steps, &self.doc) {
            let text = self.last_text.as_ref().filter(|_| is_typing);
            steps.record(own(doc, &changes), text.map(|(_, id)| id.clone()), self.now);
        }
        Ok((result, changes))
    }

    /// Has edits recorded for undo from now on, and makes the next one begin a step.
    pub fn begin_step(&mut self) {
        self.steps.get_or_insert_default().end_step();
    }

    /// Whether there is a step to take back, though others may have overwritten all of it.
    pub fn can_go(&self, direction: Direction) -> bool {
        self.steps
            .as_ref()
            .is_some_and(|steps| steps.has(direction))
    }

    /// Undoes or redoes one step, and gives the changes: none if there was nothing to take back.
    pub fn go(&mut self, direction: Direction, bytes_max: usize) -> Result<Batch, DocError> {
        // A failure leaves no steps, since those that are left may refer to what was not written.
        let Some(mut steps) = self.steps.as_mut().map(std::mem::take) else {
            return Ok(Batch::default());
        };
        self.last_text = None;
        let ((), changes) = self.transact(bytes_max, |it| steps.take_back(direction, it))?;
        steps.record_reversal(direction, own(self.view()?.automerge(), &changes));
        self.steps = Some(steps);
        Ok(changes)
    }

    fn transact<T>(
        &mut self,
        bytes_max: usize,
        edit: impl FnOnce(&mut Editor) -> Result<T, DocError>,
    ) -> Result<(T, Batch), DocError> {
        let doc = self.doc.take().ok_or_else(lost)?;
        let time = self.now.as_secs() as i64;
        let mut editor = Editor {
            draft: Draft::begin(doc, self.journal.fresh(), self.last_own, time),
            last_text: self.last_text.take(),
            is_typing: true,
            policies: Default::default(),
            bytes: 0,
            bytes_max,
        };
        let result = match edit(&mut editor) {
            Ok(result) => result,
            Err(error) => {
                self.doc = editor.draft.abandon();
                return Err(error);
            }
        };
        let doc = editor.draft.commit()?;
        let draft = editor.draft;
        if draft.changes.size() > bytes_max {
            let (size, limit) = (draft.changes.size(), bytes_max);
            return Err(DocError::TooLarge { size, limit });
        }
        (self.doc, self.last_text, self.last_own) = (Some(doc), editor.last_text, draft.last_own);
        self.journal.append(draft.journal);
        Ok((result, draft.changes))
    }

    /// Applies changes made elsewhere, skipping those that it has. Gives `false` if the effort
    /// was not enough for all of them; the same batches can then be given again.
    pub fn apply(&mut self, batches: &[&Batch], effort: Effort) -> Result<bool, Unsound> {
        let weight = |batch: &&Batch| batch.ops() + batch.len() as u64 + batch.size() as u64 / 4096;
        let ops: u64 = batches.iter().map(weight).sum();
        if effort == Effort::Light && ops > LIGHT_OPS_MAX {
            return Ok(false);
        }
        let mut doc = self.doc.take().ok_or_else(lost)?;
        self.last_text = None;
        let headers = batches.iter().flat_map(|batch| batch.headers());
        let done = guarded(|| {
            let (mut changes, mut targets) = (Vec::new(), Targets::default());
            for header in headers {
                if !doc.get_missing_deps(&[ChangeHash(*header.hash)]).is_empty() {
                    changes.push(parse(header)?);
                    targets.add_change(header)?;
                }
            }
            let done = self.apply_new(&mut doc, changes, ops, effort)?;
            check_targets(&doc, targets).map(|()| done)
        })?;
        self.doc = Some(doc);
        Ok(done)
    }

    fn apply_new(
        &mut self,
        doc: &mut Automerge,
        changes: Vec<Change>,
        ops: u64,
        effort: Effort,
    ) -> Result<bool, Unsound> {
        let size = doc.stats().num_ops;
        let mut changes = changes.into_iter().peekable();
        if self.may_replay && ops * REPLAY_COST <= size {
            while let Some(change) = changes.peek() {
                match replay::replay(doc, change, self.journal.fresh()) {
                    Replay::Proved(journal) => self.journal.append(journal),
                    Replay::Declined => break,
                    Replay::Diverged => {
                        self.may_replay = false;
                        return Err(lost());
                    }
                }
                changes.next();
            }
        }
        if changes.peek().is_none() {
            return Ok(true);
        }
        if effort == Effort::Light && size > LIGHT_DOCUMENT_MAX {
            return Ok(false);
        }
        let mut log = self.journal.log();
        apply_all(doc, changes, &mut log)?;
        self.journal.record(doc, log);
        Ok(true)
    }
}

/// The changes of an edit that are its author's own, and not ones that every device makes alike.
fn own(doc: &Automerge, changes: &Batch) -> Vec<ChangeHash> {
    let own = (changes.headers()).filter(|change| change.actor == doc.get_actor().to_bytes());
    own.map(|change| ChangeHash(*change.hash)).collect()
}
