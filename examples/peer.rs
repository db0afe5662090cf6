//! A shared list between two processes, with no relay. In two terminals:
//!
//! ```text
//! cargo run --example peer -- alice.db listen 127.0.0.1:7879
//! cargo run --example peer -- bob.db dial ws://127.0.0.1:7879
//! ```
//!
//! Each line that you type joins the list. Stop either side, keep typing in the other, and start
//! it again.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use tidesync::{Doc, Replica, Value};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [store, role, address] = &args[..] else {
        bail!("usage: peer STORE listen HOST:PORT | peer STORE dial ws://HOST:PORT");
    };
    let replica = Replica::open(store).await?;
    match role.as_str() {
        "listen" => println!("listening on {}", replica.listen(address).await?.url()),
        "dial" => drop(replica.connect(address)?),
        _ => bail!("the role is `listen` or `dial`"),
    }

    let doc = replica.doc("list").await?;
    let (mut changes, mut lines) = (doc.changes(), BufReader::new(stdin()).lines());
    show(&doc).await?;
    loop {
        tokio::select! {
            _ = changes.next() => show(&doc).await?,
            line = lines.next_line() => match line? {
                Some(item) => add(&doc, item).await?,
                None => break,
            },
        }
    }
    replica.close(Duration::from_secs(2)).await?;
    Ok(())
}

async fn show(doc: &Doc) -> Result<()> {
    let items = doc.get("/items").await?.unwrap_or(Value::List(Vec::new()));
    println!("list: {}", items.to_json());
    Ok(())
}

async fn add(doc: &Doc, item: String) -> Result<()> {
    let receipt = doc.edit(|d| d.push("/items", &item)).await?;
    println!("saved {item:?}");
    tokio::spawn(async move {
        if receipt.delivered().await.is_ok() {
            println!("delivered {item:?}");
        }
    });
    Ok(())
}
