//! Row 15: operations of 200 bytes in one lane, each of which adds a row to a table on the relay.

use anyhow::Result;

use super::{Traces, Workload, bytes, time};
use crate::{
    bench::{Bench, Relay, check, connect},
    limits::Limit,
    protocol::Command::*,
    target::{Reference, Target},
};

/// A backlog is queued and drained in this many steps, so that none passes the time limit.
const STEPS: usize = 10;

pub(super) const THROUGHPUT: Workload = Workload {
    row: 15,
    traces: Traces::Unused,
    tidesync_only: true,
    metrics: &[time(
        "Time per operation, from queueing to its reply",
        &[Target::beats(10.0, Reference::Limit(Limit::Commit))],
    )],
    run: |bench| {
        let (device, relay, count) = (bench.fresh_device()?, shop(bench)?, bench.sizes.operations);
        device.run(&[connect(&relay.url), Sync])?;
        let elapsed_ms = device.time(&[Order { numbers: 0..count }, Sync])?;
        check_orders(&relay, count)?;
        Ok(vec![elapsed_ms / count as f64])
    },
};

const DEVICE_PEAK: &str = "Device peak, draining 200,000";
const RELAY_PEAK: &str = "Relay peak, running 200,000";

pub(super) const BACKLOG: Workload = Workload {
    metrics: &[
        bytes(DEVICE_PEAK, &[]),
        bytes(RELAY_PEAK, &[]),
        bytes(
            "Device peak, draining 2,000,000",
            &[Target::within(1.2, Reference::Own(DEVICE_PEAK))],
        ),
        bytes(
            "Relay peak, running 2,000,000",
            &[Target::within(1.2, Reference::Own(RELAY_PEAK))],
        ),
    ],
    run: |bench| {
        let count = bench.sizes.operations;
        Ok([drain(bench, count)?, drain(bench, count * 10)?].concat())
    },
    ..THROUGHPUT
};

fn drain(bench: &Bench, count: usize) -> Result<[f64; 2]> {
    let (store, relay, step) = (bench.scratch.empty_store()?, shop(bench)?, count / STEPS);
    let device = bench.device(&store)?;
    for first in (0..count).step_by(step) {
        device.run(&[
            Order {
                numbers: first..first + step,
            },
            Flush,
        ])?;
    }
    drop(device);
    let device = bench.device(&store)?;
    device.run(&[connect(&relay.url)])?;
    for count in (step..=count).step_by(step) {
        relay.process.run(&[AwaitOrders { count }])?;
    }
    device.run(&[Sync])?;
    let peaks = [
        device.usage()?.peak_bytes,
        relay.process.usage()?.peak_bytes,
    ];
    check_orders(&relay, count).map(|()| peaks)
}

fn shop(bench: &Bench) -> Result<Relay> {
    let relay = bench.fresh_relay()?;
    relay.process.run(&[AwaitOrders { count: 0 }])?;
    Ok(relay)
}

fn check_orders(relay: &Relay, count: usize) -> Result<()> {
    check(
        &relay.process.run(&[CountOrders])?,
        &[count.to_string(), count.to_string()],
    )
}
