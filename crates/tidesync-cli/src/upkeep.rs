//! Looking after a store's file.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use indicatif::HumanBytes;
use tidesync::{Reader, Replica};

use crate::{stop, terminal};

pub(crate) fn back_up(db: &Path, file: &Path) -> Result<ExitCode> {
    let _bar = terminal::progress("{spinner} copying");
    Reader::open(db)?.back_up(file)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn compact(db: &Path) -> Result<ExitCode> {
    // This creates no store. Closing it also empties a log that a crash has left.
    Reader::open(db)?;
    let before = db.metadata()?.len();
    let (replica, bar) = (
        Replica::open(db).await?,
        terminal::progress("{spinner} compacting"),
    );
    replica.compact_all().await?;
    stop::close(&replica).await?;
    bar.finish_and_clear();
    let after = db.metadata()?.len();
    terminal::print(format_args!(
        "compacted from {} to {}",
        HumanBytes(before),
        HumanBytes(after)
    ))?;
    Ok(ExitCode::SUCCESS)
}
