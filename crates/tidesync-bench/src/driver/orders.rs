//! The operations of row 15, and their handler.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use tidesync::{Handlers, Operation, Replica, Reply};

const PAYLOAD_BYTES: usize = 200;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn handlers() -> Handlers {
    Handlers::default().on("orders", |request, sql| {
        let mut insert = sql.prepare_cached("INSERT INTO orders VALUES (?)")?;
        Reply::json(&insert.insert([&request.payload.bytes()[..]])?)
    })
}

pub(super) async fn place(replica: &Replica, numbers: Range<usize>) -> Result<()> {
    for number in numbers {
        let mut payload = number.to_string().into_bytes();
        payload.resize(PAYLOAD_BYTES, b' ');
        replica
            .send_pipelined(Operation::create("orders").bytes(payload))
            .await?;
    }
    Ok(())
}

pub(super) async fn wait_for(replica: &Replica, count: usize) -> Result<()> {
    replica
        .sql(|sql| sql.execute("CREATE TABLE IF NOT EXISTS orders (payload)", []))
        .await?;
    while ask(replica, "SELECT coalesce(max(rowid), 0) FROM orders").await? < count {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

pub(super) async fn count(replica: &Replica) -> Result<Vec<String>> {
    let in_place = "SELECT count(*) FROM orders WHERE CAST(payload AS INTEGER) = rowid - 1";
    let counts = [
        ask(replica, "SELECT count(*) FROM orders").await?,
        ask(replica, in_place).await?,
    ];
    Ok(counts.map(|count| count.to_string()).into())
}

async fn ask(replica: &Replica, query: &'static str) -> Result<usize> {
    Ok(replica
        .sql(move |sql| sql.query_row(query, [], |row| row.get(0)))
        .await?)
}
