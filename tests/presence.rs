//! Who is at a document.

use futures::StreamExt;
use tidesync::{Dial, Error, Presence, Replica};

use crate::support::*;

pub(crate) async fn join(replica: &Replica, doc: &str, name: &str) -> Presence {
    let presence = replica.doc(doc).await.unwrap().presence();
    presence.set(name).unwrap();
    presence
}

pub(crate) async fn sees(presence: &Presence, names: &[&str]) {
    let is_right = presence.watch::<String>().any(|peers| {
        let mut seen = Vec::from_iter(peers.into_values());
        seen.sort();
        std::future::ready(seen == names)
    });
    assert!(soon(is_right).await);
}

#[tokio::test]
async fn a_newcomer_sees_who_is_there_and_whoever_goes_is_removed() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let (a, b, c) = (
        folder.synced("a", &url).await,
        folder.synced("b", &url).await,
        folder.open("c").await,
    );
    let (ann, _elsewhere) = (join(&a, "x", "Ann").await, join(&a, "y", "Al").await);
    let cy = join(&c, "x", "Cy").await;
    c.connect(&url).unwrap();
    sees(&ann, &["Cy"]).await;
    let listener = b.doc("x").await.unwrap().presence();
    sees(&listener, &["Ann", "Cy"]).await;

    let mut messages = listener.messages::<String>();
    ann.set("Ann, typing").unwrap();
    ann.send("hello").unwrap();
    assert_eq!(
        soon(messages.next()).await,
        Some((ann.id().into(), "hello".into()))
    );
    sees(&cy, &["Ann, typing"]).await;
    c.pause();
    sees(&listener, &["Ann, typing"]).await;
    sees(&cy, &[]).await;
    c.resume();
    drop(ann);
    sees(&listener, &["Cy"]).await;

    assert!(matches!(
        cy.set(&"x".repeat(16 << 10)),
        Err(Error::Payload(_))
    ));
    for file in std::fs::read_dir(folder.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(!bytes.windows(6).any(|window| window == b"typing"));
    }
}

#[tokio::test]
async fn presence_crosses_a_loop_of_peers_and_a_message_arrives_once() {
    let folder = Folder::new();
    let mut ring = Vec::new();
    for name in ["0", "1", "2", "3"] {
        ring.push(folder.relay(name).await);
    }
    for (index, (replica, _)) in ring.iter().enumerate() {
        soon(
            replica
                .connect(Dial::new(&ring[(index + 1) % 4].1))
                .unwrap()
                .synced(),
        )
        .await
        .unwrap();
    }
    let far = join(&ring[2].0, "x", "far").await;
    // A path that opens in the middle may overtake messages, so these make sure that both are open.
    for (replica, _) in &ring[2..] {
        soon(push(replica, "y", [1]).await.delivered())
            .await
            .unwrap();
    }
    let near = join(&ring[0].0, "x", "near").await;
    sees(&near, &["far"]).await;
    sees(&far, &["near"]).await;
    let messages = far.messages::<u32>().map(|(_, number)| number);
    (0..100).for_each(|number| near.send(&number).unwrap());
    assert_eq!(
        soon(messages.take(100).collect::<Vec<_>>()).await,
        Vec::from_iter(0..100)
    );
    drop(near);
    sees(&far, &[]).await;
}
