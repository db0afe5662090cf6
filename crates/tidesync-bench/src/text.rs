//! The benchmark's document in plain Automerge: one text under the key `body`.

use anyhow::{Context, Result};
use automerge::{Automerge, ChangeHash, ObjId, ObjType, ROOT, ReadDoc, transaction::Transactable};
use tidesync_testkit::trace::Patch;

const BODY: &str = "body";

pub(crate) fn create(content: &str) -> Result<(Automerge, ObjId)> {
    let mut doc = Automerge::new();
    let mut transaction = doc.transaction();
    let body = transaction.put_object(ROOT, BODY, ObjType::Text)?;
    transaction.splice_text(&body, 0, 0, content)?;
    transaction.commit();
    Ok((doc, body))
}

pub(crate) fn body(doc: &Automerge) -> Result<ObjId> {
    Ok(doc.get(ROOT, BODY)?.context("the document has no text")?.1)
}

/// Commits one edit, and gives its hash unless it changed nothing.
pub(crate) fn splice(
    doc: &mut Automerge,
    body: &ObjId,
    patches: &[Patch],
) -> Result<Option<ChangeHash>> {
    let mut transaction = doc.transaction();
    for (position, deleted, inserted) in patches {
        transaction.splice_text(body, *position, isize::try_from(*deleted)?, inserted)?;
    }
    Ok(transaction.commit().0)
}
