//! What every command that dials shares: its options, and its ways of waiting for the remote.

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, future::ready};
use tidesync::{Dial, Doc, DocRef, Error, Replica, Space, Status};

use crate::{exit::NEEDS_ATTENTION, terminal};

/// How long a command waits to hear whether a remote has a document that is not here.
const FIND_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Remote")]
pub(crate) struct Options {
    /// The remote's name; progress is kept for each, whatever its URL
    #[arg(long, default_value = "origin", value_name = "NAME")]
    pub(crate) remote_name: String,
    /// Sign in with this token; other users of the machine can read a flag, but not the variable
    #[arg(long, env = "TIDESYNC_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, env = "TIDESYNC_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Send the token without TLS, even beyond loopback
    #[arg(long)]
    allow_cleartext_token: bool,
    /// Send what is queued, even if it was made under another subject's token
    #[arg(long)]
    adopt_queue: bool,
}

impl Options {
    /// It is checked here, so that a mistake creates no store.
    pub(crate) fn dial(&self, url: &str, spaces: &[Space]) -> Result<Dial> {
        let mut dial = Dial::new(url).name(&self.remote_name);
        if !spaces.is_empty() {
            dial = dial.spaces(spaces);
        }
        if let Some(token) = self.token.as_ref().filter(|token| !token.is_empty()) {
            dial = dial.token(token.trim_start_matches('\u{feff}'));
        }
        if let Some(path) = &self.ca {
            dial = dial
                .trust(&read(path)?)
                .with_context(|| format!("cannot use {path:?}"))?;
        }
        if self.allow_cleartext_token {
            dial = dial.allow_cleartext_token();
        }
        if self.adopt_queue {
            dial = dial.adopt_queue();
        }
        dial.validate()?;
        Ok(dial)
    }
}

/// A command cannot get another token, so it ends once this holds.
pub(crate) fn needs_sign_in(status: &Status) -> bool {
    status.remotes.iter().any(|remote| remote.needs_sign_in)
}

/// The document, if it is here or a remote sends it promptly.
pub(crate) async fn find_briefly(replica: &Replica, doc: &DocRef) -> Result<Option<Doc>> {
    let time = if replica.contains(doc).await? {
        Duration::MAX
    } else {
        FIND_TIME
    };
    match tokio::time::timeout(time, replica.find(doc)).await {
        Ok(Ok(doc)) => Ok(Some(doc)),
        Ok(Err(Error::NotFound(_) | Error::Deleted(_) | Error::CouldNotAsk { .. })) | Err(_) => {
            Ok(None)
        }
        Ok(Err(error)) => Err(error.into()),
    }
}

/// Each status. Before it is given, `tell` hears of a new failure, or with `None` of its end.
pub(crate) fn statuses(
    replica: &Replica,
    tell: impl Fn(Option<&str>),
) -> impl Stream<Item = Status> + Unpin {
    let mut told = None;
    replica.watch_status().inspect(move |status| {
        if status.last_error != told {
            told.clone_from(&status.last_error);
            tell(told.as_deref());
        }
    })
}

/// Tells of each new failure, until the token is no good.
pub(crate) async fn stay_connected(replica: &Replica) -> ExitCode {
    let tell = |error: Option<&str>| terminal::note(error.unwrap_or("connected again"));
    let statuses = statuses(replica, tell);
    statuses.any(|status| ready(needs_sign_in(&status))).await;
    NEEDS_ATTENTION.into()
}

pub(crate) fn read(path: &std::path::Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {path:?}"))
}

/// The token is never shown.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options").finish_non_exhaustive()
    }
}
