//! How spaces and documents are named.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

const NAME_BYTES_MAX: usize = 255;
const URL_PREFIX: &str = "automerge:";
const NAMESPACE: Uuid = Uuid::from_u128(0x7469_6465_7379_4e63_8000_646f_6369_6473);

/// Why a name or id was not accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// The name has no characters.
    #[error("a name cannot be empty")]
    Empty,
    /// The name is too long.
    #[error("a name of {0} bytes is over the limit of {NAME_BYTES_MAX}")]
    TooLong(usize),
    /// The name holds a slash or a control character.
    #[error("the name {0:?} cannot hold {1:?}")]
    Character(String, char),
    /// What follows `automerge:` is no document id.
    #[error("{0:?} is not an Automerge URL with a 16-byte id")]
    Url(String),
}

fn check_name(name: &str) -> Result<(), NameError> {
    if name.is_empty() {
        return Err(NameError::Empty);
    }
    if name.len() > NAME_BYTES_MAX {
        return Err(NameError::TooLong(name.len()));
    }
    match name.chars().find(|c| *c == '/' || c.is_control()) {
        Some(bad) => Err(NameError::Character(name.to_owned(), bad)),
        None => Ok(()),
    }
}

/// A named set of documents: the unit of syncing and listing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Space(Arc<str>);

impl Space {
    const DEFAULT: &str = "default";

    const LOCAL: &str = "~local";

    /// The space `~local`, whose documents never leave this replica.
    pub fn local() -> Self {
        Self(Self::LOCAL.into())
    }

    /// Whether this is the [local](Self::local) space.
    pub fn is_local(&self) -> bool {
        self.as_str() == Self::LOCAL
    }

    /// The space's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Space {
    fn default() -> Self {
        Self(Self::DEFAULT.into())
    }
}

impl FromStr for Space {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        check_name(name).map(|()| Self(name.into()))
    }
}

impl TryFrom<String> for Space {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        name.parse()
    }
}

impl Serialize for Space {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A document's 16-byte id, which displays as an `automerge:` URL.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DocId(pub [u8; 16]);

impl DocId {
    /// The id without `automerge:`, as automerge-repo writes it in messages and file names.
    pub fn bare(&self) -> String {
        bs58::encode(self.0).with_check().into_string()
    }

    /// Reads a [bare](Self::bare) id.
    pub fn from_bare(id: &str) -> Option<Self> {
        // Base58 takes quadratic time, so the length is checked first.
        check_name(id).ok()?;
        let bytes = bs58::decode(id).with_check(None).into_vec().ok()?;
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for DocId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{URL_PREFIX}{}", self.bare())
    }
}

impl fmt::Debug for DocId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for DocId {
    type Err = NameError;

    fn from_str(url: &str) -> Result<Self, NameError> {
        check_name(url)?;
        url.strip_prefix(URL_PREFIX)
            .and_then(Self::from_bare)
            .ok_or_else(|| NameError::Url(url.to_owned()))
    }
}

/// A document in a space: `name`, `space/name`, `automerge:…` or `space/automerge:…`.
///
/// Two references are equal when space and id are, whether or not both know the name.
#[derive(Debug, Clone)]
pub struct DocRef {
    space: Space,
    id: DocId,
    name: Option<Arc<str>>,
}

impl DocRef {
    /// The document of this name, whose id is the same on every device.
    pub fn named(space: Space, name: &str) -> Result<Self, NameError> {
        check_name(name)?;
        if name.starts_with(URL_PREFIX) {
            return Ok(Self::new(space, name.parse()?));
        }
        let namespace = Uuid::new_v5(&NAMESPACE, space.as_str().as_bytes());
        let id = DocId(Uuid::new_v5(&namespace, name.as_bytes()).into_bytes());
        let name = Some(name.into());
        Ok(Self { space, id, name })
    }

    /// The document with this id.
    pub fn new(space: Space, id: DocId) -> Self {
        let name = None;
        Self { space, id, name }
    }

    /// Adds a name that came from elsewhere, if the id really derives from it.
    #[must_use]
    pub fn with_claimed_name(self, name: Option<&str>) -> Self {
        name.and_then(|name| Self::named(self.space.clone(), name).ok())
            .filter(|named| named.id == self.id)
            .unwrap_or(self)
    }

    /// The space that holds the document.
    pub fn space(&self) -> &Space {
        &self.space
    }

    /// The document's id.
    pub fn id(&self) -> DocId {
        self.id
    }

    /// The document's name, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl PartialEq for DocRef {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.space == other.space
    }
}

impl Eq for DocRef {}

impl std::hash::Hash for DocRef {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.space, self.id).hash(state);
    }
}

impl FromStr for DocRef {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        match text.split_once('/') {
            Some((space, name)) => Self::named(space.parse()?, name),
            None => Self::named(Space::default(), text),
        }
    }
}

impl fmt::Display for DocRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.space.as_str() != Space::DEFAULT {
            write!(f, "{}/", self.space)?;
        }
        match &self.name {
            Some(name) => f.write_str(name),
            None => self.id.fmt(f),
        }
    }
}

impl Serialize for DocRef {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for DocRef {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        (String::deserialize(deserializer)?.parse()).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_written_as_automerge_repo_writes_them() {
        let id = DocId(std::array::from_fn(|i| i as u8));
        assert_eq!(id.to_string(), "automerge:1Bhh3pU9gLXZiNDL6PEa1Gs9fh");
        assert_eq!(id.to_string().parse(), Ok(id));
    }

    #[test]
    fn a_name_means_one_document_per_space() {
        let parse = |text: &str| text.parse::<DocRef>().unwrap();
        assert_eq!(parse("notes"), parse("default/notes"));
        assert_eq!(parse("notes"), parse(&parse("notes").id().to_string()));
        assert_ne!(parse("notes").id(), parse("work/notes").id());
        assert_eq!(parse("work/notes").to_string(), "work/notes");
    }

    #[test]
    fn bad_names_are_refused() {
        let long = "x".repeat(256);
        for name in ["", "/a", "a/", "a/b/c", "a\nb", "automerge:0", &long] {
            assert!(name.parse::<DocRef>().is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_claimed_name_must_match_the_id() {
        let id = "notes".parse::<DocRef>().unwrap().id();
        let claim = |name| DocRef::new(Space::default(), id).with_claimed_name(Some(name));
        assert_eq!(claim("notes").name(), Some("notes"));
        assert_eq!(claim("other").name(), None);
    }
}
