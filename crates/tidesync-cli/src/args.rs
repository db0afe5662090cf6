use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use tidesync::{DocRef, Space, Uuid};
use tracing_subscriber::filter::LevelFilter;

use crate::{export::Export, import::Import, remote, serve, token};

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
    Edit(Edit),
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
    Watch(Watch),
    /// Queue an operation, which runs once on a remote
    Send(crate::send::Args),
    /// Push the outbox, pull the spaces and exit
    Sync(Sync),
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
    Queue(Queue),
    /// Add the documents of automerge-repo or samod storage folders, or of .automerge files
    Import(Import),
    /// Write documents as .automerge files
    Export(Export),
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

#[derive(Debug, clap::Args)]
#[command(
    after_help = r#"Each line is one transaction: a JSON Patch (RFC 6902) array, which may also
splice text, counting Unicode code points, and increment a counter.

  [{"op":"add","path":"/title","value":"Groceries"}]
  [{"op":"splice","path":"/body","pos":0,"del":0,"text":"milk"}]
  [{"op":"increment","path":"/views","value":1}]

It prints `saved N` once the first N edits are on disk, and with a remote
`delivered N`, or `seen N` if that is an automerge-repo or samod server.
A bad line stops it; the lines before that one are saved."#
)]
pub(crate) struct Edit {
    /// The document, which is created if need be
    pub(crate) doc: DocRef,
    /// Sync the document's space with this ws:// URL, and wait for delivery at the end
    #[arg(long, value_name = "URL")]
    pub(crate) remote: Option<String>,
    /// Give up that wait after so long, with exit code 75; the edits stay in the outbox
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "remote")]
    pub(crate) timeout: Option<Duration>,
    #[command(flatten)]
    pub(crate) options: remote::Options,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Watch {
    /// The document
    pub(crate) doc: DocRef,
    /// A JSON Pointer; the whole document if left out. While nothing is there, it prints null
    #[arg(default_value = "", hide_default_value = true)]
    pub(crate) pointer: String,
    /// Sync the document's space with this ws:// URL
    #[arg(long, value_name = "URL")]
    pub(crate) remote: String,
    #[command(flatten)]
    pub(crate) options: remote::Options,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit codes:
   0  nothing is pending or dead, and the store has caught up
  75  not finished: try again later
   3  needs attention, or another token: trying again will not help
   1  any other failure")]
pub(crate) struct Sync {
    /// The remote's ws:// or wss:// URL, or for operations alone an http:// or https:// base URL
    pub(crate) url: String,
    /// A space to sync, in place of `default`; may be repeated
    #[arg(long)]
    pub(crate) space: Vec<Space>,
    /// Of its space, pull only this document and those in the store; may be repeated
    #[arg(long)]
    pub(crate) doc: Vec<DocRef>,
    /// How long to keep trying
    #[arg(long, default_value = "60", value_name = "SECONDS", value_parser = seconds)]
    pub(crate) timeout: Duration,
    /// Send at most this many batches
    #[arg(long, value_name = "N")]
    pub(crate) batches: Option<u64>,
    /// Stay connected until stopped
    #[arg(long, conflicts_with_all = ["timeout", "batches"])]
    pub(crate) follow: bool,
    #[command(flatten)]
    pub(crate) options: remote::Options,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Queue {
    /// List dead letters, and then the outbox
    List {
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
        /// List at most this many entries of the outbox
        #[arg(long, default_value_t = 1000, value_name = "N")]
        limit: usize,
    },
    /// Put dead letters back in the outbox
    Retry(Letters),
    /// Write a dead letter's data: an Automerge file, or an operation's payload
    Export {
        /// The letter's key, from `tidesync queue list`
        key: Uuid,
        /// The file to create; standard output if left out
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Give dead letters up, and print the copies that keep the local versions
    Discard(Letters),
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Letters {
    /// The letters' keys, from `tidesync queue list`
    #[arg(value_name = "KEY")]
    pub(crate) keys: Vec<Uuid>,
    /// Every dead letter
    #[arg(long)]
    pub(crate) all: bool,
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let duration =
        (text.parse().ok()).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| "expected a number of seconds, such as 30 or 0.5".into())
}
