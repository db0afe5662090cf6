//! One bounded round of syncing, for a system's scheduler of background jobs.

use std::time::Duration;

use tidesync_queue::Store;
use tokio::time::{Instant, timeout};

use crate::{
    Connection, Dial, Replica, Result, Space,
    net::{Network, Target},
    remote::{Verdict, verdict},
};

/// How much [`Replica::sync_once`] may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SyncLimits {
    /// How long it may take, retries included. Default: 60 s.
    pub deadline: Duration,
    /// How many entries it may send. Default: no bound.
    pub batches_max: Option<u64>,
}

impl Default for SyncLimits {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(60),
            batches_max: None,
        }
    }
}

/// What a scheduler should do after [`Replica::sync_once`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SyncOutcome {
    /// Nothing is pending or dead in the spaces, and this replica has caught up.
    Done,
    /// Work is left, which another round may finish.
    RetryAfter {
        /// The least time to wait.
        wait: Duration,
        /// Why this round did not finish.
        reason: String,
    },
    /// Another round will not help, for this reason: something is dead or parked, a space is not
    /// served, or the remote's certificate is not trusted.
    NeedsAttention(String),
    /// Nor will it help until the user has signed in, for this reason.
    NeedsSignIn(String),
}

/// Ends the round's connection however the round ends, and restores the one that it replaced.
struct Round<'a> {
    network: &'a Network,
    name: String,
    task: u64,
    replaced: Option<Target>,
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        if self.network.stop_task(&self.name, self.task)
            && let Some(target) = self.replaced.take()
        {
            self.network.start(target, u64::MAX);
        }
    }
}

/// The reason of a dead letter in these spaces that no remote made.
fn local_letter(store: &Store, spaces: &[Space]) -> Result<Option<String>> {
    for letter in store
        .letters()?
        .into_iter()
        .filter(|it| it.remote.is_none())
    {
        let space = store.document(letter.doc)?.space_name;
        if spaces.iter().any(|synced| synced.as_str() == space) {
            return Ok(Some(letter.reason));
        }
    }
    Ok(None)
}

impl Replica {
    /// Connects, pushes the outbox, pulls the spaces and disconnects, without opening documents.
    /// It retries and heals within the limits. Rounds that overlap take turns.
    ///
    /// This is what Android's WorkManager, iOS's BGTaskScheduler or a systemd timer should call.
    /// It is safe to cancel at any point: all that was acknowledged stays so.
    pub async fn sync_once(
        &self,
        dial: impl Into<Dial>,
        limits: SyncLimits,
    ) -> Result<SyncOutcome> {
        self.shared.require_outbox("dial a remote")?;
        let (shared, target) = (&self.shared, dial.into().check()?);
        let (name, began) = (target.name.clone(), Instant::now());
        let Ok(_turn) = timeout(limits.deadline, shared.rounds.lock()).await else {
            let (wait, reason) = (Duration::ZERO, "another round took all the time".into());
            return Ok(SyncOutcome::RetryAfter { wait, reason });
        };
        let (task, replaced) =
            (shared.network).start(target, limits.batches_max.unwrap_or(u64::MAX));
        let round = Round {
            network: &shared.network,
            name: name.clone(),
            task,
            replaced,
        };

        let cap = shared.config.reconnect.cap;
        let finished = shared.engine.wait(move |engine| {
            let retry = |wait, reason: &str| {
                let reason = reason.to_owned();
                Some(SyncOutcome::RetryAfter { wait, reason })
            };
            match engine.remotes.get(&name).filter(|state| state.task == task) {
                None => return Ok(retry(Duration::ZERO, "the app replaced the connection")),
                Some(state) if state.is_locked_out() => {
                    return Ok(state.last_error().map(SyncOutcome::NeedsSignIn));
                }
                Some(state) if state.is_untrusted() => {
                    return Ok(state.last_error().map(SyncOutcome::NeedsAttention));
                }
                Some(_) => {}
            }
            Ok(match verdict(engine, &name)? {
                Some(Verdict::Synced) => {
                    let letter = local_letter(engine.node.store(), &engine.remotes[&name].spaces)?;
                    Some(letter.map_or(SyncOutcome::Done, SyncOutcome::NeedsAttention))
                }
                Some(Verdict::Blocked) if engine.remotes.len() == 1 => {
                    retry(cap, "operations wait for what is owed to another remote")
                }
                Some(Verdict::Stuck(reason)) => Some(SyncOutcome::NeedsAttention(reason)),
                Some(Verdict::OutOfBudget) => retry(Duration::ZERO, "the batch budget is used up"),
                Some(Verdict::Retrying(wait))
                    if wait > limits.deadline.saturating_sub(began.elapsed()) =>
                {
                    retry(
                        wait,
                        engine.last_error.as_deref().unwrap_or("the remote is busy"),
                    )
                }
                _ => None,
            })
        });
        if let Ok(outcome) =
            timeout(limits.deadline.saturating_sub(began.elapsed()), finished).await
        {
            return outcome;
        }
        let status = self.status().await?;
        let remote = status.remotes.into_iter().find(|r| r.name == round.name);
        let (wait, reason) = match remote.map(|remote| (remote.connection, remote.last_error)) {
            Some((_, Some(reason))) => (cap, reason),
            Some((Connection::Online, None)) => (Duration::ZERO, "time ran out".into()),
            Some((Connection::Paused, None)) => (cap, "syncing is paused".into()),
            _ => (cap, "the remote did not answer".into()),
        };
        Ok(SyncOutcome::RetryAfter { wait, reason })
    }
}
