//! Rows 4 to 6, 13 and 14: a long history on its way to the relay and back, and what it costs there.

use std::path::PathBuf;

use anyhow::Result;

use super::{Traces, Workload, bytes, local::typed, time};
use crate::{
    bench::{Bench, Relay, create, find, type_burst},
    limits::Limit,
    process::Process,
    protocol::Command::*,
    proxy::Proxy,
    scratch::store_bytes,
    system::SAMOD,
    target::{BEST, Target, YJS_ALONE},
    usage::Usage,
};

pub(super) const BACKLOG: Workload = Workload {
    row: 4,
    traces: Traces::Each,
    tidesync_only: false,
    metrics: &[
        time(
            "Deliver the backlog",
            &[
                Target::beats(5.0, BEST),
                Target::within(1.0, YJS_ALONE).as_stretch(),
            ],
        ),
        time("Compaction after delivery", &[]),
        bytes("Bytes for the backlog", &[Target::within(1.25, BEST)]),
    ],
    run: |bench| {
        let delivered = delivered(bench)?;
        let device = bench.device(&bench.scratch.copy_of(&delivered.backlog)?)?;
        device.run(&[find(&delivered.id), Settle])?;
        let relay = bench.fresh_relay()?;
        let bytes = count_delivery(&relay, &device)?;
        bench.fetch(&relay.url, &delivered.id, &bench.trace.end_content)?;
        Ok(vec![
            delivered.acknowledged_ms,
            delivered.compaction_ms,
            bytes,
        ])
    },
};

/// One delivery of the whole trace: its figures, and the closed stores before and after.
pub(crate) struct Delivered {
    id: String,
    backlog: PathBuf,
    relay_store: PathBuf,
    acknowledged_ms: f64,
    compaction_ms: f64,
    acknowledged: Usage,
    compacted: Usage,
    device_bytes: f64,
    relay_bytes: f64,
}

fn delivered<'a>(bench: &'a Bench) -> Result<&'a Delivered> {
    bench.delivered.get(|| {
        let (backlog, id) = backlog(bench)?;
        let device_store = bench.scratch.copy_of(&backlog)?;
        let relay_store = bench.scratch.empty_store()?;
        let (device, relay) = (bench.device(&device_store)?, bench.relay(&relay_store)?);
        device.run(&[find(&id), Settle])?;

        let acknowledged_ms = relay.time_delivery(&device, &relay.url)?;
        let acknowledged = relay.process.usage()?;
        let compaction_ms = relay.process.time(&[Settle])?;
        let compacted = relay.process.usage()?;
        device.run(&[Disconnect, Settle, Close])?;
        relay.process.run(&[Close])?;

        // A new relay can only serve what really reached the disk.
        let restarted = bench.relay(&bench.scratch.copy_of(&relay_store)?)?;
        bench.fetch(&restarted.url, &id, &bench.trace.end_content)?;
        Ok(Delivered {
            device_bytes: store_bytes(&device_store)?,
            relay_bytes: store_bytes(&relay_store)?,
            id,
            backlog,
            relay_store,
            acknowledged_ms,
            compaction_ms,
            acknowledged,
            compacted,
        })
    })
}

/// A closed store with the trace unsent, and the document's id.
fn backlog(bench: &Bench) -> Result<(PathBuf, String)> {
    // Typed edit by edit, samod writes a file for each, which takes it many times as long.
    if bench.system.name == SAMOD {
        let store = bench.scratch.empty_store()?;
        let device = bench.device(&store)?;
        let id = create(&device, "")?;
        device.run(&[type_burst(&bench.trace.transactions), Flush, Close])?;
        return Ok((store, id));
    }
    typed(bench).map(|typed| (typed.store.clone(), typed.id.clone()))
}

/// A relay that holds the finished text, compacted, and that document's id.
pub(super) fn relay_at_rest(bench: &Bench) -> Result<(Relay, String)> {
    let delivered = delivered(bench)?;
    let relay = bench.relay(&bench.scratch.copy_of(&delivered.relay_store)?)?;
    Ok((relay, delivered.id.clone()))
}

/// Delivers through a proxy, and gives the bytes that it took.
pub(super) fn count_delivery(relay: &Relay, device: &Process) -> Result<f64> {
    let proxy = Proxy::start(&relay.url)?;
    relay.time_delivery(device, &proxy.url)?;
    let bytes = proxy.take_bytes();
    device.run(&[Disconnect])?;
    Ok(bytes)
}

pub(super) const LAST_QUARTER: Workload = Workload {
    row: 5,
    traces: Traces::Longest,
    tidesync_only: false,
    metrics: &[
        time("Deliver the last quarter", &[Target::beats(10.0, BEST)]),
        bytes("Bytes for the last quarter", &[Target::beats(10.0, BEST)]),
    ],
    run: |bench| {
        let timed = |relay: &Relay, device: &Process| relay.time_delivery(device, &relay.url);
        Ok(vec![
            last_quarter(bench, timed)?,
            last_quarter(bench, count_delivery)?,
        ])
    },
};

/// Neither side restarts, so that each keeps what it knows of the other.
fn last_quarter(bench: &Bench, deliver: fn(&Relay, &Process) -> Result<f64>) -> Result<f64> {
    let all = &bench.trace.transactions;
    let (sent, unsent) = all.split_at(all.len() * 3 / 4);
    let (device, relay) = (bench.fresh_device()?, bench.fresh_relay()?);
    let id = create(&device, "")?;
    device.run(&[type_burst(sent), Flush])?;
    relay.time_delivery(&device, &relay.url)?;
    device.run(&[Disconnect, type_burst(unsent), Flush, Settle])?;
    relay.process.run(&[Settle])?;
    let figure = deliver(&relay, &device)?;
    bench.fetch(&relay.url, &id, &bench.trace.end_content)?;
    Ok(figure)
}

pub(super) const FRESH_DEVICE: Workload = Workload {
    row: 6,
    traces: Traces::Each,
    tidesync_only: false,
    metrics: &[time(
        "A fresh device reads",
        &[Target::near(1.3, Limit::Load)],
    )],
    run: |bench| {
        let (relay, id) = relay_at_rest(bench)?;
        let text = &bench.trace.end_content;
        // A first reader makes the peers' relays load the document, as a running one would have.
        bench
            .fetch(&relay.url, &id, text)?
            .0
            .run(&[Sync, Disconnect])?;
        relay.process.run(&[Settle])?;
        Ok(vec![bench.fetch(&relay.url, &id, text)?.1])
    },
};

pub(super) const RELAY_MEMORY: Workload = Workload {
    row: 13,
    traces: Traces::Each,
    tidesync_only: false,
    metrics: &[
        bytes("Relay peak until acknowledged", &[Target::beats(4.0, BEST)]),
        bytes("That peak, less the program's files", &[]),
        bytes(
            "Relay peak with compaction",
            &[Target::near(1.2, Limit::LoadPeak)],
        ),
    ],
    run: |bench| {
        let Delivered {
            acknowledged,
            compacted,
            ..
        } = delivered(bench)?;
        let own_bytes = acknowledged.peak_bytes - acknowledged.file_bytes;
        Ok(vec![
            acknowledged.peak_bytes,
            own_bytes,
            compacted.peak_bytes,
        ])
    },
};

pub(super) const IDLE_CONNECTIONS: Workload = Workload {
    row: 13,
    traces: Traces::Unused,
    tidesync_only: true,
    metrics: &[bytes(
        "Relay memory per idle connection",
        &[Target::at_most(30e3)],
    )],
    run: |bench| {
        let (holder, relay) = (bench.fresh_device()?, bench.fresh_relay()?);
        let (url, connections) = (relay.url.clone(), bench.sizes.idle_connections);
        let before = relay.process.usage()?.resident_bytes;
        holder.run(&[HoldIdle { url, connections }])?;
        let grown = relay.process.usage()?.resident_bytes - before;

        // The relay must still work under that load.
        let (author, text) = (bench.fresh_device()?, "still serving");
        let id = create(&author, text)?;
        relay.time_delivery(&author, &relay.url)?;
        bench.fetch(&relay.url, &id, text)?;
        Ok(vec![grown / connections as f64])
    },
};

const COMPACT: &[Target] = &[Target::near(2.0, Limit::SavedSize).plus(100e3)];

pub(super) const STORE_SIZE: Workload = Workload {
    row: 14,
    traces: Traces::Each,
    tidesync_only: false,
    metrics: &[
        bytes("Device store at rest", COMPACT),
        bytes("Relay store at rest", COMPACT),
    ],
    run: |bench| delivered(bench).map(|d| vec![d.device_bytes, d.relay_bytes]),
};
