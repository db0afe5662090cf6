//! `sync`: one round with a remote, or with `--follow` a lasting connection.

use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use indicatif::ProgressBar;
use tidesync::{Confirmation, Dial, DocRef, Replica, Space, SyncLimits, SyncOutcome};

use crate::{args::seconds, exit, remote, stop, terminal};

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit codes:
   0  nothing is pending or dead, and the store has caught up
  75  not finished: try again later
   3  needs attention, as for a bad token or certificate: trying again will not help
   1  any other failure")]
pub(crate) struct Args {
    /// The remote's ws:// or wss:// URL, or for operations alone an http:// or https:// base URL
    url: String,
    /// A space to sync, in place of `default`; may be repeated
    #[arg(long)]
    space: Vec<Space>,
    /// Of its space, pull only this document and those in the store; may be repeated
    #[arg(long)]
    doc: Vec<DocRef>,
    /// How long to keep trying
    #[arg(long, default_value = "60", value_name = "SECONDS", value_parser = seconds)]
    timeout: Duration,
    /// Send at most this many batches
    #[arg(long, value_name = "N")]
    batches: Option<u64>,
    /// Stay connected until stopped
    #[arg(long, conflicts_with_all = ["timeout", "batches"])]
    follow: bool,
    #[command(flatten)]
    options: remote::Options,
}

pub(crate) async fn run(db: &Path, args: Args) -> Result<ExitCode> {
    let signal = stop::signal()?;
    let dial = args
        .options
        .dial(&args.url, &args.space)?
        .documents(&args.doc);
    let spaces = dial.validate()?;
    let replica = Replica::open(db).await?;

    let code = if args.follow {
        replica.connect(dial)?;
        tokio::select! {
            code = remote::stay_connected(&replica) => code,
            _ = signal => ExitCode::SUCCESS,
        }
    } else {
        let bar = terminal::progress("{spinner} syncing {bar:24} {wide_msg}");
        tokio::select! {
            code = round(&replica, dial, &spaces, &args, &bar) => code?,
            () = show_progress(&replica, &bar) => ExitCode::FAILURE,
            code = signal => code,
        }
    };
    stop::close(&replica).await?;
    Ok(code)
}

async fn round(
    replica: &Replica,
    dial: Dial,
    spaces: &[Space],
    args: &Args,
    bar: &ProgressBar,
) -> Result<ExitCode> {
    let limits = SyncLimits {
        deadline: args.timeout,
        batches_max: args.batches,
    };
    let outcome = replica.sync_once(dial, limits).await?;
    if outcome == SyncOutcome::Done {
        bar.set_message("compacting");
        // What was pulled then opens quickly, also for commands that only read.
        let _ = tokio::time::timeout(args.timeout, replica.compact()).await;
    }
    bar.finish_and_clear();
    Ok(match outcome {
        SyncOutcome::RetryAfter { wait, reason } => {
            let (pending, seconds) = (replica.status().await?.pending, wait.as_secs_f64().ceil());
            exit::retry_later(format_args!(
                "{reason}; {pending} pending; retry after {seconds} s"
            ))
        }
        SyncOutcome::NeedsAttention(reason) => match replica.status().await? {
            status if status.dead + status.parked == 0 => exit::needs_attention(reason),
            _ => exit::stuck_in_queue(reason),
        },
        SyncOutcome::NeedsSignIn(reason) => exit::needs_attention(reason),
        SyncOutcome::Done => {
            if !bar.is_hidden() {
                for space in spaces {
                    let count = replica.list(space).await?.len();
                    terminal::note(format_args!("synced {space}; documents: {count}"));
                }
            }
            note_if_only_seen(replica, &args.options.remote_name).await?;
            // Without --space, success is a statement about the whole store.
            let left = match args.space.is_empty() && args.doc.is_empty() {
                true => pending_elsewhere(replica, spaces).await?,
                false => None,
            };
            left.map_or(ExitCode::SUCCESS, exit::needs_attention)
        }
    })
}

async fn note_if_only_seen(replica: &Replica, name: &str) -> Result<()> {
    let remotes = replica.status().await?.remotes;
    if (remotes.iter()).any(|remote| remote.name == name && remote.confirms == Confirmation::Seen) {
        terminal::note("seen, not delivered: this server promises nothing about its disk");
    }
    Ok(())
}

/// What is pending or dead that this remote could not take.
async fn pending_elsewhere(replica: &Replica, synced: &[Space]) -> Result<Option<String>> {
    let mut pending = replica.pending_by_space().await?;
    pending.retain(|space, count| *count > 0 && !synced.iter().any(|s| s.as_str() == space));
    let status = replica.status().await?;
    Ok(match pending.first_key_value() {
        Some((space, count)) if synced.is_empty() => Some(format!(
            "{count} pending in the space {space}: sync it with a ws:// URL"
        )),
        Some((space, count)) => Some(format!(
            "{count} pending in the space {space}: sync it with --space {space}"
        )),
        None if status.dead > 0 => Some(format!("{} dead; see `tidesync queue list`", status.dead)),
        None => (status.pending > 0).then(|| {
            format!(
                "{} pending for another remote; see `tidesync queue list`",
                status.pending
            )
        }),
    })
}

async fn show_progress(replica: &Replica, bar: &ProgressBar) {
    if bar.is_hidden() {
        return std::future::pending().await;
    }
    let mut statuses = replica.watch_status();
    while let Some(status) = statuses.next().await {
        let left = status.pending
            + status
                .remotes
                .iter()
                .map(|remote| remote.behind)
                .sum::<u64>();
        // Until it is synced, something is left, if only to connect.
        let left = left + u64::from(!status.synced);
        let total = bar.length().unwrap_or(0).max(left);
        bar.set_length(total);
        bar.set_position(total - left);
        bar.set_message(
            status
                .last_error
                .unwrap_or_else(|| format!("{} pending", status.pending)),
        );
    }
}
