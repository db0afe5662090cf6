//! Takes every chosen workload through every chosen system.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use tidesync_testkit::trace::Trace;

use crate::{
    bench::{Bench, Prepared},
    figures::{Failure, Figures, Place},
    limits::Limits,
    rows::{Metric, Traces, Workload},
    scratch::Scratch,
    sizes::Sizes,
    system::System,
    target::Reference,
};

pub(crate) struct Runner {
    pub workloads: Vec<&'static Workload>,
    pub systems: Vec<System>,
    /// Sequential, and shortest first.
    pub traces: Vec<Trace>,
    pub sizes: &'static Sizes,
    pub stores: PathBuf,
    pub time_limit: Duration,
    pub started: u64,
}

impl Runner {
    /// Adds one sample to every figure. Nothing is kept from the run before.
    pub(crate) fn run_once(&self, figures: &mut Figures) -> Result<()> {
        for (index, trace) in self.traces.iter().enumerate() {
            let scratch = Scratch::inside(&self.stores)?;
            let limits = Limits::new(trace, self.sizes, &scratch);
            let bench = |&system| Bench {
                system,
                trace,
                sizes: self.sizes,
                scratch: &scratch,
                time_limit: self.time_limit,
                typed: Prepared::pending(),
                delivered: Prepared::pending(),
            };
            let benches: Vec<_> = self.systems.iter().map(bench).collect();

            // Systems take turns within a row, so that a slow spell of the machine hits them alike.
            for workload in self.workloads.iter().filter(|w| self.runs_on(w, index)) {
                let entered = |b: &&Bench| workload.runs_with(b.system.name);
                scratch.write_back()?;
                self.measure_limits(workload, trace, &limits, figures)?;
                for bench in benches.iter().filter(entered) {
                    scratch.write_back()?;
                    self.measure(workload, bench, figures);
                }
            }
        }
        Ok(())
    }

    fn runs_on(&self, workload: &Workload, trace_index: usize) -> bool {
        match workload.traces {
            Traces::Each => true,
            Traces::Shortest | Traces::Unused => trace_index == 0,
            Traces::Longest => trace_index + 1 == self.traces.len(),
        }
    }

    fn measure_limits(
        &self,
        workload: &Workload,
        trace: &Trace,
        limits: &Limits,
        figures: &mut Figures,
    ) -> Result<()> {
        for metric in workload.metrics {
            for target in metric.targets {
                if let Reference::Limit(limit) = target.reference {
                    let (place, value) = (place(workload, metric, trace), limits.measure(limit)?);
                    figures.record(place, limit.name(), self.started, Ok(value));
                }
            }
        }
        Ok(())
    }

    fn measure(&self, workload: &Workload, bench: &Bench, figures: &mut Figures) {
        let system = bench.system.name;
        let first = place(workload, &workload.metrics[0], bench.trace);
        let earlier = figures.get(&first, system);
        // Another run could not clear the failure, and might wait out the time limit again.
        if earlier.is_some_and(|f| f.started == self.started && f.failure.is_some()) {
            return;
        }

        let timer = Instant::now();
        let outcome = (workload.run)(bench).map_err(Failure::from);
        let progress = match &outcome {
            Ok(_) => format!("done in {:.1?}", timer.elapsed()),
            Err(failure) => failure.to_string(),
        };
        eprintln!("{first}, {system}: {progress}");

        for (index, metric) in workload.metrics.iter().enumerate() {
            let value = outcome.clone().map(|values| values[index]);
            figures.record(
                place(workload, metric, bench.trace),
                system,
                self.started,
                value,
            );
        }
    }
}

fn place(workload: &Workload, metric: &Metric, trace: &Trace) -> Place {
    Place {
        row: workload.row,
        metric: metric.name.to_owned(),
        trace: (workload.traces != Traces::Unused).then(|| trace.name.clone()),
    }
}
