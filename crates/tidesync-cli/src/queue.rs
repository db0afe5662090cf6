//! `queue`: the outbox and its dead letters.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidesync::{EntryState, Error, Reader, Replica, Uuid};

use crate::{stop, terminal};

const COLUMNS: [&str; 7] = [
    "key", "state", "what", "remote", "edits", "attempts", "reason",
];

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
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
    keys: Vec<Uuid>,
    /// Every dead letter
    #[arg(long)]
    all: bool,
}

pub(crate) async fn run(db: &Path, command: Command) -> Result<ExitCode> {
    // Opening it to read first means that a mistyped path creates no store.
    let mut reader = Reader::open(db)?;
    match command {
        Command::List { json, limit } => list(&mut reader, json, limit)?,
        Command::Export { key, output } => export(&reader.export(key)?, output.as_deref())?,
        Command::Retry(letters) => {
            let keys = keys(reader, letters, true)?;
            let replica = Replica::open(db).await?;
            for key in keys {
                replica.retry(key).await?;
            }
            stop::close(&replica).await?;
        }
        Command::Discard(letters) => {
            let (are_all, keys) = (letters.all, keys(reader, letters, false)?);
            let replica = Replica::open(db).await?;
            for key in keys {
                match replica.discard(key).await {
                    // It went with an earlier one of its document.
                    Err(Error::NoSuchLetter(_)) if are_all => {}
                    copy => terminal::print_all(copy?)?,
                }
            }
            stop::close(&replica).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn keys(mut reader: Reader, letters: Letters, only_sendable: bool) -> Result<Vec<Uuid>> {
    let mut keys = letters.keys;
    if letters.all {
        let all = reader.dead_letters()?.into_iter();
        keys.extend(
            all.filter(|l| l.remote.is_some() || !only_sendable)
                .map(|l| l.key),
        );
    }
    let mut seen = HashSet::new();
    keys.retain(|key| seen.insert(*key));
    Ok(keys)
}

fn list(reader: &mut Reader, as_json: bool, limit: usize) -> Result<()> {
    let entries = reader.outbox(limit.saturating_add(1))?;
    let mut rows = Vec::new();
    for letter in reader.dead_letters()? {
        let entry = entries.iter().find(|entry| entry.key == letter.key);
        let mut row = json!(letter);
        (row["state"], row["edits"]) = (json!(EntryState::Dead), json!(entry.map(|e| e.edits)));
        rows.push(row);
    }
    let alive = entries
        .iter()
        .take(limit)
        .filter(|entry| entry.state != EntryState::Dead);
    rows.extend(alive.map(|entry| json!(entry)));
    match as_json {
        true => terminal::print_all(&rows)?,
        false => terminal::print_all(table(&rows))?,
    }
    if entries.len() > limit {
        terminal::note(format_args!("there is more than the --limit of {limit}"));
    }
    Ok(())
}

fn table(rows: &[Value]) -> Vec<String> {
    let cell = |value: &Value| match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let header = (!rows.is_empty()).then(|| COLUMNS.map(str::to_uppercase));
    let what = |row: &Value| match &row["operation"] {
        Value::Null => cell(&row["doc"]),
        operation => format!(
            "{} /{}",
            cell(&operation["kind"]),
            cell(&operation["endpoint"])
        ),
    };
    let body = rows.iter().map(|row| {
        COLUMNS.map(|column| {
            if column == "what" {
                what(row)
            } else {
                cell(&row[column])
            }
        })
    });
    let cells: Vec<_> = header.into_iter().chain(body).collect();
    let width = |column: usize| cells.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..COLUMNS.len())
        .map(|column| width(column).unwrap_or(0))
        .collect();
    let line = |row: &[String; 7]| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        padded.collect::<String>().trim_end().to_owned()
    };
    cells.iter().map(line).collect()
}

fn export(bytes: &[u8], output: Option<&Path>) -> Result<()> {
    let Some(path) = output else {
        ensure!(
            !io::stdout().is_terminal(),
            "the data is binary: name a file with --output"
        );
        return terminal::write(bytes);
    };
    let written =
        File::create_new(path).and_then(|mut file| file.write_all(bytes).and(file.sync_all()));
    written.with_context(|| format!("cannot write {path:?}"))
}
