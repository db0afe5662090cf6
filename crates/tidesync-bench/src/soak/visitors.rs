//! Those who come, read and go.

use std::fs;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tidesync::{Replica, Space};
use tokio::time::{sleep, timeout};

use super::{
    PATIENCE,
    plan::{FRESH_DEVICE, JOURNAL, Plan, WAVE},
    work::dial,
};
use crate::{bare::subscribe, scratch::Scratch};

pub(super) async fn fresh_devices(scratch: &Scratch, url: &str, plan: Plan) -> Result<()> {
    let (mut timer, count) = plan.every(FRESH_DEVICE);
    for _ in 0..count {
        timer.tick().await;
        let folder = scratch.empty_store()?;
        let replica = Replica::open(folder.join("fresh.db")).await?;
        let presence = replica.doc(JOURNAL).await?.presence();
        presence.set("visiting")?;
        timeout(PATIENCE, replica.connect(dial(url))?.synced()).await??;
        // Closing with its presence alive leaves the relay to notice that it has gone.
        replica.close(PATIENCE).await?;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

/// Each socket is sent the journal from its start, and is then dropped without a word.
pub(super) async fn waves(url: &str, plan: Plan) -> Result<()> {
    let (mut timer, count) = plan.every(WAVE);
    for _ in 0..count {
        timer.tick().await;
        let joining = stream::iter(0..plan.sockets_in_a_wave)
            .map(|_| subscribe(url, Space::default()))
            .buffer_unordered(64);
        let sockets: Vec<_> = timeout(PATIENCE, joining.try_collect()).await??;
        tokio::select! {
            _ = stream::select_all(sockets).count() => anyhow::bail!("the relay closed a wave"),
            () = sleep(plan.tick * (WAVE / 10) as u32) => {}
        }
    }
    Ok(())
}
