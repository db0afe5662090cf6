//! The queue: order, dependencies, dead letters and receipts.

use std::sync::atomic::{AtomicBool, Ordering};

use tidesync::{Dial, DocError, EntryState, Error, Outcome, Review, SyncOutcome};
use tidesync_sync::wire::Message;

use super::*;
use crate::support::proxy::{Proxy, Step};

#[tokio::test]
async fn operations_queued_offline_run_in_order_and_a_later_run_collects_the_replies() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    let mut keys = Vec::new();
    for item in ["milk", "eggs", "tea"] {
        keys.push(send(&a, order(item)).await.key());
    }
    assert_eq!(a.status().await.unwrap().pending, 3);
    close(a).await;
    close(folder.synced("a", &shop.url).await).await;

    let a = folder.open("a").await;
    assert_eq!(shop.orders().await, json!(["milk", "eggs", "tea"]));
    assert_eq!(a.status().await.unwrap().pending, 0);
    assert_eq!(
        a.operation(keys[1]).await.unwrap().unwrap().reply().await,
        Ok(2)
    );
    assert!(a.forget_operation(keys[0]).await.unwrap());
    assert!(a.operation(keys[0]).await.unwrap().is_none());
    let finished = a.finished_operations(10).await.unwrap();
    assert_eq!(Vec::from_iter(finished.iter().map(|f| f.key)), keys[1..]);
    assert!(matches!(&finished[1].outcome, Some(Outcome::Replied(reply)) if reply.bytes() == "3"));
}

#[tokio::test]
async fn a_lost_reply_is_given_again_and_nothing_runs_twice() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    let (proxy, mut verdicts) = (Proxy::to(&shop.url).await, 0);
    proxy.set_rule(move |_, message| {
        verdicts += i32::from(matches!(message, Message::Verdict { .. }));
        match message {
            Message::Verdict { .. } if verdicts % 3 == 1 => Step::Cut,
            _ => Step::Pass,
        }
    });
    a.connect(&proxy.url).unwrap();
    for number in 1..=10 {
        assert_eq!(
            soon(send(&a, order(number)).await.reply()).await,
            Ok(number)
        );
    }
    assert_eq!(shop.orders().await, Json::from_iter(1..=10));
    assert!(proxy.seen().connections > 3);
}

#[tokio::test]
async fn a_double_tap_queues_once_and_the_key_cannot_serve_another_operation() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    let tap = || order("milk").key("checkout 1");
    let (first, second) = tokio::join!(send(&a, tap()), send(&a, tap()));
    assert_eq!(a.status().await.unwrap().pending, 1);
    let other = a.send(order("eggs").key("checkout 1")).await;
    assert_eq!(other.unwrap_err(), Error::KeyReused(first.key()));

    sync(&a, &shop.url).await;
    assert_eq!((first.reply().await, second.reply().await), (Ok(1), Ok(1)));
    assert_eq!(send(&a, tap()).await.reply().await, Ok(1));
    assert_eq!(shop.orders().await, json!(["milk"]));
}

#[tokio::test]
async fn a_failing_operation_holds_up_its_own_lane_alone() {
    let folder = Folder::new();
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = is_open.clone();
    let handlers = Handlers::default().on("gate", move |request, _| {
        match gate.load(Ordering::SeqCst) {
            true => Reply::json(&request.retries),
            false => Err(Failure::busy("closed")),
        }
    });
    let shop = Shop::open_with(&folder, quick(), handlers).await;
    let a = folder.open("a").await;
    let gate = send(&a, Operation::create("gate")).await;
    let behind = send(&a, order("behind")).await;
    let dependent = send(&a, order("dependent").lane("second").after(&behind)).await;
    let free = send(&a, order("free").lane("third")).await;
    a.connect(&shop.url).unwrap();
    soon(free.outcome()).await.unwrap();
    eventually(async || a.outbox(1).await.unwrap()[0].state == EntryState::Retrying).await;
    assert_eq!(a.outbox(1).await.unwrap()[0].attempts, 0);
    assert_eq!(shop.orders().await, json!(["free"]));

    is_open.store(true, Ordering::SeqCst);
    soon(dependent.outcome()).await.unwrap();
    assert!(gate.reply::<u32>().await.unwrap() > 0);
    assert_eq!(shop.orders().await, json!(["free", "behind", "dependent"]));
}

#[tokio::test]
async fn a_dead_letter_holds_back_its_dependents_and_nothing_else() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    shop.refuse(&["cake"]);
    let cake = send(&a, order("cake").object("party")).await;
    let candles = send(&a, order("candles").object("party")).await;
    let matches = send(&a, order("matches").after(&candles)).await;
    let milk = send(&a, order("milk")).await;
    let remote = a.connect(&shop.url).unwrap();
    assert!(matches!(
        soon(remote.synced()).await,
        Err(Error::NeedsAttention(_))
    ));
    assert_eq!(milk.reply().await, Ok(1));
    assert_eq!(refusal(&cake).await, "out of stock");
    assert_eq!(
        refusal(&matches).await,
        "it waits behind a dead letter: out of stock"
    );
    close(a).await;

    let a = folder.open("a").await;
    let status = a.status().await.unwrap();
    assert_eq!((status.pending, status.dead), (3, 1));
    let letter = a.dead_letters().await.unwrap().remove(0);
    assert_eq!((letter.key, letter.attempts), (cake.key(), 1));
    assert_eq!(letter.operation.unwrap().endpoint, "orders");
    assert_eq!(a.export(cake.key()).await.unwrap(), b"\"cake\"");
    shop.refuse(&[]);
    a.retry(cake.key()).await.unwrap();
    sync(&a, &shop.url).await;
    assert_eq!(
        shop.orders().await,
        json!(["milk", "cake", "candles", "matches"])
    );
}

#[tokio::test]
async fn what_waited_for_a_discarded_operation_becomes_a_dead_letter() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    shop.refuse(&["cake"]);
    a.connect(&shop.url).unwrap();
    let cake = send(&a, order("cake")).await;
    let candles = send(&a, order("candles").after(&cake)).await;
    refusal(&cake).await;
    a.discard(cake.key()).await.unwrap();
    assert_eq!(cake.outcome().await, Err(Error::Discarded));
    assert!(refusal(&candles).await.contains("will never run"));
    assert!(
        refusal(&send(&a, order("late").after(&cake)).await)
            .await
            .contains("will never run")
    );

    a.retry(candles.key()).await.unwrap();
    assert_eq!(soon(candles.reply()).await, Ok(1));
}

#[tokio::test]
async fn an_operation_shares_the_fate_of_the_edit_that_it_waits_for() {
    let folder = Folder::new();
    let is_refusing = Arc::new(AtomicBool::new(true));
    let refusing = is_refusing.clone();
    let listen = any_port().review(move |_| match refusing.load(Ordering::SeqCst) {
        true => Review::Refuse("read only".into()),
        false => Review::Accept,
    });
    let (_relay, url) = folder.relay_with("relay", listen).await;
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    a.connect(url).unwrap();
    a.connect(Dial::new(&shop.url).name("shop").spaces(["other"]))
        .unwrap();
    let mut waiting = Vec::new();
    for doc in ["kept", "dropped"] {
        let edit = push(&a, doc, [1]).await;
        waiting.push(send(&a, order(doc).to("shop").after(&edit)).await);
    }
    assert_eq!(
        soon(send(&a, order("free").to("shop")).await.reply()).await,
        Ok(1)
    );
    assert!(refusal(&waiting[0]).await.ends_with("read only"));

    is_refusing.store(false, Ordering::SeqCst);
    for letter in a.dead_letters().await.unwrap() {
        match letter.doc.unwrap().name() {
            Some("kept") => a.retry(letter.key).await.unwrap(),
            _ => drop(a.discard(letter.key).await.unwrap()),
        }
    }
    assert_eq!(soon(waiting[0].reply()).await, Ok(2));
    assert!(
        refusal(&waiting[1])
            .await
            .contains("will never be delivered")
    );
}

#[tokio::test]
async fn a_round_does_not_wait_for_an_edit_that_goes_to_another_remote() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    let (doc, milk) = (a.doc("cart").await.unwrap(), order("milk").to("shop"));
    let sent = doc.edit_and_send(milk.after_its_edit(), |d| d.push("/items", 1));
    let (_, receipt) = sent.await.unwrap();
    let round = || {
        a.sync_once(
            Dial::new(&shop.url).name("shop").spaces(["other"]),
            Default::default(),
        )
    };
    let outcome = round().await.unwrap();
    assert!(
        matches!(&outcome, SyncOutcome::RetryAfter { wait, reason } if !wait.is_zero() && reason.contains("another remote")),
        "{outcome:?}"
    );
    assert_eq!(shop.orders().await, json!([]));

    let (_relay, url) = folder.relay("relay").await;
    sync(&a, &url).await;
    assert_eq!(round().await, Ok(SyncOutcome::Done));
    assert_eq!(receipt.reply().await, Ok(1));
}

#[tokio::test]
async fn outcomes_are_dropped_after_their_time() {
    let folder = Folder::new();
    let config = Config {
        keep_outcomes: std::time::Duration::ZERO,
        ..quick()
    };
    let (shop, a) = (
        Shop::open(&folder).await,
        folder.open_with("a", config).await,
    );
    let key = send(&a, order(1)).await.key();
    sync(&a, &shop.url).await;
    eventually(async || a.operation(key).await.unwrap().is_none()).await;
    assert_eq!(shop.orders().await, json!([1]));
}

#[tokio::test]
async fn an_edit_and_an_operation_are_saved_together_or_not_at_all() {
    let folder = Folder::new();
    let a = folder.open("a").await;
    let doc = a.doc("cart").await.unwrap();
    let tap = || doc.edit_and_send(order("milk").key("tap"), |d| d.push("/items", 1));
    let (first, second) = tokio::join!(tap(), tap());
    assert_eq!(first.unwrap().1.key(), second.unwrap().1.key());

    let failing = doc.edit_and_send(order("eggs"), |_| Err(DocError::Aborted("no".into())));
    assert!(failing.await.is_err());
    assert!(
        doc.edit_and_send(order("tea").key("tap"), |d| d.push("/items", 2))
            .await
            .is_err()
    );
    let fail =
        "CREATE TRIGGER fail BEFORE INSERT ON operations BEGIN SELECT RAISE(FAIL, 'no'); END";
    folder.sql("a").execute(fail, []).unwrap();
    assert!(
        doc.edit_and_send(order("jam"), |d| d.push("/items", 3))
            .await
            .is_err()
    );

    assert_eq!(items(&a, "cart").await, [1]);
    assert_eq!(a.status().await.unwrap().pending, 2);
}

#[tokio::test]
async fn operations_queued_before_any_remote_go_to_the_first() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    let (unnamed, _named) = (
        send(&a, order(1)).await,
        send(&a, order(2).to("origin")).await,
    );
    let remote = a.connect(Dial::new(&shop.url).name("office")).unwrap();
    soon(remote.synced()).await.unwrap();
    assert_eq!(unnamed.reply().await, Ok(1));
    assert_eq!(a.status().await.unwrap().pending, 1);
}

#[tokio::test]
async fn thousands_of_lanes_all_drain() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    for number in 0..10_000 {
        let lane = format!("lane {}", number % 5000);
        a.send_pipelined(order(number).lane(lane)).await.unwrap();
    }
    sync(&a, &shop.url).await;
    assert_eq!(
        folder.count("shop", "SELECT count(DISTINCT payload) FROM orders"),
        10_000
    );
    assert_eq!(folder.count("shop", "SELECT count(*) FROM seen_keys"), 1);
}

#[tokio::test]
async fn a_bad_operation_is_refused_with_its_cause() {
    let folder = Folder::new();
    let config = Config {
        change_bytes_max: 1000,
        outbox_edits_max: Some(1),
        ..quick()
    };
    let a = folder.open_with("a", config).await;
    let unwritable = std::collections::BTreeMap::from([((1, 2), 3)]);
    for (operation, cause) in [
        (Operation::create("a/../b"), ". or .."),
        (Operation::create("a/%2E%2e/b"), ". or .."),
        (Operation::create("https://example.com/a"), "only the path"),
        (Operation::create("a\r\nb"), "control character"),
        (Operation::create("a".repeat(2049)), "2,048 bytes"),
        (Operation::delete("a", ".."), ". or .."),
        (Operation::delete("a", ""), "object is empty"),
        (
            Operation::create("a").bytes(vec![0; 1001]),
            "1001 bytes, and the limit is 1000",
        ),
        (
            Operation::create("a").json(&unwritable),
            "key must be a string",
        ),
    ] {
        let error = a.send(operation).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    send(&a, Operation::create("a").bytes(vec![0; 1000])).await;
    assert_eq!(a.send(order(1)).await.unwrap_err(), Error::OutboxFull(1));
}

#[tokio::test]
async fn a_damaged_operation_is_a_dead_letter_and_the_rest_go_on() {
    let folder = Folder::new();
    let (shop, a) = (Shop::open(&folder).await, folder.open("a").await);
    let (damaged, sound) = (send(&a, order(1)).await, send(&a, order(2)).await);
    folder
        .sql("a")
        .execute("UPDATE operations SET body = x'00' WHERE seq = 1", [])
        .unwrap();
    a.connect(&shop.url).unwrap();
    assert_eq!(soon(sound.reply()).await, Ok(1));
    assert!(refusal(&damaged).await.contains("checksum"));
    a.discard(a.dead_letters().await.unwrap()[0].key)
        .await
        .unwrap();
    assert_eq!(a.status().await.unwrap().pending, 0);
}
