//! Relays on PostgreSQL beside one on SQLite: throughput, its cost, and latency.

mod writers;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use tidesync::{Dial, Handlers, Listen, Operation, Replica, Reply, postgres::PostgresHandlers};
use tidesync_testkit::postgres::Server;
use writers::Crowd;

use crate::{
    scratch::{Scratch, require_disk},
    site::{self, Site},
    statistics::{median, quantile},
    usage::Usage,
};

/// The set-ups: how many relays, and whether they are on PostgreSQL.
const SETUPS: [(&str, usize, bool); 3] = [
    ("SQLite", 1, false),
    ("PostgreSQL, 1 relay", 1, true),
    ("PostgreSQL, 3 relays", 3, true),
];

const WRITERS: usize = 256;
const EDITS_EACH: usize = 640;
const KEYSTROKES: usize = 200;
const KEYSTROKE_PAUSE: Duration = Duration::from_millis(20);
const OPERATIONS: usize = 2000;

/// Relays in processes of their own, on one store.
struct Cluster {
    sites: Vec<Site>,
    server: Option<Server>,
}

impl Cluster {
    fn start(binary: &Path, scratch: &Scratch, relays: usize, is_shared: bool) -> Result<Self> {
        let server = is_shared.then(Server::new).transpose()?;
        let start = |_| match &server {
            Some(server) => require_disk(server.folder())
                .and_then(|()| Site::start_on(binary, scratch, &server.url())),
            None => Site::start(binary, scratch),
        };
        let sites = (0..relays).map(start).collect::<Result<_>>()?;
        Ok(Self { sites, server })
    }

    fn urls(&self) -> Vec<&str> {
        self.sites.iter().map(|site| &*site.url).collect()
    }

    fn db(&self) -> std::path::PathBuf {
        self.server
            .as_ref()
            .map_or(self.sites[0].db("relay"), |server| server.url().into())
    }

    /// The CPU milliseconds of the relays and of the database, and the bytes of its write-ahead log.
    fn spent(&self) -> Result<[f64; 3]> {
        let relays = self
            .sites
            .iter()
            .map(|site| Ok(site.relay_usage()?.cpu_ms))
            .sum::<Result<_>>()?;
        let Some(server) = &self.server else {
            return Ok([relays, 0.0, 0.0]);
        };
        let pids = server.sql("SELECT pid FROM pg_stat_activity")?;
        // The process that answered has gone.
        let usages = pids
            .lines()
            .filter_map(|pid| Usage::of(pid.parse().ok()?).ok());
        let database = usages.map(|usage| usage.cpu_ms).sum();
        Ok([
            relays,
            database,
            server.sql("SELECT pg_current_wal_lsn() - '0/0'")?.parse()?,
        ])
    }
}

/// `shrink` divides the amount of work.
pub(crate) fn run(stores: &Path, shrink: usize) -> Result<()> {
    let (scratch, binary) = (Scratch::inside(stores)?, site::build_binary()?);
    let runtime = tokio::runtime::Runtime::new()?;
    let scaled = |count: usize| (count / shrink).max(8);
    let (writers, edits) = (scaled(WRITERS), scaled(EDITS_EACH));
    let crowds = [
        (
            "A space each",
            Crowd {
                writers,
                spaces: writers,
                documents_each: 1,
                edits,
            },
        ),
        (
            "8 to a space",
            Crowd {
                writers,
                spaces: writers / 8,
                documents_each: 1,
                edits: edits / 2,
            },
        ),
        (
            "A space each, cold",
            Crowd {
                writers,
                spaces: writers,
                documents_each: edits / 8,
                edits: edits / 2,
            },
        ),
    ];
    println!(
        "| {writers} writers | Store | Edits a second | Of SQLite's | Relays' CPU an edit | Database's | Its WAL |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for (shape, crowd) in crowds {
        let mut baseline = None;
        for (setup, relays, is_shared) in SETUPS {
            let cluster = Cluster::start(&binary, &scratch, relays, is_shared)?;
            let before = cluster.spent()?;
            let count = (crowd.writers * crowd.edits) as f64;
            let rate = count
                / runtime
                    .block_on(crowd.write(&cluster.urls()))?
                    .as_secs_f64();
            let after = cluster.spent()?;
            let [relays, database, log] =
                [0, 1, 2].map(|index| (after[index] - before[index]) / count);
            crowd.check(&cluster.db())?;
            println!(
                "| {shape} | {setup} | {rate:.0} | {:.2}× | {:.0} µs | {:.0} µs | {log:.0} B |",
                rate / *baseline.get_or_insert(rate),
                relays * 1e3,
                database * 1e3,
            );
        }
    }
    println!(
        "\n| Store | A keystroke to another device, median | p99 | Operations a second, one relay |"
    );
    println!("| --- | --- | --- | --- |");
    for (setup, relays, is_shared) in SETUPS {
        let cluster = Cluster::start(&binary, &scratch, relays, is_shared)?;
        let delays = runtime.block_on(keystrokes(&cluster, scaled(KEYSTROKES)))?;
        let rate = runtime.block_on(operations(&cluster, scaled(OPERATIONS)))?;
        println!(
            "| {setup} | {:.2} ms | {:.2} ms | {rate:.0} |",
            median(&delays),
            quantile(&delays, 0.99)
        );
    }
    Ok(())
}

/// Milliseconds from an edit on a device at the first relay until one at the last shows it.
async fn keystrokes(cluster: &Cluster, count: usize) -> Result<Vec<f64>> {
    let (site, urls) = (&cluster.sites[0], cluster.urls());
    let (a, b) = (site.open("a").await?, site.open("b").await?);
    a.connect(urls[0])?.synced().await?;
    b.connect(urls[urls.len() - 1])?.synced().await?;
    let (typed, shown, mut delays) = (a.doc("text").await?, b.doc("text").await?, Vec::new());
    let mut changes = shown.changes();
    for length in 0..count {
        tokio::time::sleep(KEYSTROKE_PAUSE).await;
        let began = Instant::now();
        typed.edit(|d| d.splice("/body", length, 0, "x")).await?;
        while shown
            .text("/body")
            .await
            .map_or(true, |text| text.len() <= length)
        {
            changes.next().await.context("the replica has closed")?;
        }
        delays.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(delays)
}

/// One device's operations a second, each of which inserts a row. Handlers need a relay of our own.
async fn operations(cluster: &Cluster, count: usize) -> Result<f64> {
    const TABLE: &str = "CREATE TABLE orders (item text)";
    const INSERT: &str = "INSERT INTO orders VALUES ('tea')";
    let site = &cluster.sites[0];
    let shop = Replica::open(
        cluster
            .server
            .as_ref()
            .map_or(site.db("shop"), |_| cluster.db()),
    )
    .await?;
    let handlers = match shop.postgres() {
        Some(pool) => {
            pool.get().await?.batch_execute(TABLE).await?;
            Handlers::default().on_postgres("orders", async |_, sql| {
                Reply::json(&sql.execute(INSERT, &[]).await?)
            })
        }
        None => {
            shop.sql(|sql| sql.execute(TABLE, [])).await?;
            Handlers::default().on("orders", |_, sql| Reply::json(&sql.execute(INSERT, [])?))
        }
    };
    let url = shop
        .listen(Listen::new("127.0.0.1:0").handlers(handlers))
        .await?
        .url();
    let (device, mut receipts) = (site.open("buyer").await?, Vec::new());
    for _ in 0..count {
        receipts.push(device.send_pipelined(Operation::create("orders")).await?);
    }
    device.flush().await?;
    let began = Instant::now();
    device.connect(Dial::new(url))?.synced().await?;
    let seconds = began.elapsed().as_secs_f64();
    for receipt in receipts {
        ensure!(
            receipt.reply::<u64>().await? == 1,
            "an operation inserted no row"
        );
    }
    Ok(count as f64 / seconds)
}
