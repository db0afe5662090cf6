//! Who a peer is, and what it may do.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tidesync_doc::{DocId, DocRef, Space};
use tidesync_queue::{Result, Store, StoreError, TokenHash};

/// What may be done with something. Writing includes reading, and deleting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// It may be listed and pulled, and its presence joined.
    Read,
    /// It may also be changed.
    Write,
}

/// What a right is to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// Every space that is served.
    Everything,
    /// Every document of a space.
    Space(Space),
    /// One document, whether or not it exists yet.
    Document(DocRef),
}

impl From<Space> for Scope {
    fn from(space: Space) -> Self {
        Self::Space(space)
    }
}

impl From<DocRef> for Scope {
    fn from(doc: DocRef) -> Self {
        Self::Document(doc)
    }
}

/// `*/*`, `space/*` or `space/document`.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => f.write_str("*/*"),
            Self::Space(space) => write!(f, "{space}/*"),
            Self::Document(doc) => match doc.name() {
                Some(name) => write!(f, "{}/{name}", doc.space()),
                None => write!(f, "{}/{}", doc.space(), doc.id()),
            },
        }
    }
}

/// Who has signed in, and what they may do. Whoever may write anything may send operations.
///
/// Rights belong to a connection, and not to a change's author: a writer vouches for all that it
/// forwards.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights {
    subject: String,
    everything: Option<Level>,
    spaces: BTreeMap<Space, Level>,
    documents: HashMap<DocRef, Level>,
    /// As time since the Unix epoch.
    pub(crate) expires: Option<Duration>,
    /// The built-in token that grants these.
    #[serde(skip)]
    pub(crate) token: Option<TokenHash>,
}

impl Rights {
    /// Someone who may do nothing yet. The subject names a user, and must stay the same when the
    /// token changes: idempotency keys are kept apart by it, and a device's queue is tied to it.
    pub fn of(subject: impl Into<String>) -> Self {
        Self {
            subject: subject.into(),
            everything: None,
            spaces: BTreeMap::new(),
            documents: HashMap::default(),
            expires: None,
            token: None,
        }
    }

    /// Adds a right. Where several apply, the highest counts.
    #[must_use]
    pub fn grant(mut self, level: Level, scope: impl Into<Scope>) -> Self {
        let held = match scope.into() {
            Scope::Everything => self.everything.get_or_insert(level),
            Scope::Space(space) => self.spaces.entry(space).or_insert(level),
            Scope::Document(doc) => self.documents.entry(doc).or_insert(level),
        };
        *held = level.max(*held);
        self
    }

    /// Ends the rights at a time, also on connections that are open.
    #[must_use]
    pub fn until(mut self, time: SystemTime) -> Self {
        self.expires = Some(
            time.duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default(),
        );
        self
    }

    /// Who it is.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// When the rights end.
    pub fn expires(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(self.expires?)
    }

    /// Every right that was granted, widest first.
    pub fn grants(&self) -> Vec<(Level, Scope)> {
        let mut documents = Vec::from_iter(self.documents.clone());
        documents.sort_by_cached_key(|(doc, _)| doc.to_string());
        (self
            .everything
            .map(|level| (level, Scope::Everything))
            .into_iter())
        .chain(
            self.spaces
                .iter()
                .map(|(space, level)| (*level, space.clone().into())),
        )
        .chain(
            documents
                .into_iter()
                .map(|(doc, level)| (level, doc.into())),
        )
        .collect()
    }

    /// Whether all of something may be read, or written.
    pub fn allow(&self, level: Level, scope: impl Into<Scope>) -> bool {
        let of_space = |space| self.spaces.get(space).copied();
        let held = match &scope.into() {
            Scope::Everything => None,
            Scope::Space(space) => of_space(space),
            Scope::Document(doc) => of_space(doc.space()).max(self.documents.get(doc).copied()),
        };
        held.max(self.everything) >= Some(level)
    }

    /// The hash under which a built-in token is kept. Tokens are random, so it needs no salt.
    pub fn hash_of(token: &str) -> TokenHash {
        Sha256::digest(token).into()
    }

    /// What a store's own token grants, if it is one.
    pub fn of_token(store: &Store, hash: TokenHash) -> Result<Option<Self>> {
        let json = store.grants(&[hash])?.pop().flatten();
        json.map(|json| Self::of_stored(hash, &json)).transpose()
    }

    pub(crate) fn of_stored(hash: TokenHash, json: &str) -> Result<Self> {
        let rights: Self = serde_json::from_str(json).map_err(|_| StoreError::Damaged)?;
        Ok(Self {
            token: Some(hash),
            ..rights
        })
    }
}

/// What a session lets its peer do. The default is that of a listener with no authentication,
/// and of a remote: anything.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Access(pub Option<Arc<Rights>>);

impl Access {
    /// Whether the peer may read, or write, all of something.
    pub fn allows(&self, level: Level, scope: impl Into<Scope>) -> bool {
        (self.0.as_ref()).is_none_or(|rights| rights.allow(level, scope))
    }

    /// Whether the peer may read anything in a space.
    pub fn reaches(&self, space: &Space) -> bool {
        self.readable_in(space).is_none_or(|docs| !docs.is_empty())
    }

    /// Who has signed in. Without authentication, all peers are one.
    pub(crate) fn subject(&self) -> &str {
        self.0.as_ref().map_or("", |rights| &rights.subject)
    }

    pub(crate) fn writes_anything(&self) -> bool {
        self.0.as_ref().is_none_or(|rights| {
            let mut levels = (rights.everything.iter().chain(rights.spaces.values()))
                .chain(rights.documents.values());
            levels.any(|level| *level == Level::Write)
        })
    }

    /// The documents of a space that may be read, unless that is all of them.
    pub(crate) fn readable_in(&self, space: &Space) -> Option<HashSet<DocId>> {
        let rights = self
            .0
            .as_ref()
            .filter(|rights| !rights.allow(Level::Read, space.clone()))?;
        let in_space = rights.documents.keys().filter(|doc| doc.space() == space);
        Some(in_space.map(DocRef::id).collect())
    }
}

/// Stands for the documents that may be read. A cursor holds for only one such view.
pub(crate) fn view_of(readable: Option<&HashSet<DocId>>) -> u64 {
    let hash = |id: &DocId| {
        Sha256::digest(id.0)
            .first_chunk()
            .copied()
            .map_or(0, u64::from_le_bytes)
    };
    readable.map_or(0, |ids| ids.iter().map(hash).fold(1, u64::wrapping_add))
}
