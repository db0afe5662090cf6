//! The document model on a long list: a typed update beside autosurgeon's, and what an event costs.
//!
//! tidesync's times are through a replica. autosurgeon's are on a document in memory.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tidesync::{Change, Doc, Replica};

use crate::{scratch::Scratch, statistics::median};

const SIZES: [usize; 3] = [1_000, 10_000, 100_000];
const UPDATES: usize = 5;
const EVENTS: usize = 201;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(
    feature = "peers",
    derive(autosurgeon::Hydrate, autosurgeon::Reconcile)
)]
struct List {
    items: Vec<Item>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(
    feature = "peers",
    derive(autosurgeon::Hydrate, autosurgeon::Reconcile)
)]
struct Item {
    #[cfg_attr(feature = "peers", key)]
    id: u64,
    title: String,
    done: bool,
}

impl List {
    fn of(size: usize) -> Self {
        let item = |id| Item {
            id,
            title: format!("item number {id}"),
            done: false,
        };
        let items = (0..size as u64).map(item).collect();
        Self { items }
    }

    fn flip(&mut self, round: usize) {
        let index = spread(round, self.items.len());
        self.items[index].done ^= true;
    }

    fn after(size: usize, rounds: usize) -> Self {
        let mut list = Self::of(size);
        (0..rounds).for_each(|round| list.flip(round));
        list
    }
}

/// An index for each round, all over the list.
fn spread(round: usize, size: usize) -> usize {
    round * 7919 % size
}

type Row = (&'static str, Duration);

/// `shrink` divides every size.
pub(crate) fn run(stores: &Path, shrink: usize) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let sizes = SIZES.map(|size| size / shrink);
    let mut columns = Vec::new();
    for size in sizes {
        let scratch = Scratch::inside(stores)?;
        let mut rows = runtime.block_on(with_tidesync(&scratch, size))?;
        rows.extend(with_autosurgeon(size)?);
        columns.push(rows);
    }
    let [small, middle, large] = sizes;
    println!("| Median time | {small} items | {middle} items | {large} items |");
    println!("| --- | --- | --- | --- |");
    for (row, (name, _)) in columns[0].iter().enumerate() {
        let cells: Vec<_> = (columns.iter().map(|rows| format!("{:.1?}", rows[row].1))).collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

async fn typical(
    rounds: usize,
    mut work: impl AsyncFnMut(usize) -> Result<()>,
) -> Result<Duration> {
    let mut seconds = Vec::new();
    for round in 0..rounds {
        let began = Instant::now();
        work(round).await?;
        seconds.push(began.elapsed().as_secs_f64());
    }
    Ok(Duration::from_secs_f64(median(&seconds)))
}

async fn with_tidesync(scratch: &Scratch, size: usize) -> Result<Vec<Row>> {
    let writer = Replica::open(scratch.empty_store()?.join("writer.db")).await?;
    let doc = writer.doc("list").await?;
    doc.edit(|d| d.set("", &List::of(size))).await?;
    writer.compact().await?;

    let whole = typical(UPDATES, async |round| {
        Ok(doc
            .update("", |list: &mut List| list.flip(round))
            .await
            .map(drop)?)
    });
    let whole = whole.await?;
    ensure!(doc.get_as::<List>("").await? == List::after(size, UPDATES));
    let item = typical(EVENTS, async |round| {
        let path = format!("/items/{}", spread(round, size));
        Ok(doc
            .update(&path, |item: &mut Item| item.done ^= true)
            .await
            .map(drop)?)
    });
    let item = item.await?;

    let unheard = typical(EVENTS, async |round| {
        retitle(&doc, "unheard", round, size).await
    })
    .await?;
    let local = until_heard(&doc, &doc, "local", size).await?;
    let reader = Replica::open(scratch.empty_store()?.join("reader.db")).await?;
    let url = writer.listen("127.0.0.1:0").await?.url();
    reader.connect(url)?.synced().await?;
    let copy = reader.find("list").await?;
    reader.compact().await?;
    let remote = until_heard(&doc, &copy, "remote", size).await?;
    reader.close(Duration::ZERO).await?;
    let listing = typical(UPDATES, async |_| Ok(doc.conflicts().await.map(drop)?));
    let listing = listing.await?;
    let undo = doc.track_undo().await?;
    for round in 0..UPDATES {
        retitle(&doc, "undone", round, size).await?;
    }
    let undoing = typical(UPDATES, async |_| {
        ensure!(undo.undo().await?);
        Ok(())
    });
    let undoing = undoing.await?;
    let keystroke = keystroke_until_heard(&writer, size).await?;
    writer.close(Duration::ZERO).await?;
    Ok(vec![
        ("One field by path, with no listener", unheard),
        ("The same, until its event", local),
        ("The same, until its event on another replica", remote),
        ("A keystroke, until its event", keystroke),
        ("Undo of one field, until on disk", undoing),
        ("Listing conflicts", listing),
        ("`update` of the item, until on disk", item),
        ("`update` of the whole document, until on disk", whole),
    ])
}

async fn retitle(doc: &Doc, title: &str, round: usize, size: usize) -> Result<()> {
    let path = format!("/items/{}/title", spread(round, size));
    let title = format!("{title} {round}");
    Ok(doc
        .edit_pipelined(|d| d.put(&path, title))
        .await
        .map(drop)?)
}

async fn until_heard(edited: &Doc, heard: &Doc, title: &str, size: usize) -> Result<Duration> {
    let mut changes = heard.changes_at("/items")?;
    let timed = typical(EVENTS, async |round| {
        retitle(edited, title, round, size).await?;
        let change = changes.next().await;
        ensure!(matches!(change, Some(Change::Patched { patches, .. }) if patches.len() == 1));
        Ok(())
    });
    timed.await
}

/// The text has ten characters for each item.
async fn keystroke_until_heard(replica: &Replica, size: usize) -> Result<Duration> {
    let (doc, text) = (replica.doc("text").await?, "keystrokes".repeat(size));
    doc.edit(|d| d.splice("/body", 0, 0, &text)).await?;
    replica.compact().await?;
    let mut changes = doc.changes();
    let timed = typical(EVENTS, async |round| {
        let position = spread(round, text.len());
        (doc.edit_pipelined(|d| d.splice("/body", position, 0, "x"))).await?;
        ensure!(matches!(changes.next().await, Some(Change::Patched { .. })));
        Ok(())
    });
    timed.await
}

#[cfg(not(feature = "peers"))]
fn with_autosurgeon(_size: usize) -> Result<Vec<Row>> {
    Ok(Vec::new())
}

#[cfg(feature = "peers")]
fn with_autosurgeon(size: usize) -> Result<Vec<Row>> {
    use autosurgeon::{hydrate, reconcile};
    use futures::FutureExt;

    let (mut doc, mut kept) = (automerge::AutoCommit::new(), List::of(size));
    reconcile(&mut doc, &kept)?;
    doc.commit();
    let mut time = |reads: bool, first_round: usize| {
        let timed = typical(UPDATES, async |round| {
            if reads {
                kept = hydrate(&doc)?;
            }
            kept.flip(first_round + round);
            reconcile(&mut doc, &kept)?;
            ensure!(doc.commit().is_some());
            Ok(())
        });
        anyhow::Context::context(timed.now_or_never(), "nothing here waits")?
    };
    let rows = vec![
        ("autosurgeon: hydrate and reconcile", time(true, 0)?),
        ("autosurgeon: reconcile a kept value", time(false, UPDATES)?),
    ];
    ensure!(hydrate::<_, List>(&doc)? == List::after(size, 2 * UPDATES));
    Ok(rows)
}
