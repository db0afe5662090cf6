//! Operations, whose handlers write the app's tables in PostgreSQL.

use futures::future::join_all;
use tidesync::{
    Error, Failure, Handlers, Operation, Payload, Reply, Request, Uuid, postgres::PostgresHandlers,
};
use tidesync_sync::wire::{Message, Verdict};

use super::*;

/// The endpoint `orders` runs its payload as SQL after adding a row, and answers with the row's number.
async fn shop(server: &Server) -> (Replica, String) {
    let handlers = Handlers::default().on_postgres("orders", async |request, sql| {
        let then: String = request.json()?;
        let row = sql
            .query_one(
                "INSERT INTO orders (what) VALUES ($1) RETURNING id",
                &[&then],
            )
            .await?;
        let id: i64 = row.get(0);
        match &*then {
            "refuse" => return Err(Failure::refuse("out of stock")),
            "panic" => panic!("on purpose"),
            "hang" => std::future::pending().await,
            "bad edit" => {
                return Ok(Reply::default().edit("log".parse()?, |d| d.splice("/text", 9, 0, "x")));
            }
            other => drop(sql.batch_execute(other).await),
        }
        Ok(Reply::json(&id)?.edit("log".parse()?, move |d| d.push("/items", id)))
    });
    let (shop, url) = relay_with(server, any_port().handlers(handlers)).await;
    let table = "CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, what text,
                     after bigint REFERENCES orders DEFERRABLE INITIALLY DEFERRED)";
    shop.postgres()
        .unwrap()
        .get()
        .await
        .unwrap()
        .batch_execute(table)
        .await
        .unwrap();
    (shop, url)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn operations_that_reach_two_relays_at_once_run_once() {
    let (server, folder) = site();
    let shops = [shop(&server).await, shop(&server).await];
    let (a, mut keys) = (folder.open("a").await, Vec::new());
    for _ in 0..40 {
        let order = Operation::create("orders").json(&"SELECT pg_sleep(0.01)");
        keys.push(a.send(order).await.unwrap().key());
    }
    close(a).await;
    folder.copy("a", "clone");

    let send_all = async |name, url| {
        let (device, mut replies) = (folder.synced(name, url).await, Vec::new());
        for key in &keys {
            let receipt = device.operation(*key).await.unwrap().unwrap();
            replies.push(receipt.reply::<i64>().await.unwrap());
        }
        comes_to_hold(&device, "log", 1..=40).await;
        replies
    };
    for replies in join_all([send_all("a", &shops[0].1), send_all("clone", &shops[1].1)]).await {
        assert_eq!(replies, Vec::from_iter(1..=40));
    }
    assert_eq!(server.sql("SELECT count(*) FROM orders").unwrap(), "40");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_handler_that_fails_leaves_nothing_and_disturbs_no_one() {
    let (server, folder) = site();
    let (_shop, url) = shop(&server).await;
    let (a, proxy) = (
        folder.open_with("a", unforgiving()).await,
        proxy::Proxy::to(&url).await,
    );
    a.connect(&proxy.url).unwrap();
    for (then, cause) in [
        ("refuse", "out of stock"),
        ("panic", "panicked"),
        ("hang", "too long"),
        ("bad edit", "log"),
        ("SELECT pg_sleep(100)", "the handler failed"),
        ("SELECT 1 / 0", "the handler failed"),
        ("UPDATE orders SET after = -1", "the handler failed"),
        ("ROLLBACK", "ended the transaction"),
        ("COMMIT", "ended the transaction"),
        (
            "ROLLBACK; INSERT INTO orders DEFAULT VALUES",
            "ended the transaction",
        ),
    ] {
        let receipt = a
            .send(Operation::create("orders").json(&then))
            .await
            .unwrap();
        let outcome = soon(receipt.outcome()).await;
        assert!(
            matches!(&outcome, Err(Error::Refused(reason)) if reason.contains(cause)),
            "{then}: {outcome:?}"
        );
    }
    let good = a
        .send(Operation::create("orders").json(&"SELECT 1"))
        .await
        .unwrap();
    soon(good.reply::<i64>()).await.unwrap();
    assert_eq!(server.sql("SELECT what FROM orders").unwrap(), "SELECT 1");
    assert_eq!(
        server
            .sql("SELECT first = last FROM tidesync_store.seen_keys")
            .unwrap(),
        "t"
    );
    assert_eq!(proxy.seen().connections, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn every_handler_finds_the_relays_own_role_and_settings() {
    let (server, folder) = site();
    let weaken =
        "CREATE ROLE tenant ROLE tidesync; ALTER DATABASE relay SET synchronous_commit = local";
    server.sql(weaken).unwrap();
    let (_shop, url) = shop(&server).await;
    let a = folder.open_with("a", unforgiving()).await;
    a.connect(url).unwrap();
    let note = "UPDATE orders SET what = current_setting('synchronous_commit')";
    for then in [
        "SET LOCAL ROLE tenant",
        "SET search_path = ''; SET synchronous_commit = off",
        "ROLLBACK; SET synchronous_commit = off",
        note,
    ] {
        let order = Operation::create("orders").json(&then);
        let outcome = soon(a.send(order).await.unwrap().outcome()).await;
        assert_eq!(
            outcome.is_err(),
            then.starts_with("ROLLBACK"),
            "{outcome:?}"
        );
    }
    let found = server.sql("SELECT string_agg(what, ' ') FROM orders");
    assert_eq!(found.unwrap(), "on on on");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_is_lost_under_a_handler_uses_no_attempt() {
    let (server, folder) = site();
    let (_shop, url) = shop(&server).await;
    let a = folder.open_with("a", unforgiving()).await;
    a.connect(url).unwrap();
    // A sequence is not rolled back, so only the first run ends its own connection.
    let then = "SELECT pg_terminate_backend(pg_backend_pid()) FROM orders WHERE id = 1";
    let receipt = a
        .send(Operation::create("orders").json(&then))
        .await
        .unwrap();
    assert_eq!(soon(receipt.reply::<i64>()).await.unwrap(), 2);
    assert_eq!(server.sql("SELECT count(*) FROM orders").unwrap(), "1");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_async_handler_that_two_relays_run_at_once_has_one_reply() {
    let (server, folder) = site();
    let both = std::sync::Arc::new(tokio::sync::Barrier::new(2));
    let send = async |name: &'static str| {
        let both = both.clone();
        let handlers = Handlers::default().on_async("mail", move |_| {
            let both = both.clone();
            async move {
                both.wait().await;
                Reply::json(&name)
            }
        });
        let (_relay, url) = relay_with(&server, any_port().handlers(handlers)).await;
        let device = folder.synced(name, &url).await;
        let receipt = device.send(Operation::create("mail").key("one")).await;
        soon(receipt.unwrap().reply::<String>()).await.unwrap()
    };
    let (a, b) = tokio::join!(send("a"), send("b"));
    assert_eq!(a, b);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_needs_sqlite_is_refused_at_once() {
    let (server, folder) = site();
    let (relay, url) = relay(&server).await;
    deliver(&relay, "notes", [1]).await;
    let errors = [
        relay.connect(&url).err(),
        relay.sync_once(&url, Default::default()).await.err(),
        relay.send(Operation::create("orders")).await.err(),
        relay.forget("notes").await.err(),
        relay.sql(|_| Ok(())).await.err(),
    ];
    for error in errors {
        assert!(
            error
                .unwrap()
                .to_string()
                .contains("shared database cannot")
        );
    }
    let on_sqlite = Handlers::default().on("x", |_, _| Ok(Reply::default()));
    let on_postgres = Handlers::default().on_postgres("x", async |_, _| Ok(Reply::default()));
    for (replica, handlers) in [(relay, on_sqlite), (folder.open("a").await, on_postgres)] {
        assert_eq!(
            replica.listen(any_port().handlers(handlers)).await.err(),
            Some(Error::WrongStore("x".into()))
        );
    }
}

/// More runs than PostgreSQL has locks for, which two relays get in opposite orders.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_operation_may_absorb_any_number_of_keys() {
    let (server, keys) = (
        Server::new().unwrap(),
        Vec::from_iter((0..20_000).map(|_| Uuid::new_v4())),
    );
    let shops = [shop(&server).await, shop(&server).await];
    let send = async |url: &str, mut absorbed: Vec<Uuid>| {
        let mut request = Box::new(Request::default());
        (request.key, request.endpoint) = (absorbed.pop().unwrap(), "orders".into());
        request.payload = Payload::from_json("SELECT 1").unwrap();
        let message = Message::Request {
            lane: 0,
            restart: true,
            absorbed,
            request,
        };
        let replies = raw::RawPeer::subscribed(url)
            .await
            .exchange(&[message])
            .await;
        assert!(replies.iter().any(|reply| matches!(
            reply,
            Message::Verdict {
                verdict: Verdict::Ran(_),
                ..
            }
        )));
    };
    let reversed = keys.iter().rev().copied().collect();
    join_all([send(&shops[0].1, keys), send(&shops[1].1, reversed)]).await;
    assert_eq!(
        server
            .sql("SELECT count(*) FROM tidesync_store.seen_keys")
            .unwrap(),
        "20000"
    );
    assert_eq!(server.sql("SELECT count(*) FROM orders").unwrap(), "1");
}
