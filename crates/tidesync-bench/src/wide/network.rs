//! One client's trouble must not become another's, and a long round trip must not multiply.

use std::time::Duration;

use anyhow::{Result, ensure};
use tidesync::{Dial, Doc, Reader, Replica};
use tidesync_testkit::trace::Trace;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{Instant, interval, sleep_until},
};

use super::{shapes::noise, sync};
use crate::site::{Site, timed};
use crate::statistics::{median, quantile};

const PACE: Duration = Duration::from_millis(5);
const ROUND_TRIP: Duration = Duration::from_millis(100);

/// A replica that holds a long trace, none of it sent.
async fn with_backlog(site: &Site, shrink: usize) -> Result<Replica> {
    let trace = Trace::load_or_synthetic("seph-blog1", 100_000)?;
    let replica = site.open("backlog").await?;
    let doc = replica.doc("long").await?;
    for transaction in &trace.transactions[..trace.transactions.len() / shrink] {
        let mut patches = transaction.patches.iter();
        doc.edit_pipelined(|d| {
            patches.try_for_each(|(at, deleted, text)| d.splice("/text", *at, *deleted, text))
        })
        .await?;
    }
    replica.compact().await?;
    Ok(replica)
}

/// Milliseconds from each small edit to its acknowledgement, until told to stop.
async fn latencies(doc: &Doc, mut is_over: impl FnMut(usize) -> bool) -> Result<String> {
    let (mut samples, mut ticks) = (Vec::new(), interval(PACE));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    while samples.is_empty() || !is_over(samples.len()) {
        ticks.tick().await;
        let edit = async {
            Ok(doc
                .edit(|d| d.increment("/n", 1))
                .await?
                .delivered()
                .await?)
        };
        samples.push(timed(edit).await?.as_secs_f64() * 1e3);
    }
    Ok(format!(
        "median {:.1} ms, p99 {:.1} ms",
        median(&samples),
        quantile(&samples, 0.99)
    ))
}

pub(super) async fn beside_heavy_work(site: &Site, shrink: usize) -> Result<()> {
    let (heavy, light) = (with_backlog(site, shrink).await?, site.open("light").await?);
    light
        .connect(Dial::new(&site.url).spaces(["light"]))?
        .synced()
        .await?;
    let doc = light.doc("light/small").await?;
    let quiet = latencies(&doc, |count| count > 400 / shrink).await?;
    println!("| A small edit until acknowledged, on a quiet relay | {quiet} |");

    let relay = rusqlite::Connection::open(site.db("relay"))?;
    let long_snapshot =
        "SELECT 1 FROM snapshots JOIN documents d ON d.key = doc WHERE name = 'long'";
    let mut long_snapshot = relay.prepare(long_snapshot)?;
    heavy.connect(&site.url)?;
    // A shrunk trace may be too short to compact.
    let busy = latencies(&doc, |_| {
        shrink > 1 || long_snapshot.exists([]).unwrap_or(true)
    })
    .await?;
    println!("| The same while seph-blog1 is delivered and compacted | {busy} |");
    Ok(())
}

pub(super) async fn beside_a_slow_reader(site: &Site, shrink: usize) -> Result<()> {
    let (author, fast) = (site.open("author").await?, site.open("fast").await?);
    sync(&author, site).await?;
    sync(&fast, site).await?;
    let round = async |name: &str| {
        timed(async {
            for number in 0..500 / shrink {
                let doc = author.doc(format!("{name}-{number}")).await?;
                doc.edit_pipelined(|d| d.put("/data", noise(100_000 + number)))
                    .await?;
            }
            sync(&author, site).await?;
            sync(&fast, site).await
        })
        .await
    };
    let (alone, memory) = (round("alone").await?, site.relay_usage()?.resident_bytes);
    let stalled = crate::bare::subscribe(&site.url, Default::default()).await?;
    let beside = round("beside").await?;
    let grown = (site.relay_usage()?.resident_bytes - memory) / 1e6;
    drop(stalled);
    ensure!(
        fast.status().await?.documents == author.status().await?.documents,
        "documents are missing"
    );
    println!("| 50 MB written, and delivered to a fast reader | {alone:.2?} |");
    println!(
        "| The same beside a reader that reads nothing | {beside:.2?}, and the relay grows by {grown:.1} MB |"
    );
    Ok(())
}

pub(super) async fn long_round_trip(site: &Site, shrink: usize) -> Result<()> {
    let author = with_backlog(site, shrink).await?;
    for number in 0..1000 / shrink {
        author
            .doc(number)
            .await?
            .edit_pipelined(|d| d.put("/n", number))
            .await?;
    }
    let front = TcpListener::bind("127.0.0.1:0").await?;
    let (url, relay) = (
        format!("ws://{}", front.local_addr()?),
        site.url.replace("ws://", ""),
    );
    let proxy = tokio::spawn(async move {
        let (near, far) = (front.accept().await?.0, TcpStream::connect(relay).await?);
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let (near, far) = (near.into_split(), far.into_split());
        tokio::try_join!(delay(near.0, far.1), delay(far.0, near.1))
    });
    author.pause();
    let remote = author.connect(url)?;
    let entries = author.outbox(usize::MAX).await?.len();
    author.resume();
    let time = timed(async { Ok(remote.synced().await?) }).await?;
    proxy.abort();
    let stored = Reader::open(site.db("relay"))?.status()?.documents;
    ensure!(
        stored == author.status().await?.documents,
        "documents are missing"
    );
    println!(
        "| seph-blog1 and 1,000 documents in {entries} entries, over a 100 ms round trip | {time:.0?}, connecting included |"
    );
    Ok(())
}

async fn delay(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> Result<()> {
    let (queue, mut queued) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = from.read(&mut buffer).await? {
            queue.send((Instant::now() + ROUND_TRIP / 2, buffer[..count].to_vec()))?;
        }
        anyhow::Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = queued.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
