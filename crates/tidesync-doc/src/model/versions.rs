//! Past versions: listing, reading, comparing and going back to them.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use automerge::{ActorId, Automerge, ChangeHash, ObjId, ReadDoc};

use super::{
    Action, DocError, Document, Editor, Expand, Mark, Patch, Value, View, history::version_at,
    patch, path, source::Source,
};
use crate::Clock;

/// One change in a document's history.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revision {
    /// Names the change, and the version that its author saw just after it.
    pub hash: ChangeHash,
    /// The version that it was made on.
    pub parents: Vec<ChangeHash>,
    /// Who made it. A replica takes a new actor each time it loads the document.
    pub actor: ActorId,
    /// Its author's clock, to the second. It decides nothing. Changes that all devices make alike,
    /// such as a template's, have none.
    pub time: Option<SystemTime>,
    /// How many values and characters it wrote or removed.
    pub operations: u64,
}

impl<'a> View<'a> {
    /// The changes of this version, each after those that it was made on. Replicas that have the
    /// same changes list them in the same order.
    pub fn history(&self) -> Vec<Revision> {
        let doc = self.source.doc;
        let mut changes = doc.get_changes_meta(&[]);
        if let Some(heads) = self.source.heads {
            let later = BTreeSet::from_iter(doc.get_changes_meta(heads).iter().map(|c| c.hash));
            changes.retain(|change| !later.contains(&change.hash));
        }
        // Counters rise along every path but a run of empty changes, which depth puts in order.
        let mut depths = foldhash::HashMap::default();
        for change in &changes {
            let deepest = change.deps.iter().filter_map(|dep| depths.get(dep)).max();
            depths.insert(change.hash, deepest.map_or(0u64, |depth| depth + 1));
        }
        changes
            .sort_by_cached_key(|c| (c.start_op, depths.get(&c.hash).copied(), c.max_op, c.hash));
        let revisions = changes.into_iter().map(|change| Revision {
            hash: change.hash,
            time: (u64::try_from(change.timestamp)
                .ok()
                .filter(|time| *time > 0))
            .and_then(|time| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time))),
            operations: (change.max_op + 1).saturating_sub(change.start_op),
            actor: change.actor.into_owned(),
            parents: change.deps,
        });
        revisions.collect()
    }

    /// The document as it was at a version: some earlier [`heads`](Self::heads), or the hash of
    /// one [`Revision`].
    pub fn at<'b>(&self, version: &'b [ChangeHash]) -> Result<View<'b>, DocError>
    where
        'a: 'b,
    {
        check_known(self.source.doc, version)?;
        let (source, removals) = (self.source.at(version), self.removals);
        Ok(View { source, removals })
    }

    /// The steps from one version to another, which may be older.
    pub fn diff(&self, from: &[ChangeHash], to: &[ChangeHash]) -> Result<Vec<Patch>, DocError> {
        diff(self.source.doc, from, to)
    }
}

impl Document {
    /// The steps from the version that a clock names to the latest.
    pub fn patches_since(&self, before: &Clock) -> Vec<Patch> {
        let Ok(doc) = self.view().map(|view| view.automerge()) else {
            return Vec::new();
        };
        patch::convert(doc, doc.diff(&version_at(doc, before), &doc.get_heads())).collect()
    }
}

/// Automerge ignores heads that it does not know.
fn check_known(doc: &Automerge, version: &[ChangeHash]) -> Result<(), DocError> {
    match doc.get_missing_deps(version).first() {
        Some(unknown) => Err(DocError::UnknownVersion(unknown.to_string())),
        None => Ok(()),
    }
}

fn diff(doc: &Automerge, from: &[ChangeHash], to: &[ChangeHash]) -> Result<Vec<Patch>, DocError> {
    check_known(doc, &[from, to].concat())?;
    Ok(patch::convert(doc, doc.diff(from, to)).collect())
}

impl Editor {
    /// Makes the document look as it did at a version, by a new edit that writes the difference.
    /// It takes back everyone's later edits; the history keeps them.
    pub fn revert(&mut self, version: &[ChangeHash]) -> Result<(), DocError> {
        // Patches speak of stored values, so no merge function may come between.
        let policies = std::mem::take(&mut self.policies);
        let reverted = self.revert_stored(version);
        self.policies = policies;
        reverted
    }

    fn revert_stored(&mut self, version: &[ChangeHash]) -> Result<(), DocError> {
        let patches = (self.draft).between(|doc| diff(doc, &doc.get_heads(), version))?;
        let is_text =
            |patch: &&Patch| matches!(patch.action, Action::InsertText { .. } | Action::Marks(_));
        let texts = BTreeSet::from_iter(patches.iter().filter(is_text).map(|p| p.path.clone()));
        let marks = self.draft.between(|doc| {
            let past = Source::plain(doc).at(version);
            let marks = |path: &String| past.marks(&past.require(path::parse(path)?)?.1);
            texts.iter().map(marks).collect::<Result<Vec<_>, _>>()
        })?;
        patches.into_iter().try_for_each(|p| self.follow(p))?;
        (texts.iter().zip(marks)).try_for_each(|(path, marks)| self.set_marks(path, marks))
    }

    fn follow(&mut self, Patch { path, action }: Patch) -> Result<(), DocError> {
        match action {
            Action::Put(value) => self.put(&path, value),
            Action::Delete => self.delete(&path),
            Action::Increment(amount) => self.increment(&path, amount),
            Action::Insert { index, values } => self.insert_all(&path, index, values),
            Action::InsertText { index, text } => self.splice(&path, index, 0, &text),
            Action::Remove { index, length } => {
                self.take_room(length, 0)?;
                let sequence = self.sequence(&path)?;
                self.with_pen(|pen| pen.remove(&sequence, index, length))
            }
            Action::Conflict | Action::Marks(_) => Ok(()),
        }
    }

    fn sequence(&self, path: &str) -> Result<ObjId, DocError> {
        Ok(self.source()?.require(path::parse(path)?)?.1)
    }

    /// Restored text takes on the marks around it, so marks are compared once it is all there.
    fn set_marks(&mut self, path: &str, wanted: Vec<Mark>) -> Result<(), DocError> {
        let text = self.sequence(path)?;
        let present = self.source()?.marks(&text)?;
        let extra = present.iter().filter(|mark| !wanted.contains(mark));
        let extra = extra.map(|mark| Mark::new(mark.range.clone(), &mark.name, Value::Null));
        let missing = wanted.iter().filter(|mark| !present.contains(mark));
        (extra.chain(missing.cloned())).try_for_each(|m| self.mark_object(&text, m, Expand::None))
    }
}
