//! How the payloads of two operations on one object combine.

use std::{
    collections::BTreeMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde_json::{Value, value::RawValue};

use super::{Kind, Payload, Request};

type Rule = dyn Fn(&Request, &Request) -> Option<Payload> + Send + Sync;

/// How an unsent create or update takes in a later update of its object. The default is
/// [`merge_json`].
#[derive(Clone)]
pub struct MergeRule(Arc<Rule>);

impl MergeRule {
    /// A rule that gives the payload which does the work of both, earlier one first, or `None` to
    /// leave them apart. It runs on the store's thread, so it must not block.
    pub fn new(
        rule: impl Fn(&Request, &Request) -> Option<Payload> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(rule))
    }

    pub(super) fn apply(&self, earlier: &Request, later: &Request) -> Option<Payload> {
        catch_unwind(AssertUnwindSafe(|| (self.0)(earlier, later))).ok()?
    }
}

impl Default for MergeRule {
    fn default() -> Self {
        Self::new(merge_json)
    }
}

impl fmt::Debug for MergeRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MergeRule")
    }
}

/// The default rule: two JSON objects become one with the fields of both, and the later values.
///
/// Some servers merge a nested object into the one that they have, and others replace it. Where
/// the two would come to different results, the operations stay apart. So do all other payloads.
pub fn merge_json(earlier: &Request, later: &Request) -> Option<Payload> {
    // Values stay as they were written, so that no number loses digits.
    fn fields(payload: &Payload) -> Option<BTreeMap<String, &RawValue>> {
        serde_json::from_slice(payload.is_json().then_some(payload.bytes())?).ok()
    }
    let parse = |raw: &RawValue| serde_json::from_str(raw.get()).ok();
    let mut merged = fields(&earlier.payload)?;
    for (name, value) in fields(&later.payload)? {
        let old = merged.insert(name, value);
        if value.get().starts_with('{') {
            let value = parse(value)?;
            if earlier.kind == Kind::Create && removes_a_field(&value)
                || old.is_some_and(|old| !parse(old).is_some_and(|old| supersedes(&value, &old)))
            {
                return None;
            }
        }
    }
    Payload::from_json(&merged).ok()
}

/// A server that merges takes a null in an update for a removal, and one in a create for a value.
fn removes_a_field(patch: &Value) -> bool {
    let mut fields = patch
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    fields.any(|field| field.is_null() || removes_a_field(field))
}

/// Whether writing `later` leaves no trace of having written `earlier`, on either kind of server.
fn supersedes(later: &Value, earlier: &Value) -> bool {
    match (later, earlier) {
        (Value::Object(later), Value::Object(earlier)) => (earlier.iter())
            .all(|(name, old)| later.get(name).is_some_and(|new| supersedes(new, old))),
        (Value::Object(_), _) => false,
        _ => true,
    }
}
