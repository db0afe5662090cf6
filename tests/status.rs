//! Receipts and status tell the truth.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tidesync::{Connection, Dial, Error, Listen, Review};
use tokio::time::timeout;

use crate::support::{proxy::Proxy, *};

#[tokio::test]
async fn s05_synced_means_acknowledged() {
    let folder = Folder::new();
    let a = folder.open("a").await;
    push(&a, "notes", 0..5).await;
    close(a).await;
    let a = folder.open("a").await;
    let status = a.status().await.unwrap();
    assert_eq!((status.pending, status.synced), (5, false));

    let (relay, url) = folder.relay("relay").await;
    let proxy = Proxy::to(&url).await;
    proxy.hold_answers();
    let remote = a.connect(&proxy.url).unwrap();
    let receipt = push(&a, "notes", 5..7).await;
    eventually(async || {
        relay.contains("notes").await.unwrap() && items(&relay, "notes").await.len() == 7
    })
    .await;
    let mut statuses = a.watch_status();
    let status = statuses.next().await.unwrap();
    assert_eq!((status.pending, status.synced), (7, false));
    assert_eq!(status.remotes[0].connection, Connection::Online);
    let (mut synced, mut delivered) = (Box::pin(remote.synced()), Box::pin(receipt.delivered()));
    for _ in 0..2 {
        assert!(
            (&mut synced)
                .now_or_never()
                .or((&mut delivered).now_or_never())
                .is_none()
        );
        a.flush().await.unwrap();
    }

    proxy.pass_all();
    let mut synced_statuses = statuses.filter(|status| std::future::ready(status.synced));
    assert_eq!(soon(synced_statuses.next()).await.unwrap().pending, 0);
    assert_eq!(
        soon(async { tokio::join!(synced, delivered) }).await,
        (Ok(()), Ok(()))
    );
}

#[tokio::test]
async fn s06_waiting_for_one_edit_ends_acknowledged_timed_out_or_refused() {
    let folder = Folder::new();
    let listen = any_port().review(|offer| match offer.size {
        ..1000 => Review::Accept,
        _ => Review::Refuse("too wordy".into()),
    });
    let (_relay, url) = folder.relay_with("relay", listen).await;
    let a = folder.synced("a", &url).await;
    assert_eq!(soon(push(&a, "notes", [1]).await.delivered()).await, Ok(()));

    let (_port, nowhere) = closed_port();
    a.connect(nowhere).unwrap();
    let receipt = push(&a, "notes", [2]).await;
    assert!(
        timeout(Duration::from_millis(200), receipt.delivered())
            .await
            .is_err()
    );
    assert_eq!(a.outbox(10).await.unwrap()[0].edits, 1);
    a.connect(&url).unwrap();
    assert_eq!(soon(receipt.delivered()).await, Ok(()));

    let doc = a.doc("notes").await.unwrap();
    let receipt = doc
        .edit(|d| d.put("/long", "x".repeat(1000)))
        .await
        .unwrap();
    assert_eq!(
        soon(receipt.delivered()).await,
        Err(Error::Refused("too wordy".into()))
    );
}

#[tokio::test]
async fn not_found_and_could_not_ask_are_different_answers() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay_with("relay", Listen::new("127.0.0.1:0")).await;
    let a = folder.synced("a", &url).await;
    soon(push(&a, "notes", [1]).await.delivered())
        .await
        .unwrap();

    let b = folder.open("b").await;
    assert!(matches!(b.find("notes").await, Err(Error::NotFound(_))));
    let (_port, nowhere) = closed_port();
    b.connect(nowhere).unwrap();
    assert!(matches!(
        soon(b.find("notes")).await,
        Err(Error::CouldNotAsk { .. })
    ));
    b.connect(Dial::new(&url).spaces(["default", "private"]))
        .unwrap();
    assert!(matches!(
        soon(b.find("other")).await,
        Err(Error::NotFound(_))
    ));
    assert!(matches!(
        soon(b.find("private/x")).await,
        Err(Error::CouldNotAsk { .. })
    ));
    assert_eq!(items(&b, "notes").await, [1]);
    assert_eq!(b.status().await.unwrap().documents, 1);

    close(b).await;
    let b = folder.open("b").await;
    assert!(matches!(
        b.find("other").await,
        Err(Error::CouldNotAsk { .. })
    ));
}

#[tokio::test]
async fn offline_status_gives_the_cause_and_no_part_of_the_url_but_its_host() {
    let folder = Folder::new();
    let (a, (_port, nowhere)) = (folder.open("a").await, closed_port());
    a.connect(format!("{nowhere}/?token=secret")).unwrap();
    let status = status_where(&a, |status| status.last_error.is_some()).await;
    assert!(!status.synced && status.last_error.unwrap().contains("refused"));
    assert!(!format!("{a:?}{:?}", status.remotes).contains("secret"));
}

#[tokio::test]
async fn close_drains_up_to_its_deadline() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let proxy = Proxy::to(&url).await;
    proxy.hold_answers();
    for (url, deadline, pending) in [(&proxy.url, 0.2, 50), (&url, 120.0, 0)] {
        let a = folder.open("a").await;
        let doc = a.doc("notes").await.unwrap();
        a.connect(url).unwrap();
        for number in 0..50 {
            doc.edit_pipelined(|d| d.push("/items", number))
                .await
                .unwrap();
        }
        let status = a.close(Duration::from_secs_f64(deadline)).await.unwrap();
        assert_eq!(status.pending, pending);
        assert_eq!(
            doc.edit(|d| d.put("/late", 1)).await.unwrap_err(),
            Error::Closed
        );
    }
    assert_eq!(items(&relay, "notes").await.len(), 100);
}
