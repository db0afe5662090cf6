use std::{path::Path, process::ExitCode};

use anyhow::Result;
use futures::StreamExt;
use indicatif::ProgressBar;
use tidesync::{Confirmation, Replica, Space, SyncLimits, SyncOutcome};

use crate::{args::Sync, remote::needs_sign_in, stop, terminal};

/// `EX_TEMPFAIL`, which schedulers know as "try again".
pub(crate) const RETRY_LATER: u8 = 75;
pub(crate) const NEEDS_ATTENTION: u8 = 3;

pub(crate) async fn run(db: &Path, args: Sync) -> Result<ExitCode> {
    let mut signal = stop::signal()?;
    let dial = args
        .options
        .dial(&args.url, &args.space)?
        .documents(&args.doc);
    let spaces = dial.validate()?;
    let replica = Replica::open(db).await?;

    let code = if args.follow {
        replica.connect(dial)?;
        tokio::select! {
            code = tell_errors(&replica) => code,
            _ = signal => ExitCode::SUCCESS,
        }
    } else {
        let limits = SyncLimits {
            deadline: args.timeout,
            batches_max: args.batches,
        };
        let bar = terminal::progress("{spinner} syncing {bar:24} {wide_msg}");
        let round = async {
            let outcome = replica.sync_once(dial, limits).await?;
            if outcome == SyncOutcome::Done {
                bar.set_message("compacting");
                // What was pulled then opens quickly, also for commands that only read.
                let _ = tokio::time::timeout(args.timeout, replica.compact()).await;
            }
            bar.finish_and_clear();
            if outcome == SyncOutcome::Done && !bar.is_hidden() {
                for space in &spaces {
                    let count = replica.list(space).await?.len();
                    terminal::note(format_args!("synced {space}; documents: {count}"));
                }
            }
            if outcome == SyncOutcome::Done {
                note_if_only_seen(&replica, &args.options.remote_name).await?;
            }
            let is_whole_store = args.space.is_empty() && args.doc.is_empty();
            conclude(&replica, outcome, is_whole_store.then_some(&spaces)).await
        };
        tokio::select! {
            code = round => code?,
            () = show_progress(&replica, &bar) => ExitCode::FAILURE,
            code = &mut signal => code,
        }
    };
    stop::close(&replica).await?;
    Ok(code)
}

async fn note_if_only_seen(replica: &Replica, name: &str) -> Result<()> {
    let remotes = replica.status().await?.remotes;
    if (remotes.iter()).any(|remote| remote.name == name && remote.confirms == Confirmation::Seen) {
        terminal::note("seen, not delivered: this server promises nothing about its disk");
    }
    Ok(())
}

async fn conclude(
    replica: &Replica,
    outcome: SyncOutcome,
    whole_store: Option<&Vec<Space>>,
) -> Result<ExitCode> {
    let attention = match outcome {
        SyncOutcome::RetryAfter { wait, reason } => {
            let (pending, seconds) = (replica.status().await?.pending, wait.as_secs_f64().ceil());
            terminal::note(format_args!(
                "not finished: {reason}; {pending} pending; retry after {seconds} s"
            ));
            return Ok(RETRY_LATER.into());
        }
        SyncOutcome::NeedsAttention(reason) => Some(format!("{reason}; see `tidesync queue list`")),
        SyncOutcome::NeedsSignIn(reason) => Some(reason),
        // Without --space, success is a statement about the whole store.
        SyncOutcome::Done => match whole_store {
            Some(synced) => pending_elsewhere(replica, synced).await?,
            None => None,
        },
    };
    Ok(attention.map_or(ExitCode::SUCCESS, |reason| {
        terminal::note(format_args!("needs attention: {reason}"));
        NEEDS_ATTENTION.into()
    }))
}

/// What is pending that this remote could not take.
async fn pending_elsewhere(replica: &Replica, synced: &[Space]) -> Result<Option<String>> {
    let mut pending = replica.pending_by_space().await?;
    let edits: u64 = pending.values().sum();
    pending.retain(|space, count| *count > 0 && !synced.iter().any(|s| s.as_str() == space));
    let operations = replica.status().await?.pending.saturating_sub(edits);
    Ok(match pending.first_key_value() {
        Some((space, count)) if synced.is_empty() => Some(format!(
            "{count} pending in the space {space}: sync it with a ws:// URL"
        )),
        Some((space, count)) => Some(format!(
            "{count} pending in the space {space}: sync it with --space {space}"
        )),
        None => (operations > 0)
            .then(|| format!("{operations} pending for another remote; see `tidesync queue list`")),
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

/// Tells of each new failure, until the token is no good.
pub(crate) async fn tell_errors(replica: &Replica) -> ExitCode {
    let (mut statuses, mut told) = (replica.watch_status(), None);
    while let Some(status) = statuses.next().await {
        if status.last_error != told {
            told.clone_from(&status.last_error);
            terminal::note(told.as_deref().unwrap_or("connected again"));
        }
        if needs_sign_in(&status) {
            break;
        }
    }
    NEEDS_ATTENTION.into()
}
