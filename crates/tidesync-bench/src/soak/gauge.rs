//! Samples what a process holds, and judges whether it grows.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, ensure};

use super::plan::Plan;
use crate::{
    statistics::{median, quantile},
    usage::Usage,
};

const TICKS_PER_SAMPLE: usize = 10;

/// A reconnection or a visitor may be under way for a good part of a short run.
const DESCRIPTORS_RISE_MAX: f64 = 2.0;

/// What a store cuts its write-ahead log back to.
const WAL_MB_MAX: f64 = (16 << 20) as f64 / 1e6;

pub(super) struct Gauge {
    name: &'static str,
    pid: u32,
    wal: PathBuf,
    began: Instant,
    cpu_percent: f64,
    memory_mb: Vec<f64>,
    descriptors: Vec<f64>,
    wal_mb: Vec<f64>,
}

impl Gauge {
    pub(super) fn new(name: &'static str, pid: u32, store: &Path) -> Self {
        Self {
            name,
            pid,
            wal: store.with_extension("db-wal"),
            began: Instant::now(),
            cpu_percent: 0.0,
            memory_mb: Vec::new(),
            descriptors: Vec::new(),
            wal_mb: Vec::new(),
        }
    }

    fn sample(&mut self) -> Result<()> {
        let usage = Usage::of(self.pid)?;
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid))?.count();
        // There is none until the store is open.
        let wal_bytes = fs::metadata(&self.wal).map_or(0, |file| file.len());
        self.cpu_percent = usage.cpu_ms / self.began.elapsed().as_secs_f64() / 10.0;
        self.memory_mb.push(usage.anonymous_bytes / 1e6);
        self.descriptors.push(descriptors as f64);
        self.wal_mb.push(wal_bytes as f64 / 1e6);
        Ok(())
    }

    /// Compares the last quarter with the second, since the first is a warm-up.
    pub(super) fn judge(&self, plan: Plan) -> Result<()> {
        let name = self.name;
        let [_, early, _, late] = quarters(&self.memory_mb);
        let is_flat = late <= early + plan.memory_rise_mb_max;
        ensure!(
            is_flat,
            "{name}: memory rose from {early:.1} to {late:.1} MB"
        );
        let [_, early, _, late] = quarters(&self.descriptors);
        let is_flat = late <= early + DESCRIPTORS_RISE_MAX;
        ensure!(is_flat, "{name}: descriptors rose from {early} to {late}");
        let most = quantile(&self.wal_mb, 1.0);
        ensure!(most > 0.0, "{name}: no write-ahead log was found");
        ensure!(
            most <= WAL_MB_MAX,
            "{name}: the write-ahead log reached {most:.1} MB"
        );
        Ok(())
    }
}

/// The median of each quarter, which a passing wave does not move.
fn quarters(samples: &[f64]) -> [f64; 4] {
    let length = samples.len() / 4;
    [0, 1, 2, 3].map(|quarter| median(&samples[quarter * length..][..length]))
}

pub(super) async fn sample(gauges: &mut [Gauge], plan: Plan) -> Result<()> {
    let (mut timer, count) = plan.every(TICKS_PER_SAMPLE);
    for _ in 0..count {
        timer.tick().await;
        gauges.iter_mut().try_for_each(Gauge::sample)?;
    }
    Ok(())
}

pub(super) fn print(gauges: &[Gauge]) {
    println!("| Median in each quarter | First | Second | Third | Last | Most |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for gauge in gauges {
        for (what, samples, digits) in [
            ("memory, MB", &gauge.memory_mb, 1),
            ("file descriptors", &gauge.descriptors, 0),
            ("write-ahead log, MB", &gauge.wal_mb, 1),
        ] {
            let figures = quarters(samples)
                .into_iter()
                .chain([quantile(samples, 1.0)]);
            let cells: Vec<_> = figures.map(|figure| format!("{figure:.digits$}")).collect();
            println!("| {}'s {what} | {} |", gauge.name, cells.join(" | "));
        }
    }
    println!();
    for gauge in gauges {
        println!("{}'s CPU: {:.0}% of a core", gauge.name, gauge.cpu_percent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rise_fails_and_warming_up_or_a_wave_does_not() {
        let series = |at: fn(f64) -> f64| Vec::from_iter((0..100).map(|n| at(n.into())));
        let level = series(|n| if n == 90.0 { 16.0 } else { n.min(10.0) });
        let rising = series(|n| 10.0 + n / 10.0);
        let judge = |memory_mb: &[f64], descriptors: &[f64], wal_mb: &[f64]| {
            let gauge = Gauge {
                memory_mb: memory_mb.into(),
                descriptors: descriptors.into(),
                wal_mb: wal_mb.into(),
                ..Gauge::new("Relay", 0, Path::new("relay.db"))
            };
            gauge.judge(Plan::new(false)).is_ok()
        };
        assert!(judge(&level, &level, &level));
        assert!(!judge(&rising, &level, &level));
        assert!(!judge(&level, &rising, &level));
        assert!(!judge(&level, &level, &rising));
    }
}
