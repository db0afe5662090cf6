//! Following chosen documents, and listing a space without pulling it.

use futures::FutureExt;
use tidesync::{Dial, Error, Listen};

use crate::support::{
    proxy::{Proxy, Way},
    *,
};

#[tokio::test]
async fn a_device_pulls_only_what_it_chose_until_it_follows_the_whole_space() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let (a, b) = (folder.synced("a", &url).await, folder.open("b").await);
    for doc in ["named", "found", "opened", "other"] {
        soon(push(&a, doc, [1]).await.delivered()).await.unwrap();
    }
    let proxy = Proxy::to(&url).await;
    let chosen = Dial::new(&proxy.url).documents(["named", "later"]);
    let remote = b.connect(chosen.clone()).unwrap();
    soon(remote.synced()).await.unwrap();
    assert_eq!(b.list("default").await.unwrap(), ["named".parse().unwrap()]);
    assert_eq!(items(&b, "found").await, [1]);
    remote.disconnect();
    push(&b, "opened", [2]).await;

    b.connect(chosen).unwrap();
    for doc in ["other", "named", "found", "opened", "later"] {
        push(&a, doc, [3]).await;
    }
    eventually(async || b.contains("later").await.unwrap()).await;
    for doc in ["named", "found", "opened", "later"] {
        assert_converged(&[&a, &b], doc).await;
    }
    assert_eq!(sorted(items(&b, "opened").await), [1, 2, 3]);
    let other = a.doc("other").await.unwrap().id().id();
    assert!(
        proxy
            .seen()
            .entries(Way::ToDialler)
            .iter()
            .all(|(_, entry)| entry.id != other)
    );

    sync(&b, &url).await;
    assert!(b.contains("other").await.unwrap());
    assert_eq!(items(&b, "other").await, [1, 3]);
}

#[tokio::test]
async fn a_peer_that_leaves_a_document_out_does_not_count_as_having_it() {
    let folder = Folder::new();
    let (a, url) = folder.relay("a").await;
    push(&a, "forgotten", [1]).await;
    let (b, c) = (folder.synced("b", &url).await, folder.open("c").await);
    b.forget("forgotten").await.unwrap();
    b.pause();
    c.connect(Dial::new(&url).documents(["chosen"])).unwrap();
    let left_out = push(&a, "forgotten", [2]).await;
    soon(push(&a, "chosen", [1]).await.delivered())
        .await
        .unwrap();
    b.resume();
    soon(push(&a, "for b", [1]).await.delivered())
        .await
        .unwrap();
    assert_eq!(a.status().await.unwrap().pending, 1);
    assert!(left_out.delivered().now_or_never().is_none());

    assert_eq!(items(&b, "forgotten").await, [1, 2]);
    soon(left_out.delivered()).await.unwrap();
}

#[tokio::test]
async fn a_remote_space_is_listed_without_being_pulled() {
    let folder = Folder::new();
    let (relay, url) = folder
        .relay_with(
            "relay",
            Listen::new("127.0.0.1:0").spaces(["work", "empty"]),
        )
        .await;
    for number in 0..1200 {
        relay.doc(format!("work/{number:04}")).await.unwrap();
    }
    relay.create("work").await.unwrap();
    relay.delete("work/0007").await.unwrap();
    let proxy = Proxy::to(&url).await;
    let listed = Dial::new(&proxy.url)
        .spaces(["work", "empty"])
        .list()
        .await
        .unwrap();
    assert_eq!((listed.len(), listed[7].name()), (1200, Some("0008")));
    assert_eq!(listed, relay.list("work").await.unwrap());
    assert!(proxy.seen().entries(Way::ToDialler).is_empty());
    let denied = Dial::new(&url).list().await;
    assert!(matches!(denied, Err(Error::NotListed(why)) if why.contains("does not serve")));
}
