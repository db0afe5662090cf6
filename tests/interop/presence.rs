//! Ephemeral messages and presence, between stock peers and replicas.

use futures::{Stream, StreamExt};
use serde_json::{Value as Json, json};
use tidesync::Presence;
use tidesync_testkit::stock::{Cbor, encode};

use crate::{
    peers::{Kind, Peer, Role, find},
    support::*,
};

async fn next(messages: &mut (impl Stream<Item = (String, Json)> + Unpin)) -> Json {
    soon(messages.next()).await.unwrap().1
}

async fn sees(presence: &Presence, states: Json) {
    let is_right = |peers: std::collections::BTreeMap<String, Json>| {
        std::future::ready(Json::from_iter(peers.into_values()) == states)
    };
    assert!(soon(presence.watch().any(is_right)).await);
}

async fn answers(js: &mut Peer, command: &str, expected: Json) {
    eventually(async || js.ask(json!([command])).await == expected).await;
}

/// The states of automerge-repo's `Presence` and of ours are each other's.
async fn states_meet(js: &mut Peer, id: &str, presence: Presence) {
    presence
        .set(&json!({"name": "Rust 🦀", "at": 1_700_000_000_000u64}))
        .unwrap();
    js.ask(json!(["appear", id, {"name": "JS 😀"}])).await;
    sees(&presence, json!([{"name": "JS 😀"}])).await;
    // Through a stock server, a newcomer waits for a heartbeat or a change.
    presence
        .set(&json!({"name": "Rust 🦀", "at": 1_700_000_000_001u64}))
        .unwrap();
    answers(
        js,
        "peers",
        json!([{"name": "Rust 🦀", "at": 1_700_000_000_001u64}]),
    )
    .await;

    js.ask(json!(["update", "at", 1_700_000_000_002u64])).await;
    sees(
        &presence,
        json!([{"name": "JS 😀", "at": 1_700_000_000_002u64}]),
    )
    .await;
    js.ask(json!(["vanish"])).await;
    sees(&presence, json!([])).await;

    js.ask(json!(["appear", id, {}])).await;
    sees(&presence, json!([{}])).await;
    presence.set(&json!({})).unwrap();
    answers(js, "peers", json!([{}])).await;
    drop(presence);
    answers(js, "peers", json!([])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_and_states_pass_through_a_relay() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let mut js = Peer::client(Kind::AutomergeRepo, &folder.path().join("js"), &url).await;
    let mut samod = Peer::client(Kind::Samod, &folder.path().join("samod"), &url).await;
    let id = js.create("text").await;
    samod.shows(&id, "text").await;
    let Peer::Samod(repo, _) = &samod else {
        unreachable!()
    };
    let handle = find(repo, &id).await.unwrap();
    let mut ephemera = Box::pin(handle.ephemera());
    js.ask(json!(["listen", id])).await;
    let rust = folder.synced("rust", &url).await;
    let presence = rust.find(&id).await.unwrap().presence();
    let mut messages = presence.messages();

    presence.send("from Rust").unwrap();
    assert_eq!(
        soon(ephemera.next()).await,
        Some(encode(&"from Rust".into()))
    );
    handle.broadcast(vec![0xff]);
    handle.broadcast(encode(&Cbor::Array(vec!["from samod".into()])));
    assert_eq!(next(&mut messages).await, json!(["from samod"]));
    js.ask(json!(["broadcast", id, "from JS"])).await;
    assert_eq!(next(&mut messages).await, "from JS");
    assert_eq!(soon(ephemera.next()).await, Some(encode(&"from JS".into())));
    answers(&mut js, "heard", json!(["from Rust", ["from samod"]])).await;

    states_meet(&mut js, &id, presence).await;
    let presence = rust.find(&id).await.unwrap().presence();
    sees(&presence, json!([{}])).await;
    js.disconnect().await;
    sees(&presence, json!([])).await;
}

async fn states_pass_through_a_stock_server(kind: Kind) {
    let folder = Folder::new();
    let (_server, url) = Peer::server(kind, Role::Server, &folder.path().join("server")).await;
    let rust = folder.open("rust").await;
    let doc = rust.create("default").await.unwrap();
    doc.edit(|d| d.splice("/body", 0, 0, "text")).await.unwrap();
    sync(&rust, &url).await;
    let mut js = Peer::client(Kind::AutomergeRepo, &folder.path().join("js"), &url).await;
    js.shows(&doc.id().to_string(), "text").await;
    let presence = doc.presence();
    rust.flush().await.unwrap();
    states_meet(&mut js, &doc.id().to_string(), presence).await;
}

crate::with_each_kind!(states_pass_through_a_stock_server);
