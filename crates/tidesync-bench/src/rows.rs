//! The rows of the benchmark: each workload once, for every system, beside its targets.

mod delivery;
mod documents;
mod live;
mod local;
mod operations;
mod stock;

use anyhow::Result;
use serde::Serialize;

pub(crate) use self::{delivery::Delivered, local::Typed};
use crate::{
    bench::Bench,
    system::{TIDESYNC, YJS},
    target::Target,
};

pub(crate) const WORKLOADS: &[Workload] = &[
    local::TYPE_OFFLINE,
    local::AWAITED_EDITS,
    local::REOPEN,
    local::REOPEN_AFTER_KILL,
    delivery::BACKLOG,
    delivery::LAST_QUARTER,
    delivery::FRESH_DEVICE,
    live::KEYSTROKE,
    live::TWO_TYPISTS,
    live::SMALL_EDIT,
    documents::TRANSFER,
    documents::TRANSFER_MORE,
    documents::RECONNECT,
    documents::RECONNECT_MORE,
    live::FAN_OUT,
    delivery::RELAY_MEMORY,
    delivery::IDLE_CONNECTIONS,
    delivery::STORE_SIZE,
    operations::THROUGHPUT,
    operations::BACKLOG,
    stock::REPO_KEYSTROKES,
    stock::SAMOD_KEYSTROKES,
    stock::REPO_DOCUMENTS,
    stock::SAMOD_DOCUMENTS,
];

/// A row, or a part of one that succeeds or fails on its own.
pub(crate) struct Workload {
    pub row: u8,
    pub traces: Traces,
    pub tidesync_only: bool,
    pub metrics: &'static [Metric],
    /// Checks the final content, and gives a value for each of `metrics`.
    pub run: fn(&Bench) -> Result<Vec<f64>>,
}

impl Workload {
    pub(crate) fn runs_with(&self, system: &str) -> bool {
        match self.row {
            stock::ROW => cfg!(feature = "peers") && system != YJS,
            _ => !self.tidesync_only || system == TIDESYNC,
        }
    }
}

/// Which of the chosen traces a workload runs on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Traces {
    Each,
    Shortest,
    Longest,
    /// It runs once, on documents of its own.
    Unused,
}

pub(crate) struct Metric {
    /// Unique within its row.
    pub name: &'static str,
    pub unit: Unit,
    pub targets: &'static [Target],
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    Milliseconds,
    Bytes,
}

const fn time(name: &'static str, targets: &'static [Target]) -> Metric {
    let unit = Unit::Milliseconds;
    Metric {
        name,
        unit,
        targets,
    }
}

const fn bytes(name: &'static str, targets: &'static [Target]) -> Metric {
    let unit = Unit::Bytes;
    Metric {
        name,
        unit,
        targets,
    }
}

/// Distinct texts of a few words, for the rows on small documents.
fn small_texts(count: usize) -> Vec<String> {
    let text = |number| format!("Note {number}: milk, eggs and a loaf of bread");
    (0..count).map(text).collect()
}

/// The time from each start to the end of the same index.
fn durations(starts_ms: &[f64], ends_ms: &[f64]) -> Vec<f64> {
    let spans = starts_ms.iter().zip(ends_ms);
    spans.map(|(start, end)| end - start).collect()
}
