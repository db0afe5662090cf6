//! A relay with tokens under 10,000 connections, through a kill and the wave that follows.
//!
//! Each space has one writer, which is a whole replica, and nine readers, which are bare sockets.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::StreamExt;
use tidesync::{Config, Dial, Level, Reader, Replica, Rights, Space, Tokens};
use tokio::{
    task::JoinSet,
    time::{interval, sleep, timeout},
};

use crate::{
    bare::subscribe,
    scratch::Scratch,
    site::{self, Site},
    statistics::quantile,
};

const WRITERS: usize = 1000;
const READERS_EACH: usize = 9;
const PHASE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Tally {
    readers: AtomicUsize,
    /// How long each edit took to be acknowledged, in milliseconds.
    delays: Mutex<Vec<f64>>,
}

struct Writer {
    space: Space,
    replica: Replica,
    acknowledged: AtomicI64,
}

impl Writer {
    /// Appends a number each second, once the last is acknowledged.
    async fn write(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        let doc = self.replica.doc(format!("{}/doc", self.space)).await?;
        sleep(Duration::from_secs(1).mul_f64(fastrand::f64())).await;
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        for count in 1.. {
            seconds.tick().await;
            let began = Instant::now();
            doc.edit(|d| d.push("/items", count))
                .await?
                .delivered()
                .await?;
            self.acknowledged.store(count, Relaxed);
            tally
                .delays
                .lock()
                .expect("no holder panics")
                .push(began.elapsed().as_secs_f64() * 1e3);
        }
        Ok(())
    }

    fn check_in(&self, relay: &mut Reader, count: i64) -> Result<()> {
        let doc = format!("{}/doc", self.space).parse()?;
        let items = relay
            .read(&doc, |view| view.get("/items"))?
            .map(|items| items.to_json());
        let items: Vec<i64> = serde_json::from_value(items.unwrap_or_default())?;
        ensure!(
            items.starts_with(&Vec::from_iter(1..=count)),
            "{doc} has lost an acknowledged edit"
        );
        Ok(())
    }
}

/// Stays subscribed, and connects again as a replica would.
async fn read(url: String, space: Space, tally: Arc<Tally>) -> Result<()> {
    let (policy, mut failures) = (Config::default().reconnect, 0);
    loop {
        if let Ok(mut socket) = subscribe(&url, space.clone()).await {
            tally.readers.fetch_add(1, Relaxed);
            while let Some(Ok(_)) = socket.next().await {}
            tally.readers.fetch_sub(1, Relaxed);
            failures = 0;
        }
        failures += 1;
        sleep(policy.wait(failures, fastrand::u32(..), None)).await;
    }
}

/// `shrink` divides the number of connections, and the time.
pub(crate) fn run(stores: &Path, shrink: usize) -> Result<()> {
    let (scratch, binary) = (Scratch::inside(stores)?, site::build_binary()?);
    let site = Site::start_with(&binary, &scratch, &["--auth"])?;
    tokio::runtime::Runtime::new()?.block_on(load(
        site,
        WRITERS / shrink,
        (PHASE / shrink as u32).max(Duration::from_secs(2)),
    ))
}

async fn load(mut site: Site, count: usize, phase: Duration) -> Result<()> {
    let (tally, mut tokens) = (Arc::<Tally>::default(), Tokens::open(site.db("relay"))?);
    let (mut tasks, mut writers, mut urls) = (JoinSet::new(), Vec::new(), Vec::new());
    for number in 0..count {
        let space: Space = format!("space-{number}").parse()?;
        let token = tokens.add(&Rights::of(space.as_str()).grant(Level::Write, space.clone()))?;
        urls.push(format!("{}/?token={token}", site.url));
        let replica = site.open(space.as_str()).await?;
        writers.push(Arc::new(Writer {
            space,
            replica,
            acknowledged: 0.into(),
        }));
    }
    for (writer, url) in writers.iter().zip(urls) {
        writer
            .replica
            .connect(Dial::new(&url).spaces([&writer.space]))?;
        tasks.spawn(writer.clone().write(tally.clone()));
        for _ in 0..READERS_EACH {
            tasks.spawn(read(url.clone(), writer.space.clone(), tally.clone()));
        }
    }
    println!("| Phase | Seconds | Edits a second | Median | p99 | Relay's memory | Relay's CPU |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    let acknowledged = || Vec::from_iter(writers.iter().map(|w| w.acknowledged.load(Relaxed)));
    let mut kills = Vec::new();
    for arrival in ["Connecting", "Reconnecting after the kill"] {
        let before = acknowledged();
        let all_back = async {
            let has_written = |(writer, before): (&Arc<Writer>, &i64)| {
                writer.acknowledged.load(Relaxed) > *before
            };
            while tally.readers.load(Relaxed) < count * READERS_EACH
                || !writers.iter().zip(&before).all(has_written)
            {
                sleep(Duration::from_millis(20)).await;
            }
        };
        measure(arrival, &site, &tally, all_back).await?;
        for _ in 0..2 {
            measure("Steady", &site, &tally, sleep(phase)).await?;
        }
        site.kill();
        // A copy from before the restart, so that healing cannot hide a loss.
        Reader::open(site.db("relay"))?.back_up(site.db(arrival))?;
        kills.push((site.db(arrival), acknowledged()));
        site.restart()?;
    }
    for (copy, counts) in kills {
        let mut relay = Reader::open(copy)?;
        for (writer, count) in writers.iter().zip(&counts) {
            writer.check_in(&mut relay, *count)?;
        }
        let total: i64 = counts.iter().sum();
        println!("\nAt a kill, the store held all {total} acknowledged edits.");
    }
    tasks.try_join_next().transpose()?.transpose().map(drop)
}

async fn measure(
    name: &str,
    site: &Site,
    tally: &Tally,
    phase: impl Future<Output = ()>,
) -> Result<()> {
    let (began, cpu_ms) = (Instant::now(), site.relay_usage()?.cpu_ms);
    timeout(PATIENCE, phase).await?;
    let (seconds, usage) = (began.elapsed().as_secs_f64(), site.relay_usage()?);
    let delays = std::mem::take(&mut *tally.delays.lock().expect("no holder panics"));
    ensure!(!delays.is_empty(), "no edit was acknowledged");
    println!(
        "| {name} | {seconds:.1} | {:.0} | {:.1} ms | {:.0} ms | {:.0} MB | {:.0}% |",
        delays.len() as f64 / seconds,
        quantile(&delays, 0.5),
        quantile(&delays, 0.99),
        usage.resident_bytes / 1e6,
        (usage.cpu_ms - cpu_ms) / seconds / 10.0,
    );
    Ok(())
}
