//! A long-lived device.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use tidesync::{Dial, Doc, Operation, Replica};
use tokio::time::{sleep, timeout};

use super::{PATIENCE, content, plan::*};

pub(super) fn dial(url: &str) -> Dial {
    Dial::new(url).spaces(["default", DRAFTS_SPACE])
}

/// Works to the plan, and then waits until it holds all that both workers made.
pub(super) async fn run(name: &str, store: &Path, url: &str, plan: Plan) -> Result<()> {
    let replica = Replica::open(store).await?;
    let mut remote = replica.connect(dial(url))?;
    let journal = replica.doc(JOURNAL).await?;
    // As an editor would, it listens for patches.
    tokio::spawn(journal.changes().count());
    let (presence, mut ticks_in_company) = (journal.presence(), 0);
    let (mut timer, ticks) = plan.every(1);
    for tick in 0..ticks {
        timer.tick().await;
        for series in [&CHAPTERS, &NOTES] {
            write(&replica, name, series, tick).await?;
        }
        presence.set(&tick)?;
        ticks_in_company += usize::from(!presence.peers::<usize>().is_empty());
        if tick % JOURNAL_LINE == 0 {
            append(&journal, &format!("/{name}"), tick).await?;
        }
        if tick % GLANCE == 0 {
            keep_chapters_loaded(&replica, tick).await;
            presence.send(&tick)?;
        }
        if tick % OPERATION == 0 {
            let order = Operation::create("orders").json(&(name, tick));
            replica.send(order).await?;
        }
        if tick % RECONNECTION == 0 {
            remote.disconnect();
            remote = replica.connect(dial(url))?;
        }
        if tick % COMPACTION == 0 {
            replica.compact().await?;
        }
    }
    ensure!(
        ticks_in_company > 0,
        "{name} never saw the other's presence"
    );

    let mut outcome = Ok(());
    let has_everything = async {
        while {
            outcome = content::check_documents(&replica, plan).await;
            outcome.is_err()
        } {
            sleep(plan.tick).await;
        }
        remote.synced().await
    };
    let synced = timeout(PATIENCE, has_everything).await;
    outcome.with_context(|| format!("{name} has not converged"))?;
    Ok(synced??)
}

async fn write(replica: &Replica, worker: &str, series: &Series, tick: usize) -> Result<()> {
    let number = tick / series.ticks_each;
    if tick.is_multiple_of(series.edit_every) {
        let doc = replica.doc(series.document(worker, number)).await?;
        append(&doc, "/text", tick).await?;
    }
    if tick.is_multiple_of(series.ticks_each) && number >= series.kept {
        let oldest = series.document(worker, number - series.kept);
        replica.delete(oldest).await?;
    }
    Ok(())
}

/// So the other's typing is applied as it comes. Its chapter may be yet to come, or gone.
async fn keep_chapters_loaded(replica: &Replica, tick: usize) {
    for worker in WORKERS {
        let chapter = CHAPTERS.document(worker, tick / CHAPTERS.ticks_each);
        let _ = replica.find(chapter).await;
    }
}

async fn append(doc: &Doc, path: &str, tick: usize) -> Result<()> {
    let end = doc.read(|view| view.length(path)).await.unwrap_or(0);
    doc.edit(|d| d.splice(path, end, 0, &line(tick))).await?;
    Ok(())
}
