//! What a remote is: where it is, what it is called, and what is synced with it.

use std::{collections::BTreeMap, fmt};

use tidesync_doc::{DocId, DocRef, Space};
use tidesync_sync::DEFAULT_REMOTE;

use super::{
    endpoint::Endpoint,
    executor::{AnyExecutor, Executor},
};
use crate::{Error, Result};

/// A remote: where it is, what it is called, and which spaces are synced with it.
///
/// ```
/// let dial = tidesync::Dial::new("ws://localhost:7878").name("office").spaces(["work"]);
/// ```
#[derive(Clone)]
pub struct Dial {
    way: Result<Way>,
    name: String,
    spaces: Option<Vec<String>>,
    on_demand: Vec<String>,
    documents: Vec<String>,
}

impl Dial {
    /// The remote `origin` at a `ws://` URL, with the space `default`. With the feature `http`, an
    /// `http://` or `https://` URL is a REST back end, which takes only operations.
    pub fn new(url: impl Into<String>) -> Self {
        Self::by(Way::to(url.into().trim()))
    }

    /// The remote `origin`, which takes only operations and runs them with an executor.
    pub fn executor(executor: impl Executor) -> Self {
        Self::by(Ok(Way::Executor(AnyExecutor::new(executor))))
    }

    fn by(way: Result<Way>) -> Self {
        Self {
            way,
            name: DEFAULT_REMOTE.into(),
            spaces: None,
            on_demand: Vec::new(),
            documents: Vec::new(),
        }
    }

    /// Gives the remote another name. Progress is kept for each name.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Syncs these spaces in place of `default`. Nothing of any other space is sent.
    #[must_use]
    pub fn spaces(mut self, spaces: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.spaces = Some(spaces.into_iter().map(|space| space.to_string()).collect());
        self
    }

    /// Syncs these spaces in place of `default`, but pulls only the documents that this replica
    /// holds. [Finding](crate::Replica::find) or opening one adds it, and
    /// [forgetting](crate::Replica::forget) one drops it.
    #[must_use]
    pub fn on_demand(mut self, spaces: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.on_demand
            .extend(spaces.into_iter().map(|space| space.to_string()));
        self
    }

    /// Fetches these documents, now or once they exist, and syncs their spaces
    /// [on demand](Self::on_demand).
    #[must_use]
    pub fn documents(mut self, documents: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.documents
            .extend(documents.into_iter().map(|doc| doc.to_string()));
        self
    }

    /// Says what [`Replica::connect`](crate::Replica::connect) would find wrong with this, or else
    /// which spaces it would sync.
    pub fn validate(&self) -> Result<Vec<Space>> {
        self.clone().check().map(|target| target.spaces)
    }

    pub(crate) fn check(self) -> Result<Target> {
        let (way, name) = (self.way?, self.name);
        // A remote's name follows the rules of a space's.
        name.parse::<Space>()?;
        let mut chosen = BTreeMap::<Space, Vec<_>>::new();
        for space in self.on_demand {
            chosen.entry(space.parse()?).or_default();
        }
        for doc in self.documents {
            let doc: DocRef = doc.parse()?;
            chosen
                .entry(doc.space().clone())
                .or_default()
                .push(doc.id());
        }
        let spaces = match (&way, self.spaces, chosen.is_empty()) {
            (Way::Socket(_), None, true) => vec![Space::default()],
            (Way::Socket(_), whole, _) => {
                let mut names = whole.unwrap_or_default();
                chosen.retain(|space, _| !names.iter().any(|name| name == space.as_str()));
                names.extend(chosen.keys().map(Space::to_string));
                super::parse_spaces(&names)?
            }
            (Way::Executor(_), None, true) => Vec::new(),
            (Way::Executor(_), ..) => {
                let cause = "this remote takes only operations: documents need a ws:// URL";
                return Err(Error::Address(cause.into()));
            }
        };
        Ok(Target {
            way,
            name,
            spaces,
            chosen,
        })
    }
}

impl<T: AsRef<str>> From<T> for Dial {
    fn from(url: T) -> Self {
        Self::new(url.as_ref())
    }
}

impl fmt::Debug for Dial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Dial");
        fields
            .field("name", &self.name)
            .field("spaces", &self.spaces);
        fields.finish_non_exhaustive()
    }
}

/// A [`Dial`] that has been checked.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(super) way: Way,
    pub(crate) name: String,
    pub(super) spaces: Vec<Space>,
    pub(super) chosen: BTreeMap<Space, Vec<DocId>>,
}

#[derive(Clone)]
pub(super) enum Way {
    Socket(Endpoint),
    Executor(AnyExecutor),
}

impl Way {
    fn to(text: &str) -> Result<Self> {
        let refuse = |cause: &str| Err(Error::Address(cause.into()));
        let scheme = text
            .split_once("://")
            .map(|(scheme, _)| scheme.to_ascii_lowercase());
        match (scheme.as_deref(), Endpoint::parse(text)) {
            (Some("ws"), Some(endpoint)) => Ok(Self::Socket(endpoint)),
            (Some("wss"), _) => refuse("TLS is not supported: use a ws:// URL"),
            #[cfg(feature = "http")]
            (Some("http" | "https"), _) => {
                Ok(Self::Executor(AnyExecutor::new(super::Http::new(text)?)))
            }
            #[cfg(not(feature = "http"))]
            (Some("http" | "https"), _) => refuse("a REST back end needs the cargo feature `http`"),
            _ => refuse("a remote's URL looks like ws://host:port"),
        }
    }
}

/// A URL may hold a token, so it is never shown.
impl fmt::Debug for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
