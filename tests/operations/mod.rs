//! Operations, from queueing to their effects.

mod crashes;
mod handlers;
mod http;
mod merging;
mod sending;

use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};
use tidesync::{Config, Failure, Handlers, Operation, OperationReceipt, Replica, Reply};

use crate::support::*;

/// A replica whose endpoint `orders` adds each payload to a table, and answers with its row number.
struct Shop {
    replica: Replica,
    url: String,
    /// Payloads that are refused.
    refused: Arc<Mutex<Vec<Json>>>,
}

impl Shop {
    async fn open(folder: &Folder) -> Self {
        Self::open_with(folder, quick(), Handlers::default()).await
    }

    async fn open_with(folder: &Folder, config: Config, others: Handlers) -> Self {
        let replica = folder.open_with("shop", config).await;
        let table = "CREATE TABLE IF NOT EXISTS orders (payload TEXT)";
        replica
            .sql(move |sql| sql.execute(table, []))
            .await
            .unwrap();
        let refused = Arc::<Mutex<Vec<Json>>>::default();
        let unwanted = refused.clone();
        let handlers = others.on("orders", move |request, sql| {
            let payload: Json = request.json()?;
            let mut insert = sql.prepare_cached("INSERT INTO orders VALUES (?)")?;
            let row = insert.insert([payload.to_string()])?;
            match unwanted.lock().unwrap().contains(&payload) {
                true => Err(Failure::refuse("out of stock")),
                false => Reply::json(&row),
            }
        });
        let url = replica
            .listen(any_port().handlers(handlers))
            .await
            .unwrap()
            .url();
        Self {
            replica,
            url,
            refused,
        }
    }

    fn refuse(&self, payloads: &[&str]) {
        *self.refused.lock().unwrap() = payloads.iter().map(|payload| json!(payload)).collect();
    }

    async fn orders(&self) -> Json {
        let orders = self.replica.sql(|sql| {
            let mut all = sql.prepare("SELECT payload FROM orders ORDER BY rowid")?;
            let texts = all.query_map([], |row| row.get::<_, String>(0))?;
            texts
                .map(|text| Ok(text?.parse::<Json>().unwrap()))
                .collect()
        });
        orders.await.unwrap()
    }
}

fn order(payload: impl Into<Json>) -> Operation {
    Operation::create("orders").json(&payload.into())
}

async fn send(replica: &Replica, operation: Operation) -> OperationReceipt {
    replica.send(operation).await.unwrap()
}

/// The reason why an operation is a dead letter, or is held by one.
async fn refusal(receipt: &OperationReceipt) -> String {
    match soon(receipt.outcome()).await {
        Err(tidesync::Error::Refused(reason)) => reason,
        other => panic!("it was not refused: {other:?}"),
    }
}
