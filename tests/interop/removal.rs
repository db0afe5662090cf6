//! Deleting and forgetting, which stock peers know nothing of.

use tidesync::{Dial, Error};

use crate::{
    peers::{Kind, Peer, Role, insert, shows},
    support::*,
    with_each_kind,
};

with_each_kind!(
    a_client_that_asked_for_a_deleted_name_gets_only_its_next_generation,
    a_server_brings_back_neither_what_is_forgotten_nor_what_is_deleted,
);

async fn a_client_that_asked_for_a_deleted_name_gets_only_its_next_generation(kind: Kind) {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let doc = relay.doc("notes").await.unwrap();
    doc.edit(|d| d.splice("/body", 0, 0, "old")).await.unwrap();
    let id = doc.id().id().to_string();
    let mut old = Peer::client(kind, &folder.path().join("old"), &url).await;
    old.shows(&id, "old").await;
    old.disconnect().await;
    old.insert(&id, "old", "er").await;

    relay.delete("notes").await.unwrap();
    let mut new = Peer::client(kind, &folder.path().join("new"), &url).await;
    assert_eq!(new.text(&id).await, None);
    let doc = relay.recreate("notes").await.unwrap();
    doc.edit(|d| d.splice("/body", 0, 0, "new")).await.unwrap();
    new.shows(&id, "new").await;

    old.connect(&url).await;
    let is_refused = |error: &String| error.contains("before it was deleted");
    status_where(&relay, |status| status.last_error.iter().any(is_refused)).await;
    new.insert(&id, "new", "er").await;
    shows(&doc, "newer").await;
    assert_eq!(old.text(&id).await.unwrap(), "older");
}

async fn a_server_brings_back_neither_what_is_forgotten_nor_what_is_deleted(kind: Kind) {
    let folder = Folder::new();
    let (mut server, url) = Peer::server(kind, Role::Server, &folder.path().join("server")).await;
    let (id, beacon) = (server.create("a").await, server.create("|").await);
    let rust = folder.open("rust").await;
    let remote = rust
        .connect(Dial::new(&url).documents([&id, &beacon]))
        .unwrap();
    soon(remote.synced()).await.unwrap();
    assert!(rust.contains(&id).await.unwrap());
    let beacon_doc = rust.find(&beacon).await.unwrap();
    let mut change_both = async |expected: &str| {
        server.insert(&id, "a", "b").await;
        server.insert(&beacon, "|", "x").await;
        shows(&beacon_doc, expected).await;
    };

    rust.forget(&id).await.unwrap();
    change_both("|x").await;
    change_both("|xx").await;
    assert!(!rust.contains(&id).await.unwrap());
    let doc = soon(rust.find(&id)).await.unwrap();
    shows(&doc, "abb").await;
    soon(insert(&doc, "a", "c").await.seen()).await.unwrap();

    let deletion = rust.delete(&id).await.unwrap();
    let refused = soon(deletion.seen()).await;
    assert!(matches!(refused, Err(Error::Refused(why)) if why.contains("cannot delete")));
    change_both("|xxx").await;
    let remote = rust.connect(&url).unwrap();
    assert!(matches!(
        soon(remote.synced()).await,
        Err(Error::NeedsAttention(_))
    ));
    assert!(matches!(rust.find(&id).await, Err(Error::Deleted(_))));

    let letters = rust.dead_letters().await.unwrap();
    soon(rust.discard(letters[0].key)).await.unwrap();
    soon(remote.synced()).await.unwrap();
    shows(&soon(rust.find(&id)).await.unwrap(), "abcbb").await;

    // The server keeps the old generation, so it cannot be given a new one.
    rust.delete(&id).await.unwrap();
    let doc = rust.recreate(&id).await.unwrap();
    let receipt = doc.edit(|d| d.splice("/body", 0, 0, "new")).await.unwrap();
    let remote = rust.connect(&url).unwrap();
    assert!(matches!(
        soon(remote.synced()).await,
        Err(Error::NeedsAttention(_))
    ));
    assert!(matches!(soon(receipt.seen()).await, Err(Error::Refused(_))));
    assert_eq!(doc.text("/body").await.unwrap(), "new");
    assert_eq!(server.text(&id).await.unwrap(), "abcbb");
}
