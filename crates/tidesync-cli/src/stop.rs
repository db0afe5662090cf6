//! Stopping cleanly on SIGINT and SIGTERM.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use futures::future::BoxFuture;
use tidesync::Replica;
use tokio::{runtime, sync::oneshot};

/// How long a stopping command goes on delivering and compacting.
const GRACE: Duration = Duration::from_secs(2);

/// After this it is ended, as by a kill, which loses nothing that was reported saved. It leaves a
/// relay the time to finish its requests first.
const PATIENCE: Duration = Duration::from_secs(12);

/// Takes over the signals at once. The future gives the exit code of a command that one cut short.
pub(crate) fn signal() -> Result<BoxFuture<'static, ExitCode>> {
    // On a thread of its own, since the others may be writing to a pipe that no one reads.
    let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
    let next = {
        let _entered = runtime.enter();
        next_signal()?
    };
    let (tell, told) = oneshot::channel();
    std::thread::spawn(move || {
        let code = runtime.block_on(next);
        let _ = tell.send(code);
        std::thread::sleep(PATIENCE);
        std::process::exit(code.into());
    });
    Ok(Box::pin(async {
        told.await.map_or(ExitCode::FAILURE, ExitCode::from)
    }))
}

#[cfg(unix)]
fn next_signal() -> Result<impl Future<Output = u8>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    })
}

#[cfg(not(unix))]
fn next_signal() -> Result<impl Future<Output = u8>> {
    Ok(async {
        let _ = tokio::signal::ctrl_c().await;
        130
    })
}

pub(crate) async fn close(replica: &Replica) -> Result<()> {
    replica.close(GRACE).await?;
    Ok(())
}
