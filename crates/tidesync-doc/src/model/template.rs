//! An initial structure that any number of devices can write, and that is written once.

use std::collections::BTreeMap;

use automerge::{Automerge, Change, ObjId, ObjType, ROOT, ReadDoc};
use jsonptr::Pointer;
use serde::Serialize;

use super::{DocError, Editor, Value, seed::Bed, typed};

/// Each key of a template costs an actor, and Automerge slows down with every actor.
pub(super) const TEMPLATE_KEYS_MAX: usize = 256;

impl Editor {
    /// Adds each key of `template`, at any depth of its maps, that the document lacks.
    ///
    /// Devices that do so apart make the very same changes, so they share every container, and
    /// a list's first items appear once. Run it whenever the document is opened: it writes
    /// nothing if nothing is missing, and a newer template adds just its new keys. It replaces no
    /// value, and does not bring back one of its own that was removed.
    pub fn template(&mut self, template: &impl Serialize) -> Result<(), DocError> {
        let value = typed::to_value(template, Pointer::root())?;
        let Value::Map(map) = &value else {
            return Err(value.mismatch(Pointer::root(), "a map"));
        };
        self.take_room(value.ops(0)?, value.bytes())?;
        if keys(&value) > TEMPLATE_KEYS_MAX {
            return Err(DocError::TemplateTooLarge);
        }
        self.end_typing();
        self.draft.apply_with(|doc| {
            let mut changes = Vec::new();
            sow(doc, Some(&ROOT), &Bed::ROOT, map, &mut changes)?;
            Ok(changes)
        })
    }
}

fn keys(value: &Value) -> usize {
    match value {
        Value::Map(map) => map.len() + map.values().map(keys).sum::<usize>(),
        _ => 0,
    }
}

/// Gathers the seeds that a map lacks. `existing` is `None` for a map that is itself a new seed.
fn sow(
    doc: &Automerge,
    existing: Option<&ObjId>,
    bed: &Bed,
    template: &BTreeMap<String, Value>,
    changes: &mut Vec<Change>,
) -> Result<(), DocError> {
    for (key, value) in template {
        let found = existing.map(|map| doc.get(map, key)).transpose()?;
        match (found.flatten(), value) {
            (Some((automerge::Value::Object(ObjType::Map), id)), Value::Map(inner)) => {
                if let Some(bed) = Bed::existing(doc, &id) {
                    sow(doc, Some(&id), &bed, inner, changes)?;
                }
            }
            (Some(_), _) => {}
            (None, _) => {
                let seed = bed.seed(key, value);
                if doc.get_missing_deps(&[seed.change.hash()]).is_empty() {
                    continue;
                }
                let (content, bed) = (seed.content(value), seed.bed());
                changes.extend([seed.change].into_iter().chain(content));
                if let Value::Map(inner) = value {
                    sow(doc, None, &bed, inner, changes)?;
                }
            }
        }
    }
    Ok(())
}
