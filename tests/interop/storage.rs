//! Moving a real storage folder into a store.

use crate::{
    peers::{Kind, Peer, Role},
    support::*,
    with_each_kind,
};

with_each_kind!(a_client_goes_on_with_a_relay_that_imported_its_server);

async fn a_client_goes_on_with_a_relay_that_imported_its_server(kind: Kind) {
    let folder = Folder::new();
    let source = folder.path().join("server");
    let (mut server, url) = Peer::server(kind, Role::Server, &source).await;
    let mut client = Peer::client(kind, &folder.path().join("client"), &url).await;
    let (short, long) = (
        server.create("only here 🦀").await,
        client.create("|").await,
    );
    for count in 1..=25 {
        client.insert(&long, "|", "😀").await;
        server
            .shows(&long, &format!("|{}", "😀".repeat(count)))
            .await;
    }
    client.disconnect().await;
    server.stop().await;

    let import = ["import", source.to_str().unwrap()];
    let printed = folder.run("relay", &import).await.ok();
    assert_eq!(printed, "imported 2; with new changes: 2\n");
    let text = format!("|{}", "😀".repeat(25));
    assert_eq!(
        folder.run("relay", &["get", &long, "/body"]).await.json(),
        *text
    );

    let (_relay, url) = folder.serve("relay").await;
    client.insert(&long, "|", "moved").await;
    client.connect(&url).await;
    client.shows(&short, "only here 🦀").await;
    let mut fresh = Peer::client(kind, &folder.path().join("fresh"), &url).await;
    fresh.shows(&long, &text.replacen('|', "|moved", 1)).await;
}
