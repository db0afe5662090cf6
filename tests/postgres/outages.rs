//! Relays and the database go away, and come back.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use tidesync::Dial;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::*;
use crate::relay::http;

/// Hands each connection to any of the relays that it is given.
async fn balance(relays: Arc<Mutex<Vec<String>>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let relay = fastrand::choice(relays.lock().unwrap().clone());
            tokio::spawn(async move {
                let mut far = TcpStream::connect(relay?.strip_prefix("ws://")?)
                    .await
                    .ok()?;
                near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
                tokio::io::copy_bidirectional(&mut near, &mut far)
                    .await
                    .ok()
            });
        }
    });
    url
}

struct Writer {
    replica: Replica,
    doc: String,
    first: i64,
    acknowledged: AtomicI64,
}

impl Writer {
    fn numbers(&self) -> std::ops::Range<i64> {
        self.first..self.first + self.acknowledged.load(SeqCst)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn three_relays_and_100_writers_lose_nothing_through_kills_and_restarts() {
    let (server, folder) = site();
    let mut relays = Vec::new();
    for _ in 0..3 {
        relays.push(serve_on(&server.url()).await);
    }
    let reachable = Arc::<Mutex<Vec<String>>>::default();
    let open_doors = |relays: &[(_, String)]| {
        *reachable.lock().unwrap() = relays.iter().map(|(_, url)| url.clone()).collect()
    };
    let (url, (rounds, allowed)) = (balance(reachable.clone()).await, watch::channel(0));
    open_doors(&relays);

    // Ten spaces, each with two documents that have five writers.
    let (mut writers, mut tasks) = (Vec::new(), JoinSet::new());
    for number in 0..100 {
        let (replica, space) = (
            folder.open_with(&number.to_string(), unforgiving()).await,
            format!("s{}", number % 10),
        );
        replica.connect(Dial::new(&url).spaces([&space])).unwrap();
        let doc = format!("{space}/d{}", number / 10 % 2);
        let writer = Arc::new(Writer {
            replica,
            doc,
            first: number * 1000,
            acknowledged: 0.into(),
        });
        writers.push(writer.clone());
        let mut allowed = allowed.clone();
        tasks.spawn(async move {
            while allowed
                .wait_for(|most| writer.acknowledged.load(SeqCst) < *most)
                .await
                .is_ok()
            {
                deliver(&writer.replica, &writer.doc, [writer.numbers().end]).await;
                writer.acknowledged.fetch_add(1, SeqCst);
            }
        });
    }
    let acknowledged = || {
        writers
            .iter()
            .map(|writer| writer.acknowledged.load(SeqCst))
            .sum::<i64>()
    };
    let assert_stored = || {
        for of_doc in (0..20).map(|first| Vec::from_iter(writers.iter().skip(first).step_by(20))) {
            let expected = Vec::from_iter(of_doc.iter().flat_map(|writer| writer.numbers()));
            let stored = stored_items(&server, &of_doc[0].doc);
            assert!(
                expected.iter().all(|number| stored.contains(number)),
                "{} has lost an edit",
                of_doc[0].doc
            );
        }
    };
    for round in 1..=8 {
        // Each fault comes in the middle of a round's edits.
        rounds.send_replace(round * 4);
        eventually(async || acknowledged() >= round * 400 - 200).await;
        if round % 3 == 0 {
            // No device gets back in before the check, so that healing cannot hide a loss.
            open_doors(&[]);
            server.crash().and_then(|()| server.start()).unwrap();
            assert_stored();
        } else {
            let victim = &mut relays[round as usize % 3];
            victim.0.kill().await;
            *victim = serve_on(&server.url()).await;
        }
        open_doors(&relays);
    }
    drop(rounds);
    soon(tasks.join_all()).await;
    assert_eq!(acknowledged(), 3200);
    assert_stored();

    for writer in &writers {
        let others = Vec::from_iter(writers.iter().filter(|other| other.doc == writer.doc));
        comes_to_hold(
            &writer.replica,
            &writer.doc,
            others.iter().flat_map(|other| other.numbers()),
        )
        .await;
        assert_converged(&[&writer.replica, &others[0].replica], &writer.doc).await;
        assert_eq!(
            status_where(&writer.replica, |status| status.synced)
                .await
                .dead,
            0
        );
    }
    assert_eq!(
        server
            .sql("SELECT deadlocks FROM pg_stat_database WHERE datname = 'relay'")
            .unwrap(),
        "0"
    );
    run_on(&server.url(), &["check"]).await.ok();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_away_nothing_is_acknowledged_and_no_attempt_is_used() {
    let (server, folder) = site();
    let ((_relay, url), a) = (
        relay(&server).await,
        folder.open_with("a", unforgiving()).await,
    );
    let proxy = proxy::Proxy::to(&url).await;
    sync(&a, &proxy.url).await;
    let mut tokens = tidesync::Tokens::open(server.url()).unwrap();
    server.crash().unwrap();
    assert!(tokens.list().is_err());
    let receipt = push(&a, "notes", 0..5).await;
    eventually(async || proxy.seen().connections > 10).await;
    assert_eq!(
        (proxy.seen().answers(), a.status().await.unwrap().dead),
        (0, 0)
    );
    assert_eq!(http(&url, "GET /health", "").await.0, 503);

    a.pause();
    server.start().unwrap();
    eventually(async || http(&url, "GET /health", "").await.0 == 200).await;
    a.resume();
    soon(receipt.delivered()).await.unwrap();
    assert_eq!(stored_items(&server, "notes"), [0, 1, 2, 3, 4]);
    assert_eq!(tokens.list(), Ok(Vec::new()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn devices_heal_a_database_that_comes_back_from_a_backup() {
    let (server, folder) = site();
    let (_relay, url) = relay(&server).await;
    let a = folder.synced("a", &url).await;
    deliver(&a, "notes", [0]).await;
    server
        .run(
            "pg_basebackup",
            &["--pgdata=backup", "--checkpoint=fast", "--no-sync"],
        )
        .unwrap();
    deliver(&a, "notes", [1]).await;
    a.pause();
    server.crash().unwrap();
    let [data, backup] = ["data", "backup"].map(|name| server.folder().join(name));
    std::fs::remove_dir_all(&data)
        .and_then(|()| std::fs::rename(backup, data))
        .unwrap();
    server.start().unwrap();

    // The same relay gives the lost position out again.
    let b = folder.synced("b", &url).await;
    deliver(&b, "notes", [2]).await;
    deliver(&b, "notes", [3]).await;
    a.resume();
    comes_to_hold(&a, "notes", 0..4).await;
    comes_to_hold(&b, "notes", 0..4).await;
}

/// Each takes the spaces in its own order, one at a time, as a turn does that has foreseen none.
#[test]
#[ignore = "needs PostgreSQL"]
fn writers_never_deadlock_and_no_reader_skips_a_late_commit() {
    use tidesync_queue::{Catalogue, Log, Origin, Record, Tables};
    let server = Server::new().unwrap();
    let open = || tidesync_postgres::Postgres::open(&server.url()).unwrap();
    let mut reader = open();
    let places = ["a", "b", "c"].map(|name| {
        let space = reader.ensure_space(name).unwrap();
        (space, reader.add_document(space, &[0; 16], None).unwrap())
    });
    reader.commit().unwrap();
    std::thread::scope(|scope| {
        let write = |seed| {
            let (mut store, mut places, mut random) =
                (open(), places, fastrand::Rng::with_seed(seed));
            for _ in 0..100 {
                random.shuffle(&mut places);
                for (space, doc) in places {
                    let record = Record {
                        origin: Origin::MIXED,
                        ..crate::stores::record(store.next_pos(space).unwrap(), doc)
                    };
                    store.put(space, &record, b"", Some(b"")).unwrap();
                }
                store.commit().unwrap();
            }
        };
        let writers = [1, 2, 3].map(|seed| scope.spawn(move || write(seed)));
        let (mut read, mut is_last) = (Vec::new(), false);
        while !is_last {
            is_last = writers.iter().all(|writer| writer.is_finished());
            let records = reader
                .records(places[0].0, read.last().copied().unwrap_or(0), 512)
                .unwrap();
            read.extend(records.iter().map(|record| record.pos));
            reader.commit().unwrap();
        }
        assert_eq!(read, Vec::from_iter(1..=300));
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_whose_turns_fail_does_not_spin() {
    let server = Server::new().unwrap();
    let store = tidesync_queue::Store::on_shared(
        Box::new(tidesync_postgres::Postgres::open(&server.url()).unwrap()),
        1,
    );
    let (mut now, end) = (Duration::ZERO, Duration::from_secs(100));
    let mut node = tidesync_sync::Node::new(store.unwrap(), Default::default(), now);
    node.say(
        &"notes".parse().unwrap(),
        "own".into(),
        tidesync_sync::presence::Signal::State(None),
    );
    server.crash().unwrap();
    for _ in 0..500 {
        node.begin(now);
        node.prepare();
        assert!(node.commit().is_err() || now > Duration::ZERO);
        now = now.max(node.timeout().unwrap());
    }
    assert!(now > end, "{now:?}");
}
