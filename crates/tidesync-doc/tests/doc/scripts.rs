//! Random edits of every kind, for the property tests.

use proptest::prelude::*;
use serde_json::json;
use tidesync_doc::{DocError, Editor, Expand, Mark, Value};

use crate::Device;

/// One write, chosen by three numbers.
pub(crate) type Write = (u8, usize, usize);

/// Edits, of a few writes each.
pub(crate) fn edits(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Vec<Write>>> {
    let write = (0..13u8, 0..99usize, 0..99usize);
    prop::collection::vec(prop::collection::vec(write, 1..4), count)
}

pub(crate) fn start(d: &mut Editor) -> Result<(), DocError> {
    d.splice("/text", 0, 0, "start")?;
    d.push("/list", item(0))?;
    d.put("/map/x", 0)?;
    d.increment("/count", 0)
}

fn item(n: usize) -> Value {
    let fields = [
        ("n".to_owned(), n.into()),
        ("note".to_owned(), Value::Text("note".into())),
        ("likes".to_owned(), Value::Counter(1)),
    ];
    Value::Map(fields.into())
}

impl Device {
    pub(crate) fn run(&mut self, writes: &[Write]) {
        (self.edit(|d| writes.iter().try_for_each(|one| write(d, *one)))).unwrap();
    }

    /// The content and the marks.
    pub(crate) fn looks(&self) -> (serde_json::Value, Vec<Mark>) {
        (self.json(), self.view().marks("/text").unwrap())
    }
}

fn write(d: &mut Editor, (kind, a, b): Write) -> Result<(), DocError> {
    let items = d.length("/list")?;
    let some_item = format!("/list/{}", a % items.max(1));
    let key = format!("/map/{}", ["x", "y"][a % 2]);
    let splice = |d: &mut Editor, path: &str| {
        let length = d.length(path)?;
        let at = a % (length + 1);
        let typed = ["", "a", "b😀"][b / 3 % 3];
        d.splice(path, at, (b % 3).min(length - at), typed)
    };
    match kind {
        0 | 1 => splice(d, "/text"),
        2 => d.insert(&format!("/list/{}", a % (items + 1)), item(b)),
        3 if items > 0 => d.delete(&some_item),
        4 if items > 0 => d.put(&format!("{some_item}/n"), b),
        5 if items > 0 => splice(d, &format!("{some_item}/note")),
        6 if items > 0 => d.increment(&format!("{some_item}/likes"), 1),
        7 if items > 0 => d.put(&some_item, item(b)),
        8 if d.get(&key)?.is_some() => d.delete(&key),
        9 => d.put(&key, json!({"inner": [b]})),
        10 => d.increment("/count", b as i64),
        11 => {
            let [start, end] = [a, b].map(|n| n % (d.length("/text").unwrap_or(0) + 1));
            let value = [Value::Null, 1.into(), 2.into()][(a + b) % 3].clone();
            d.mark("/text", Mark::new(start..end, "m", value), Expand::None)
        }
        _ => d.put(&key, format!("v{}", b % 4)),
    }
}
