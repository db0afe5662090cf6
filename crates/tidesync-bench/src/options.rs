//! The command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Parser, Subcommand, value_parser};
use tidesync_testkit::trace::{self, Trace};

use crate::{
    sizes::{FULL, Sizes, TINY},
    system::System,
};

const SYNTHETIC_EDITS: usize = 20_000;

/// Benchmarks tidesync beside samod, automerge-repo and Yjs, and prints a Markdown table.
///
/// The peers need the cargo feature `peers`, and Node. Exits non-zero if a run gives wrong content
/// or fails, or if tidesync passes the time limit. A missed target is only reported.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
#[command(group(ArgGroup::new("mode").conflicts_with_all(["rows", "systems", "runs", "json", "merge", "svg"])))]
pub(crate) struct Options {
    /// Rows to run [default: all]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u8).range(1..=16))]
    pub rows: Vec<u8>,
    /// Systems to run: tidesync, samod, automerge-repo, yjs [default: all in this build]
    #[arg(long, value_delimiter = ',', value_parser = System::named)]
    pub systems: Vec<System>,
    /// Files in the folder that TIDESYNC_TRACES names. A concurrent trace is typed by one device
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "sveltecomponent,seph-blog1"
    )]
    traces: Vec<String>,
    /// How often to measure each figure
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,
    /// How long one step of a row may take
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    pub time_limit: u64,
    /// Use sizes that only show that the rows still run
    #[arg(long)]
    pub tiny: bool,
    /// In place of the rows, time tidesync alone on large and unusual inputs
    #[arg(long, group = "mode")]
    pub wide: bool,
    /// In place of the rows, compare relays on PostgreSQL with one on SQLite; needs pg_config
    #[arg(long, group = "mode")]
    pub postgres: bool,
    /// In place of the rows, time typed updates and events on a long list
    #[arg(long, group = "mode")]
    pub model: bool,
    /// In place of the rows, hold 10,000 connections to one relay, and kill it
    #[arg(long, group = "mode")]
    pub load: bool,
    /// In place of the rows, work steadily for 20 minutes, and check that nothing grows
    #[arg(long, group = "mode")]
    pub soak: bool,
    /// Where to write the results [default: bench/results.json in cargo's target folder]
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Keep the figures in the JSON file that this run does not measure again
    #[arg(long)]
    pub merge: bool,
    /// Draw the ratios to tidesync
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Where to keep stores, on a real disk [default: bench in cargo's target folder]
    #[arg(long, value_name = "FOLDER")]
    pub stores: Option<PathBuf>,
    #[command(subcommand)]
    pub child: Option<Child>,
}

/// The processes that the harness starts from its own binary.
#[derive(Subcommand)]
pub(crate) enum Child {
    #[command(hide = true)]
    Driver {
        #[arg(value_parser = System::named)]
        system: System,
    },
    #[command(hide = true)]
    Load { saved: PathBuf },
    #[command(hide = true)]
    Resident(crate::soak::Resident),
}

impl Options {
    pub(crate) fn sizes(&self) -> &'static Sizes {
        if self.tiny { &TINY } else { &FULL }
    }

    /// The chosen traces, made sequential and shortest first. One synthetic trace replaces them all.
    pub(crate) fn load_traces(&self) -> Result<Vec<Trace>> {
        let wanted = if trace::folder().is_some() {
            self.traces.len()
        } else {
            1
        };
        let mut traces = Vec::new();
        for name in &self.traces[..wanted] {
            let recorded = Trace::load_or_synthetic(name, SYNTHETIC_EDITS)?;
            let trace = recorded.linear_prefix(self.sizes().trace_edits_max);
            let whole = trace.transactions.len() == recorded.transactions.len();
            let right = !whole || trace.end_content == recorded.end_content;
            ensure!(right, "the edits of {name} do not give its final text");
            traces.push(trace);
        }
        traces.sort_by_key(|trace| trace.transactions.len());
        Ok(traces)
    }
}
