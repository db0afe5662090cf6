//! The commands that only read a store. They create no store, and work beside a running process.

use std::{path::Path, process::ExitCode};

use anyhow::{Result, ensure};
use serde_json::json;
use tidesync::{Confirmation, Dial, Reader, Space};

use crate::terminal;

pub(crate) fn list(db: &Path, space: Option<&Space>) -> Result<ExitCode> {
    terminal::print_all(Reader::open(db)?.list(space)?)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn list_remote(dial: Dial) -> Result<ExitCode> {
    terminal::print_all(dial.list().await?)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn status(db: &Path, as_json: bool) -> Result<ExitCode> {
    let status = Reader::open(db)?.status()?;
    if as_json {
        let remotes = status.remotes.iter();
        let remotes: Vec<_> = remotes
            .map(|r| json!({"name": r.name, "pending": r.pending, "confirms": r.confirms}))
            .collect();
        terminal::print(json!({
            "documents": status.documents,
            "pending": status.pending,
            "dead": status.dead,
            "parked": status.parked,
            "remotes": remotes,
        }))?;
    } else {
        let counts = [
            format!("documents  {}", status.documents),
            format!("pending    {}", status.pending),
            format!("dead       {}", status.dead),
            format!("parked     {}", status.parked),
        ];
        let remotes = status.remotes.iter();
        let remotes = remotes.map(|r| {
            let rest = match r.confirms {
                Confirmation::Seen => "; the rest is seen, not delivered",
                _ => "",
            };
            format!("remote     {}: {} pending{rest}", r.name, r.pending)
        });
        terminal::print_all(counts.into_iter().chain(remotes))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn check(db: &Path) -> Result<ExitCode> {
    let mut reader = Reader::open(db)?;
    let bar = terminal::progress("{spinner} checking {wide_bar} {human_pos}/{human_len}");
    let problems = reader.check(|done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    })?;
    bar.finish_and_clear();
    terminal::print_all(problems.iter().map(|problem| match &problem.doc {
        Some(doc) => format!("{doc}: {}", problem.reason),
        None => format!("the file: {}", problem.reason),
    }))?;
    ensure!(
        problems.is_empty(),
        "the store is damaged: {} found",
        problems.len()
    );
    terminal::print(format_args!("ok: {} checked", bar.length().unwrap_or(0)))?;
    Ok(ExitCode::SUCCESS)
}
