mod lines;

use std::{
    io::{self, IsTerminal},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use indicatif::ProgressBar;
use tidesync::{Doc, Receipt, Replica};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use crate::{args::Edit, stop, terminal, watch::find_briefly};

/// How many edits have been made, and the receipt of the last.
type Latest = (u64, Receipt);

pub(crate) async fn run(db: &Path, args: Edit) -> Result<ExitCode> {
    let mut signal = stop::signal()?;
    let input = lines::from_stdin();
    let replica = Replica::open(db).await?;
    if let Some(url) = &args.remote {
        replica.connect(args.name.dial(url, &[args.doc.space().clone()]))?;
        // The lines may be meant for a document that so far only the remote has.
        find_briefly(&replica, &args.doc).await?;
    }
    let doc = replica.doc(&args.doc).await?;
    // Writing nothing gives a receipt for the document's creation.
    let (made, latest) = watch::channel((0, doc.edit_pipelined(|_| Ok(())).await?));
    let bar = match io::stdin().is_terminal() {
        true => ProgressBar::hidden(),
        false => terminal::progress("{spinner} {human_pos} edits saved {wide_msg}"),
    };

    // Each report is a task, so that making edits does not hold it up.
    let saved = tokio::spawn(report(Stage::Saved, latest.clone(), bar.clone()));
    let deliveries = report(Stage::Delivered, latest, bar.clone());
    let delivered = args.remote.is_some().then(|| tokio::spawn(deliveries));
    let applied = async {
        anyhow::Ok(tokio::select! {
            applied = apply(&doc, input, made) => applied.map(|()| None),
            code = &mut signal => Ok(Some(code)),
        })
    };
    // A failed save ends the input at once. Any other end waits for what was made before it.
    let stopped =
        tokio::try_join!(applied, async { saved.await? }).and_then(|(stopped, ())| stopped);
    let outcome = match stopped {
        Ok(None) => tokio::select! {
            finished = finish(&replica, delivered, &bar) => finished.map(|()| ExitCode::SUCCESS),
            code = signal => Ok(code),
        },
        Ok(Some(code)) => Ok(code),
        Err(error) => Err(error),
    };
    bar.finish_and_clear();
    stop::close(&replica).await?;
    outcome
}

async fn finish(
    replica: &Replica,
    delivered: Option<JoinHandle<Result<()>>>,
    bar: &ProgressBar,
) -> Result<()> {
    if let Some(delivered) = delivered {
        tokio::select! {
            delivered = delivered => delivered??,
            () = explain_waiting(replica, bar) => anyhow::bail!(tidesync::Error::Closed),
        }
    }
    bar.set_message("and compacting");
    Ok(replica.compact().await?)
}

async fn apply(
    doc: &Doc,
    mut input: mpsc::Receiver<Vec<lines::Line>>,
    made: watch::Sender<Latest>,
) -> Result<()> {
    while let Some(lines) = input.recv().await {
        for (number, patch) in lines {
            let at_line = || format!("line {number}");
            let patch = patch.with_context(at_line)?;
            let receipt = doc.edit_pipelined(|d| d.apply(patch)).await;
            let receipt = receipt.with_context(at_line)?;
            made.send_modify(|latest| *latest = (latest.0 + 1, receipt));
        }
    }
    Ok(())
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    Saved,
    Delivered,
}

/// Prints how many edits have reached a stage, until all that will be made have.
async fn report(stage: Stage, mut latest: watch::Receiver<Latest>, bar: ProgressBar) -> Result<()> {
    let mut printed = None;
    loop {
        let is_last = latest.changed().await.is_err();
        let (count, receipt) = latest.borrow_and_update().clone();
        let word = match stage {
            Stage::Saved => {
                receipt.saved().await.context("an edit was not saved")?;
                bar.set_position(count);
                "saved"
            }
            Stage::Delivered => receipt.delivered().await.map(|()| "delivered")?,
        };
        if printed.replace(count) != Some(count) {
            bar.suspend(|| terminal::print(format_args!("{word} {count}")))?;
        }
        if is_last {
            return Ok(());
        }
    }
}

/// Says why delivery takes long, once for each cause.
async fn explain_waiting(replica: &Replica, bar: &ProgressBar) {
    let (mut statuses, mut told) = (replica.watch_status(), None);
    while let Some(status) = statuses.next().await {
        bar.set_message(format!("and {} to deliver", status.pending));
        if let Some(error) = status
            .last_error
            .filter(|error| told.as_ref() != Some(error))
        {
            bar.suspend(|| terminal::note(format_args!("waiting to deliver: {error}")));
            told = Some(error);
        }
    }
}
