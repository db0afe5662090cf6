//! What a remote is: where it is, what it is called, and what is synced with it.

use std::fmt;

use tidesync_doc::Space;
use tidesync_sync::DEFAULT_REMOTE;
use tokio_tungstenite::tungstenite::http::Uri;

use super::executor::{AnyExecutor, Executor};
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
        let (name, spaces) = (DEFAULT_REMOTE.into(), None);
        Self { way, name, spaces }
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

    /// Says what [`Replica::connect`](crate::Replica::connect) would find wrong with this, or else
    /// which spaces it would sync.
    pub fn validate(&self) -> Result<Vec<Space>> {
        self.clone().check().map(|target| target.spaces)
    }

    pub(crate) fn check(self) -> Result<Target> {
        let Self { way, name, spaces } = self;
        let way = way?;
        // A remote's name follows the rules of a space's.
        name.parse::<Space>()?;
        let spaces = match (&way, spaces) {
            (Way::Socket(_), Some(spaces)) => super::parse_spaces(&spaces)?,
            (Way::Socket(_), None) => vec![Space::default()],
            (Way::Executor(_), None) => Vec::new(),
            (Way::Executor(_), Some(_)) => {
                let cause = "this remote takes only operations: documents need a ws:// URL";
                return Err(Error::Address(cause.into()));
            }
        };
        Ok(Target { way, name, spaces })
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
}

#[derive(Clone)]
pub(super) enum Way {
    Socket(Endpoint),
    Executor(AnyExecutor),
}

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) url: String,
    pub(super) address: String,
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

impl Endpoint {
    fn parse(text: &str) -> Option<Self> {
        let url: Uri = text.parse().ok()?;
        let host = url.host().filter(|host| !host.is_empty())?;
        // `Uri` reads a port that is no 16-bit number as no port at all.
        let has_no_port = url.authority()?.as_str().ends_with(host);
        let address = format!("{host}:{}", url.port_u16().or(has_no_port.then_some(80))?);
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let url = format!("ws://{address}/{}", path.trim_start_matches('/'));
        Some(Self { url, address })
    }
}

/// A URL may hold a token, so it is never shown.
impl fmt::Debug for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
