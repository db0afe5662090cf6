//! Rows 10 and 11: many small documents.

use anyhow::{Context, Result};

use super::{Traces, Workload, bytes, delivery::count_delivery, small_texts, time};
use crate::{
    bench::{Bench, check, connect},
    process::Process,
    protocol::{Command::*, KEY},
    statistics::median,
    target::{ALL_PEERS, Reference::Own, Target},
};

const UPLOAD: &str = "Upload 1,000 documents";
const DOWNLOAD: &str = "Download 1,000 documents";

pub(super) const TRANSFER: Workload = Workload {
    row: 10,
    traces: Traces::Unused,
    tidesync_only: false,
    metrics: &[
        time(UPLOAD, &[Target::beats(5.0, ALL_PEERS)]),
        time("Compaction after 1,000", &[]),
        time(DOWNLOAD, &[Target::beats(5.0, ALL_PEERS)]),
        time("Download and read 1,000", &[Target::beats(5.0, ALL_PEERS)]),
    ],
    run: |bench| transfer(bench, bench.sizes.documents),
};

pub(super) const TRANSFER_MORE: Workload = Workload {
    tidesync_only: true,
    metrics: &[
        time(
            "Upload 10,000 documents",
            &[Target::within(12.0, Own(UPLOAD))],
        ),
        time("Compaction after 10,000", &[]),
        time(
            "Download 10,000 documents",
            &[Target::within(12.0, Own(DOWNLOAD))],
        ),
        time("Download and read 10,000", &[]),
    ],
    run: |bench| transfer(bench, bench.sizes.documents * 10),
    ..TRANSFER
};

fn transfer(bench: &Bench, documents: usize) -> Result<Vec<f64>> {
    let texts = small_texts(documents);
    let (author, ids) = author_of(bench, &texts)?;
    let relay = bench.fresh_relay()?;
    let upload_ms = relay.time_delivery(&author, &relay.url)?;
    let compaction_ms = relay.process.time(&[Settle])?;
    drop(author);

    let reader = bench.fresh_device()?;
    let download = Download { ids: ids.clone() };
    let download_ms = reader.time(&[connect(&relay.url), download, Flush])?;
    // A peer opens each document to download it, and tidesync only when it is read.
    reader.run(&[Disconnect])?;
    let read = reader.run(&[ReadAll { ids }])?;
    check(&read, &texts)?;
    Ok(vec![
        upload_ms,
        compaction_ms,
        download_ms,
        download_ms + read.elapsed_ms,
    ])
}

const RECONNECT_TIME: &str = "Reconnect, 1 of 1,000 changed";
const RECONNECT_BYTES: &str = "Bytes to reconnect, 1 of 1,000";
/// A reconnect can be as short as one flush, whose time varies a lot.
const RECONNECTS: usize = 3;

pub(super) const RECONNECT: Workload = Workload {
    row: 11,
    traces: Traces::Unused,
    tidesync_only: false,
    metrics: &[
        time(RECONNECT_TIME, &[Target::beats(50.0, ALL_PEERS)]),
        bytes(RECONNECT_BYTES, &[Target::at_most(2e3)]),
    ],
    run: |bench| reconnect(bench, bench.sizes.documents),
};

pub(super) const RECONNECT_MORE: Workload = Workload {
    tidesync_only: true,
    metrics: &[
        time(
            "Reconnect, 1 of 100,000 changed",
            &[Target::within(2.0, Own(RECONNECT_TIME))],
        ),
        bytes(
            "Bytes to reconnect, 1 of 100,000",
            &[Target::within(2.0, Own(RECONNECT_BYTES))],
        ),
    ],
    run: |bench| reconnect(bench, bench.sizes.documents * 100),
    ..RECONNECT
};

/// The changed document is the last, so a system that goes through them in order cannot stop early.
fn reconnect(bench: &Bench, documents: usize) -> Result<Vec<f64>> {
    let texts = small_texts(documents);
    let (author, ids) = author_of(bench, &texts)?;
    let relay = bench.fresh_relay()?;
    relay.time_delivery(&author, &relay.url)?;
    author.run(&[Disconnect])?;
    let edit_offline = || {
        let edits = vec![vec![(0, 0, KEY.to_owned())]];
        author.run(&[
            Type {
                edits,
                burst: false,
            },
            Flush,
            Settle,
        ])?;
        relay.process.run(&[Settle])
    };

    let mut samples = Vec::new();
    for _ in 0..RECONNECTS {
        edit_offline()?;
        samples.push(relay.time_delivery(&author, &relay.url)?);
        author.run(&[Disconnect])?;
    }
    edit_offline()?;
    let bytes = count_delivery(&relay, &author)?;

    let (id, text) = ids.last().zip(texts.last()).context("no documents")?;
    bench.fetch(&relay.url, id, &(KEY.repeat(RECONNECTS + 1) + text))?;
    Ok(vec![median(&samples), bytes])
}

/// A device that has made and saved a document for each text offline, and their ids.
fn author_of(bench: &Bench, texts: &[String]) -> Result<(Process, Vec<String>)> {
    let author = bench.fresh_device()?;
    let texts = texts.to_vec();
    let ids = author.run(&[Create { texts }, Flush, Settle])?.ids;
    bench.scratch.write_back()?;
    Ok((author, ids))
}
