//! The options of every command that dials.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use tidesync::{Dial, Space, Status};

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

pub(crate) fn read(path: &std::path::Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {path:?}"))
}

/// The token is never shown.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options").finish_non_exhaustive()
    }
}
