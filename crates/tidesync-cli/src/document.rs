//! The commands that only read one document: its values, its history and its conflicts.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use serde_json::json;
use tidesync::{DocError, DocRef, Reader, Revision, automerge::ChangeHash};

use crate::terminal;

/// How many digits of a hash or an actor `log` shows.
const DIGITS: usize = 12;

pub(crate) fn get(db: &Path, doc: &DocRef, pointer: &str, at: &[String]) -> Result<ExitCode> {
    let value = Reader::open(db)?.read(doc, |view| match at {
        [] => view.get(pointer),
        prefixes => view.at(&version(&view.history(), prefixes)?)?.get(pointer),
    })?;
    let value = value.ok_or_else(|| DocError::Missing(pointer.to_owned()))?;
    terminal::print(serde_json::to_string(&value)?)?;
    Ok(ExitCode::SUCCESS)
}

fn version(history: &[Revision], prefixes: &[String]) -> Result<Vec<ChangeHash>, DocError> {
    let find = |prefix: &String| {
        let lowercase = prefix.to_ascii_lowercase();
        let mut hashes = (history.iter().map(|change| change.hash))
            .filter(|hash| hash.to_string().starts_with(&lowercase));
        match (hashes.next(), hashes.next()) {
            (Some(hash), None) => Ok(hash),
            (None, _) => Err(DocError::UnknownVersion(prefix.clone())),
            _ => Err(DocError::Aborted(format!(
                "several versions start with {prefix:?}: give more digits"
            ))),
        }
    };
    prefixes.iter().map(find).collect()
}

pub(crate) fn log(
    db: &Path,
    doc: &DocRef,
    limit: Option<usize>,
    as_json: bool,
) -> Result<ExitCode> {
    let history = Reader::open(db)?.read(doc, |view| Ok(view.history()))?;
    let newest = history.iter().rev().take(limit.unwrap_or(usize::MAX));
    terminal::print_all(newest.map(|change| describe(change, as_json)))?;
    Ok(ExitCode::SUCCESS)
}

fn describe(change: &Revision, as_json: bool) -> String {
    let time =
        (change.time).and_then(|time| Some(jiff::Timestamp::try_from(time).ok()?.to_string()));
    let (hash, actor) = (change.hash.to_string(), change.actor.to_string());
    let operations = change.operations;
    if as_json {
        let parents: Vec<_> = change.parents.iter().map(ToString::to_string).collect();
        let change = json!({
            "hash": hash, "parents": parents, "actor": actor, "time": time, "operations": operations,
        });
        return change.to_string();
    }
    let time = time.as_deref().unwrap_or("-");
    format!("{hash:.DIGITS$}  {time:20}  {actor:DIGITS$.DIGITS$}  {operations:>6} ops")
}

pub(crate) fn conflicts(db: &Path, doc: &DocRef, pointer: &str) -> Result<ExitCode> {
    let conflicts = Reader::open(db)?.read(doc, |view| view.conflicts(pointer))?;
    let lines: Result<Vec<_>, _> = conflicts.iter().map(serde_json::to_string).collect();
    terminal::print_all(lines?)?;
    Ok(ExitCode::SUCCESS)
}
