//! Stores that are restored, cloned or wiped heal with no help from the app.

use std::time::Duration;

use crate::support::{
    proxy::{Proxy, Way},
    *,
};

#[tokio::test]
async fn s26_a_device_restored_from_a_backup() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.open("a").await;
    a.doc("notes").await.unwrap();
    sync(&a, &url).await;
    close(a).await;
    folder.copy("a", "backup");
    let a = folder.synced("a", &url).await;
    soon(push(&a, "notes", 0..5).await.delivered())
        .await
        .unwrap();
    close(a).await;

    folder.copy("backup", "a");
    let a = folder.open("a").await;
    push(&a, "notes", 5..8).await;
    sync(&a, &url).await;
    for replica in [&a, &relay] {
        assert_eq!(sorted(items(replica, "notes").await), Vec::from_iter(0..8));
    }
}

#[tokio::test]
async fn s27_a_cloned_store() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let (a, proxy) = (folder.synced("a", &url).await, Proxy::to(&url).await);
    close(a).await;
    let a = folder.open("a").await;
    push(&a, "notes", 0..2).await;
    close(a).await;
    folder.copy("a", "b");

    let (a, b) = (folder.open("a").await, folder.open("b").await);
    push(&a, "notes", 2..12).await;
    push(&b, "notes", 12..22).await;
    tokio::join!(sync(&a, &proxy.url), sync(&b, &proxy.url));
    assert_converged(&[&a, &b, &relay], "notes").await;
    assert_eq!(sorted(items(&a, "notes").await), Vec::from_iter(0..22));
    assert_eq!(proxy.seen().connections, 2);
}

#[tokio::test]
async fn s28_a_wiped_relay_is_filled_again() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let (a, proxy) = (folder.open("a").await, Proxy::to(&url).await);
    for number in 0..19 {
        push(&a, &format!("doc-{number}"), [number]).await;
    }
    // One is another device's, and by now only a snapshot.
    soon(
        push(&folder.synced("b", &url).await, "long", 0..400)
            .await
            .delivered(),
    )
    .await
    .unwrap();
    relay.compact().await.unwrap();
    sync(&a, &proxy.url).await;

    let (wiped, url) = folder.relay("wiped").await;
    proxy.redirect(&url);
    close(relay).await;
    status_where(&wiped, |status| status.documents == 20).await;
    status_where(&a, |status| status.synced).await;
    let fresh = folder.synced("fresh", &url).await;
    assert_eq!(fresh.list("default").await, a.list("default").await);
    assert_eq!(
        (items(&fresh, "doc-7").await, items(&fresh, "long").await),
        (vec![7], Vec::from_iter(0..400))
    );
}

#[tokio::test]
async fn a_restored_relay_gets_only_what_it_lost_and_gives_what_is_new() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.synced("a", &url).await;
    push(&a, "same", 0..5).await;
    soon(push(&a, "notes", 0..5).await.delivered())
        .await
        .unwrap();
    close(relay).await;
    folder.copy("relay", "backup");
    let (relay, url) = folder.relay("relay").await;
    sync(&a, &url).await;
    soon(push(&a, "notes", 5..7).await.delivered())
        .await
        .unwrap();
    close(relay).await;

    // The restored log grows past where the lost one ended, so positions alone would mislead.
    let (restored, url) = folder.relay("backup").await;
    soon(
        push(&folder.synced("b", &url).await, "other", 0..9)
            .await
            .delivered(),
    )
    .await
    .unwrap();
    let proxy = Proxy::to(&url).await;
    sync(&a, &proxy.url).await;
    assert_eq!(items(&restored, "notes").await, Vec::from_iter(0..7));
    assert_eq!(items(&a, "other").await, Vec::from_iter(0..9));
    let seen = proxy.seen();
    assert_eq!(
        seen.entries(Way::ToListener)
            .iter()
            .filter(|(_, e)| !e.payload.is_empty())
            .count(),
        2
    );
}

#[tokio::test]
async fn a_reader_that_was_sent_a_commit_which_then_failed_misses_nothing() {
    let (folder, mut config) = (Folder::new(), quick());
    (config.reconnect.base, config.reconnect.cap) = (Duration::MAX, Duration::MAX);
    let ((_relay, url), reader) = (
        folder.relay("relay").await,
        folder.open_with("reader", config).await,
    );
    let (a, b) = (
        folder.synced("a", &url).await,
        folder.synced("b", &url).await,
    );
    soon(push(&a, "x", [1]).await.delivered()).await.unwrap();
    soon(push(&b, "y", [1]).await.delivered()).await.unwrap();
    close(b).await;
    let remote = reader.connect(&url).unwrap();
    soon(remote.synced()).await.unwrap();
    // Its turn ends after whatever else the reader has sent.
    soon(push(&reader, "z", [1]).await.delivered())
        .await
        .unwrap();

    let fail_at_commit = "CREATE TABLE parents (id PRIMARY KEY);
        CREATE TABLE orphans (id REFERENCES parents DEFERRABLE INITIALLY DEFERRED);
        CREATE TRIGGER fail AFTER INSERT ON log BEGIN INSERT INTO orphans VALUES (1); END";
    folder.sql("relay").execute_batch(fail_at_commit).unwrap();
    push(&a, "x", [2]).await;
    status_where(&reader, |status| status.last_error.is_some()).await;
    assert_eq!(items(&reader, "x").await, [1, 2]);
    close(a).await;
    folder
        .sql("relay")
        .execute_batch("DROP TRIGGER fail")
        .unwrap();

    // Another edit takes the position that the reader was told of.
    let b = folder.open("b").await;
    b.connect(&url).unwrap();
    soon(push(&b, "y", [2]).await.delivered()).await.unwrap();
    reader.network_restored();
    soon(remote.synced()).await.unwrap();
    assert_eq!(items(&reader, "y").await, [1, 2]);
    // The reader may have been cut off before it stored the mark, which must be void in any case.
    assert_eq!(folder.count("relay", "SELECT count(*) FROM epochs"), 2);
}
