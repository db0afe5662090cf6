//! Opens copies of the store that [`story`](super::story) made.

use std::time::Duration;

use rusqlite::Connection;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use tidesync::{
    Config, Dial, DocRef, Error, Mark, Outcome, Payload, Reader, Replica, Space, Tokens,
    automerge::{AutoSerde, Automerge},
};
use tidesync_doc::Batch;
use tidesync_queue::FORMAT_VERSION;
use tidesync_sync::wire::{self, Message};

use super::{fixture, story::*};
use crate::support::{raw::RawPeer, *};

fn copy_of(format: u32) -> Folder {
    let folder = Folder::new();
    let original = fixture(&format!("store-{format}.sqlite"));
    std::fs::write(folder.db("old"), std::fs::read(original).unwrap()).unwrap();
    folder
}

async fn open_format_1() -> (Folder, Replica) {
    let for_ever = Duration::from_secs(1 << 40);
    let config = Config {
        keep_outcomes: for_ever,
        keep_replies: for_ever,
        ..quick()
    };
    let folder = copy_of(1);
    let replica = folder.open_with("old", config).await;
    (folder, replica)
}

fn texts(sql: &Connection, query: &str) -> Vec<String> {
    let mut statement = sql.prepare(query).unwrap();
    let rows = statement.query_map([], |row| row.get(0)).unwrap();
    rows.map(Result::unwrap).collect()
}

fn noted<T: DeserializeOwned>(folder: &Folder, name: &str) -> T {
    let query = format!("SELECT json FROM notes WHERE name = '{name}'");
    serde_json::from_str(&texts(&folder.sql("old"), &query)[0]).unwrap()
}

#[tokio::test]
async fn the_newest_fixture_has_todays_schema_and_a_row_in_every_table() {
    let folder = copy_of(FORMAT_VERSION);
    close(folder.open("new").await).await;
    let (old, new) = (folder.sql("old"), folder.sql("new"));
    let tables = texts(&new, "SELECT name FROM sqlite_schema WHERE type = 'table'");
    assert!(tables.iter().any(|table| table == "log"));
    for table in tables {
        let columns = format!("SELECT name || ' ' || type FROM pragma_table_info('{table}')");
        assert_eq!(texts(&old, &columns), texts(&new, &columns), "{table}");
        let rows = folder.count("old", &format!("SELECT count(*) FROM {table}"));
        assert!(rows > 0, "{table} is empty");
    }
    let pruned = "SELECT count(*) FROM log JOIN snapshots USING (doc) WHERE log.body IS NULL";
    assert!(folder.count("old", pruned) > 0, "no log is compacted");
}

#[tokio::test]
async fn format_1_has_its_documents() {
    let (folder, old) = open_format_1().await;
    let mut reader = Reader::open(folder.db("old")).unwrap();
    assert_eq!(reader.check(|_, _| {}), Ok(Vec::new()));

    let mut found = serde_json::Map::new();
    for doc in reader.list(None).unwrap() {
        found.insert(doc.to_string(), json(&old.find(&doc).await.unwrap()).await);
    }
    let expected = json!({
        "values": {"all": every_value()},
        noted::<String>(&folder, "unnamed"): {"items": [1]},
        "work/long": {"items": Vec::from_iter(0..=400)},
        "recreated": {"items": [2]},
        "mended": {"items": [1], "body": "abc"},
        "refused": {"items": [1]},
        "retried": {"items": [1]},
        "large": {},
    });
    assert_eq!(Json::from(found), expected);

    let values = old.find("values").await.unwrap();
    assert_eq!(values.get("/all").await, Ok(Some(every_value())));
    let marks = values.read(|view| view.marks("/all/text")).await;
    assert_eq!(marks, Ok(vec![Mark::new(0..4, "bold", true)]));
    for name in ["deleted", "late"] {
        assert!(matches!(old.doc(name).await, Err(Error::Deleted(_))));
    }
}

#[tokio::test]
async fn format_1_has_its_outbox_dead_letters_and_outcomes() {
    let (_folder, old) = open_format_1().await;
    let outbox = old.outbox(100).await.unwrap().into_iter().map(|entry| {
        let what = match (entry.doc, entry.operation) {
            (_, Some(it)) => json!([
                entry.key.as_u128(),
                it.kind,
                it.endpoint,
                it.object,
                it.lane
            ]),
            (doc, None) => json!([doc.unwrap().to_string(), entry.edits]),
        };
        json!([
            what,
            entry.remote,
            entry.state,
            entry.attempts,
            entry.reason
        ])
    });
    let expected = json!([
        [["refused", 1], "origin", "dead", 1, "not ever"],
        [["retried", 1], "origin", "retrying", 1, "not now"],
        [["work/long", 1], "origin", "open", 0, null],
        [
            [2, "create", "orders", null, ""],
            "origin",
            "dead",
            1,
            "out of stock"
        ],
        [
            [6, "update", "orders", "basket", ""],
            "origin",
            "queued",
            0,
            null
        ],
        [
            [7, "create", "orders", null, "gifts"],
            "origin",
            "queued",
            0,
            null
        ],
        [
            [8, "create", "orders", null, ""],
            "origin",
            "queued",
            0,
            null
        ],
    ]);
    assert_eq!(Json::from_iter(outbox), expected);

    let mut letters = Vec::new();
    for letter in old.dead_letters().await.unwrap() {
        let data = old.export(letter.key).await.unwrap();
        let data = match letter.doc {
            Some(_) => json!(AutoSerde::from(&Automerge::load(&data).unwrap())),
            None => serde_json::from_slice(&data).unwrap(),
        };
        letters.push(json!([
            letter.doc.map(|doc| doc.to_string()),
            letter.remote,
            data
        ]));
    }
    let expected = json!([
        ["refused", "origin", {"items": [1]}],
        ["late", null, {"items": [1, 2]}],
        [null, "origin", "caviar"],
    ]);
    assert_eq!(Json::from(letters), expected);

    let finished = old.finished_operations(100).await.unwrap().into_iter();
    let expected = [
        (key(1), Outcome::Replied(Payload::from_json(&1).unwrap())),
        (key(3), Outcome::Cancelled),
        (key(4), Outcome::Cancelled),
    ];
    let outcomes: Vec<_> = finished.map(|it| (it.key, it.outcome.unwrap())).collect();
    assert_eq!(outcomes, expected);
    let status = old.status().await.unwrap();
    assert_eq!((status.pending, status.dead, status.parked), (7, 3, 1));
}

#[tokio::test]
async fn format_1_delivers_what_is_queued_for_its_owner_alone() {
    let (folder, old) = open_format_1().await;
    let listen = any_port().tokens().handlers(shop());
    let (relay, url) = folder.relay_with("relay", listen).await;
    let stranger = old.connect(dial_as(&folder, &url, "stranger")).unwrap();
    let names_sam = |error: &String| error.contains("made by \"sam\"");
    status_where(&old, |it| it.remotes[0].last_error.iter().any(names_sam)).await;
    stranger.disconnect();

    old.connect(dial_as(&folder, &url, "sam")).unwrap();
    for number in [5, 8] {
        let receipt = old.operation(key(number)).await.unwrap().unwrap();
        soon(receipt.outcome()).await.unwrap();
    }
    let orders = texts(&folder.sql("relay"), "SELECT text FROM orders");
    assert_eq!(orders, [r#"{"eggs":6,"jam":1}"#, "wrap", "post"]);
    assert_eq!(items(&relay, "work/long").await, Vec::from_iter(0..=400));
    assert_converged(&[&old, &relay], "values").await;
    assert!(!old.contains("forgotten").await.unwrap());
}

#[tokio::test]
async fn format_1_remembers_its_visitors() {
    let (folder, old) = open_format_1().await;
    let tokens = Tokens::open(folder.db("old")).unwrap().list().unwrap();
    let rights: Vec<_> = tokens.into_iter().map(|token| token.rights).collect();
    assert_eq!(rights, [guest_rights()]);

    let listener = old.listen(any_port().tokens().handlers(shop())).await;
    let dial = Dial::new(listener.unwrap().url()).token(noted::<String>(&folder, "token"));
    let guest = folder.open("guest").await;
    guest.connect(dial).unwrap();
    let repeat = guest.send(guest_order()).await.unwrap();
    assert_eq!(soon(repeat.reply()).await, Ok(1));
    assert_eq!(folder.count("old", "SELECT count(*) FROM orders"), 1);

    let url = old.listen(any_port()).await.unwrap().url();
    let subscribe = Message::Subscribe {
        space: Space::default(),
        peer: noted(&folder, "mark"),
        pulled: Default::default(),
        is_chosen: true,
        view: 0,
    };
    let mut peer = RawPeer::signed_in(&url).await.unwrap();
    let replies = peer.exchange(&[subscribe]).await;
    assert!(matches!(
        replies[0],
        Message::Subscribed { known: true, .. }
    ));
    let invalid = Batch::from_chunks(&noted::<Vec<u8>>(&folder, "invalid change")).unwrap();
    let mended: DocRef = "mended".parse().unwrap();
    let outcome = peer.offer(&mended, &invalid).await;
    assert!(matches!(outcome, wire::Outcome::Invalid(_)), "{outcome:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn format_1_opens_on_postgres() {
    let (server, folder) = (
        tidesync_testkit::postgres::Server::new().unwrap(),
        copy_of(1),
    );
    let dump = std::fs::read_to_string(fixture("store-1.sql")).unwrap();
    let dump = server
        .write("dump.sql", &format!("SET ROLE tidesync; {dump}"))
        .unwrap();
    (server.run(
        "psql",
        &["--set=ON_ERROR_STOP=1", "--file", dump.to_str().unwrap()],
    ))
    .unwrap();
    let (mut file, mut shared) = (
        Reader::open(folder.db("old")).unwrap(),
        Reader::open(server.url()).unwrap(),
    );
    let docs = shared.list(None).unwrap();
    assert_eq!(docs, file.list(None).unwrap());
    for doc in &docs {
        let read = |reader: &mut Reader| reader.read(doc, |view| Ok((view.heads(), view.get("")?)));
        assert_eq!(read(&mut shared), Ok(read(&mut file).unwrap()));
    }

    let config = Config {
        keep_replies: Duration::from_secs(1 << 40),
        ..quick()
    };
    let relay = Replica::open_with(server.url(), config).await.unwrap();
    let url = relay.listen(any_port().tokens()).await.unwrap().url();
    let guest = folder.open("guest").await;
    guest
        .connect(Dial::new(url).token(noted::<String>(&folder, "token")))
        .unwrap();
    assert_eq!(
        soon(guest.send(guest_order()).await.unwrap().reply()).await,
        Ok(1)
    );
    push(&relay, "work/long", [1]).await.saved().await.unwrap();
}
