//! Rows 1 to 3: one device, with no network.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tidesync_testkit::trace::{self, Transaction};

use super::{Traces, Workload, durations, small_texts, time};
use crate::{
    bench::{Bench, check, create, find, open, type_each},
    limits::Limit,
    protocol::{Command::*, KEY, Reply},
    statistics::{median, quantile},
    target::{Reference::Own, Target},
};

pub(super) const TYPE_OFFLINE: Workload = Workload {
    row: 1,
    traces: Traces::Each,
    tidesync_only: false,
    metrics: &[
        time(
            "Type offline, until on disk",
            &[Target::near(1.2, Limit::Edits)],
        ),
        time("Compaction after typing", &[]),
    ],
    run: |bench| typed(bench).map(|typed| vec![typed.saved_ms, typed.settled_ms]),
};

/// A closed store that holds the whole trace, none of it sent.
pub(crate) struct Typed {
    pub store: PathBuf,
    pub id: String,
    saved_ms: f64,
    settled_ms: f64,
}

pub(super) fn typed<'a>(bench: &'a Bench) -> Result<&'a Typed> {
    bench.typed.get(|| {
        let store = bench.scratch.empty_store()?;
        let device = bench.device(&store)?;
        let id = create(&device, "")?;
        let saved_ms = device.time(&[type_each(&bench.trace.transactions), Flush])?;
        let settled_ms = device.time(&[Settle])?;
        check(&device.run(&[Read, Close])?, &[&bench.trace.end_content])?;
        Ok(Typed {
            store,
            id,
            saved_ms,
            settled_ms,
        })
    })
}

const ONE_WRITER: &str = "Time per edit, one writer";

pub(super) const AWAITED_EDITS: Workload = Workload {
    row: 2,
    traces: Traces::Unused,
    tidesync_only: true,
    metrics: &[
        time(
            "One awaited edit, median",
            &[Target::near(1.5, Limit::Commit)],
        ),
        time(ONE_WRITER, &[]),
        time(
            "Time per edit, 64 writers",
            &[Target::beats(10.0, Own(ONE_WRITER))],
        ),
    ],
    run: |bench| {
        let alone = await_edits(bench, 1)?;
        let together = await_edits(bench, bench.sizes.writers)?;
        let latency_ms = median(&durations(&alone.sent_ms, &alone.seen_ms));
        Ok(vec![
            latency_ms,
            ms_per_edit(&alone),
            ms_per_edit(&together),
        ])
    },
};

fn await_edits(bench: &Bench, writers: usize) -> Result<Reply> {
    let store = bench.scratch.empty_store()?;
    let device = bench.device(&store)?;
    let (texts, edits) = (small_texts(writers), bench.sizes.awaited_edits);
    let expected: Vec<_> = texts.iter().map(|text| KEY.repeat(edits) + text).collect();
    let ids = device.run(&[Create { texts }, Flush])?.ids;
    let reply = device.run(&[SaveEach {
        ids: ids.clone(),
        edits,
    }])?;
    // A kill, so that only what was really saved is found.
    drop(device);
    check(&bench.device(&store)?.run(&[ReadAll { ids }])?, &expected)?;
    Ok(reply)
}

fn ms_per_edit(reply: &Reply) -> f64 {
    (quantile(&reply.seen_ms, 1.0) - quantile(&reply.sent_ms, 0.0)) / reply.sent_ms.len() as f64
}

pub(super) const REOPEN: Workload = Workload {
    row: 3,
    traces: Traces::Each,
    tidesync_only: false,
    metrics: &[time("Reopen and read", &[Target::near(1.2, Limit::Load)])],
    run: |bench| {
        let typed = typed(bench)?;
        let reply = reopen(bench, &bench.scratch.copy_of(&typed.store)?, &typed.id)?;
        check(&reply, &[&bench.trace.end_content])?;
        Ok(vec![reply.elapsed_ms])
    },
};

pub(super) const REOPEN_AFTER_KILL: Workload = Workload {
    row: 3,
    traces: Traces::Each,
    tidesync_only: true,
    metrics: &[time(
        "Reopen after a kill",
        &[Target::near(2.0, Limit::Load)],
    )],
    run: |bench| {
        // The kill comes late, so that the document is about as large as the limit's.
        let all = &bench.trace.transactions;
        let (saved, unsaved) = all.split_at(all.len() * 99 / 100);
        let store = bench.scratch.empty_store()?;
        let device = bench.device(&store)?;
        let id = create(&device, "")?;
        device.send(&[type_each(saved), Flush])?;
        device.send(&[type_each(unsaved)])?;
        device.receive()?;
        drop(device);

        let reply = reopen(bench, &store, &id)?;
        let intact = is_state_on_the_way(&reply.texts.concat(), saved, unsaved);
        ensure!(intact, "the content after the kill is wrong");
        Ok(vec![reply.elapsed_ms])
    },
};

fn reopen(bench: &Bench, store: &Path, id: &str) -> Result<Reply> {
    bench.spawn()?.run(&[open(store), find(id), Read])
}

/// Whether `found` is the text after all of `saved` and some prefix of `unsaved`.
fn is_state_on_the_way(found: &str, saved: &[Transaction], unsaved: &[Transaction]) -> bool {
    let found: Vec<char> = found.chars().collect();
    let mut text = Vec::new();
    saved
        .iter()
        .for_each(|t| trace::apply(&mut text, &t.patches));
    text == found
        || unsaved.iter().any(|transaction| {
            trace::apply(&mut text, &transaction.patches);
            text == found
        })
}
