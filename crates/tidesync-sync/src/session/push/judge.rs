//! What an answer does to a lane: it moves on, goes back, waits, or is given up.

use std::time::Duration;

use tidesync_doc::Clock;
use tidesync_queue::{Lane, LaneState, Letter, RemoteKey, Result};

use super::{Push, Sent};
use crate::{
    ledger::Ledger,
    session::{dialler::Stream, pull::BUSY_WAIT},
    wire::{Outcome, printable},
};

impl Push {
    /// Moves a lane on, or decides when its entry is sent again.
    pub(super) fn judge(
        &mut self,
        ledger: &mut Ledger,
        stream: &Stream,
        sent: &Sent,
        outcome: Outcome,
        lane: &mut Lane,
    ) -> Result<()> {
        match outcome {
            Outcome::Stored | Outcome::Superseded(_) => {
                *lane = Lane::new(lane.space, lane.doc, sent.through)
            }
            Outcome::Skipped => {}
            Outcome::Busy => wait(lane, ledger.now, BUSY_WAIT),
            Outcome::Missing(have) => self.rewind(ledger, stream, sent, &have, lane)?,
            Outcome::Invalid(suspects) => {
                let doc = ledger.doc_ref(lane.doc)?;
                if ledger.upkeep.is_rebuilding(&doc) || ledger.examine(&doc, &suspects)? {
                    ledger.upkeep.resume_later(&doc, self.conn);
                    wait(lane, ledger.now, BUSY_WAIT);
                } else {
                    let reason = "it builds on a change that the remote set aside";
                    ledger.give_up_lane(self.remote, lane, reason.into())?;
                }
            }
            Outcome::Retry(reason, after) => self.retry(ledger, lane, printable(&reason), after)?,
            Outcome::Refused(reason) => {
                ledger.give_up_lane(self.remote, lane, printable(&reason))?
            }
        }
        Ok(())
    }

    /// Takes a lane to the first record that the remote lacks.
    fn rewind(
        &mut self,
        ledger: &mut Ledger,
        stream: &Stream,
        sent: &Sent,
        have: &Clock,
        lane: &mut Lane,
    ) -> Result<()> {
        if lane.state == LaneState::Withheld {
            return ledger.give_up_lane(self.remote, lane, "it builds on discarded changes".into());
        }
        match stream.feed.first_beyond(ledger, lane.doc, 0, have)? {
            // A probe also speaks of edits that were never sent, which no clock may pass over.
            Some(first) if sent.is_probe => {
                lane.pos = (first.pos - 1).min(stream.feed.cursor.probe_until);
            }
            Some(first) if first.pos < sent.pos => lane.pos = first.pos - 1,
            _ => self.retry(
                ledger,
                lane,
                "the remote lacks what it depends on".into(),
                None,
            )?,
        }
        Ok(())
    }

    fn retry(
        &mut self,
        ledger: &mut Ledger,
        lane: &mut Lane,
        reason: String,
        after: Option<Duration>,
    ) -> Result<()> {
        let policy = ledger.settings.retry;
        if lane.attempts.saturating_add(1) >= policy.attempts {
            return ledger.give_up_lane(self.remote, lane, reason);
        }
        lane.attempts += 1;
        wait(
            lane,
            ledger.now,
            policy.wait(lane.attempts, ledger.random.u32(..), after),
        );
        ledger.trouble(&ledger.doc_ref(lane.doc)?, reason.clone());
        lane.reason = Some(reason);
        Ok(())
    }
}

impl Ledger {
    /// Makes a dead letter, or parks the lane if it holds none of this replica's edits.
    pub(in crate::session) fn give_up_lane(
        &mut self,
        remote: RemoteKey,
        lane: &mut Lane,
        reason: String,
    ) -> Result<()> {
        lane.attempts = lane.attempts.saturating_add(1);
        if lane.state != LaneState::Parked {
            self.trouble(&self.doc_ref(lane.doc)?, reason.clone());
        }
        let held = self
            .store
            .records_of(lane.space, lane.doc, lane.pos, u32::MAX)?;
        if let Some(first) = held.first()
            && held.iter().any(|record| record.edits > 0)
        {
            let letter = Letter {
                key: first.key,
                remote: Some(remote),
                doc: lane.doc,
                attempts: lane.attempts,
                reason: reason.clone(),
            };
            self.store.add_letter(&letter, None)?;
            lane.state = LaneState::Dead;
        } else {
            lane.state = LaneState::Parked;
            wait(lane, self.now, self.settings.retry.cap);
        }
        lane.reason = Some(reason);
        Ok(())
    }
}

fn wait(lane: &mut Lane, now: Duration, wait: Duration) {
    (lane.due, lane.wait) = (now.saturating_add(wait), wait);
}
