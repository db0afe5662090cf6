//! The command line on PostgreSQL.

use tidesync::{Dial, Handlers, Operation, Reply};
use tidesync_sync::wire::Content;
use tidesync_testkit::postgres::PASSWORD;

use super::*;
use crate::support::proxy::{Proxy, Way};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_sqlite_relay_moves_in_with_its_tokens_keys_and_cursors() {
    let (server, folder) = site();
    let (db, file) = (
        server.url(),
        folder.db("relay").to_str().unwrap().to_owned(),
    );
    let token = folder
        .run("relay", &["token", "add", "--all-spaces"])
        .await
        .ok();
    let handlers = Handlers::default().on("orders", |_, _| Reply::json(&"made"));
    let (old, old_url) = folder
        .relay_with("relay", any_port().tokens().handlers(handlers))
        .await;
    old.sql(|sql| sql.execute("CREATE TABLE orders (x)", []))
        .await
        .unwrap();
    let dial = |url: &str| {
        Dial::new(url)
            .token(token.trim())
            .spaces(["default", "team"])
    };
    let (a, order) = (folder.open("a").await, || {
        Operation::create("orders").key("first")
    });
    let remote = a.connect(dial(&old_url)).unwrap();
    deliver(&a, "team/long", 0..1000).await;
    deliver(&a, "gone", [1]).await;
    deliver(&old, "own", [1]).await;
    soon(a.delete("gone").await.unwrap().delivered())
        .await
        .unwrap();
    soon(a.send(order()).await.unwrap().reply::<String>())
        .await
        .unwrap();
    soon(remote.synced()).await.unwrap();
    soon(old.compact()).await.unwrap();
    run_on(&db, &["move-in", &file])
        .await
        .fails(1, "store in use");
    close(old).await;

    let moved = run_on(&db, &["move-in", &file]).await;
    assert!(moved.err.contains("\"orders\" was not copied"), "{moved:?}");
    assert_eq!(moved.ok(), "moved 2 documents and 1 tokens\n");
    run_on(&db, &["move-in", &file])
        .await
        .fails(1, "holds data already");
    run_on(&db, &["serve"])
        .await
        .fails(1, "the store has tokens");
    assert_eq!(run_on(&db, &["ls"]).await.ok(), "own\nteam/long\n");
    assert_eq!(
        run_on(&db, &["status", "--json"]).await.json()["documents"],
        2
    );
    run_on(&db, &["get", "gone"]).await.fails(1, "deleted");
    run_on(&db, &["check"]).await.ok();

    let (_new, url) = relay_with(&server, any_port().tokens()).await;
    let proxy = Proxy::to(&format!("{url}/?token={}", token.trim())).await;
    soon(a.connect(dial(&proxy.url)).unwrap().synced())
        .await
        .unwrap();
    deliver(&a, "team/new", [1]).await;
    let seen = proxy.seen();
    assert!(seen.entries(Way::ToDialler).is_empty());
    assert!(
        seen.entries(Way::ToListener)
            .iter()
            .all(|(_, entry)| entry.content == Content::Changes)
    );

    let b = folder.open("b").await;
    b.connect(dial(&url).spaces(["team", "third"])).unwrap();
    deliver(&b, "third/x", [1]).await;
    comes_to_hold(&b, "team/long", 0..1000).await;
    let repeat = soon(b.send(order()).await.unwrap().reply::<String>())
        .await
        .unwrap();
    assert_eq!(repeat, "made");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn commands_work_beside_a_relay_on_a_partitioned_log_with_a_host_down() {
    let (server, folder) = site();
    let (_port, down) = closed_port();
    let db = (server.url()).replace('@', &format!("@{},", down.trim_start_matches("ws://")));
    run_on(&db, &["token", "add", "--all-spaces"]).await.ok();
    let docs = include_str!("../../docs/postgres.md");
    let (recipe, _) = docs
        .split_once("```sql")
        .unwrap()
        .1
        .split_once("```")
        .unwrap();
    server.sql(&format!("SET ROLE tidesync; {recipe}")).unwrap();
    let relay = Replica::open_with(&db, quick()).await.unwrap();
    let url = relay.listen(any_port()).await.unwrap().url();
    let a = folder.synced("a", &url).await;
    deliver(&a, "notes", 0..600).await;

    let files = folder.path().join("files");
    let files = files.to_str().unwrap();
    run_on(&db, &["compact"]).await.ok();
    run_on(&db, &["export", files]).await.ok();
    run_on(&db, &["import", files, "--space", "copies"])
        .await
        .ok();
    run_on(&db, &["rm", "notes"]).await.ok();
    let copy = run_on(&db, &["ls"]).await.ok();
    assert_eq!(stored_items(&server, copy.trim()), Vec::from_iter(0..600));
    eventually(async || !a.contains("notes").await.unwrap()).await;
    run_on(&db, &["check"]).await.ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn commands_say_what_is_wrong_and_never_the_password() {
    let server = Server::new().unwrap();
    let db = server.url();
    let fails = async |db: &str, args: &[&str], cause| {
        let ran = run_on(db, &[args, &["--log", "trace"]].concat()).await;
        ran.fails(1, cause);
        assert!(!ran.err.contains(PASSWORD), "{ran:?}");
    };
    fails(&db, &["ls"], "there is no store").await;
    assert_eq!(
        server
            .sql("SELECT to_regnamespace('tidesync_store')")
            .unwrap(),
        ""
    );
    fails(
        &db.replace(PASSWORD, &format!("{PASSWORD}!")),
        &["serve"],
        "password authentication failed",
    )
    .await;
    fails(
        &db.replace("postgres:", "mysql:"),
        &["serve"],
        "must be given as postgres://",
    )
    .await;
    for near_miss in [
        format!("\"{db}\""),
        db.replace("://", ":/"),
        db.replace("://", "//"),
        format!("host=localhost password={PASSWORD}"),
    ] {
        fails(&near_miss, &["serve"], "must be given as postgres://").await;
    }
    server
        .sql("CREATE DATABASE latin OWNER tidesync ENCODING WIN1252 TEMPLATE template0")
        .unwrap();
    fails(
        &format!("{db}?dbname=latin"),
        &["serve"],
        "encoding is WIN1252",
    )
    .await;
    server
        .sql("ALTER DATABASE latin SET default_transaction_read_only = on")
        .unwrap();
    fails(
        &format!("{db}?dbname=latin"),
        &["serve"],
        "does not allow writes",
    )
    .await;
    run_on(&db, &["token", "add", "--all-spaces"]).await.ok();
    fails(&db, &["backup", "copy.db"], "pg_dump").await;
    fails(&db, &["move-in", &db], "cannot be moved").await;
    assert_eq!(run_on(&db, &["compact"]).await.ok(), "compacted\n");
    server
        .sql("UPDATE tidesync_store.meta SET format = 2")
        .unwrap();
    fails(&db, &["serve"], "format 2").await;
    server.crash().unwrap();
    fails(&db, &["serve"], "no connection to the database").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_checks_the_servers_certificate() {
    let server = Server::new().unwrap();
    let add = async |query: &str| {
        run_on(
            &format!("{}?{query}", server.url()),
            &["token", "add", "--all-spaces"],
        )
        .await
    };
    add("sslmode=require")
        .await
        .fails(1, "does not support TLS");

    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let root = server.write("data/server.crt", &ours.cert.pem()).unwrap();
    server
        .write("data/server.key", &ours.signing_key.serialize_pem())
        .unwrap();
    server
        .write(
            "data/pg_hba.conf",
            "hostssl all all 127.0.0.1/32 scram-sha-256",
        )
        .unwrap();
    server
        .sql("ALTER SYSTEM SET ssl = on")
        .and_then(|_| server.crash())
        .and_then(|()| server.start())
        .unwrap();
    let other = server.write("other.crt", &other.cert.pem()).unwrap();
    add(&format!(
        "sslmode=verify-full&sslrootcert={}",
        root.display()
    ))
    .await
    .ok();
    add(&format!("sslrootcert={}", other.display()))
        .await
        .fails(1, "certificate");
    add("sslmode=require").await.fails(1, "certificate");
}
