//! Field types that merge. To any other serde format they are a plain string and number.

use std::{
    fmt,
    ops::{AddAssign, Deref, DerefMut, SubAssign},
};

use serde::{Deserialize, Serialize, Serializer};

// The newtype names by which this crate's serializer knows these kinds.
pub(super) const TEXT: &str = "$tidesync::Text";
pub(super) const COUNTER: &str = "$tidesync::Counter";
pub(super) const TIMESTAMP: &str = "$tidesync::Timestamp";

/// A string in which concurrent edits merge. Change it as a `String`: what differs is spliced.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text(#[serde(serialize_with = "text_marker")] pub String);

/// A number whose concurrent changes add up. Any change is written as an increment.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Counter(#[serde(serialize_with = "counter_marker")] pub i64);

pub(in crate::model) fn text_marker<S: Serializer>(text: &str, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_newtype_struct(TEXT, text)
}

pub(in crate::model) fn counter_marker<S: Serializer>(n: &i64, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_newtype_struct(COUNTER, n)
}

pub(in crate::model) fn timestamp_marker<S: Serializer>(n: &i64, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_newtype_struct(TIMESTAMP, n)
}

pub(in crate::model) fn bytes_marker<S: Serializer>(
    bytes: &[u8],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

impl Deref for Text {
    type Target = String;

    fn deref(&self) -> &String {
        &self.0
    }
}

impl DerefMut for Text {
    fn deref_mut(&mut self) -> &mut String {
        &mut self.0
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl AddAssign<i64> for Counter {
    fn add_assign(&mut self, amount: i64) {
        self.0 = self.0.saturating_add(amount);
    }
}

impl SubAssign<i64> for Counter {
    fn sub_assign(&mut self, amount: i64) {
        self.0 = self.0.saturating_sub(amount);
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
