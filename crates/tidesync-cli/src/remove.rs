//! `rm` and `forget`.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use tidesync::{DocRef, Reader, Replica};

use crate::stop;

pub(crate) async fn delete(db: &Path, doc: &DocRef) -> Result<ExitCode> {
    with_store(db, async |replica| replica.delete(doc).await.map(drop)).await
}

pub(crate) async fn forget(db: &Path, doc: &DocRef) -> Result<ExitCode> {
    with_store(db, async |replica| replica.forget(doc).await).await
}

async fn with_store(
    db: &Path,
    remove: impl AsyncFnOnce(&Replica) -> tidesync::Result<()>,
) -> Result<ExitCode> {
    // Opening it to read first means that a mistyped path creates no store.
    Reader::open(db)?;
    let replica = Replica::open(db).await?;
    remove(&replica).await?;
    stop::close(&replica).await?;
    Ok(ExitCode::SUCCESS)
}
