//! A shared editor in the browser, live beside a Rust peer. It needs Node.
//!
//! ```text
//! cargo run --example browser
//! ```
//!
//! The page uses automerge-repo as it comes from npm, and this replica is its sync server. Open
//! the address in two windows. Each line that you type here is added to their text.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use tidesync::{Doc, Replica};
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    process::{Child, Command},
};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/browser");

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let replica = Replica::open(folder.path().join("browser.db")).await?;
    let relay = replica.listen("127.0.0.1:0").await?.url();
    let doc = replica.create("default").await?;
    doc.edit(|d| d.splice("/body", 0, 0, "Hello from Rust 🦀"))
        .await?;

    let (_server, page) = serve_page().await?;
    println!("open {page}/?relay={relay}#{}", doc.id());

    let (mut changes, mut lines) = (doc.changes(), BufReader::new(stdin()).lines());
    loop {
        tokio::select! {
            _ = changes.next() => println!("text: {:?}", doc.text("/body").await?),
            line = lines.next_line() => match line? {
                Some(line) => append(&doc, &line).await?,
                None => break,
            },
        }
    }
    replica.close(Duration::ZERO).await?;
    Ok(())
}

async fn append(doc: &Doc, line: &str) -> Result<()> {
    let line = format!("\n{line}");
    doc.edit(|d| d.splice("/body", d.length("/body")?, 0, &line))
        .await?;
    Ok(())
}

/// Starts a web server for the page, which ends with this process, and gives its address.
async fn serve_page() -> Result<(Child, String)> {
    if !Path::new(FOLDER).join("node_modules").exists() {
        let mut npm = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" });
        let installed = npm.arg("ci").current_dir(FOLDER).status().await;
        ensure!(
            installed.context("cannot run npm")?.success(),
            "`npm ci` failed"
        );
    }
    let mut node = Command::new("node");
    node.arg("serve.js").current_dir(FOLDER);
    let server = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut server = server.context("cannot run node")?;
    let mut output = BufReader::new(server.stdout.take().context("no output")?).lines();
    let address = output.next_line().await?.context("the web server failed")?;
    Ok((server, address))
}
