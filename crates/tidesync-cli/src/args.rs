//! The commands and the options that all share. A command with many of its own keeps them itself.

use std::{env, ffi::OsStr, path::PathBuf, time::Duration};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tidesync::{DocRef, Space};
use tracing_subscriber::filter::LevelFilter;

use crate::{edit, export, import, queue, remote, send, serve, sync, token, watch};

/// Edit Automerge documents offline, and sync them without losing an edit.
///
/// A document is written as NAME, SPACE/NAME or its automerge: URL.
#[derive(Debug, Parser)]
#[command(name = "tidesync", version)]
pub(crate) struct Args {
    /// The store: a SQLite file, or the postgres:// URL of a database that relays share
    #[arg(
        long,
        global = true,
        env = "TIDESYNC_DB",
        hide_env_values = true,
        default_value = "tidesync.db",
        value_name = "FILE"
    )]
    pub(crate) db: PathBuf,

    /// What to log to standard error: off, error, warn, info, debug or trace
    #[arg(
        long,
        global = true,
        env = "TIDESYNC_LOG",
        default_value = "warn",
        value_name = "LEVEL"
    )]
    pub(crate) log: LevelFilter,

    /// How to write log lines
    #[arg(
        long,
        global = true,
        env = "TIDESYNC_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    pub(crate) log_format: LogFormat,

    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Args {
    /// Parses the command line and the environment, or exits with the usage.
    pub(crate) fn read() -> Self {
        let matches = without_empty_variables(Self::command()).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

/// Compose and systemd files leave a variable empty where they have no value for it.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    command
        .mut_args(|arg| match arg.get_env().is_some_and(is_empty_variable) {
            true => arg.env(None),
            false => arg,
        })
        .mut_subcommands(without_empty_variables)
}

pub(crate) fn is_empty_variable(name: impl AsRef<OsStr>) -> bool {
    env::var_os(name).is_some_and(|value| value.is_empty())
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run a relay for every space
    Serve(serve::Args),
    /// Add, list and revoke the tokens that a relay accepts
    #[command(subcommand)]
    Token(token::Command),
    /// Apply standard input to a document, a JSON Patch a line
    Edit(edit::Args),
    /// Print a value as JSON
    Get {
        /// The document
        doc: DocRef,
        /// A JSON Pointer, such as /items/0; the whole document if left out
        #[arg(default_value = "", hide_default_value = true)]
        pointer: String,
        /// Read it as it was at this version: the start of a hash from `tidesync log`, or several
        /// with commas between
        #[arg(long, value_name = "VERSION", value_delimiter = ',')]
        at: Vec<String>,
    },
    /// List a document's changes, newest first
    Log {
        /// The document
        doc: DocRef,
        /// List at most this many
        #[arg(long, short = 'n', value_name = "N")]
        limit: Option<usize>,
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print the values that lost a merge, as a JSON object for each conflict
    Conflicts {
        /// The document
        doc: DocRef,
        /// Only those at and below this JSON Pointer
        #[arg(default_value = "", hide_default_value = true)]
        pointer: String,
    },
    /// Print a value as a line of JSON, now and after each change
    Watch(watch::Args),
    /// Queue an operation, which runs once on a remote
    Send(send::Args),
    /// Push the outbox, pull the spaces and exit
    Sync(sync::Args),
    /// Print how many documents there are, and what is pending or dead
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// List documents, one a line
    Ls {
        /// Only those of this space
        #[arg(long)]
        space: Option<Space>,
        /// List what this ws:// URL has in the space, `default` unless named, and download nothing
        #[arg(long, value_name = "URL")]
        remote: Option<String>,
        #[command(flatten)]
        options: remote::Options,
    },
    /// Delete a document here, and with the next sync everywhere
    Rm {
        /// The document
        doc: DocRef,
    },
    /// Drop a document from this store alone, until it is asked for again
    Forget {
        /// The document
        doc: DocRef,
    },
    /// See the outbox, and deal with dead letters
    #[command(subcommand)]
    Queue(queue::Command),
    /// Add the documents of automerge-repo or samod storage folders, or of .automerge files
    Import(import::Args),
    /// Write documents as .automerge files
    Export(export::Args),
    /// Verify the store, and name what is damaged
    Check,
    /// Copy the store, also while it is in use
    Backup {
        /// The file to create, which is a store in its turn
        file: PathBuf,
    },
    /// Compact every document and shrink the file; a running relay does this by itself
    Compact,
    /// Copy a stopped SQLite relay's data into the PostgreSQL database that --db names
    MoveIn {
        /// The relay's store, which is left as it is
        file: PathBuf,
    },
    /// Print a script that completes this command in a shell
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let duration =
        (text.parse().ok()).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| "expected a number of seconds, such as 30 or 0.5".into())
}
