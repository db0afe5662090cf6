//! Retries, repeats, and the app's control of the queue.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tidesync::{
    Config, Connection, Dial, EntryState, Error, Listen, RetryPolicy, Review, SyncLimits,
    SyncOutcome,
};
use tidesync_sync::wire::Message;

use crate::support::{
    proxy::{Proxy, Step, Way},
    *,
};

fn busy(after: Option<Duration>) -> Review {
    let reason = "busy".into();
    Review::Retry { reason, after }
}

fn with_attempts(attempts: u32) -> Config {
    let retry = RetryPolicy {
        attempts,
        ..quick().retry
    };
    Config { retry, ..quick() }
}

#[tokio::test]
async fn s07_a_temporary_failure_is_retried_without_a_nudge() {
    let (folder, offers) = (Folder::new(), Arc::new(Mutex::new(Vec::new())));
    let (seen, after) = (offers.clone(), Duration::from_millis(150));
    let listen = any_port().review(move |offer| {
        let mut seen = seen.lock().unwrap();
        seen.push((offer.key, Instant::now()));
        // The first offer creates the document.
        if matches!(seen.len(), 2 | 3) {
            busy(Some(after))
        } else {
            Review::Accept
        }
    });
    let (relay, url) = folder.relay_with("relay", listen).await;
    let a = folder.open("a").await;
    a.pause();
    a.connect(url).unwrap();
    a.doc("notes").await.unwrap();
    a.flush().await.unwrap();
    let receipt = push(&a, "notes", 0..3).await;
    let keys: Vec<_> = a
        .outbox(10)
        .await
        .unwrap()
        .iter()
        .map(|entry| entry.key)
        .collect();
    a.resume();
    soon(receipt.delivered()).await.unwrap();

    assert_eq!(items(&relay, "notes").await, [0, 1, 2]);
    let (offered, times): (Vec<_>, Vec<_>) = offers.lock().unwrap().iter().copied().unzip();
    assert_eq!(offered, [0, 1, 1, 1, 2, 3].map(|index| keys[index]));
    assert!(times[3] - times[1] >= 2 * after);
}

#[tokio::test]
async fn attempts_survive_a_restart_and_end_in_a_dead_letter() {
    let folder = Folder::new();
    let after = Arc::new(Mutex::new(Some(Duration::from_secs(1))));
    let wish = after.clone();
    let (_relay, url) = folder
        .relay_with(
            "relay",
            any_port().review(move |_| busy(wish.lock().unwrap().take())),
        )
        .await;
    let a = folder.open_with("a", with_attempts(3)).await;
    push(&a, "notes", 0..2).await;
    a.connect(&url).unwrap();
    status_where(&a, |status| status.last_error.is_some()).await;
    close(a).await;

    let a = folder.open_with("a", with_attempts(3)).await;
    let first = a.outbox(10).await.unwrap().remove(0);
    assert_eq!((first.state, first.attempts), (EntryState::Retrying, 1));
    let stuck = soon(a.connect(&url).unwrap().synced()).await;
    assert!(matches!(stuck, Err(Error::NeedsAttention(_))));
    let letter = a.dead_letters().await.unwrap().remove(0);
    assert_eq!(
        (letter.key, letter.attempts, &*letter.reason),
        (first.key, 3, "busy")
    );
}

#[tokio::test]
async fn s09_an_outage_uses_no_attempts() {
    let folder = Folder::new();
    let a = folder.open_with("a", with_attempts(3)).await;
    let receipt = push(&a, "notes", 0..10).await;
    let (_port, nowhere) = closed_port();
    let proxy = Proxy::to(&nowhere).await;
    a.connect(&proxy.url).unwrap();
    eventually(async || proxy.seen().connections >= 20).await;
    assert!(
        a.outbox(99)
            .await
            .unwrap()
            .iter()
            .all(|entry| entry.attempts == 0)
    );

    let (relay, url) = folder.relay("relay").await;
    proxy.redirect(&url);
    soon(receipt.delivered()).await.unwrap();
    assert_eq!(a.dead_letters().await.unwrap(), []);
    assert_eq!(items(&relay, "notes").await, Vec::from_iter(0..10));
}

#[tokio::test]
async fn s11_repeats_change_nothing_and_keep_their_keys() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let (a, proxy) = (folder.open("a").await, Proxy::to(&url).await);
    let mut answers = 0;
    proxy.set_rule(move |_, message| {
        let is_answer = matches!(message, Message::Answer { .. });
        answers += usize::from(is_answer);
        if is_answer && answers % 5 == 0 {
            Step::Cut
        } else {
            Step::Pass
        }
    });
    let remote = a.connect(&proxy.url).unwrap();
    let doc = a.doc("tally").await.unwrap();
    for _ in 0..50 {
        doc.edit(|d| d.increment("/count", 1)).await.unwrap();
    }
    let drains = soon(async { tokio::join!(remote.synced(), remote.synced()) }).await;
    assert_eq!(drains, (Ok(()), Ok(())));

    let b = folder.synced("b", &url).await;
    for replica in [&a, &relay, &b] {
        assert_eq!(
            json(&replica.find("tally").await.unwrap()).await["count"],
            50
        );
    }
    assert_eq!(a.outbox(10).await.unwrap(), []);
    let seen = proxy.seen();
    let (mut keys, mut on_connection) = (BTreeMap::new(), BTreeSet::new());
    for (connection, entry) in seen.entries(Way::ToListener) {
        assert_eq!(*keys.entry(&entry.payload).or_insert(entry.key), entry.key);
        assert!(
            on_connection.insert((connection, entry.key)),
            "an entry was in flight twice"
        );
    }
    assert!(seen.connections >= 10 && on_connection.len() > keys.len());
}

#[tokio::test]
async fn open_entries_merge_and_sealed_ones_do_not() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let (a, proxy) = (folder.open("a").await, Proxy::to(&url).await);
    proxy.hold_answers();
    let remote = a.connect(&proxy.url).unwrap();
    push(&a, "notes", 0..5).await;
    let count = a.outbox(99).await.unwrap().len();
    eventually(async || proxy.seen().answers() == count).await;
    remote.disconnect();
    let sealed = a.outbox(99).await.unwrap();
    assert!(sealed.iter().all(|entry| entry.state == EntryState::Sealed));

    push(&a, "notes", 5..600).await;
    a.compact().await.unwrap();
    let outbox = a.outbox(999).await.unwrap();
    assert_eq!(outbox[..count], sealed);
    assert!(outbox.len() < count + 100, "{} entries", outbox.len());
    assert_eq!(a.status().await.unwrap().pending, 600);
}

#[tokio::test]
async fn a_full_outbox_refuses_new_work_and_drops_none() {
    let folder = Folder::new();
    let config = Config {
        outbox_edits_max: Some(5),
        ..quick()
    };
    let a = folder.open_with("a", config).await;
    push(&a, "notes", 0..5).await;
    let doc = a.doc("notes").await.unwrap();
    assert_eq!(
        doc.edit(|d| d.push("/items", 99)).await.unwrap_err(),
        Error::OutboxFull(5)
    );

    let (relay, url) = folder.relay("relay").await;
    sync(&a, &url).await;
    soon(push(&a, "notes", [5]).await.delivered())
        .await
        .unwrap();
    assert_eq!(items(&relay, "notes").await, Vec::from_iter(0..6));
}

#[tokio::test]
async fn pausing_and_losing_the_network_hold_the_outbox() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.open("a").await;
    let remote = a.connect(&url).unwrap();
    type Control<'a> = &'a dyn Fn();
    let controls: [(Control<'_>, Control<'_>, _); 3] = [
        (&|| a.pause(), &|| a.resume(), Connection::Paused),
        (&|| remote.pause(), &|| remote.resume(), Connection::Paused),
        (
            &|| a.network_lost(),
            &|| a.network_restored(),
            Connection::Offline,
        ),
    ];
    for (hold, release, shown) in controls {
        soon(remote.synced()).await.unwrap();
        hold();
        status_where(&relay, |status| status.peers == 0).await;
        let receipt = push(&a, "notes", [1]).await;
        assert_eq!(
            status_where(&a, |s| s.remotes[0].connection == shown)
                .await
                .pending,
            1
        );
        release();
        soon(receipt.delivered()).await.unwrap();
    }
}

#[tokio::test]
async fn each_remote_has_its_own_progress_and_one_can_be_removed() {
    let folder = Folder::new();
    let (a, (_port, nowhere)) = (folder.open("a").await, closed_port());
    let (_relay, url) = folder.relay("relay").await;
    a.connect(Dial::new(nowhere).name("home")).unwrap();
    a.connect(Dial::new(url).name("office")).unwrap();
    let receipt = push(&a, "notes", 0..3).await;
    soon(receipt.delivered_to("office")).await.unwrap();
    assert_eq!(receipt.delivered_to("moon").await, Err(Error::NoRoute));
    let status = a.status().await.unwrap();
    let each: Vec<_> = status
        .remotes
        .iter()
        .map(|r| (&*r.name, r.pending))
        .collect();
    assert_eq!(
        (each, status.pending),
        (vec![("home", 3), ("office", 0)], 3)
    );

    let (delivered, removed) =
        soon(async { tokio::join!(receipt.delivered(), a.remove_remote("home")) }).await;
    assert_eq!((delivered, removed), (Ok(()), Ok(true)));
    assert_eq!(
        status_where(&a, |status| status.synced).await.remotes.len(),
        1
    );
}

#[tokio::test]
async fn rounds_that_overlap_each_do_their_own_work() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.open("a").await;
    let round = async |space: &str| {
        push(&a, &format!("{space}/notes"), [1]).await;
        a.sync_once(Dial::new(&url).spaces([space]), SyncLimits::default())
            .await
    };
    assert_eq!(
        tokio::join!(round("x"), round("y")),
        (Ok(SyncOutcome::Done), Ok(SyncOutcome::Done))
    );
    assert_eq!(
        status_where(&relay, |status| status.peers == 0)
            .await
            .documents,
        2
    );
}

#[tokio::test]
async fn a_background_round_answers_done_retry_or_attention() {
    let folder = Folder::new();
    let answer = Arc::new(Mutex::new(Review::Accept));
    let review = answer.clone();
    let listen = Listen::new("127.0.0.1:0").review(move |_| review.lock().unwrap().clone());
    let (relay, url) = folder.relay_with("relay", listen).await;
    let a = folder.open("a").await;
    push(&a, "notes", 0..10).await;
    close(a).await;
    let a = folder.open("a").await;
    let round = async |url: &str, limits| a.sync_once(url, limits).await.unwrap();
    let default = SyncLimits::default();

    let (_port, nowhere) = closed_port();
    let short = SyncLimits {
        deadline: Duration::from_millis(200),
        ..default
    };
    let offline = round(&nowhere, short).await;
    assert!(
        matches!(&offline, SyncOutcome::RetryAfter { reason, .. } if reason.contains("refused"))
    );

    let spent = round(
        &url,
        SyncLimits {
            batches_max: Some(4),
            ..default
        },
    )
    .await;
    assert!(matches!(
        spent,
        SyncOutcome::RetryAfter {
            wait: Duration::ZERO,
            ..
        }
    ));
    assert!((6..=7).contains(&a.status().await.unwrap().pending));

    // A round that is cancelled leaves no connection behind.
    let proxy = Proxy::to(&url).await;
    proxy.hold_answers();
    tokio::select! {
        outcome = round(&proxy.url, default) => panic!("{outcome:?}"),
        () = eventually(async || proxy.seen().answers() > 0) => {}
    }
    status_where(&relay, |status| status.peers == 0).await;
    assert_eq!(round(&url, default).await, SyncOutcome::Done);
    assert_eq!(
        (a.loaded_documents(), items(&relay, "notes").await.len()),
        (0, 10)
    );

    *answer.lock().unwrap() = Review::Refuse("no".into());
    push(&a, "notes", [10]).await;
    assert!(matches!(
        round(&url, default).await,
        SyncOutcome::NeedsAttention(_)
    ));

    *answer.lock().unwrap() = busy(Some(Duration::from_secs(600)));
    a.retry(a.dead_letters().await.unwrap()[0].key)
        .await
        .unwrap();
    let later = round(&url, default).await;
    assert!(
        matches!(later, SyncOutcome::RetryAfter { wait, .. } if wait.as_secs() > 500),
        "{later:?}"
    );
}
