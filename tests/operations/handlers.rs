//! The receiving side: savepoints, time limits, repeats and async handlers.

use std::time::Duration;

use tidesync::{Error, Outcome, RetryPolicy};
use tokio::sync::Semaphore;

use super::*;

fn one_attempt() -> Config {
    let retry = RetryPolicy {
        attempts: 1,
        ..quick().retry
    };
    Config { retry, ..quick() }
}

#[tokio::test]
async fn a_handler_that_goes_wrong_is_undone_alone() {
    const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    let cases = [
        ("panic".to_owned(), "it panicked"),
        (format!("{ENDLESS} SELECT count(*) FROM n"), "took too long"),
        (
            format!("{ENDLESS} INSERT INTO orders SELECT i FROM n WHERE i < 0"),
            "took too long",
        ),
        ("COMMIT".into(), "may not begin or end a transaction"),
        (
            "RELEASE tidesync_guest".into(),
            "may not end its own savepoint",
        ),
        (
            "DELETE FROM seen_keys".into(),
            "seen_keys, which is tidesync's",
        ),
        (
            "CREATE TABLE IF NOT EXISTS Log (line)".into(),
            "Log, which is tidesync's",
        ),
        ("PRAGMA synchronous = OFF".into(), "may not use the pragma"),
        (
            "CREATE TABLE t (a REFERENCES t DEFERRABLE INITIALLY DEFERRED)".into(),
            "may not defer",
        ),
        (
            "INSERT OR ROLLBACK INTO orders (rowid) VALUES (1)".into(),
            "ended the transaction",
        ),
    ];
    let handlers = Handlers::default().on("sql", |request, sql| {
        let statement: String = request.json()?;
        sql.execute("INSERT INTO orders VALUES ('\"before\"')", [])?;
        assert_ne!(statement, "panic");
        // A careless handler goes on after an error.
        let _ = sql.execute_batch(&statement);
        let _ = sql.execute("INSERT INTO orders VALUES ('\"after\"')", []);
        Ok(Reply::default())
    });
    let folder = Folder::new();
    let config = Config {
        sql_timeout: Duration::from_millis(200),
        ..quick()
    };
    let shop = Shop::open_with(&folder, config, handlers).await;
    let a = folder.open_with("a", one_attempt()).await;
    let mut failing = Vec::new();
    for (number, (statement, cause)) in cases.iter().enumerate() {
        send(&a, order(number)).await;
        failing.push((
            send(&a, Operation::create("sql").json(statement)).await,
            cause,
        ));
    }
    a.connect(&shop.url).unwrap();
    for (receipt, cause) in failing {
        // The shop's own edits must not go down with a handler's transaction.
        let (reason, _) = tokio::join!(refusal(&receipt), push(&shop.replica, "own", [1]));
        assert!(reason.contains(cause), "{reason}");
    }
    assert_eq!(shop.orders().await, Json::from_iter(0..cases.len()));
    assert_eq!(items(&shop.replica, "own").await.len(), cases.len());
}

#[tokio::test]
async fn a_handlers_edits_apply_only_with_its_success() {
    let handlers = Handlers::default().on("stock", |request, sql| {
        let (number, position): (i64, usize) = request.json()?;
        sql.execute("INSERT INTO orders VALUES (?)", [number])?;
        let reply = Reply::default().edit("stock".parse()?, move |d| d.push("/items", number));
        Ok(reply.edit("notes".parse()?, move |d| {
            d.splice("/text", position, 0, "x")
        }))
    });
    let folder = Folder::new();
    let (shop, a) = (
        Shop::open_with(&folder, quick(), handlers).await,
        folder.open("a").await,
    );
    let open_in_the_shop = shop.replica.doc("stock").await.unwrap();
    let take = |number, position| Operation::create("stock").json(&(number, position));
    send(&a, take(1, 0)).await;
    let past_the_end = send(&a, take(2, 9)).await;
    let third = send(&a, take(3, 0)).await;
    a.connect(&shop.url).unwrap();
    soon(third.outcome()).await.unwrap();
    assert!(refusal(&past_the_end).await.contains("past the end"));
    open_in_the_shop
        .edit(|d| d.push("/items", 4))
        .await
        .unwrap();
    soon(send(&a, take(5, 0)).await.outcome()).await.unwrap();

    assert_converged(&[&a, &shop.replica], "stock").await;
    assert_eq!(items(&a, "stock").await, [1, 3, 4, 5]);
    assert_eq!(shop.orders().await, json!([1, 3, 5]));
}

#[tokio::test]
async fn a_key_runs_once_for_ever_though_its_reply_expires() {
    let folder = Folder::new();
    let repeat = async |shop: &Shop, device, item: &str| {
        let replica = folder.synced(device, &shop.url).await;
        soon(send(&replica, order(item).key("the key")).await.outcome()).await
    };
    let shop = Shop::open(&folder).await;
    let first = repeat(&shop, "a", "milk").await.unwrap();
    assert!(matches!(first, Outcome::Replied(_)));
    assert_eq!(repeat(&shop, "b", "milk").await, Ok(first));
    let reason = "the key was used before, for another request".into();
    assert_eq!(
        repeat(&shop, "c", "eggs").await,
        Err(Error::Refused(reason))
    );
    close(shop.replica).await;

    let config = Config {
        keep_replies: Duration::ZERO,
        ..quick()
    };
    let shop = Shop::open_with(&folder, config, Handlers::default()).await;
    assert_eq!(repeat(&shop, "d", "milk").await, Ok(Outcome::Ran));
    assert_eq!(shop.orders().await, json!(["milk"]));
}

#[tokio::test]
async fn an_async_handler_keeps_its_lanes_order_and_is_not_started_twice() {
    let (started, permits) = (
        Arc::new(Mutex::new(Vec::new())),
        Arc::new(Semaphore::new(0)),
    );
    let (log, gate) = (started.clone(), permits.clone());
    let handlers = Handlers::default().on_async("mail", move |request| {
        log.lock().unwrap().push(request.key);
        let gate = gate.clone();
        async move {
            gate.acquire().await?.forget();
            Reply::json("sent")
        }
    });
    let folder = Folder::new();
    let (shop, a) = (
        Shop::open_with(&folder, quick(), handlers).await,
        folder.open("a").await,
    );
    let mail = send(&a, Operation::create("mail")).await;
    let behind = send(&a, order("behind")).await;
    for connection in ["first", "second"] {
        a.connect(&shop.url).unwrap();
        soon(send(&a, order(connection).lane("other")).await.outcome())
            .await
            .unwrap();
    }
    permits.add_permits(9);
    assert_eq!(soon(behind.reply()).await, Ok(3));
    assert_eq!(mail.reply::<String>().await.unwrap(), "sent");
    assert_eq!(*started.lock().unwrap(), [mail.key()]);
}

#[tokio::test]
async fn an_async_handler_that_hangs_or_panics_uses_an_attempt() {
    let handlers = (Handlers::default().on_async("hang", |_| std::future::pending()))
        .on_async("panic", |_| async { panic!("on purpose") });
    let folder = Folder::new();
    let config = Config {
        operation_timeout: Duration::from_millis(50),
        ..quick()
    };
    let shop = Shop::open_with(&folder, config, handlers).await;
    let a = folder.synced("a", &shop.url).await;
    for (endpoint, cause, attempts) in [
        ("hang", "no answer within", 8),
        ("panic", "panicked", 8),
        ("nowhere", "no handler", 1),
    ] {
        let reason = refusal(&send(&a, Operation::create(endpoint)).await).await;
        assert!(reason.contains(cause), "{reason}");
        assert_eq!(
            a.dead_letters().await.unwrap().last().unwrap().attempts,
            attempts
        );
    }
}

#[tokio::test]
async fn an_async_handler_whose_result_cannot_be_stored_waits_for_its_sender() {
    let folder = Folder::new();
    let (runs, mut ran) = tokio::sync::mpsc::unbounded_channel();
    let handlers = Handlers::default().on_async("mail", move |_| {
        runs.send(()).unwrap();
        async { Reply::json(&1) }
    });
    let shop = Shop::open_with(&folder, quick(), handlers).await;
    let no_room = "CREATE TRIGGER full BEFORE INSERT ON stored_replies BEGIN SELECT RAISE(ROLLBACK, 'no room'); END";
    folder.sql("shop").execute_batch(no_room).unwrap();
    let a = folder.synced("a", &shop.url).await;
    // After this the connection is quiet, so nothing else can end it.
    soon(push(&a, "x", [1]).await.delivered()).await.unwrap();
    send(&a, Operation::create("mail")).await;
    soon(ran.recv()).await;
    status_where(&a, |s| {
        s.last_error
            .as_ref()
            .is_some_and(|e| e.contains("cannot store"))
    })
    .await;
}

#[tokio::test]
async fn an_app_may_migrate_its_tables() {
    let folder = Folder::new();
    let shop = Shop::open(&folder).await;
    let migration = "ALTER TABLE orders ADD COLUMN count INTEGER CHECK (count > 0);
                     CREATE VIRTUAL TABLE places USING rtree (id, west, east);
                     CREATE VIRTUAL TABLE words USING fts5 (text)";
    let run = |text: &'static str| shop.replica.sql(move |sql| sql.execute_batch(text));
    assert_eq!(run(migration).await, Ok(()));
    assert!(run("PRAGMA user_version = 7").await.is_err());
}
