//! `edit`: standard input as edits, and how far each has got.

mod lines;

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    path::Path,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use indicatif::ProgressBar;
use tidesync::{Doc, DocRef, Error, Receipt, RemoteStatus, Replica};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use crate::{
    args::seconds,
    exit,
    remote::{self, find_briefly, needs_sign_in},
    stop, terminal,
};

#[derive(Debug, clap::Args)]
#[command(
    after_help = r#"Each line is one transaction: a JSON Patch (RFC 6902) array, which may also
splice text, counting Unicode code points, and increment a counter.

  [{"op":"add","path":"/title","value":"Groceries"}]
  [{"op":"splice","path":"/body","pos":0,"del":0,"text":"milk"}]
  [{"op":"increment","path":"/views","value":1}]

It prints `saved N` once the first N edits are on disk, and with a remote
`delivered N`, or `seen N` if that is an automerge-repo or samod server.
A bad line stops it; the lines before that one are saved."#
)]
pub(crate) struct Args {
    /// The document, which is created if need be
    doc: DocRef,
    /// Sync the document's space with this ws:// URL, and wait for delivery at the end
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// Give up that wait after so long, with exit code 75; the edits stay in the outbox
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "remote")]
    timeout: Option<Duration>,
    #[command(flatten)]
    options: remote::Options,
}

/// How many edits have been made, and the receipt of the last.
type Latest = (u64, Receipt);

pub(crate) async fn run(db: &Path, args: Args) -> Result<ExitCode> {
    let mut signal = stop::signal()?;
    let input = lines::from_stdin();
    let dial = |url: &String| args.options.dial(url, &[args.doc.space().clone()]);
    let dial = args.remote.as_ref().map(dial).transpose()?;
    let replica = Replica::open(db).await?;
    if let Some(dial) = dial {
        replica.connect(dial)?;
        // The lines may be meant for a document that so far only the remote has.
        find_briefly(&replica, &args.doc).await?;
    }
    let doc = replica.recreate(&args.doc).await?;
    // Writing nothing gives a receipt for the document's creation.
    let (made, latest) = watch::channel((0, doc.edit_pipelined(|_| Ok(())).await?));
    let bar = match io::stdin().is_terminal() {
        true => ProgressBar::hidden(),
        false => terminal::progress("{spinner} {human_pos} edits saved {wide_msg}"),
    };

    // Each report is a task, so that making edits does not hold it up.
    let saved = tokio::spawn(report(Stage::Saved, latest.clone(), bar.clone()));
    let deliveries = report(
        Stage::Delivered(args.options.remote_name.clone()),
        latest,
        bar.clone(),
    );
    let delivered = args.remote.is_some().then(|| tokio::spawn(deliveries));
    let applied = async {
        anyhow::Ok(tokio::select! {
            applied = apply(&doc, input, made) => applied.map(|()| None),
            code = &mut signal => Ok(Some(code)),
            Err(error) = explain_failures(&replica, &bar), if args.remote.is_some() => Err(error),
        })
    };
    // A failed save ends the input at once. Any other end waits for what was made before it.
    let stopped =
        tokio::try_join!(applied, async { saved.await? }).and_then(|(stopped, ())| stopped);
    let outcome = match stopped {
        Ok(None) => tokio::select! {
            code = finish(&replica, delivered, args.timeout, &bar) => code,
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
    timeout: Option<Duration>,
    bar: &ProgressBar,
) -> Result<ExitCode> {
    if let Some(delivered) = delivered {
        let explained = explain_waiting(replica, bar);
        tokio::select! {
            delivered = delivered => if let Err(error) = delivered? {
                bar.finish_and_clear();
                return match error.downcast_ref() {
                    Some(Error::Refused(_)) => Ok(exit::stuck_in_queue(error)),
                    _ => Err(error),
                };
            },
            waited = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), explained) => {
                bar.finish_and_clear();
                let reason = "the edits are saved, and not all delivered";
                return Ok(match waited {
                    Ok(()) => exit::needs_attention(reason),
                    Err(_) => exit::retry_later(reason),
                });
            }
        }
    }
    bar.set_message("and compacting");
    replica.compact().await?;
    Ok(ExitCode::SUCCESS)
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

#[derive(Debug)]
enum Stage {
    Saved,
    /// To the remote of this name.
    Delivered(String),
}

/// Prints how many edits have reached a stage, until all that will be made have.
async fn report(stage: Stage, mut latest: watch::Receiver<Latest>, bar: ProgressBar) -> Result<()> {
    let mut printed = None;
    loop {
        let is_last = latest.changed().await.is_err();
        let (count, receipt) = latest.borrow_and_update().clone();
        let word = match &stage {
            Stage::Saved => {
                receipt.saved().await.context("an edit was not saved")?;
                bar.set_position(count);
                "saved"
            }
            Stage::Delivered(remote) => match receipt.delivered_to(remote).await {
                Err(Error::OnlySeen) => "seen",
                delivered => delivered.map(|()| "delivered")?,
            },
        };
        // On a terminal the bar shows the count, and a line for each would flood it.
        let is_wanted = is_last || bar.is_hidden() || !io::stdout().is_terminal();
        if is_wanted && printed.replace(count) != Some(count) {
            let printed = bar.suspend(|| terminal::print(format_args!("{word} {count}")));
            printed.map_err(|error| anyhow!("stopped early, with {word} {count}: {error}"))?;
        }
        if is_last {
            return Ok(());
        }
    }
}

fn note_wait(bar: &ProgressBar, cause: Option<&str>) {
    if let Some(cause) = cause {
        bar.suspend(|| terminal::note(format_args!("waiting to deliver: {cause}")));
    }
}

/// Input may stay open for days. Following every status would slow the edits.
async fn explain_failures(replica: &Replica, bar: &ProgressBar) -> Result<Infallible> {
    let mut told = None;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let cause = replica.status().await?.last_error;
        note_wait(bar, cause.as_deref().filter(|_| cause != told));
        told = cause;
    }
}

/// Says why delivery takes long, once for each cause. It ends if waiting will not help.
async fn explain_waiting(replica: &Replica, bar: &ProgressBar) {
    let mut statuses = remote::statuses(replica, |cause| note_wait(bar, cause));
    while let Some(status) = statuses.next().await {
        bar.set_message(format!("and {} to deliver", status.pending));
        let is_hopeless = |remote: &RemoteStatus| remote.untrusted || !remote.denied.is_empty();
        if needs_sign_in(&status) || status.remotes.iter().any(is_hopeless) {
            return;
        }
    }
}
