//! A relay's own tokens. These commands work beside a running relay, which feels them at once.

use std::{path::Path, process::ExitCode, time::SystemTime};

use anyhow::{Context, Result, ensure};
use jiff::{Span, SpanRelativeTo, Timestamp};
use serde_json::json;
use tidesync::{DocRef, Error, Level, Reader, Rights, Scope, Space, StoreError, Token, Tokens};

use crate::terminal;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Make a token and print it; it cannot be shown again
    Add(Add),
    /// List tokens by id, with what each grants
    List {
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// End a token, also on open connections
    Revoke {
        /// Its id from `tidesync token list`, or the token itself
        id: String,
    },
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true).multiple(true))]
pub(crate) struct Add {
    /// Grant a space; may be repeated
    #[arg(long, group = "scope")]
    space: Vec<Space>,
    /// Grant one document; may be repeated
    #[arg(long, group = "scope")]
    doc: Vec<DocRef>,
    /// Grant every space, and the metrics
    #[arg(long, group = "scope")]
    all_spaces: bool,
    /// Grant reading, and no writing
    #[arg(long)]
    read_only: bool,
    /// End it after a time such as 90m, 12h or 30d, or at one such as 2030-01-31T00:00Z
    #[arg(long, value_name = "WHEN", value_parser = expiry)]
    expires: Option<SystemTime>,
    /// Whose it is; give a user's next token the same subject
    #[arg(long, default_value = "default", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    subject: String,
}

fn expiry(text: &str) -> Result<SystemTime> {
    let after = |span: Span| {
        Timestamp::now().checked_add(span.to_duration(SpanRelativeTo::days_are_24_hours())?)
    };
    let time = text
        .parse()
        .or_else(|_| text.to_lowercase().parse().and_then(after));
    let time = time
        .ok()
        .context("expected a time such as 90m, 12h, 30d or 2030-01-31T00:00Z")?;
    ensure!(time > Timestamp::now(), "that time has passed");
    Ok(SystemTime::try_from(time)?)
}

pub(crate) fn run(db: &Path, command: Command) -> Result<ExitCode> {
    match command {
        Command::Add(add) => terminal::print(Tokens::open(db)?.add(&add.rights())?)?,
        Command::List { json } => terminal::print_all(
            existing(db)?
                .list()?
                .iter()
                .map(|token| describe(token, json)),
        )?,
        Command::Revoke { id } => existing(db)?.revoke(&id)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn existing(db: &Path) -> tidesync::Result<Tokens> {
    Reader::open(db).and_then(|_| Tokens::open(db))
}

pub(crate) fn any_in(db: &Path) -> Result<bool> {
    match existing(db) {
        Err(Error::Store(StoreError::Missing(_) | StoreError::Empty(_))) => Ok(false),
        tokens => Ok(!tokens?.list()?.is_empty()),
    }
}

impl Add {
    fn rights(self) -> Rights {
        let level = if self.read_only {
            Level::Read
        } else {
            Level::Write
        };
        let scopes = (self.all_spaces.then_some(Scope::Everything).into_iter())
            .chain(self.space.into_iter().map(Scope::from))
            .chain(self.doc.into_iter().map(Scope::from));
        let rights = scopes.fold(Rights::of(self.subject), |rights, scope| {
            rights.grant(level, scope)
        });
        self.expires.into_iter().fold(rights, Rights::until)
    }
}

fn describe(Token { id, rights, .. }: &Token, as_json: bool) -> String {
    let expires = rights
        .expires()
        .and_then(|time| Timestamp::try_from(time).ok())
        .map(|time| format!("{time:.0}"));
    let (subject, grants) = (rights.subject(), rights.grants().into_iter());
    if as_json {
        let grants: Vec<_> = grants
            .map(|(level, scope)| json!({"level": level, "scope": scope.to_string()}))
            .collect();
        return json!({"id": id, "subject": subject, "expires": expires, "grants": grants})
            .to_string();
    }
    let word = |level| {
        if level == Level::Write {
            "write"
        } else {
            "read"
        }
    };
    let grants: Vec<_> = grants
        .map(|(level, scope)| format!("{} {scope}", word(level)))
        .collect();
    let until = expires
        .map(|time| format!("  until {time}"))
        .unwrap_or_default();
    format!(
        "{id}  {}  {}{until}",
        subject.escape_debug(),
        grants.join(", ")
    )
}
