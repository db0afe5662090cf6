//! "Conflicted Copy" documents, which keep the version that lost.

use std::collections::BTreeMap;

use automerge::{ActorId, ChangeHash, ObjId, ReadDoc};
use jsonptr::Pointer;

use super::{Policies, Policy};
use crate::{
    DocError, DocRef, Editor, Value, View,
    model::{seed::Bed, source::Source},
};

/// How much of the original's name goes into a copy's, which leaves room for the rest.
const NAME_BYTES_KEPT: usize = 200;

/// The copy that a losing change calls for: the document as its author had it then.
///
/// Its name and its content derive from that change, so making it twice makes it once.
#[derive(Debug)]
pub struct ConflictedCopy {
    /// The document to make.
    pub doc: DocRef,
    /// Who wrote the losing change. Only that device makes the copy.
    pub author: ActorId,
    change: ChangeHash,
    losers: Vec<(ObjId, Value)>,
}

impl ConflictedCopy {
    /// The copies that the conflicts in `original` call for.
    pub fn due(
        original: &DocRef,
        view: View<'_>,
        policies: &Policies,
    ) -> Result<Vec<Self>, DocError> {
        let mut copies = BTreeMap::new();
        for conflict in policies.conflicts(view, |it| matches!(it, Policy::ConflictedCopy))? {
            for (id, value) in conflict.site.outvoted.into_iter().zip(conflict.losers) {
                if let ObjId::Id(_, author, _) = &id
                    && let Some(change) = view.automerge().hash_for_opid(&id)
                    && let Some(doc) = name(original, change)
                {
                    let copy = copies.entry(change).or_insert_with(|| Self {
                        doc,
                        author: author.clone(),
                        change,
                        losers: Vec::new(),
                    });
                    copy.losers.push((id, value));
                }
            }
        }
        Ok(copies.into_values().collect())
    }

    /// Reads the copy's content from the original, and gives the edit that writes it to the copy.
    pub fn prepare(
        self,
        view: View<'_>,
    ) -> Result<impl FnOnce(&mut Editor) -> Result<(), DocError> + use<>, DocError> {
        let version = [self.change];
        let then = Source::plain(view.automerge()).at(&version);
        let content = then.get(Pointer::root())?.unwrap_or_default();
        // A losing map, list or text may have been edited further before the devices met.
        let mut later = Vec::new();
        for (id, value) in self.losers {
            if let Ok((path, true)) = then.locate(&id)
                && then.get(&path)?.as_ref() != Some(&value)
            {
                later.push((path, value));
            }
        }
        let first = Bed::ROOT.filling(&content);
        Ok(move |editor: &mut Editor| {
            let doc = editor.draft.reading()?;
            if doc.get_missing_deps(&[first.hash()]).is_empty() {
                return Ok(());
            }
            editor.draft.apply_with(|_| Ok(vec![first]))?;
            (later.into_iter()).try_for_each(|(path, value)| editor.put(path.as_str(), value))
        })
    }
}

fn name(original: &DocRef, change: ChangeHash) -> Option<DocRef> {
    let id = format!("automerge {}", original.id().bare());
    let name = original.name().unwrap_or(&id);
    let kept = (0..=NAME_BYTES_KEPT)
        .rev()
        .find_map(|end| name.get(..end))?;
    let name = format!("{kept} (Conflicted Copy {:.12})", change.to_string());
    DocRef::named(original.space().clone(), &name).ok()
}
