//! Stopping cleanly on SIGINT and SIGTERM.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use futures::future::BoxFuture;
use tidesync::Replica;

/// How long a stopping command goes on delivering and compacting.
const GRACE: Duration = Duration::from_secs(2);

/// Takes over the signals at once. The future gives the exit code of a command that one cut short.
#[cfg(unix)]
pub(crate) fn signal() -> Result<BoxFuture<'static, ExitCode>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(Box::pin(async move {
        tokio::select! {
            _ = interrupt.recv() => ExitCode::from(130),
            _ = terminate.recv() => ExitCode::from(143),
        }
    }))
}

#[cfg(not(unix))]
pub(crate) fn signal() -> Result<BoxFuture<'static, ExitCode>> {
    Ok(Box::pin(async {
        let _ = tokio::signal::ctrl_c().await;
        ExitCode::from(130)
    }))
}

pub(crate) async fn close(replica: &Replica) -> Result<()> {
    replica.close(GRACE).await?;
    Ok(())
}
