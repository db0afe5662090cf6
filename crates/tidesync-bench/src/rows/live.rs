//! Rows 7 to 9 and 12: keystrokes between connected devices.

use anyhow::Result;

use super::{Traces, Workload, bytes, delivery::relay_at_rest, durations, small_texts, time};
use crate::{
    bench::{Bench, check, create},
    limits::Limit,
    process::Process,
    protocol::{self, Command::*, KEY, Reply, now_ms},
    proxy::Proxy,
    statistics::{median, quantile},
    target::{BEST, Target, YJS_ALONE},
};

/// Twenty edits a second.
pub(super) const FAST_PACE_MS: f64 = 50.0;
/// Time for every device to get its script before the first keystroke is due.
const LEAD_MS: f64 = 100.0;
/// A new author's first changes are larger and slower than the rest, and a JIT starts cold.
const WARM_UP_KEYSTROKES: usize = 3;
/// Bytes hardly vary between keystrokes, so a short pass will do.
const COUNTED_KEYSTROKES: usize = 8;

pub(super) const KEYSTROKE: Workload = Workload {
    row: 7,
    traces: Traces::Each,
    tidesync_only: false,
    metrics: &[
        time(
            "Keystroke to another device, median",
            &[Target::beats(30.0, BEST), Target::within(1.0, YJS_ALONE)],
        ),
        bytes(
            "Bytes per keystroke, both links",
            &[Target::beats(3.0, BEST)],
        ),
    ],
    run: |bench| {
        let (relay, id) = relay_at_rest(bench)?;
        let mut room = Room::join(bench, &relay.url, &id, &bench.trace.end_content, 2)?;
        let latency_ms = room.paced_latency_ms(bench)?;
        let text = room.finish()?;

        let proxy = Proxy::start(&relay.url)?;
        let mut room = Room::join(bench, &proxy.url, &id, &text, 2)?;
        proxy.take_bytes();
        room.type_together(1, COUNTED_KEYSTROKES, bench.sizes.pace_ms)?;
        room.sync()?;
        let bytes = proxy.take_bytes() / COUNTED_KEYSTROKES as f64;
        room.finish()?;
        Ok(vec![latency_ms, bytes])
    },
};

pub(super) const TWO_TYPISTS: Workload = Workload {
    row: 8,
    traces: Traces::Each,
    tidesync_only: false,
    metrics: &[
        time("Two typists, median", &[Target::beats(3.0, BEST)]),
        time("Two typists, p99", &[Target::beats(3.0, BEST)]),
        // A side has fallen behind when its lag has grown by more than one keystroke.
        time(
            "Two typists, growth of the lag",
            &[Target::at_most(FAST_PACE_MS)],
        ),
    ],
    run: |bench| {
        let (relay, id) = relay_at_rest(bench)?;
        let mut room = Room::join(bench, &relay.url, &id, &bench.trace.end_content, 2)?;
        let replies = room.type_together(2, bench.sizes.fast_keystrokes, FAST_PACE_MS)?;
        room.finish()?;
        let there = durations(&replies[0].sent_ms, &replies[1].seen_ms);
        let back = durations(&replies[1].sent_ms, &replies[0].seen_ms);
        let growth_ms = growth(&there).max(growth(&back)).max(0.0);
        let both = [there, back].concat();
        Ok(vec![median(&both), quantile(&both, 0.99), growth_ms])
    },
};

/// The median of the last quarter less that of the first.
fn growth(latencies: &[f64]) -> f64 {
    let quarter = latencies.len().div_ceil(4);
    median(&latencies[latencies.len() - quarter..]) - median(&latencies[..quarter])
}

pub(super) const SMALL_EDIT: Workload = Workload {
    row: 9,
    traces: Traces::Unused,
    tidesync_only: false,
    metrics: &[time(
        "Small edit to another device, median",
        &[Target::near(2.0, Limit::PacedCommit).plus(0.3)],
    )],
    run: |bench| {
        let (author, relay) = (bench.fresh_device()?, bench.fresh_relay()?);
        let text = small_texts(1).concat();
        let id = create(&author, &text)?;
        relay.time_delivery(&author, &relay.url)?;
        author.run(&[Disconnect])?;
        let mut room = Room::join(bench, &relay.url, &id, &text, 2)?;
        let latency_ms = room.paced_latency_ms(bench)?;
        room.finish()?;
        Ok(vec![latency_ms])
    },
};

pub(super) const FAN_OUT: Workload = Workload {
    row: 12,
    traces: Traces::Shortest,
    tidesync_only: false,
    metrics: &[
        time("Relay CPU per delivery, until delivered", &[]),
        time(
            "Relay CPU per delivery, with compaction",
            &[Target::beats(30.0, BEST), Target::within(1.0, YJS_ALONE)],
        ),
    ],
    run: |bench| {
        let (relay, id) = relay_at_rest(bench)?;
        let (readers, keystrokes) = (bench.sizes.readers, 2 * bench.sizes.fast_keystrokes);
        let mut room = Room::join(
            bench,
            &relay.url,
            &id,
            &bench.trace.end_content,
            1 + readers,
        )?;
        relay.process.run(&[Settle])?;

        let before_ms = relay.process.usage()?.cpu_ms;
        let per_delivery = || {
            let used_ms = relay.process.usage()?.cpu_ms - before_ms;
            anyhow::Ok(used_ms / (readers * keystrokes) as f64)
        };
        room.type_together(1, keystrokes, FAST_PACE_MS)?;
        room.sync()?;
        let delivered_ms = per_delivery()?;
        relay.process.run(&[Flush, Settle])?;
        let compacted_ms = per_delivery()?;
        room.finish()?;
        Ok(vec![delivered_ms, compacted_ms])
    },
};

/// Connected devices with one document open, and the text that they should all have.
pub(super) struct Room {
    devices: Vec<Process>,
    text: Vec<char>,
}

impl Room {
    pub(super) fn join(
        bench: &Bench,
        url: &str,
        id: &str,
        text: &str,
        devices: usize,
    ) -> Result<Self> {
        let join = |_| {
            let (device, _) = bench.fetch(url, id, text)?;
            device.run(&[Flush, Settle])?;
            Ok(device)
        };
        let mut room = Self {
            devices: (0..devices).map(join).collect::<Result<_>>()?,
            text: text.chars().collect(),
        };
        bench.scratch.write_back()?;
        room.type_together(1, WARM_UP_KEYSTROKES, bench.sizes.pace_ms)?;
        room.sync()?;
        Ok(room)
    }

    /// The first `typists` devices type at the same instants, so that their changes are concurrent,
    /// until all devices have seen everything. Gives each device's reply.
    pub(super) fn type_together(
        &mut self,
        typists: usize,
        count: usize,
        pace_ms: f64,
    ) -> Result<Vec<Reply>> {
        let start_ms = now_ms() + LEAD_MS.max(pace_ms);
        let chars = self.text.len();
        // All type the same key at the same place, so every merge order gives the same text.
        let position = chars / 2;
        for (index, device) in self.devices.iter().enumerate() {
            let own = if index < typists { count } else { 0 };
            device.send(&[Keystrokes(protocol::Keystrokes {
                chars,
                position,
                due_ms: (0..own).map(|n| start_ms + n as f64 * pace_ms).collect(),
                expected: typists * count - own,
            })])?;
        }
        let typed = KEY.repeat(typists * count);
        self.text.splice(position..position, typed.chars());
        self.devices.iter().map(Process::receive).collect()
    }

    fn paced_latency_ms(&mut self, bench: &Bench) -> Result<f64> {
        let replies = self.type_together(1, bench.sizes.paced_keystrokes, bench.sizes.pace_ms)?;
        Ok(median(&durations(&replies[0].sent_ms, &replies[1].seen_ms)))
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.devices
            .iter()
            .try_for_each(|device| device.run(&[Sync]).map(drop))
    }

    /// Checks every device's text, and gives it.
    pub(super) fn finish(self) -> Result<String> {
        let text = String::from_iter(self.text);
        for device in self.devices {
            check(&device.run(&[Sync, Read, Disconnect])?, &[&text])?;
        }
        Ok(text)
    }
}
