//! What a remote is: where it is, what it is called, and what is synced with it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use tidesync_doc::{DocId, DocRef, Space};
use tidesync_sync::DEFAULT_REMOTE;

use super::{
    credentials::{CLEARTEXT, Credentials},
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
    place: Place,
    credentials: Credentials,
    identity: Identity,
    name: String,
    spaces: Option<Vec<String>>,
    on_demand: Vec<String>,
    documents: Vec<String>,
}

#[derive(Clone)]
enum Place {
    Url(String),
    Executor(AnyExecutor),
}

/// Whose work goes to a remote.
#[derive(Debug, Clone, Default)]
pub(super) struct Identity {
    /// Without one, it is whoever the remote says has signed in.
    pub(super) name: Option<String>,
    pub(super) adopts_queue: bool,
}

impl Dial {
    /// The remote `origin` at a `ws://` URL, with the space `default`. `wss://` needs the feature
    /// `tls`. With the feature `http`, an `http://` or `https://` URL is a REST back end, which takes
    /// only operations.
    pub fn new(url: impl Into<String>) -> Self {
        Self::by(Place::Url(url.into()))
    }

    /// The remote `origin`, which takes only operations and runs them with an executor.
    pub fn executor(executor: impl Executor) -> Self {
        Self::by(Place::Executor(AnyExecutor::new(executor)))
    }

    fn by(place: Place) -> Self {
        Self {
            place,
            credentials: Credentials::default(),
            identity: Identity::default(),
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

    /// Signs in with a token, which goes in an `Authorization` header and is never stored.
    #[must_use]
    pub fn token(self, token: impl Into<String>) -> Self {
        let token = token.into();
        self.token_from(move || std::future::ready(Ok::<_, String>(token.clone())))
    }

    /// Asks for a token at each connection, and over HTTP at each request. While that fails, or the
    /// remote turns the token down, status says that signing in is needed and no attempt is used.
    #[must_use]
    pub fn token_from<F, E>(mut self, ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.credentials.token = Some(Arc::new(move || {
            let asked = ask();
            Box::pin(async { asked.await.map_err(|error| error.to_string()) })
        }));
        self
    }

    /// Lets a token cross a network without TLS. Otherwise it does only on loopback.
    #[must_use]
    pub fn allow_cleartext_token(mut self) -> Self {
        self.credentials.allows_cleartext = true;
        self
    }

    /// Trusts only these certificates, as PEM, in place of the system's roots.
    #[cfg(feature = "tls")]
    pub fn trust(mut self, pem: &[u8]) -> Result<Self> {
        self.credentials.trust = super::tls::Trust::only(pem)?;
        Ok(self)
    }

    /// Says who is signed in. Work that was queued under one identity is not sent under another.
    /// A tidesync listener names the token's subject by itself, but only once it is reached.
    #[must_use]
    pub fn identity(mut self, name: impl Into<String>) -> Self {
        self.identity.name = Some(name.into());
        self
    }

    /// Sends under this identity whatever is queued, also the work of an earlier one.
    #[must_use]
    pub fn adopt_queue(mut self) -> Self {
        self.identity.adopts_queue = true;
        self
    }

    /// Says what [`Replica::connect`](crate::Replica::connect) would find wrong with this, or else
    /// which spaces it would sync.
    pub fn validate(&self) -> Result<Vec<Space>> {
        self.clone().check().map(|target| target.spaces)
    }

    pub(crate) fn check(self) -> Result<Target> {
        let way = match self.place {
            Place::Url(url) => Way::to(url.trim(), self.credentials)?,
            Place::Executor(_) if self.credentials.is_given() => {
                return Err(Error::Address(
                    "an executor sees to its own tokens and certificates".into(),
                ));
            }
            Place::Executor(executor) => Way::Executor(executor),
        };
        let name = self.name;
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
            identity: self.identity,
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
    pub(super) identity: Identity,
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
    fn to(text: &str, credentials: Credentials) -> Result<Self> {
        let refuse = |cause: &str| Err(Error::Address(cause.into()));
        let scheme = text
            .split_once("://")
            .map(|(scheme, _)| scheme.to_ascii_lowercase());
        let is_secure = matches!(scheme.as_deref(), Some("wss" | "https"));
        match (
            scheme.as_deref(),
            Endpoint::parse(text, is_secure, credentials),
        ) {
            (Some("ws" | "http"), Some(endpoint)) if endpoint.exposes_token() => refuse(CLEARTEXT),
            (Some("wss"), _) if cfg!(not(feature = "tls")) => {
                refuse("wss:// needs the cargo feature `tls`")
            }
            (Some("ws" | "wss"), Some(endpoint)) => Ok(Self::Socket(endpoint)),
            #[cfg(feature = "http")]
            (Some("http" | "https"), Some(endpoint)) => {
                let http = super::Http::new(text)?.with(endpoint.credentials);
                Ok(Self::Executor(AnyExecutor::new(http)))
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
