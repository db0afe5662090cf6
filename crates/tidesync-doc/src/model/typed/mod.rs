//! Documents as the app's own types, by way of serde.
//!
//! An update compares what the type serializes to before and after the app's closure, and writes
//! only where the two differ. What the type does not know is in neither, so it stays.

mod align;
mod de;
mod fields;
mod node;
mod ser;
mod write;

use automerge::ReadDoc;
pub use fields::{Counter, Text};
pub(super) use fields::{bytes_marker, counter_marker, text_marker, timestamp_marker};
use jsonptr::{Pointer, Token};
use node::Node;
use serde::{Serialize, de::DeserializeOwned};
use write::Writer;

use super::{DocError, Editor, Value, View, path, source::Source};

impl View<'_> {
    /// The value at `path` as a `T`. Where nothing is there, an `Option` reads as `None`.
    pub fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<T, DocError> {
        Ok(self.source.typed(path::parse(path)?)?.1)
    }
}

impl Editor {
    /// As [`View::get_as`], with this transaction's writes.
    pub fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<T, DocError> {
        Ok(self.source()?.typed(path::parse(path)?)?.1)
    }

    /// Reads the value at `path` as a `T`, lets `change` alter it, and writes the difference.
    /// Keys that `T` does not know are kept.
    pub fn update<T: Serialize + DeserializeOwned>(
        &mut self,
        path: &str,
        change: impl FnOnce(&mut T),
    ) -> Result<(), DocError> {
        let path = path::parse(path)?;
        let (stored, mut typed) = self.source()?.typed::<T>(path)?;
        let old = ser::to_node(&typed, path)?;
        change(&mut typed);
        let new = ser::to_node(&typed, path)?;
        let mut writer = Writer::new(self, path);
        writer.write(stored.as_ref(), &old, &new)?;
        // A field that was read under a serde alias is now there twice, which nothing could read.
        if writer.has_added_known_key {
            self.source()?.typed::<T>(path)?;
        }
        Ok(())
    }

    /// Makes the value at `path` equal to `value`, and writes only the difference. The index `-`
    /// appends. A struct keeps the keys that it does not know, and a map does not. Serde
    /// shows a variant of an enum with `tag` or `untagged` as a struct, so change one by `update`.
    pub fn set(&mut self, path: &str, value: &impl Serialize) -> Result<(), DocError> {
        let path = path::parse(path)?;
        let stored = self.source()?.get(path)?;
        let old = stored.as_ref().map_or(Node::Absent, Node::from);
        Writer::new(self, path).write(stored.as_ref(), &old, &ser::to_node(value, path)?)
    }
}

impl Value {
    /// The value as a `T`, by the rules of [`View::get_as`].
    pub fn to_typed<T: DeserializeOwned>(&self) -> Result<T, DocError> {
        de::from_value(self, Pointer::root())
    }
}

impl<D: ReadDoc> Source<'_, D> {
    fn typed<T: DeserializeOwned>(self, path: &Pointer) -> Result<(Option<Value>, T), DocError> {
        let stored = self.get(path)?;
        let typed = typed_at(stored.as_ref(), path.as_str())?;
        Ok((stored, typed))
    }
}

/// What a read found at `path`, as a `T`.
pub fn typed_at<T: DeserializeOwned>(found: Option<&Value>, path: &str) -> Result<T, DocError> {
    let path = path::parse(path)?;
    match found {
        Some(value) => de::from_value(value, path),
        None => de::from_value(&Value::Null, path).map_err(|_| path::missing(path)),
    }
}

pub(super) fn to_value(value: &impl Serialize, path: &Pointer) -> Result<Value, DocError> {
    Ok(Value::from(&ser::to_node(value, path)?))
}

/// Why a value and a type do not fit. It gathers its path on the way out, so success costs nothing.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Misfit {
    reason: String,
    keys_upward: Vec<String>,
}

impl Misfit {
    fn new(reason: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            keys_upward: Vec::new(),
        }
    }

    fn under(mut self, key: impl ToString) -> Self {
        self.keys_upward.push(key.to_string());
        self
    }

    fn at(self, base: &Pointer) -> DocError {
        let mut path = base.to_buf();
        for key in self.keys_upward.into_iter().rev() {
            path.push_back(Token::new(key));
        }
        let (path, reason) = (path.to_string(), self.reason);
        DocError::Type { path, reason }
    }
}
