//! The smallest useful program: `cargo run --example hello -- milk`.
//!
//! Each run adds an item, whether or not a relay is up. With `tidesync serve` running, the items
//! of this run and of earlier ones are delivered.

use std::time::Duration;

use tidesync::Replica;

#[tokio::main]
async fn main() -> tidesync::Result<()> {
    let item = std::env::args().nth(1).unwrap_or("milk".into());
    let replica = Replica::open("hello.db").await?;
    replica.connect("ws://localhost:7878")?;

    let doc = replica.doc("groceries").await?;
    doc.edit(|d| d.push("/items", item)).await?;
    println!("{}", doc.get("").await?.unwrap_or_default().to_json());

    let status = replica.close(Duration::from_secs(1)).await?;
    println!("{} edits wait for the relay", status.pending);
    Ok(())
}
