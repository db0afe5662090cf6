//! Stock clients of a tidesync relay.

use tidesync::{DocRef, Error};

use crate::{
    peers::{Kind, Peer, Role, insert, shows},
    support::*,
    with_each_kind,
};

with_each_kind!(
    edits_converge_through_offline_periods_and_a_killed_relay,
    an_unavailable_document_arrives_later,
    the_path_names_the_space,
    long_histories_and_large_changes_travel_both_ways,
);

async fn edits_converge_through_offline_periods_and_a_killed_relay(kind: Kind) {
    let folder = Folder::new();
    let (mut relay, url) = folder.serve("relay").await;
    let mut a = Peer::client(kind, &folder.path().join("a"), &url).await;
    let mut b = Peer::client(kind, &folder.path().join("b"), &url).await;
    let id = a.create("😀a 🇳🇿b 🦀c").await;
    b.shows(&id, "😀a 🇳🇿b 🦀c").await;
    let rust = folder.synced("rust", &url).await;
    let doc = rust.find(&id).await.unwrap();

    for _ in 0..10 {
        tokio::join!(
            a.insert(&id, "a", "🅰"),
            b.insert(&id, "b", "é"),
            insert(&doc, "c", "🌊")
        );
    }
    let text = |a: &str, b: &str, c: &str| {
        let [one, two, three] = ["🅰", "é", "🌊"].map(|typed| typed.repeat(10));
        format!("😀a{a}{one} 🇳🇿b{b}{two} 🦀c{c}{three}")
    };
    let live = text("", "", "");
    tokio::join!(a.shows(&id, &live), b.shows(&id, &live), shows(&doc, &live));

    b.disconnect().await;
    tokio::join!(a.insert(&id, "a", "1"), b.insert(&id, "b", "2"));
    shows(&doc, &text("1", "", "")).await;
    b.connect(&url).await;
    let apart = text("1", "2", "");
    tokio::join!(
        a.shows(&id, &apart),
        b.shows(&id, &apart),
        shows(&doc, &apart)
    );

    // What a stock client was sent is on the relay's disk.
    relay.kill().await;
    assert_eq!(
        folder.run("relay", &["get", &id, "/body"]).await.json(),
        *apart
    );
    tokio::join!(
        a.insert(&id, "a", "3"),
        b.insert(&id, "b", "4"),
        insert(&doc, "c", "5")
    );
    let _relay = folder.start("relay", &["serve", "--listen", &url["ws://".len()..]]);
    let last = text("31", "42", "5");
    tokio::join!(a.shows(&id, &last), b.shows(&id, &last), shows(&doc, &last));
}

async fn an_unavailable_document_arrives_later(kind: Kind) {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let mut client = Peer::client(kind, &folder.path().join("client"), &url).await;
    let id = "notes".parse::<DocRef>().unwrap().id().to_string();
    assert_eq!(client.text(&id).await, None);
    assert!(!relay.contains("notes").await.unwrap());

    let author = folder.synced("author", &url).await;
    let doc = author.doc("notes").await.unwrap();
    doc.edit(|d| d.splice("/body", 0, 0, "at last"))
        .await
        .unwrap();
    client.shows(&id, "at last").await;
    assert_eq!(relay.loaded_documents(), 0);
}

async fn the_path_names_the_space(kind: Kind) {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let mut worker = Peer::client(kind, &folder.path().join("a"), &format!("{url}/work")).await;
    let id = worker.create("plans").await;
    eventually(async || relay.contains(format!("work/{id}")).await.unwrap()).await;

    let mut outsider = Peer::client(kind, &folder.path().join("b"), &url).await;
    assert_eq!(outsider.text(&id).await, None);
    assert!(matches!(relay.find(&id).await, Err(Error::NotFound(_))));
}

async fn long_histories_and_large_changes_travel_both_ways(kind: Kind) {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let mut author = Peer::start(kind, Role::Client, &folder.path().join("a")).await;
    let id = author.create("|").await;
    for _ in 0..4200 {
        author.insert(&id, "|", "x").await;
    }
    author.connect(&url).await;
    eventually(async || relay.contains(&id).await.unwrap()).await;
    let (doc, text) = (
        relay.find(&id).await.unwrap(),
        format!("|{}", "x".repeat(4200)),
    );
    shows(&doc, &text).await;

    // Past the 16 MiB that samod takes in one WebSocket frame.
    let blob = tidesync::Value::Bytes(random_bytes(1, 17 << 20));
    doc.edit(|d| d.put("/blob", blob)).await.unwrap();
    insert(&doc, "|", "y").await;
    let text = text.replacen('|', "|y", 1);
    author.shows(&id, &text).await;

    soon(relay.compact()).await.unwrap();
    let mut fresh = Peer::client(kind, &folder.path().join("b"), &url).await;
    fresh.shows(&id, &text).await;
    let (other, url) = folder.relay("other").await;
    fresh.disconnect().await;
    fresh.connect(&url).await;
    eventually(async || other.contains(&id).await.unwrap()).await;
    shows(&other.find(&id).await.unwrap(), &text).await;
}
