//! Stock clients, as they come, against each relay that can serve them.

use anyhow::Result;

use super::{
    Traces, Workload, bytes,
    live::{FAST_PACE_MS, Room},
    small_texts, time,
};
use crate::{
    bench::{Bench, Prepared, Relay, check, connect, create, type_burst},
    protocol::Command::*,
    system::{AUTOMERGE_REPO, SAMOD, System},
    target::{BEST, Target},
};

pub(super) const ROW: u8 = 16;
const CPU: &[Target] = &[Target::beats(5.0, BEST)];
const MEMORY: &[Target] = &[Target::beats(2.0, BEST)];

/// One types, and the others read.
const DEVICES: usize = 3;

pub(super) const REPO_KEYSTROKES: Workload = Workload {
    row: ROW,
    traces: Traces::Shortest,
    tidesync_only: false,
    metrics: &[
        time("Relay CPU per keystroke, automerge-repo clients", CPU),
        time("The same on a small document, automerge-repo clients", &[]),
    ],
    run: |bench| keystrokes(bench, AUTOMERGE_REPO),
};

pub(super) const SAMOD_KEYSTROKES: Workload = Workload {
    metrics: &[
        time("Relay CPU per keystroke, samod clients", CPU),
        time("The same on a small document, samod clients", &[]),
    ],
    run: |bench| keystrokes(bench, SAMOD),
    ..REPO_KEYSTROKES
};

pub(super) const REPO_DOCUMENTS: Workload = Workload {
    traces: Traces::Unused,
    metrics: &[bytes(
        "Relay peak for 1,000 documents, automerge-repo clients",
        MEMORY,
    )],
    run: |bench| documents(bench, AUTOMERGE_REPO),
    ..REPO_KEYSTROKES
};

pub(super) const SAMOD_DOCUMENTS: Workload = Workload {
    metrics: &[bytes(
        "Relay peak for 1,000 documents, samod clients",
        MEMORY,
    )],
    run: |bench| documents(bench, SAMOD),
    ..REPO_DOCUMENTS
};

fn of_clients<'a>(bench: &Bench<'a>, system: &str) -> Result<Bench<'a>> {
    let system = System::named(system)?;
    system.install()?;
    Ok(Bench {
        system,
        typed: Prepared::pending(),
        delivered: Prepared::pending(),
        ..*bench
    })
}

fn keystrokes(bench: &Bench, clients: &str) -> Result<Vec<f64>> {
    let (clients, relay) = (of_clients(bench, clients)?, bench.fresh_relay()?);
    let (author, small) = (clients.fresh_device()?, small_texts(1).concat());
    let (small_id, large_id) = (create(&author, &small)?, create(&author, "")?);
    author.run(&[type_burst(&bench.trace.transactions), Flush])?;
    relay.time_delivery(&author, &relay.url)?;
    drop(author);
    Ok(vec![
        cpu_per_keystroke(&clients, &relay, &large_id, &bench.trace.end_content)?,
        cpu_per_keystroke(&clients, &relay, &small_id, &small)?,
    ])
}

/// It includes the saving and compacting that the keystrokes cause.
fn cpu_per_keystroke(clients: &Bench, relay: &Relay, id: &str, text: &str) -> Result<f64> {
    let mut room = Room::join(clients, &relay.url, id, text, DEVICES)?;
    relay.process.run(&[Flush, Settle])?;
    let (before_ms, count) = (
        relay.process.usage()?.cpu_ms,
        3 * clients.sizes.fast_keystrokes,
    );
    room.type_together(1, count, FAST_PACE_MS)?;
    room.sync()?;
    relay.process.run(&[Flush, Settle])?;
    let used_ms = relay.process.usage()?.cpu_ms - before_ms;
    room.finish()?;
    Ok(used_ms / count as f64)
}

/// One client uploads the documents and another downloads them, and both stay connected.
fn documents(bench: &Bench, clients: &str) -> Result<Vec<f64>> {
    let (clients, relay) = (of_clients(bench, clients)?, bench.fresh_relay()?);
    let (author, reader) = (clients.fresh_device()?, clients.fresh_device()?);
    let texts = small_texts(bench.sizes.documents);
    let create = Create {
        texts: texts.clone(),
    };
    let ids = author.run(&[create, Flush])?.ids;
    relay.time_delivery(&author, &relay.url)?;
    let download = Download { ids: ids.clone() };
    check(
        &reader.run(&[connect(&relay.url), download, ReadAll { ids }])?,
        &texts,
    )?;
    relay.process.run(&[Flush, Settle])?;
    Ok(vec![relay.process.usage()?.peak_bytes])
}
