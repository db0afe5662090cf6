//! A process's CPU time and memory, from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};
use rustix::param::clock_ticks_per_second;

pub(crate) struct Usage {
    /// User and system time of all threads, past and present.
    pub cpu_ms: f64,
    pub resident_bytes: f64,
    pub peak_bytes: f64,
    /// The pages of the program's own files, which processes share and the kernel can take back.
    pub file_bytes: f64,
    /// Heap and stacks.
    pub anonymous_bytes: f64,
}

impl Usage {
    pub(crate) fn of(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let ticks = cpu_ticks(&stat).context("no CPU time in /proc")?;
        Ok(Self {
            cpu_ms: ticks * 1e3 / clock_ticks_per_second() as f64,
            resident_bytes: bytes(&status, "VmRSS:").context("no memory use in /proc")?,
            peak_bytes: bytes(&status, "VmHWM:").context("no peak memory in /proc")?,
            file_bytes: bytes(&status, "RssFile:").context("no mapped size in /proc")?,
            anonymous_bytes: bytes(&status, "RssAnon:").context("no heap size in /proc")?,
        })
    }
}

fn cpu_ticks(stat: &str) -> Option<f64> {
    // The program's name may hold spaces, so count from its closing bracket to utime and stime.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().ok()).sum()
}

fn bytes(status: &str, field: &str) -> Option<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0)
}
