//! Looking after a store.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use indicatif::HumanBytes;
use tidesync::{Reader, Replica, postgres};

use crate::{stop, terminal};

pub(crate) fn back_up(db: &Path, file: &Path) -> Result<ExitCode> {
    let _bar = terminal::progress("{spinner} copying");
    Reader::open(db)?.back_up(file)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn compact(db: &Path) -> Result<ExitCode> {
    // This creates no store. Closing it also empties a log that a crash has left.
    Reader::open(db)?;
    let size = || db.metadata().map(|file| HumanBytes(file.len())).ok();
    let before = size();
    let (replica, bar) = (
        Replica::open(db).await?,
        terminal::progress("{spinner} compacting"),
    );
    replica.compact_all().await?;
    stop::close(&replica).await?;
    bar.finish_and_clear();
    match before.zip(size()) {
        Some((before, after)) => {
            terminal::print(format_args!("compacted from {before} to {after}"))?
        }
        None => terminal::print("compacted")?,
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn move_in(db: &Path, file: &Path) -> Result<ExitCode> {
    let bar = terminal::progress("{spinner} copying");
    let moved = postgres::move_in(file, &db.to_string_lossy())?;
    bar.finish_and_clear();
    for table in moved.app_tables {
        terminal::note(format_args!("the app's own table {table:?} was not copied"));
    }
    terminal::print(format_args!(
        "moved {} documents and {} tokens",
        moved.documents, moved.tokens
    ))?;
    Ok(ExitCode::SUCCESS)
}
