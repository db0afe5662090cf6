//! Tokens and certificates, and the rule that keeps a token off a network without TLS.

use std::sync::Arc;

use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;

pub(super) const CLEARTEXT: &str = "the token would cross the network in clear text: use TLS, or say so with the allow-cleartext-token option";

type TokenSource = Arc<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

/// How the two ends of a URL prove themselves to each other.
#[derive(Clone, Default)]
pub(super) struct Credentials {
    pub(super) token: Option<TokenSource>,
    pub(super) allows_cleartext: bool,
    #[cfg(feature = "tls")]
    pub(super) trust: super::tls::Trust,
}

impl Credentials {
    pub(super) fn is_given(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.trust.roots.is_some() {
            return true;
        }
        self.token.is_some()
    }
}

/// Whether a request without TLS would put a token on a network, in a header or in its query.
///
/// A back end has its own name for the parameter, such as `access_token` or `authToken`.
pub(super) fn exposes_token(host: &str, query: &str, is_in_header: bool) -> bool {
    let query = percent_decode_str(query).decode_utf8_lossy();
    (is_in_header || query.to_ascii_lowercase().contains("token=")) && !super::is_loopback(host)
}
