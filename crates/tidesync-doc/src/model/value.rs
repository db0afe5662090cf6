use std::collections::{BTreeMap, HashMap};

use automerge::{ObjType, ScalarValue, TextEncoding, hydrate};
use jsonptr::{Pointer, Token, index::Index};
use serde::Serialize;

use super::{DEPTH_MAX, DocError, typed};

/// A value in a document. As JSON, text is a string, counters and timestamps are numbers, and
/// bytes are an array of numbers.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A signed whole number.
    Int(i64),
    /// An unsigned whole number.
    Uint(u64),
    /// A floating-point number.
    Float(f64),
    /// A string that is replaced whole: of two concurrent writes, one wins.
    Str(String),
    /// A string in which concurrent edits merge.
    Text(#[serde(serialize_with = "typed::text_marker")] String),
    /// Binary data.
    Bytes(#[serde(serialize_with = "typed::bytes_marker")] Vec<u8>),
    /// A number whose concurrent increments add up.
    Counter(#[serde(serialize_with = "typed::counter_marker")] i64),
    /// Milliseconds since the Unix epoch.
    Timestamp(#[serde(serialize_with = "typed::timestamp_marker")] i64),
    /// A list.
    List(Vec<Value>),
    /// A map with string keys.
    Map(BTreeMap<String, Value>),
}

impl Value {
    /// The content of a string or a text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) | Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value of a whole number, counter or timestamp.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Int(n) | Self::Counter(n) | Self::Timestamp(n) => Some(n),
            Self::Uint(n) => n.try_into().ok(),
            _ => None,
        }
    }

    /// The value as JSON. A float that is not finite becomes `null`.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    /// A scalar's value, or an empty container of the object's type.
    pub(super) fn shallow(value: &automerge::Value<'_>) -> Self {
        match value {
            automerge::Value::Object(ObjType::List) => Self::List(Vec::new()),
            automerge::Value::Object(ObjType::Text) => Self::Text(String::new()),
            automerge::Value::Object(_) => Self::Map(BTreeMap::new()),
            automerge::Value::Scalar(scalar) => scalar.as_ref().into(),
        }
    }

    /// Whether it is a map, a list or text that holds nothing.
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Map(map) => map.is_empty(),
            _ => false,
        }
    }

    /// Whether the two are equal as JSON, where a string equals text and NaN equals itself.
    pub(super) fn looks_like(&self, other: &Self) -> bool {
        self == other || self.to_json() == other.to_json()
    }

    /// The part of it that these keys and indexes lead to.
    pub(super) fn descend<'a>(self, mut path: impl Iterator<Item = Token<'a>>) -> Option<Self> {
        path.try_fold(self, |value, token| match (value, token.to_index()) {
            (Self::Map(mut map), _) => map.remove(&*token.decoded()),
            (Self::List(items), Ok(Index::Num(index))) => items.into_iter().nth(index),
            _ => None,
        })
    }

    pub(super) fn mismatch(&self, path: &Pointer, expected: &'static str) -> DocError {
        let found = match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Int(_) | Self::Uint(_) | Self::Float(_) => "a number",
            Self::Str(_) => "a string",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Counter(_) => "a counter",
            Self::Timestamp(_) => "a timestamp",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
        };
        DocError::Mismatch {
            path: path.to_string(),
            expected,
            found,
        }
    }

    /// How many operations writing this takes, at `depth` levels below the root.
    pub(super) fn ops(&self, depth: usize) -> Result<usize, DocError> {
        if depth > DEPTH_MAX {
            return Err(DocError::TooDeep);
        }
        let nested = |value: &Self| value.ops(depth + 1);
        Ok(1 + match self {
            Self::Text(text) => text.chars().count(),
            Self::List(items) => items.iter().map(nested).sum::<Result<_, _>>()?,
            Self::Map(map) => map.values().map(nested).sum::<Result<_, _>>()?,
            _ => 0,
        })
    }

    /// The bytes of its strings, keys and binary data. Call it only once its depth is checked.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Str(text) | Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(items) => items.iter().map(Self::bytes).sum(),
            Self::Map(map) => map
                .iter()
                .map(|(key, value)| key.len() + value.bytes())
                .sum(),
            _ => 0,
        }
    }

    /// `None` for a map, a list or text.
    pub(super) fn to_scalar(&self) -> Option<ScalarValue> {
        Some(match self {
            Self::Null => ScalarValue::Null,
            Self::Bool(b) => ScalarValue::Boolean(*b),
            Self::Int(n) => ScalarValue::Int(*n),
            Self::Uint(n) => ScalarValue::Uint(*n),
            Self::Float(n) => ScalarValue::F64(*n),
            Self::Str(s) => ScalarValue::Str(s.into()),
            Self::Bytes(bytes) => ScalarValue::Bytes(bytes.clone()),
            Self::Counter(n) => ScalarValue::counter(*n),
            Self::Timestamp(n) => ScalarValue::Timestamp(*n),
            Self::Text(_) | Self::List(_) | Self::Map(_) => return None,
        })
    }

    pub(super) fn into_hydrated(self, encoding: TextEncoding) -> hydrate::Value {
        match self {
            Self::Text(text) => hydrate::Value::text(encoding, &text),
            Self::List(items) => {
                let items = items.into_iter().map(|item| item.into_hydrated(encoding));
                items.collect::<Vec<_>>().into()
            }
            Self::Map(map) => {
                let entries = map.into_iter().map(|(k, v)| (k, v.into_hydrated(encoding)));
                hydrate::Value::Map(entries.collect::<HashMap<_, _>>().into())
            }
            // Binary data can be large, so it is moved.
            Self::Bytes(bytes) => hydrate::Value::Scalar(ScalarValue::Bytes(bytes)),
            other => hydrate::Value::Scalar(other.to_scalar().unwrap_or(ScalarValue::Null)),
        }
    }
}

impl From<&ScalarValue> for Value {
    fn from(scalar: &ScalarValue) -> Self {
        match scalar {
            ScalarValue::Null => Self::Null,
            ScalarValue::Boolean(b) => Self::Bool(*b),
            ScalarValue::Int(n) => Self::Int(*n),
            ScalarValue::Uint(n) => Self::Uint(*n),
            ScalarValue::F64(n) => Self::Float(*n),
            ScalarValue::Str(s) => Self::Str(s.to_string()),
            ScalarValue::Counter(n) => Self::Counter(n.into()),
            ScalarValue::Timestamp(n) => Self::Timestamp(*n),
            ScalarValue::Bytes(bytes) | ScalarValue::Unknown { bytes, .. } => {
                Self::Bytes(bytes.clone())
            }
        }
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(b) => Self::Bool(b),
            Json::Number(n) => (n.as_i64().map(Self::Int))
                .or(n.as_u64().map(Self::Uint))
                .or(n.as_f64().map(Self::Float))
                .unwrap_or_default(),
            Json::String(s) => Self::Str(s),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Json::Object(map) => Self::Map(map.into_iter().map(|(k, v)| (k, v.into())).collect()),
        }
    }
}

macro_rules! value_from {
    ($($type:ty => $variant:ident),* $(,)?) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    bool => Bool, i32 => Int, u32 => Int, i64 => Int, u64 => Uint, f32 => Float, f64 => Float,
    &str => Str, String => Str, &String => Str, Vec<u8> => Bytes, &[u8] => Bytes,
    Vec<Value> => List, BTreeMap<String, Value> => Map,
}

impl From<usize> for Value {
    fn from(n: usize) -> Self {
        i64::try_from(n).map_or(Self::Uint(n as u64), Self::Int)
    }
}
