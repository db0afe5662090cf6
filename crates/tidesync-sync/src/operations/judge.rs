//! What a failure does to an operation: it waits, or is given up.

use tidesync_queue::{OperationRow, Progress, Result};

use crate::{
    Event,
    ledger::Ledger,
    wire::{Verdict, printable},
};

impl Ledger {
    /// Takes a verdict that is no success. `sent` is the operation as it was before it was sent.
    pub(super) fn judge(&mut self, sent: OperationRow, verdict: Verdict) -> Result<()> {
        let Some(OperationRow { mut progress, .. }) = self.store.operation(sent.seq)? else {
            return Ok(());
        };
        let policy = self.settings.retry;
        if matches!(verdict, Verdict::Retry(..) | Verdict::Refused(_)) {
            progress.attempts = progress.attempts.saturating_add(1);
        }
        if !matches!(verdict, Verdict::Retry(..)) {
            // This time it surely did not run.
            progress.unsure_since = sent.progress.unsure_since;
        }
        let (reason, after, is_final) = match verdict {
            Verdict::Later(reason, after) => (reason, after, false),
            Verdict::Retry(reason, after) => (reason, after, progress.attempts >= policy.attempts),
            Verdict::Refused(reason) => (reason, None, true),
            _ => return self.store.put_progress(sent.seq, &progress),
        };
        let (reason, failures) = (printable(&reason), progress.failures.saturating_add(1));
        let wait = policy.wait(failures, self.random.u32(..), after);
        let progress = Progress {
            failures,
            due: self.now.saturating_add(wait),
            wait,
            reason: Some(reason.clone()),
            ..progress
        };
        self.store.put_progress(sent.seq, &progress)?;
        let trouble = format!("operation {}: {reason}", sent.key);
        self.turn.events.push(Event::Trouble(trouble));
        match is_final {
            true => self.give_up(sent.seq, reason),
            false => Ok(()),
        }
    }
}
