use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value as Json;

use super::{DocError, Editor, Value, path};

/// A JSON Patch (RFC 6902), with two more operations: `splice` edits text at Unicode code
/// points, and `increment` adds to a counter. Both create what is missing.
///
/// ```
/// let patch = r#"[{"op": "splice", "path": "/body", "pos": 0, "del": 0, "text": "milk"}]"#;
/// assert!(patch.parse::<tidesync_doc::JsonPatch>().is_ok());
/// ```
#[derive(Debug, Clone, Deserialize)]
pub struct JsonPatch(Vec<Operation>);

#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
#[serde(expecting = "an object with \"op\" and \"path\"")]
enum Operation {
    Add { path: String, value: Json },
    Remove { path: String },
    Replace { path: String, value: Json },
    Move { from: String, path: String },
    Copy { from: String, path: String },
    Test { path: String, value: Json },
    Splice(Splice),
    Increment { path: String, value: i64 },
}

/// The standard has unknown members ignored. Here a misspelt `text` would erase without replacing.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Splice {
    path: String,
    pos: usize,
    del: usize,
    text: String,
}

impl FromStr for JsonPatch {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, serde_json::Error> {
        serde_json::from_str(json)
    }
}

impl Editor {
    /// Applies each operation of the patch in turn.
    pub fn apply(&mut self, patch: JsonPatch) -> Result<(), DocError> {
        patch.0.into_iter().try_for_each(|op| self.apply_one(op))
    }

    fn apply_one(&mut self, operation: Operation) -> Result<(), DocError> {
        match operation {
            Operation::Add { path, value } => self.add(&path, value.into()),
            Operation::Remove { path } => self.delete(&path),
            Operation::Replace { path, value } => {
                self.require(&path)?;
                self.put(&path, value)
            }
            Operation::Move { from, path } if from == path => self.require(&from),
            Operation::Move { from, path } => {
                if path::parse(&path)?.starts_with(path::parse(&from)?) {
                    let cause = format!("{from:?} cannot be moved into itself");
                    return Err(DocError::Aborted(cause));
                }
                let value = self.value_at(&from)?;
                self.delete(&from)?;
                self.add(&path, value)
            }
            Operation::Copy { from, path } => self.add(&path, self.value_at(&from)?),
            Operation::Test { path, value } => match same(&self.value_at(&path)?.to_json(), &value)
            {
                true => Ok(()),
                false => Err(DocError::TestFailed(path)),
            },
            Operation::Splice(Splice {
                path,
                pos,
                del,
                text,
            }) => self.splice_code_points(&path, pos, del, &text),
            Operation::Increment { path, value } => self.increment(&path, value),
        }
    }

    /// Unlike `insert`, the standard's `add` creates no parents.
    fn add(&mut self, path: &str, value: Value) -> Result<(), DocError> {
        if let Some(parent) = path::parse(path)?.parent() {
            self.require(parent.as_str())?;
        }
        self.insert(path, value)
    }

    fn require(&mut self, path: &str) -> Result<(), DocError> {
        let path = self.path_to_write(path)?;
        self.source()?.require(path).map(drop)
    }

    fn value_at(&self, path: &str) -> Result<Value, DocError> {
        self.get(path)?
            .ok_or_else(|| DocError::Missing(path.to_owned()))
    }
}

/// Equality as the standard has it, where `1` and `1.0` are one number.
fn same(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Json::Array(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Json::Object(a), Json::Object(b)) => {
            let in_b = |(key, a)| b.get(key).is_some_and(|b| same(a, b));
            a.len() == b.len() && a.iter().all(in_b)
        }
        _ => a == b,
    }
}
