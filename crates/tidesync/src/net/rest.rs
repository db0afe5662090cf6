//! The executor for REST back ends that honour `Idempotency-Key`.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{TryFutureExt, future::BoxFuture};
use reqwest::{
    Client, Method, Response, StatusCode, Url,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect,
};
use tidesync_sync::operations::{Failure, Kind, Payload, Request};
use tokio::sync::OnceCell;

use super::{
    Ending,
    credentials::{CLEARTEXT, Credentials, exposes_token},
    executor::{Executor, KEY_WINDOW},
    tls::{Trust, distrust},
};
use crate::{Dial, Error, Result};

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Less than an operation's own limit, at which it would count as sent and unanswered.
const HEADERS_TIME: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: usize = 16 << 20;

/// How much of an error's body goes into its reason.
const EXCUSE_BYTES_MAX: usize = 200;

type Headers = dyn Fn() -> BoxFuture<'static, Result<Vec<(String, String)>, String>> + Send + Sync;

/// Sends operations to a REST back end, with their keys in an `Idempotency-Key` header.
///
/// A create is `POST base/endpoint`, and an update or delete is `PATCH` or `DELETE`
/// `base/endpoint/object`. Connecting to an `http://` or `https://` URL uses one with no headers.
///
/// ```
/// # async fn example(replica: tidesync::Replica) -> tidesync::Result<()> {
/// # async fn fresh_token() -> std::io::Result<String> { Ok(String::new()) }
/// let api = tidesync::Http::new("https://example.com/v1")?.headers(|| async {
///     std::io::Result::Ok([("Authorization", format!("Bearer {}", fresh_token().await?))])
/// });
/// replica.connect(tidesync::Dial::from(api).name("api"))?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Http {
    base: Url,
    /// Made for the first request, since reading the system's certificates blocks.
    client: Arc<OnceCell<Client>>,
    headers: Option<Arc<Headers>>,
    key_window: Duration,
    quotes_keys: bool,
    ends_in_slash: bool,
    allows_cleartext: bool,
    trust: Trust,
}

impl Http {
    /// The back end under a base URL.
    pub fn new(base: &str) -> Result<Self> {
        let base = Url::parse(base.trim()).ok();
        let base = base.filter(|url| matches!(url.scheme(), "http" | "https"));
        let bad_url = || Error::Address("a back end's URL looks like https://host/path".into());
        Ok(Self {
            base: base.ok_or_else(bad_url)?,
            client: Arc::default(),
            headers: None,
            key_window: KEY_WINDOW,
            quotes_keys: false,
            ends_in_slash: false,
            allows_cleartext: false,
            trust: Trust::default(),
        })
    }

    /// Asks for headers such as a token just before each request. They are never stored. If that
    /// fails or takes 10 s, or the server answers 401, status says that signing in is needed.
    #[must_use]
    pub fn headers<F, H, N, V, E>(mut self, ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<H, E>> + Send + 'static,
        H: IntoIterator<Item = (N, V)>,
        N: Into<String>,
        V: Into<String>,
        E: fmt::Display,
    {
        self.headers = Some(Arc::new(move || {
            let asked = ask();
            Box::pin(async move {
                let headers = asked.await.map_err(|error| error.to_string())?.into_iter();
                Ok(headers
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect())
            })
        }));
        self
    }

    /// Says how long the server surely remembers a key. Default: 23 hours.
    #[must_use]
    pub fn key_window(mut self, window: Duration) -> Self {
        self.key_window = window;
        self
    }

    /// Puts keys in quotes, as the IETF draft has them. Stripe and most servers take them bare.
    #[must_use]
    pub fn quoted_keys(mut self) -> Self {
        self.quotes_keys = true;
        self
    }

    /// Ends every path in `/`, as Django's routes expect.
    #[must_use]
    pub fn trailing_slash(mut self) -> Self {
        self.ends_in_slash = true;
        self
    }

    /// Lets [headers](Self::headers) cross a network without TLS. Otherwise they do only on loopback.
    #[must_use]
    pub fn allow_cleartext_token(mut self) -> Self {
        self.allows_cleartext = true;
        self
    }

    /// Trusts only these certificates, as PEM, in place of the system's roots.
    pub fn trust(mut self, pem: &[u8]) -> Result<Self> {
        self.trust = Trust::only(pem)?;
        Ok(self)
    }

    pub(super) fn with(mut self, credentials: Credentials) -> Self {
        (self.trust, self.allows_cleartext) = (credentials.trust, credentials.allows_cleartext);
        let Some(ask) = credentials.token else {
            return self;
        };
        let bearer = |token: String| [("Authorization", format!("Bearer {}", token.trim()))];
        self.headers(move || ask().map_ok(bearer))
    }

    fn is_secure(&self) -> bool {
        self.base.scheme() == "https"
    }

    fn host(&self) -> &str {
        self.base.host_str().unwrap_or_default()
    }

    fn unreachable(&self, ending: Ending) -> Failure {
        let port = self.base.port_or_known_default().unwrap_or(0);
        Failure::unreachable(ending.at(self.host(), port).reason)
    }

    fn url(&self, request: &Request) -> Url {
        let mut url = self.base.clone();
        let (path, query) = (request.endpoint.split_once('?')).unwrap_or((&request.endpoint, ""));
        url.set_path(&format!(
            "{}/{path}",
            self.base.path().trim_end_matches('/')
        ));
        if let Some(object) = request
            .object
            .as_ref()
            .filter(|_| request.kind != Kind::Create)
            && let Ok(mut segments) = url.path_segments_mut()
        {
            segments.pop_if_empty().push(object);
        }
        if self.ends_in_slash
            && let Ok(mut segments) = url.path_segments_mut()
        {
            segments.pop_if_empty().push("");
        }
        if !query.is_empty() {
            let both = self.base.query().map(|first| format!("{first}&{query}"));
            url.set_query(Some(both.as_deref().unwrap_or(query)));
        }
        url
    }

    async fn asked_headers(&self) -> Result<HeaderMap, Failure> {
        let query = self.base.query().unwrap_or_default();
        if !(self.is_secure() || self.allows_cleartext)
            && exposes_token(self.host(), query, self.headers.is_some())
        {
            return Err(Failure::sign_in(CLEARTEXT));
        }
        let mut headers = HeaderMap::new();
        let Some(ask) = &self.headers else {
            return Ok(headers);
        };
        let asked = tokio::time::timeout(HEADERS_TIME, ask()).await;
        let asked = asked.unwrap_or_else(|_| Err("the app gave no token in time".into()));
        for (name, value) in asked.map_err(Failure::sign_in)? {
            let bad = || Failure::sign_in(format_args!("the header {name:?} is not valid"));
            let mut value = HeaderValue::try_from(value).map_err(|_| bad())?;
            value.set_sensitive(true);
            headers.append(HeaderName::try_from(&name).map_err(|_| bad())?, value);
        }
        Ok(headers)
    }

    async fn client(&self) -> Result<&Client, Failure> {
        let built = self.client.get_or_try_init(async || {
            let trust = if self.is_secure() {
                &self.trust
            } else {
                &Trust::no_one()
            };
            let tls = trust
                .config()
                .await
                .map_err(|ending| self.unreachable(ending))?;
            // A redirect would take the headers elsewhere, or turn the request into a GET.
            let mut builder = Client::builder().redirect(redirect::Policy::none());
            if super::is_loopback(self.host()) {
                builder = builder.no_proxy();
            }
            let builder = builder
                .tls_backend_preconfigured((*tls).clone())
                .connect_timeout(CONNECT_TIME);
            builder
                .build()
                .map_err(|error| Failure::unreachable(cause(error)))
        });
        built.await
    }
}

impl Executor for Http {
    async fn execute(&self, request: Request) -> Result<Option<Payload>, Failure> {
        let method = match request.kind {
            Kind::Create => Method::POST,
            Kind::Update => Method::PATCH,
            Kind::Delete => Method::DELETE,
        };
        let key = match self.quotes_keys {
            true => format!("\"{}\"", request.key),
            false => request.key.to_string(),
        };
        let mut builder = self.client().await?.request(method, self.url(&request));
        if request.payload.is_json() {
            builder = builder.header(CONTENT_TYPE, "application/json");
        } else if !request.payload.bytes().is_empty() {
            builder = builder.header(CONTENT_TYPE, "application/octet-stream");
        }
        let builder = builder
            // Some servers demand it of a request with no body too.
            .header(CONTENT_LENGTH, request.payload.bytes().len())
            .header("Idempotency-Key", key)
            .headers(self.asked_headers().await?);
        match builder.body(request.payload.bytes().clone()).send().await {
            Ok(response) => conclude(response, self.base.query().is_some()).await,
            Err(error) if error.is_connect() => {
                let ending = distrust(&error).unwrap_or_else(|| cause(error).into());
                Err(self.unreachable(ending))
            }
            Err(error) => Err(no_answer(error)),
        }
    }

    fn key_window(&self) -> Duration {
        self.key_window
    }
}

async fn conclude(mut response: Response, url_is_secret: bool) -> Result<Option<Payload>, Failure> {
    let status = response.status();
    if status.is_success() {
        let is_json = header(&response, CONTENT_TYPE).is_some_and(|media| media.contains("json"));
        let body = read(&mut response, REPLY_BYTES_MAX)
            .await
            .map_err(no_answer)?;
        let payload = if is_json {
            Payload::from_json_text
        } else {
            Payload::from_bytes
        };
        return Ok((body.len() <= REPLY_BYTES_MAX).then(|| payload(body)));
    }
    let mut reason = format!("the server answered {status}");
    // These may quote the token, and any error may quote the URL.
    if !url_is_secret && !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        let mut excuse = read(&mut response, EXCUSE_BYTES_MAX)
            .await
            .unwrap_or_default();
        excuse.truncate(EXCUSE_BYTES_MAX);
        if !excuse.is_empty() {
            reason = format!("{reason}: {}", String::from_utf8_lossy(&excuse).trim());
        }
    }
    let failure = match status.as_u16() {
        401 | 407 | 511 => Failure::sign_in(reason),
        429 | 503 => Failure::busy(reason),
        501 | 505 => Failure::refuse(reason),
        // 409 is how a server says that the key's first request is still running.
        408 | 409 | 425 | 500.. => Failure::retry(reason),
        _ => Failure::refuse(reason),
    };
    Err(match header(&response, RETRY_AFTER).and_then(retry_after) {
        Some(wait) => failure.after(wait),
        None => failure,
    })
}

/// The body, or as much of it as first passes a limit.
async fn read(response: &mut Response, bytes_max: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= bytes_max
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn retry_after(value: &str) -> Option<Duration> {
    let until_date = || {
        httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    value
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(until_date)
}

fn no_answer(error: reqwest::Error) -> Failure {
    Failure::retry(format_args!("the answer was lost: {}", cause(error)))
}

/// The innermost cause. The outer ones quote the URL, which may hold a token.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

impl From<Http> for Dial {
    fn from(http: Http) -> Self {
        Self::executor(http)
    }
}

/// The URL may hold a token, so it is never shown.
impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}
