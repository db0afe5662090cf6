//! Finding out who is at a listener's door.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use hyper::{Request, header::AUTHORIZATION};
use percent_encoding::percent_decode_str;
use tidesync_sync::{Access, RIGHTS_CHANGED, Rights, wire::printable};
use tokio::time::{sleep, timeout};

use super::Context;

/// How often an app's check is asked again about an open connection, on average.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Why an app's check lets no one in. The reason is told to the peer, so it must not quote a token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// The token is no good. The peer's status says that signing in is needed.
    #[error("{0}")]
    SignIn(String),
    /// The check cannot be made now. The peer tries again, and open connections stay.
    #[error("{0}")]
    Unavailable(String),
}

pub(super) type Check = dyn Fn(String) -> BoxFuture<'static, Result<Rights, Denial>> + Send + Sync;

/// Who may connect.
#[derive(Clone, Default)]
pub(super) enum Auth {
    /// Anyone on this machine.
    #[default]
    Loopback,
    Anyone,
    Tokens,
    Check(Arc<Check>),
}

/// The token of a request: in its `Authorization` header or, since browsers set none, in its URL.
pub(super) fn token_of<B>(request: &Request<B>) -> Option<String> {
    let header = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let bearer = header
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let in_url = || {
        let token = request
            .uri()
            .query()?
            .split('&')
            .find_map(|pair| pair.strip_prefix("token="))?;
        Some(percent_decode_str(token).decode_utf8_lossy().into_owned())
    };
    bearer
        .map(|(_, token)| token.trim().to_owned())
        .or_else(in_url)
}

impl Auth {
    pub(super) async fn admit(
        &self,
        context: &Context,
        token: Option<&str>,
    ) -> Result<Access, Denial> {
        let sign_in = |reason: &str| Denial::SignIn(reason.into());
        let rights = match (self, token) {
            (Self::Loopback | Self::Anyone, _) => return Ok(Access::default()),
            (_, None | Some("")) => return Err(sign_in("a token is needed")),
            (Self::Tokens, Some(token)) => {
                let hash = Rights::hash_of(token);
                let found = context.engine.ask(true, move |engine| {
                    Ok(Some(Rights::of_token(engine.node.store(), hash)?))
                });
                let found = found
                    .await
                    .map_err(|error| Denial::Unavailable(error.to_string()))?;
                found.ok_or_else(|| sign_in("the token is wrong, or has been revoked"))?
            }
            (Self::Check(check), Some(token)) => {
                let checked =
                    timeout(context.config.handshake_timeout, check(token.to_owned())).await;
                checked
                    .map_err(|_| Denial::Unavailable("checking the token took too long".into()))??
            }
        };
        match rights.expires() {
            Some(end) if end <= SystemTime::now() => Err(sign_in("the token has expired")),
            _ => Ok(Access(Some(Arc::new(rights)))),
        }
    }

    /// Ends, with the reason, once an app's check no longer grants what it did. The store's
    /// thread sees to its own tokens, and to expiry.
    pub(super) async fn lapse(
        &self,
        context: &Context,
        token: Option<&str>,
        granted: &Access,
        mut check_now: bool,
    ) -> String {
        let Self::Check(_) = self else {
            return std::future::pending().await;
        };
        let grants = |access: &Access| {
            access
                .0
                .as_ref()
                .map(|r| (r.subject().to_owned(), r.grants()))
        };
        loop {
            if !std::mem::take(&mut check_now) {
                sleep(RECHECK_INTERVAL.mul_f64(0.5 + fastrand::f64())).await;
            }
            match Box::pin(self.admit(context, token)).await {
                Ok(access) if grants(&access) != grants(granted) => {
                    return RIGHTS_CHANGED.into();
                }
                Err(Denial::SignIn(reason)) => return printable(&reason),
                Ok(_) | Err(Denial::Unavailable(_)) => {}
            }
        }
    }
}
