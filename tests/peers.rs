//! Any replica may dial, listen or both, and passes on what it learns within the spaces named.

use tidesync::{Dial, Error, Listen};

use crate::support::{
    proxy::{Proxy, Step, Way},
    *,
};

#[tokio::test]
async fn a_listeners_edit_is_delivered_once_a_peer_reports_it() {
    let folder = Folder::new();
    let (listener, url) = folder.relay("listener").await;
    let receipt = push(&listener, "notes", 0..3).await;
    let proxy = Proxy::to(&url).await;
    proxy.set_rule(|_, message| match message {
        tidesync_sync::wire::Message::Report { pos: 1.., .. } => Step::Hold,
        _ => Step::Pass,
    });
    let dialler = folder.synced("dialler", &proxy.url).await;
    assert_eq!(items(&dialler, "notes").await, [0, 1, 2]);
    let status = listener.status().await.unwrap();
    assert_eq!((status.pending, status.synced, status.peers), (3, false, 1));

    proxy.pass_all();
    soon(receipt.delivered()).await.unwrap();
    status_where(&listener, |status| status.synced).await;
}

#[tokio::test]
async fn a_chain_passes_changes_on_both_ways_and_only_within_its_spaces() {
    let folder = Folder::new();
    let (a, a_url) = folder.relay("a").await;
    let (b, b_url) = folder
        .relay_with("b", Listen::new("127.0.0.1:0").spaces(["team", "pair"]))
        .await;
    let c = folder.open("c").await;
    for (replica, number) in [(&a, 1), (&c, 3)] {
        for doc in ["team/plan", "pair/chat", "diary"] {
            push(replica, doc, [number]).await;
        }
    }
    b.connect(Dial::new(a_url).spaces(["team"])).unwrap();
    let remote = c
        .connect(Dial::new(b_url).spaces(["team", "pair", "default"]))
        .unwrap();
    let denied = soon(remote.synced()).await.unwrap_err();
    assert_eq!(
        denied,
        Error::NeedsAttention(
            "the remote does not serve the space default, or not to this user".into()
        )
    );

    assert_converged(&[&a, &c], "team/plan").await;
    assert_eq!(sorted(items(&a, "team/plan").await), [1, 3]);
    assert_eq!(b.loaded_documents(), 0);
    assert_eq!(
        (items(&a, "pair/chat").await, items(&b, "pair/chat").await),
        (vec![1], vec![3])
    );
    assert_eq!(b.list("default").await.unwrap(), []);
}

#[tokio::test]
async fn nothing_is_echoed_and_a_reconnect_sends_only_what_changed() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let proxy = Proxy::to(&url).await;
    push(&relay, "theirs", 0..3).await;
    let a = folder.open("a").await;
    push(&a, "mine", 0..3).await;
    sync(&a, &proxy.url).await;
    close(a).await;
    push(&relay, "theirs", [3]).await;
    folder.synced("a", &proxy.url).await;

    let seen = proxy.seen();
    let id = |name: &str| name.parse::<tidesync::DocRef>().unwrap().id();
    assert!(
        seen.entries(Way::ToListener)
            .iter()
            .all(|(c, entry)| *c == 1 && entry.id == id("mine"))
    );
    assert!(
        seen.entries(Way::ToDialler)
            .iter()
            .all(|(_, entry)| entry.id == id("theirs"))
    );
    assert_eq!(
        seen.entries(Way::ToDialler)
            .iter()
            .filter(|(c, _)| *c == 2)
            .count(),
        1
    );
}

#[tokio::test]
async fn a_backlog_is_in_flight_all_at_once() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let (a, proxy) = (folder.open("a").await, Proxy::to(&url).await);
    for number in 0..100 {
        push(&a, &format!("doc-{number}"), [number]).await;
    }
    proxy.hold_answers();
    a.connect(&proxy.url).unwrap();
    let entries = a.outbox(999).await.unwrap().len();
    eventually(async || proxy.seen().answers() == entries).await;
    assert_eq!(a.status().await.unwrap().pending, 100);
}
