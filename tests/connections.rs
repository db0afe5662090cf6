//! Backoff, heartbeats, and who may connect.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::future::join_all;
use tidesync::{Config, Connection, Error, Listen, RetryPolicy};
use tokio::{
    io::{AsyncReadExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::support::{proxy::Proxy, *};

fn with_backoff(base: Duration, cap: Duration) -> Config {
    let reconnect = RetryPolicy {
        base,
        cap,
        ..RetryPolicy::default()
    };
    Config {
        reconnect,
        ..quick()
    }
}

/// All times are a fifth of the scenario's. A busy machine can only lengthen a wait, so the
/// checks of the ceiling allow for that.
#[tokio::test(flavor = "multi_thread")]
async fn s12_a_reconnect_storm_spreads_out() {
    let (base, cap) = (Duration::from_millis(20), Duration::from_secs(1));
    let folder = Folder::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let names: Vec<_> = (0..100).map(|client| client.to_string()).collect();
    let clients = join_all(
        names
            .iter()
            .map(|name| folder.open_with(name, with_backoff(base, cap))),
    )
    .await;
    for (name, client) in names.iter().zip(&clients) {
        client.connect(format!("ws://{address}/{name}")).unwrap();
    }

    let attempts = Arc::new(Mutex::new(BTreeMap::<String, Vec<Instant>>::new()));
    let accept_and_close = async {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut request = [0; 16];
            stream.peek(&mut request).await.unwrap();
            let path = String::from_utf8_lossy(&request)
                .split(' ')
                .nth(1)
                .unwrap()
                .to_owned();
            attempts
                .lock()
                .unwrap()
                .entry(path)
                .or_default()
                .push(Instant::now());
            drop(tokio_tungstenite::accept_async(&mut stream).await);
        }
    };
    let _ = tokio::time::timeout(Duration::from_secs(6), accept_and_close).await;
    drop(listener);

    let attempts = attempts.lock().unwrap().clone();
    assert!(attempts.values().map(Vec::len).sum::<usize>() < 25 * 100);
    let waits_after = |failures: usize| {
        let wait = |times: &Vec<Instant>| Some(*times.get(failures)? - times[failures - 1]);
        let mut waits: Vec<_> = attempts.values().filter_map(wait).collect();
        waits.sort_unstable();
        waits
    };
    for (failures, ceiling) in [(5, base * 16), (6, base * 32), (7, cap), (8, cap)] {
        let waits = waits_after(failures);
        let (low, high) = (waits[waits.len() / 10], waits[waits.len() * 9 / 10]);
        assert!(
            low < ceiling / 2 && high > ceiling / 2 && high < ceiling * 3 / 2,
            "{waits:?}"
        );
    }

    let (relay, _) = folder
        .relay_with("relay", Listen::new(address.to_string()))
        .await;
    status_where(&relay, |status| status.peers == 100).await;
}

#[tokio::test]
async fn s13_the_network_is_back() {
    let folder = Folder::new();
    let year = Duration::from_secs(365 * 86400);
    let a = folder.open_with("a", with_backoff(year, year)).await;
    let (_port, nowhere) = closed_port();
    let proxy = Proxy::to(&nowhere).await;
    a.connect(&proxy.url).unwrap();
    let receipt = push(&a, "notes", [1]).await;
    status_where(&a, |status| {
        status.remotes[0].connection == Connection::Offline
    })
    .await;

    let (_relay, url) = folder.relay("relay").await;
    proxy.redirect(&url);
    a.network_restored();
    soon(receipt.delivered()).await.unwrap();
    assert_eq!(proxy.seen().connections, 2);
}

#[tokio::test]
async fn s14_both_ends_drop_a_half_open_connection() {
    let folder = Folder::new();
    let config = Config {
        heartbeat_timeout: Duration::from_secs(1),
        ..quick()
    };
    let relay = folder.open_with("relay", config.clone()).await;
    let upstream = relay.listen(any_port()).await.unwrap().address();
    let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}", front.local_addr().unwrap());
    let forward = async || {
        let (near, _) = front.accept().await.unwrap();
        (near, TcpStream::connect(upstream).await.unwrap())
    };
    let a = folder.open_with("a", config).await;
    let remote = a.connect(url).unwrap();
    let (mut near, mut far) = forward().await;

    // An idle connection outlives the timeout, on its heartbeats alone.
    let idle = async {
        remote.synced().await.unwrap();
        let dropped = status_where(&a, |status| !status.synced);
        assert!(
            tokio::time::timeout(Duration::from_millis(2500), dropped)
                .await
                .is_err()
        );
    };
    tokio::select! {
        ended = copy_bidirectional(&mut near, &mut far) => panic!("{ended:?}"),
        () = idle => {}
    }

    let receipt = push(&a, "notes", [1]).await;
    let offline = status_where(&a, |status| {
        status.remotes[0].connection != Connection::Online
    })
    .await;
    assert_eq!(offline.last_error.unwrap(), "the peer went silent");
    status_where(&relay, |status| status.peers == 0).await;
    for mut socket in [near, far] {
        soon(socket.read_to_end(&mut Vec::new())).await.unwrap();
    }
    assert!(
        a.outbox(9)
            .await
            .unwrap()
            .iter()
            .all(|entry| entry.attempts == 0)
    );

    let (mut near, mut far) = forward().await;
    tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
    soon(receipt.delivered()).await.unwrap();
}

#[tokio::test]
async fn a_listener_is_safe_by_default() {
    let folder = Folder::new();
    let replica = folder.open("a").await;
    let refused = replica.listen("0.0.0.0:0").await.unwrap_err();
    assert!(refused.to_string().contains("not a loopback address"));

    let url = replica
        .listen(any_port().allow_origin("https://app.example"))
        .await
        .unwrap()
        .url();
    for (origin, is_allowed) in [
        ("http://localhost:5173", true),
        ("http://[::1]", true),
        ("https://app.example", true),
        ("https://app.example.evil.example", false),
        ("http://localhost.evil.example", false),
        ("null", false),
    ] {
        let mut request = url.as_str().into_client_request().unwrap();
        request
            .headers_mut()
            .insert("Origin", origin.parse().unwrap());
        assert_eq!(
            tokio_tungstenite::connect_async(request).await.is_ok(),
            is_allowed,
            "{origin}"
        );
    }
}

#[tokio::test]
async fn a_bad_url_is_an_error_at_once() {
    let folder = Folder::new();
    let replica = folder.open("a").await;
    replica.pause();
    for url in [
        "",
        "localhost:7878",
        "ftp://localhost",
        "ws://",
        "ws://localhost:99999",
        "ws://a b",
    ] {
        assert!(
            matches!(replica.connect(url), Err(Error::Address(_))),
            "{url:?}"
        );
    }
    for url in [
        "ws://localhost",
        " WS://localhost:1/path?x=1\n",
        "ws://[::1]:1",
    ] {
        assert!(replica.connect(url).is_ok(), "{url:?}");
    }
}
