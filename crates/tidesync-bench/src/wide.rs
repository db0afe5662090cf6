//! Inputs that the rows do not cover, on tidesync alone: each at a tenth of its size and in full,
//! through the library and the command line, so that whatever outgrows its job shows.

mod network;
mod shapes;

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use shapes::{SHAPES, Shape};
use tidesync::{Replica, Value};

use crate::{
    scratch::Scratch,
    site::{self, Site, timed},
};

const DOC: &str = "wide";

/// `shrink` divides every size.
pub(crate) fn run(stores: &Path, shrink: usize) -> Result<()> {
    let (scratch, binary) = (Scratch::inside(stores)?, site::build_binary()?);
    let site = || Site::start(&binary, &scratch);
    let runtime = tokio::runtime::Runtime::new()?;
    println!("| Input | Through | Write | Deliver | Read on a fresh device |");
    println!("| --- | --- | --- | --- | --- |");
    for shape in SHAPES {
        let sizes = [shape.size / 10, shape.size].map(|size| (size / shrink).max(1));
        let library = sizes.map(|size| runtime.block_on(through_library(&site()?, shape, size)));
        print_row(shape.name, "library", library)?;
        print_row(
            shape.name,
            "command line",
            sizes.map(|size| through_binary(&site()?, shape, size)),
        )?;
    }
    let sizes = [10_000 / shrink, 100_000 / shrink];
    let [small, large] = sizes.map(|size| runtime.block_on(many_documents(&site()?, size)));
    let (small, large) = (small?, large?);
    print_row("100,000 documents", "library", [Ok(small[0]), Ok(large[0])])?;
    print_row(
        "100,000 documents",
        "command line",
        [Ok(small[1]), Ok(large[1])],
    )?;

    println!("\n| Situation | Figure |\n| --- | --- |");
    runtime.block_on(async {
        network::beside_heavy_work(&site()?, shrink).await?;
        network::beside_a_slow_reader(&site()?, shrink).await?;
        network::long_round_trip(&site()?, shrink).await
    })
}

/// The times to write, to deliver and to read.
type Stages = [Option<Duration>; 3];

fn print_row(name: &str, through: &str, [tenth, full]: [Result<Stages>; 2]) -> Result<()> {
    let cell = |(tenth, full): (Option<Duration>, Option<Duration>)| match tenth.zip(full) {
        Some((tenth, full)) => format!(
            "{:.0} ms ({:.0}×)",
            full.as_secs_f64() * 1e3,
            full.div_duration_f64(tenth)
        ),
        None => "–".into(),
    };
    let cells: Vec<_> = tenth?.into_iter().zip(full?).map(cell).collect();
    println!("| {name} | {through} | {} |", cells.join(" | "));
    Ok(())
}

async fn through_library(site: &Site, shape: &Shape, size: usize) -> Result<Stages> {
    let (edits, expected) = (shape.make)(size);
    let patches: Vec<tidesync::JsonPatch> = edits
        .into_iter()
        .map(serde_json::from_value)
        .collect::<Result<_, _>>()?;
    let binary = shape.is_binary.then(|| shapes::noise(size));
    let mut author = site.open("author").await?;
    let write = timed(async {
        let mut doc = author.doc(DOC).await?;
        for patch in patches {
            if shape.restarts {
                author.close(Duration::MAX).await?;
                author = site.open("author").await?;
                doc = author.doc(DOC).await?;
            }
            doc.edit_pipelined(|d| match &binary {
                Some(bytes) => d.put("/data", &bytes[..]),
                None => d.apply(patch),
            })
            .await?;
        }
        Ok(author.flush().await?)
    })
    .await?;
    author.compact().await?;
    let deliver = timed(sync(&author, site)).await?;
    author.close(Duration::MAX).await?;

    let (fresh, mut value) = (site.open("fresh").await?, None);
    let read = timed(async {
        sync(&fresh, site).await?;
        value = fresh.find(DOC).await?.get("/data").await?;
        Ok(())
    })
    .await?;
    fresh.close(Duration::ZERO).await?;
    let is_right = match binary {
        Some(bytes) => value == Some(Value::Bytes(bytes)),
        None => value.is_some_and(|value| value.to_json() == expected),
    };
    ensure!(is_right, "{}: the content is wrong", shape.name);
    Ok([write, deliver, read].map(Some))
}

async fn sync(replica: &Replica, site: &Site) -> Result<()> {
    Ok(replica.connect(&site.url)?.synced().await?)
}

fn through_binary(site: &Site, shape: &Shape, size: usize) -> Result<Stages> {
    let (edits, expected) = (shape.make)(size);
    let lines: Vec<_> = edits.iter().map(|edit| format!("{edit}\n")).collect();
    let mut write = Duration::ZERO;
    for run in lines.chunks(if shape.restarts { 1 } else { usize::MAX }) {
        write += site.command("author", &["edit", DOC], &run.concat())?.0;
    }
    let (deliver, _) = site.command("author", &["sync", &site.url], "")?;
    let (pull, _) = site.command("fresh", &["sync", &site.url], "")?;
    let (get, json) = site.command("fresh", &["get", DOC, "/data"], "")?;
    let is_right = serde_json::from_str::<serde_json::Value>(&json)? == expected;
    ensure!(is_right, "{}: the content is wrong", shape.name);
    Ok([write, deliver, pull + get].map(Some))
}

/// The library writes them, since the command line takes a process for each.
async fn many_documents(site: &Site, count: usize) -> Result<[Stages; 2]> {
    let author = site.open("author").await?;
    let write = timed(async {
        for number in 0..count {
            author
                .doc(number)
                .await?
                .edit_pipelined(|d| d.put("/n", number))
                .await?;
        }
        Ok(author.flush().await?)
    })
    .await?;
    author.close(Duration::MAX).await?;
    std::fs::copy(site.db("author"), site.db("copy"))?;

    let (author, fresh) = (site.open("author").await?, site.open("fresh").await?);
    let deliver = timed(sync(&author, site)).await?;
    let read = timed(async {
        sync(&fresh, site).await?;
        ensure!(
            fresh.list("default").await?.len() == count,
            "documents are missing"
        );
        Ok(())
    })
    .await?;

    let other = site.with_another_relay()?;
    let (push, _) = site.command("copy", &["sync", &other.url], "")?;
    let (pull, _) = site.command("second", &["sync", &other.url], "")?;
    let (list, names) = site.command("second", &["ls"], "")?;
    let (_, last) = site.command("second", &["get", &(count - 1).to_string(), "/n"], "")?;
    ensure!(
        names.lines().count() == count && last.trim().parse() == Ok(count - 1),
        "the content is wrong"
    );
    Ok([
        [write, deliver, read].map(Some),
        [None, Some(push), Some(pull + list)],
    ])
}
