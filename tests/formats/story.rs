//! Makes the store fixture: a device that has been through everything, and has work left.

use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use serde_json::json;
use tidesync::{
    Config, Dial, DocRef, Expand, Failure, Handlers, Level, Mark, Offer, Operation, Remote,
    Replica, Reply, Review, Rights, Scope, Space, Tokens, Uuid, Value,
};
use tidesync_doc::Batch;
use tidesync_queue::FORMAT_VERSION;
use tidesync_sync::wire::Message;
use tidesync_testkit::invalid::{self, Flaw};

use super::write_new_fixture;
use crate::support::{raw::RawPeer, *};

/// The device's own limit, which one of the relay's documents is over.
const CHANGE_BYTES_MAX: usize = 50_000;

pub(super) fn key(number: u128) -> Uuid {
    Uuid::from_u128(number)
}

pub(super) fn every_value() -> Value {
    Value::Map(BTreeMap::from(
        [
            ("null", Value::Null),
            ("bool", Value::Bool(true)),
            ("int", Value::Int(-1)),
            ("uint", Value::Uint(u64::MAX)),
            ("float", Value::Float(0.5)),
            ("str", Value::Str("whole".into())),
            ("text", Value::Text("tide 🌊".into())),
            ("bytes", Value::Bytes(vec![0, 255])),
            ("counter", Value::Counter(3)),
            ("timestamp", Value::Timestamp(1_700_000_000_000)),
            ("list", Value::List(vec![Value::Map(BTreeMap::new())])),
        ]
        .map(|(name, value)| (name.to_owned(), value)),
    ))
}

pub(super) fn guest_rights() -> Rights {
    Rights::of("guest")
        .grant(Level::Read, Scope::Everything)
        .grant(Level::Write, Space::default())
        .grant(Level::Write, "work/long".parse::<DocRef>().unwrap())
        .until(UNIX_EPOCH + Duration::from_secs(1 << 33))
}

pub(super) fn guest_order() -> Operation {
    Operation::create("orders").json("tea").key("guest's order")
}

/// Writes each order down, and replies with its number.
pub(super) fn shop() -> Handlers {
    Handlers::default().on("orders", |request, sql| {
        let order = String::from_utf8_lossy(request.payload.bytes());
        if order.contains("caviar") {
            return Err(Failure::refuse("out of stock"));
        }
        sql.execute("CREATE TABLE IF NOT EXISTS orders (text TEXT)", [])?;
        sql.execute("INSERT INTO orders VALUES (?)", [order])?;
        Reply::json(&sql.last_insert_rowid())
    })
}

/// A dial to a relay, with a new token for this subject.
pub(super) fn dial_as(folder: &Folder, url: &str, subject: &str) -> Dial {
    let rights = Rights::of(subject).grant(Level::Write, Scope::Everything);
    let token = Tokens::open(folder.db("relay")).unwrap().add(&rights);
    let dial = Dial::new(url).token(token.unwrap());
    dial.spaces(["default", "work"])
}

/// Keeps what the tests cannot know beforehand in a table of the app's own.
async fn note(device: &Replica, name: &'static str, value: serde_json::Value) {
    let insert = device.sql(move |sql| {
        sql.execute("CREATE TABLE IF NOT EXISTS notes (name, json)", [])?;
        sql.execute("INSERT INTO notes VALUES (?, ?)", (name, value.to_string()))
    });
    insert.await.unwrap();
}

async fn write_documents(device: &Replica, remote: &Remote) {
    let values = device.doc("values").await.unwrap();
    let edit = values.edit(|d| {
        d.put("/all", every_value())?;
        d.mark("/all/text", Mark::new(0..4, "bold", true), Expand::After)
    });
    edit.await.unwrap();
    let unnamed = device.create("work").await.unwrap();
    note(device, "unnamed", json!(unnamed.id().to_string())).await;
    push(device, &unnamed.id().to_string(), [1]).await;
    push(device, "work/long", 0..400).await;
    for name in ["deleted", "recreated", "forgotten"] {
        push(device, name, [1]).await;
    }
    soon(remote.synced()).await.unwrap();

    device.delete("deleted").await.unwrap();
    device.delete("recreated").await.unwrap();
    device.recreate("recreated").await.unwrap();
    push(device, "recreated", [2]).await;
    device.forget("forgotten").await.unwrap();
    soon(remote.synced()).await.unwrap();
}

/// A peer sends an invalid change, and a guest an operation.
async fn receive_visitors(folder: &Folder, device: &Replica) {
    let doc = device.doc("mended").await.unwrap();
    let start = doc.edit(|d| {
        d.push("/items", 1)?;
        d.splice("/body", 0, 0, "abc")
    });
    start.await.unwrap();
    let change = doc.read(|view| Ok(invalid::change(view.automerge(), Flaw::UnknownObject)));
    let change = change.await.unwrap().raw_bytes().to_vec();
    let url = device.listen(any_port()).await.unwrap().url();
    let mut peer = RawPeer::subscribed(&url).await;
    let replies = peer.exchange(&[]).await;
    let Message::Subscribed { end, .. } = replies[0] else {
        panic!("{replies:?}");
    };
    note(device, "mark", json!(end)).await;
    let batch = Batch::from_chunks(&change).unwrap();
    RawPeer::subscribed(&url)
        .await
        .offer(doc.id(), &batch)
        .await;
    note(device, "invalid change", json!(change)).await;
    soon(device.compact_all()).await.unwrap();

    let token = Tokens::open(folder.db("device"))
        .unwrap()
        .add(&guest_rights());
    let token = token.unwrap();
    note(device, "token", json!(token)).await;
    let listener = device.listen(any_port().tokens().handlers(shop())).await;
    let guest = folder.open("guest").await;
    let dial = Dial::new(listener.unwrap().url()).spaces(["empty"]);
    guest.connect(dial.token(token)).unwrap();
    let order = guest.send(guest_order()).await.unwrap();
    soon(order.outcome()).await.unwrap();
}

async fn meet_failures(device: &Replica, relay: &Replica, remote: &Remote) {
    let order = |item, number| Operation::create("orders").json(item).key(key(number));
    let ran = device.send(order("milk", 1)).await.unwrap();
    soon(ran.outcome()).await.unwrap();
    device.send(order("caviar", 2)).await.unwrap();
    push(device, "refused", [1]).await;
    push(device, "retried", [1]).await;

    soon(push(device, "late", [1]).await.delivered())
        .await
        .unwrap();
    status_where(device, |status| status.dead == 2).await;

    remote.pause();
    status_where(relay, |status| status.peers == 0).await;
    let large = relay.doc("large").await.unwrap();
    let noise = random_bytes(1, 2 * CHANGE_BYTES_MAX);
    large.edit(|d| d.put("/noise", noise)).await.unwrap();
    relay.delete("late").await.unwrap();
    push(device, "late", [2]).await;
    remote.resume();
    status_where(device, |status| (status.dead, status.parked) == (3, 1)).await;
}

async fn work_offline(device: &Replica) {
    let edit = push(device, "work/long", [400]).await;
    let send =
        async |operation: Operation, number| device.send(operation.key(key(number))).await.unwrap();
    send(Operation::create("orders").object("mistake"), 3).await;
    send(Operation::delete("orders", "mistake"), 4).await;
    let update = |fields| Operation::update("orders", "basket").json(&fields);
    send(update(json!({"eggs": 6})), 5).await;
    send(update(json!({"jam": 1})), 6).await;
    let first = Operation::create("orders").bytes("wrap").after(&edit);
    let first = send(first.lane("gifts"), 7).await;
    send(Operation::create("orders").bytes("post").after(&first), 8).await;
}

#[tokio::test]
#[ignore = "writes a fixture"]
async fn record() {
    let folder = Folder::new();
    let review = |offer: &Offer<'_>| match offer.doc.id() {
        id if id == "refused".parse::<DocRef>().unwrap().id() => Review::Refuse("not ever".into()),
        id if id == "retried".parse::<DocRef>().unwrap().id() => Review::Retry {
            reason: "not now".into(),
            after: Some(Duration::from_secs(3600)),
        },
        _ => Review::Accept,
    };
    let listen = any_port().tokens().handlers(shop()).review(review);
    let (relay, url) = folder.relay_with("relay", listen).await;
    // Timing would decide whether creating these shared a record with the edit that fails.
    for name in ["refused", "retried", "large"] {
        relay.doc(name).await.unwrap();
    }
    relay.flush().await.unwrap();
    let config = Config {
        change_bytes_max: CHANGE_BYTES_MAX,
        ..quick()
    };
    let device = folder.open_with("device", config).await;
    let remote = device.connect(dial_as(&folder, &url, "sam")).unwrap();

    write_documents(&device, &remote).await;
    remote.pause();
    receive_visitors(&folder, &device).await;
    remote.resume();
    soon(remote.synced()).await.unwrap();
    meet_failures(&device, &relay, &remote).await;
    close(device).await;
    let device = folder.open("device").await;
    soon(device.compact()).await.unwrap();
    work_offline(&device).await;
    close(device).await;

    let bytes = std::fs::read(folder.db("device")).unwrap();
    write_new_fixture(&format!("store-{FORMAT_VERSION}.sqlite"), &bytes);
}
