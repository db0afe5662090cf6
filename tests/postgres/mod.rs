//! Relays that share a real PostgreSQL: `cargo test --test end_to_end postgres -- --ignored`.

mod operating;
mod operations;
mod outages;
mod sharing;

use tidesync::{Config, Listen, Reader, Replica, RetryPolicy};
use tidesync_testkit::postgres::Server;

use crate::support::{
    cli::{run_on, serve_on},
    *,
};

/// A server, and a folder for the devices' stores.
fn site() -> (Server, Folder) {
    (Server::new().unwrap(), Folder::new())
}

async fn relay_with(server: &Server, listen: Listen) -> (Replica, String) {
    let relay = Replica::open_with(server.url(), quick()).await.unwrap();
    let url = relay.listen(listen).await.unwrap().url();
    (relay, url)
}

async fn relay(server: &Server) -> (Replica, String) {
    relay_with(server, any_port()).await
}

/// The `items` of a document, as the database has them.
fn stored_items(server: &Server, doc: &str) -> Vec<i64> {
    let mut reader = Reader::open(server.url()).unwrap();
    let items = reader.read(&doc.parse().unwrap(), |view| view.get("/items"));
    serde_json::from_value(items.unwrap().unwrap().to_json()).unwrap()
}

async fn deliver(replica: &Replica, doc: &str, numbers: impl IntoIterator<Item = i64>) {
    soon(push(replica, doc, numbers).await.delivered())
        .await
        .unwrap();
}

async fn comes_to_hold(replica: &Replica, doc: &str, expected: impl IntoIterator<Item = i64>) {
    let (doc, expected) = (replica.doc(doc).await.unwrap(), Vec::from_iter(expected));
    doc_where(&doc, |json| {
        serde_json::from_value(json["items"].clone()).is_ok_and(|it| sorted(it) == expected)
    })
    .await;
}

/// One used attempt makes a dead letter.
fn unforgiving() -> Config {
    Config {
        retry: RetryPolicy {
            attempts: 1,
            ..quick().retry
        },
        ..quick()
    }
}
