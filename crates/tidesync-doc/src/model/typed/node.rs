//! What a type serializes to. Unlike a [`Value`], it tells apart shapes that are stored alike and
//! updated differently, and it can be hashed.

use std::borrow::Cow;

use crate::Value;

/// Sorted by key.
pub(super) type Entries = Vec<(Cow<'static, str>, Node)>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// Nothing, as in a field that serde skipped.
    Absent,
    Null,
    Bool(bool),
    Int(i64),
    /// A whole number beyond `i64`.
    Uint(u64),
    /// Its bits, so that NaN equals itself.
    Float(u64),
    /// An `f32`, which unlike an `f64` may have been rounded when it was read.
    Single(u32),
    Str(String),
    Text(String),
    Bytes(Vec<u8>),
    Counter(i64),
    Timestamp(i64),
    /// Its items have identities, and may come, go and move.
    List(Vec<Node>),
    /// Its items are positions.
    Tuple(Vec<Node>),
    Map(Entries),
    /// Unlike a map, it does not speak for keys that it lacks.
    Struct(Entries),
    /// One entry. A change of variant replaces the whole map, so that no merge holds two.
    Variant(Entries),
}

impl Node {
    pub(super) fn entries(&self) -> &[(Cow<'static, str>, Node)] {
        match self {
            Self::Map(entries) | Self::Struct(entries) | Self::Variant(entries) => entries,
            _ => &[],
        }
    }

    pub(super) fn items(&self) -> &[Node] {
        match self {
            Self::List(items) | Self::Tuple(items) => items,
            _ => &[],
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        let entries = self.entries();
        let index = entries.binary_search_by(|(other, _)| (**other).cmp(key));
        Some(&entries[index.ok()?].1)
    }

    /// Whether reading `stored` could have given this node, whatever keys either has besides.
    pub(super) fn reads_from(&self, stored: &Value) -> bool {
        match (self, stored) {
            (Self::Null, Value::Null) => true,
            (Self::Bool(a), Value::Bool(b)) => a == b,
            (Self::Bytes(a), Value::Bytes(b)) => a == b,
            (Self::Str(a) | Self::Text(a), _) => stored.as_str() == Some(a),
            (Self::Int(a) | Self::Counter(a), Value::Float(b)) => {
                *a as f64 == *b && i128::from(*a) == *b as i128
            }
            (Self::Int(a) | Self::Counter(a) | Self::Timestamp(a), _) => {
                stored.as_i64() == Some(*a)
            }
            (Self::Uint(a), Value::Uint(b)) => a == b,
            (Self::Float(bits), _) => as_f64(stored).map(f64::to_bits) == Some(*bits),
            (Self::Single(bits), _) => as_f64(stored).map(|n| (n as f32).to_bits()) == Some(*bits),
            (Self::List(a) | Self::Tuple(a), Value::List(b)) => all_read_from(a, b),
            (Self::List(_) | Self::Tuple(_), Value::Bytes(b)) => {
                self.to_bytes().as_ref() == Some(b)
            }
            (Self::Map(a) | Self::Struct(a) | Self::Variant(a), Value::Map(b)) => {
                let may_default = !matches!(self, Self::Variant(_));
                (a.iter())
                    .all(|(key, node)| b.get(&**key).map_or(may_default, |b| node.reads_from(b)))
            }
            // What serde is commonly told to skip.
            (Self::Absent, Value::Null | Value::Bool(false)) => true,
            (Self::Absent, _) => {
                stored.is_empty() || stored.as_str() == Some("") || as_f64(stored) == Some(0.0)
            }
            _ => false,
        }
    }

    /// The node that it would be once stored, with no type to tell shapes apart.
    pub(super) fn untyped(&self) -> Self {
        Self::from(&Value::from(self))
    }

    /// Serde writes a `Vec<u8>` as a list of numbers.
    pub(super) fn to_bytes(&self) -> Option<Vec<u8>> {
        let byte = |item: &Self| match item {
            Self::Int(n) => u8::try_from(*n).ok(),
            _ => None,
        };
        self.items().iter().map(byte).collect()
    }
}

fn as_f64(value: &Value) -> Option<f64> {
    match value {
        Value::Float(n) => Some(*n),
        other => other.as_i64().map(|n| n as f64),
    }
}

pub(super) fn all_read_from(nodes: &[Node], stored: &[Value]) -> bool {
    nodes.len() == stored.len() && nodes.iter().zip(stored).all(|(a, b)| a.reads_from(b))
}

impl From<&Value> for Node {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(b) => Self::Bool(*b),
            Value::Int(n) | Value::Timestamp(n) => Self::Int(*n),
            Value::Uint(n) => i64::try_from(*n).map_or(Self::Uint(*n), Self::Int),
            Value::Float(n) => Self::Float(n.to_bits()),
            Value::Str(text) => Self::Str(text.clone()),
            Value::Text(text) => Self::Text(text.clone()),
            Value::Bytes(bytes) => Self::Bytes(bytes.clone()),
            Value::Counter(n) => Self::Counter(*n),
            Value::List(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Map(map) => {
                Self::Map((map.iter().map(|(k, v)| (k.clone().into(), v.into()))).collect())
            }
        }
    }
}

impl From<&Node> for Value {
    fn from(node: &Node) -> Self {
        match node {
            Node::Absent | Node::Null => Self::Null,
            Node::Bool(b) => Self::Bool(*b),
            Node::Int(n) => Self::Int(*n),
            Node::Uint(n) => Self::Uint(*n),
            Node::Float(bits) => Self::Float(f64::from_bits(*bits)),
            Node::Single(bits) => f32::from_bits(*bits).into(),
            Node::Str(text) => Self::Str(text.clone()),
            Node::Text(text) => Self::Text(text.clone()),
            Node::Bytes(bytes) => Self::Bytes(bytes.clone()),
            Node::Counter(n) => Self::Counter(*n),
            Node::Timestamp(n) => Self::Timestamp(*n),
            Node::List(items) | Node::Tuple(items) => {
                Self::List(items.iter().map(Self::from).collect())
            }
            Node::Map(entries) | Node::Struct(entries) | Node::Variant(entries) => {
                let present = entries.iter().filter(|(_, node)| *node != Node::Absent);
                Self::Map(present.map(|(k, v)| (k.to_string(), v.into())).collect())
            }
        }
    }
}
