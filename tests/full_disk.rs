//! A disk that fills up and gets room again. The limit on file size holds for a whole process,
//! so this test has a binary of its own.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tidesync::{Doc, Error, Replica};
use tokio::signal::unix::{SignalKind, signal};

fn limit_files(bytes: Option<u64>) {
    let maximum = getrlimit(Resource::Fsize).maximum;
    let current = bytes.or(maximum);
    setrlimit(Resource::Fsize, Rlimit { current, maximum }).unwrap();
}

fn noise(seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; 20_000];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

async fn length(doc: &Doc) -> usize {
    doc.read(|view| view.length("/items")).await.unwrap()
}

#[tokio::test]
async fn a_full_disk_fails_the_edit_keeps_what_was_saved_and_recovers() {
    // Unless it is handled, passing the limit kills the process.
    let _handler = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let a = Replica::open(folder.path().join("a.db")).await.unwrap();
    let doc = a.doc("notes").await.unwrap();
    let push = async |seed| doc.edit(|d| d.push("/items", noise(seed))).await;

    limit_files(Some(600_000));
    let mut saved = 0;
    let error = loop {
        match push(saved).await {
            Ok(_) => saved += 1,
            Err(error) => break error,
        }
    };
    assert!(
        saved > 0 && matches!(error, Error::Store(_)),
        "{saved}: {error}"
    );
    assert_eq!(length(&doc).await, saved);

    // Pipelined edits fail together, and the next call says so in place of editing on.
    let mut receipts = Vec::new();
    while let Ok(receipt) = doc.edit_pipelined(|d| d.push("/items", noise(0))).await {
        receipts.push(receipt);
    }
    for receipt in receipts {
        assert!(receipt.saved().await.is_err());
    }
    let status = a.status().await.unwrap();
    assert_eq!((length(&doc).await, status.pending), (saved, saved as u64));
    assert!(status.last_error.is_some());

    limit_files(None);
    let last = push(saved).await.unwrap();

    // A relay that cannot store acknowledges nothing, and costs the sender no attempts.
    let relay = Replica::open(folder.path().join("relay.db")).await.unwrap();
    let url = relay.listen("127.0.0.1:0").await.unwrap().url();
    let connection = rusqlite::Connection::open(folder.path().join("relay.db")).unwrap();
    let no_room =
        "CREATE TRIGGER full BEFORE INSERT ON log BEGIN SELECT RAISE(ROLLBACK, 'no room'); END";
    connection.execute_batch(no_room).unwrap();
    a.connect(url).unwrap();
    let is_told = |status: tidesync::Status| async move {
        status
            .last_error
            .is_some_and(|error| error.contains("cannot store anything"))
    };
    assert!(futures::StreamExt::any(a.watch_status(), is_told).await);
    assert!(
        a.outbox(999)
            .await
            .unwrap()
            .iter()
            .all(|entry| entry.attempts == 0)
    );
    assert_eq!(a.status().await.unwrap().pending, saved as u64 + 1);
    connection.execute_batch("DROP TRIGGER full").unwrap();
    tokio::time::timeout(Duration::from_secs(120), last.delivered())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(length(&relay.find("notes").await.unwrap()).await, saved + 1);
}
