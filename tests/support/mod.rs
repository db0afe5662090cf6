//! What the tests share. They wait on conditions, and fail if one does not come.

pub(crate) mod cli;
pub(crate) mod proxy;
pub(crate) mod raw;
pub(crate) mod stock;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use futures::StreamExt;
use serde_json::Value as Json;
use tempfile::TempDir;
use tidesync::{Config, Doc, Listen, Receipt, Replica, RetryPolicy, Status};

const PATIENCE: Duration = Duration::from_secs(120);

/// A folder for stores.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn db(&self, name: &str) -> PathBuf {
        self.path().join(format!("{name}.db"))
    }

    pub(crate) async fn open(&self, name: &str) -> Replica {
        self.open_with(name, quick()).await
    }

    pub(crate) async fn open_with(&self, name: &str, config: Config) -> Replica {
        Replica::open_with(self.db(name), config).await.unwrap()
    }

    /// A replica that serves all spaces on a free port, and its URL.
    pub(crate) async fn relay(&self, name: &str) -> (Replica, String) {
        self.relay_with(name, any_port()).await
    }

    pub(crate) async fn relay_with(&self, name: &str, listen: Listen) -> (Replica, String) {
        let relay = self.open(name).await;
        let url = relay.listen(listen).await.unwrap().url();
        (relay, url)
    }

    /// A replica that has synced with a URL, and stays connected.
    pub(crate) async fn synced(&self, name: &str, url: &str) -> Replica {
        let replica = self.open(name).await;
        sync(&replica, url).await;
        replica
    }

    /// Copies a closed store.
    pub(crate) fn copy(&self, from: &str, to: &str) {
        std::fs::copy(self.db(from), self.db(to)).unwrap();
    }

    pub(crate) fn sql(&self, name: &str) -> rusqlite::Connection {
        rusqlite::Connection::open(self.db(name)).unwrap()
    }

    pub(crate) fn count(&self, name: &str, query: &str) -> u64 {
        self.sql(name)
            .query_row(query, [], |row| row.get(0))
            .unwrap()
    }
}

pub(crate) fn any_port() -> Listen {
    Listen::new("127.0.0.1:0").all_spaces()
}

/// The default settings, with the waits between attempts scaled down.
pub(crate) fn quick() -> Config {
    let policy = RetryPolicy {
        base: Duration::from_millis(10),
        cap: Duration::from_millis(100),
        ..RetryPolicy::default()
    };
    Config {
        retry: policy,
        reconnect: policy,
        ..Config::default()
    }
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.expect("the condition never came")
}

/// Waits for a condition that nothing announces.
pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    soon(async {
        while !holds().await {
            ticks.tick().await;
        }
    })
    .await;
}

pub(crate) async fn status_where(replica: &Replica, holds: impl Fn(&Status) -> bool) -> Status {
    let mut matching = replica
        .watch_status()
        .filter(|status| std::future::ready(holds(status)));
    soon(matching.next()).await.unwrap()
}

pub(crate) async fn doc_where(doc: &Doc, holds: impl Fn(&Json) -> bool) -> Json {
    let mut changes = doc.changes();
    loop {
        let json = json(doc).await;
        if holds(&json) {
            return json;
        }
        soon(changes.next()).await;
    }
}

pub(crate) async fn json(doc: &Doc) -> Json {
    doc.get("").await.unwrap().unwrap().to_json()
}

/// The `items` of a document that must exist.
pub(crate) async fn items(replica: &Replica, doc: &str) -> Vec<i64> {
    let doc = soon(replica.find(doc)).await.unwrap();
    serde_json::from_value(json(&doc).await["items"].clone()).unwrap_or_default()
}

/// Appends each number to a document's `items` as an edit of its own. Gives the last receipt.
pub(crate) async fn push(
    replica: &Replica,
    doc: &str,
    numbers: impl IntoIterator<Item = i64>,
) -> Receipt {
    let (doc, mut last) = (replica.doc(doc).await.unwrap(), None);
    for number in numbers {
        last = Some(doc.edit(|d| d.push("/items", number)).await.unwrap());
    }
    last.unwrap()
}

pub(crate) async fn sync(replica: &Replica, url: &str) {
    soon(replica.connect(url).unwrap().synced()).await.unwrap();
}

/// Closes a replica without waiting for any peer.
pub(crate) async fn close(replica: Replica) {
    replica.close(Duration::ZERO).await.unwrap();
}

pub(crate) async fn assert_converged(replicas: &[&Replica], doc: &str) {
    let version = async |replica: &Replica| {
        let doc = replica.find(doc).await.ok()?;
        Some((
            doc.read(|view| Ok(view.heads())).await.unwrap(),
            json(&doc).await,
        ))
    };
    eventually(async || {
        let mut versions = Vec::new();
        for replica in replicas {
            versions.push(version(replica).await);
        }
        versions
            .iter()
            .all(|other| other.is_some() && *other == versions[0])
    })
    .await;
}

pub(crate) fn sorted(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.sort_unstable();
    numbers
}

pub(crate) fn random_bytes(seed: u64, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A loopback port that refuses connections, and stays reserved while the socket is held.
pub(crate) fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, format!("ws://{address}"))
}
