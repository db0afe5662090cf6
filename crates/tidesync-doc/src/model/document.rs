use automerge::{ActorId, Automerge, Change, ChangeHash, PatchLog, ReadDoc};

use super::{
    DocError, Editor, History, Patch, Unsound, View,
    draft::Draft,
    editor::LastText,
    error::guarded,
    replay::{self, Replay},
};
use crate::{Batch, Header};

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
    /// Cleared by a replay that gave another hash, so that a peer cannot cause a reload each time.
    may_replay: bool,
    last_text: LastText,
    patches: Option<Vec<Patch>>,
}

pub(super) fn lost() -> Unsound {
    Unsound::new("the document must be loaded again")
}

pub(super) fn patch_log(active: bool) -> PatchLog {
    match active {
        true => PatchLog::active(),
        false => PatchLog::inactive(),
    }
}

pub(super) fn parse(header: Header<'_>) -> Result<Change, Unsound> {
    Change::try_from(header.chunk).map_err(Unsound::new)
}

impl Default for Document {
    /// A document that has yet to be loaded.
    fn default() -> Self {
        Self {
            doc: None,
            may_replay: true,
            last_text: None,
            patches: None,
        }
    }
}

impl Document {
    /// Replaces the content. The actor must be one that has never been used.
    pub fn load(&mut self, history: &History, actor: [u8; 16]) -> Result<(), Unsound> {
        self.take_patches();
        let patches = self.patches.take();
        let tail: Vec<_> = history.tail.iter().collect();
        let load = |this: &mut Self| {
            this.doc = None;
            this.doc = Some(history.load_snapshot()?.with_actor(ActorId::from(actor)));
            this.apply(&tail, Effort::Full)
        };
        let could_replay = self.may_replay;
        let mut loaded = load(self);
        if could_replay && !self.may_replay {
            loaded = load(self);
        }
        self.patches = patches;
        loaded.map(drop)
    }

    /// Whether the document must be loaded before it is used.
    pub fn is_lost(&self) -> bool {
        self.doc.is_none()
    }

    /// The document as it is now.
    pub fn view(&self) -> Result<View<'_>, Unsound> {
        self.doc.as_ref().map(View).ok_or_else(lost)
    }

    /// Turns the gathering of patches on or off. It costs time, so it is off at first.
    pub fn gather_patches(&mut self, on: bool) {
        self.patches = on.then(|| self.take_patches());
    }

    /// The patches gathered since the last call.
    pub fn take_patches(&mut self) -> Vec<Patch> {
        self.patches
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Runs one edit, and gives its result and its changes: none if it wrote nothing new.
    pub fn edit<T>(
        &mut self,
        bytes_max: usize,
        edit: impl FnOnce(&mut Editor) -> Result<T, DocError>,
    ) -> Result<(T, Batch), DocError> {
        let doc = self.doc.take().ok_or_else(lost)?;
        let mut editor = Editor {
            draft: Draft::begin(doc, self.patches.is_some()),
            last_text: self.last_text.take(),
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
        let (changes, patches) = editor.draft.take_results();
        if changes.size() > bytes_max {
            let (size, limit) = (changes.size(), bytes_max);
            return Err(DocError::TooLarge { size, limit });
        }
        (self.doc, self.last_text) = (Some(doc), editor.last_text);
        self.patches
            .iter_mut()
            .for_each(|all| all.extend_from_slice(&patches));
        Ok((result, changes))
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
            let mut changes = Vec::new();
            for header in headers {
                if !doc.get_missing_deps(&[ChangeHash(*header.hash)]).is_empty() {
                    changes.push(parse(header)?);
                }
            }
            self.apply_new(&mut doc, changes, ops, effort)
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
                match replay::replay(doc, change, patch_log(self.patches.is_some())) {
                    Replay::Proved(log) => self.record_patches(doc, *log),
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
        let mut log = patch_log(self.patches.is_some());
        doc.apply_changes_batch_log_patches(changes, &mut log)
            .map_err(Unsound::new)?;
        if !doc.get_missing_deps(&[]).is_empty() {
            return Err(Unsound::new("a change depends on one that is missing"));
        }
        self.record_patches(doc, log);
        Ok(true)
    }

    fn record_patches(&mut self, doc: &Automerge, mut log: PatchLog) {
        if let Some(patches) = &mut self.patches {
            patches.extend(doc.make_patches(&mut log).into_iter().map(Patch::from));
        }
    }
}
