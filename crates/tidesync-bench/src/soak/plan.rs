//! What happens at which tick, and so what must be there at the end.

use std::{fmt, ops::Range, time::Duration};

use tokio::time::{Interval, interval};

pub(super) const WORKERS: [&str; 2] = ["resident", "colleague"];

/// The one document that both workers write to, and that lasts. It grows slowly, since memory
/// follows the largest document that is compacted, and that would hide a leak.
pub(super) const JOURNAL: &str = "journal";
pub(super) const DRAFTS_SPACE: &str = "drafts";

// Ticks between two of each.
pub(super) const JOURNAL_LINE: usize = 200;
pub(super) const GLANCE: usize = 10;
pub(super) const OPERATION: usize = 5;
pub(super) const RECONNECTION: usize = 70;
pub(super) const COMPACTION: usize = 330;
pub(super) const FRESH_DEVICE: usize = 100;
pub(super) const WAVE: usize = 200;

/// Typed into at every tick, long enough to be compacted.
pub(super) const CHAPTERS: Series = Series {
    name: "chapter",
    ticks_each: 100,
    edit_every: 1,
    kept: 2,
};

/// Written once. Over a whole run they are more than a replica keeps indexes for.
pub(super) const NOTES: Series = Series {
    name: "note",
    ticks_each: 5,
    edit_every: 5,
    kept: 20,
};

#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub ticks: usize,
    pub tick: Duration,
    pub sockets_in_a_wave: usize,
    /// Room for bounded caches, which are still filling in the second quarter.
    pub memory_rise_mb_max: f64,
}

impl Plan {
    pub(super) fn new(is_tiny: bool) -> Self {
        match is_tiny {
            false => Self {
                ticks: 12_000,
                tick: Duration::from_millis(100),
                sockets_in_a_wave: 200,
                memory_rise_mb_max: 4.0,
            },
            true => Self {
                ticks: 400,
                tick: Duration::from_millis(10),
                sockets_in_a_wave: 5,
                memory_rise_mb_max: 20.0,
            },
        }
    }

    /// A timer that goes off every so many ticks, and how often it does so in a run.
    pub(super) fn every(self, ticks: usize) -> (Interval, usize) {
        (interval(self.tick * ticks as u32), self.ticks / ticks)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = |every: usize| self.ticks.div_ceil(every) * WORKERS.len();
        write!(
            f,
            "{} edits, {} new documents, {} operations, {} reconnections, {} fresh devices and {} \
             waves of {} sockets",
            all(CHAPTERS.edit_every) + all(NOTES.edit_every) + all(JOURNAL_LINE),
            all(CHAPTERS.ticks_each) + all(NOTES.ticks_each),
            all(OPERATION),
            all(RECONNECTION),
            self.ticks / FRESH_DEVICE,
            self.ticks / WAVE,
            self.sockets_in_a_wave,
        )
    }
}

/// A worker's documents that follow one another. All but the last few are deleted.
pub(super) struct Series {
    name: &'static str,
    pub ticks_each: usize,
    pub edit_every: usize,
    pub kept: usize,
}

impl Series {
    pub(super) fn document(&self, worker: &str, number: usize) -> String {
        format!("{DRAFTS_SPACE}/{worker}-{}-{number}", self.name)
    }

    pub(super) fn survivors(&self, plan: Plan) -> Range<usize> {
        let count = plan.ticks / self.ticks_each;
        count - self.kept..count
    }

    pub(super) fn text(&self, number: usize) -> String {
        let ticks = number * self.ticks_each..(number + 1) * self.ticks_each;
        text(ticks, self.edit_every)
    }
}

pub(super) fn line(tick: usize) -> String {
    format!("at tick {tick}\n")
}

pub(super) fn text(ticks: Range<usize>, edit_every: usize) -> String {
    ticks.step_by(edit_every).map(line).collect()
}
