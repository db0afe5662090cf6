//! Tokens as a client meets them.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use tidesync::{Denial, Error, Handlers, Operation, Reply, SyncLimits, SyncOutcome};

use super::*;

async fn round(replica: &Replica, dial: Dial) -> SyncOutcome {
    soon(replica.sync_once(dial, SyncLimits::default()))
        .await
        .unwrap()
}

#[tokio::test]
async fn s10_an_expired_token_uses_no_attempts() {
    let folder = Folder::new();
    let mut relay = Guarded::open(&folder, any_port()).await;
    let old = relay
        .tokens
        .add(&writer("a").until(SystemTime::now()))
        .unwrap();
    let a = folder.open("a").await;
    let last = push(&a, "x", 0..10).await;

    let (answer, answers) = tokio::sync::mpsc::channel(1);
    let answers = Arc::new(tokio::sync::Mutex::new(answers));
    let source = move || {
        let answers = answers.clone();
        async move { answers.lock().await.recv().await.unwrap() }
    };
    a.connect(Dial::new(&relay.url).token_from(source)).unwrap();
    for (given, cause) in [
        (Err("one"), "one"),
        (Err("two"), "two"),
        (Ok(old.clone()), "expired"),
        (Ok(old), "expired"),
    ] {
        answer.send(given).await.unwrap();
        let status = status_where(&a, |s| {
            s.last_error.as_ref().is_some_and(|e| e.contains(cause))
        })
        .await;
        assert!(status.remotes[0].needs_sign_in && status.pending == 10);
    }
    drop(answer.reserve().await);
    assert!(
        a.outbox(100)
            .await
            .unwrap()
            .iter()
            .all(|entry| entry.attempts == 0)
    );
    assert_eq!(relay.replica.status().await.unwrap().documents, 0);

    answer
        .send(Ok(relay.tokens.add(&writer("a")).unwrap()))
        .await
        .unwrap();
    soon(last.delivered()).await.unwrap();
    assert_eq!(items(&relay.replica, "x").await, Vec::from_iter(0..10));
    status_where(&a, |s| s.synced && !s.remotes[0].needs_sign_in).await;
}

#[tokio::test]
async fn expiry_and_revocation_end_idle_connections() {
    let folder = Folder::new();
    let mut relay = Guarded::open(&folder, any_port()).await;
    let (a, b) = (folder.open("a").await, folder.open("b").await);
    let token = relay.tokens.add(&writer("a")).unwrap();
    soon(
        a.connect(Dial::new(&relay.url).token(&token))
            .unwrap()
            .synced(),
    )
    .await
    .unwrap();
    relay.tokens.revoke(&token).unwrap();
    let status = status_where(&a, |s| s.remotes[0].needs_sign_in).await;
    assert!(status.last_error.unwrap().contains("revoked"));

    b.connect(relay.dial(&writer("b").until(SystemTime::now() + Duration::from_secs(2))))
        .unwrap();
    let status = status_where(&b, |s| s.remotes.iter().any(|r| r.needs_sign_in)).await;
    assert!(status.last_error.unwrap().contains("expired"));
    status_where(&relay.replica, |s| s.peers == 0).await;
    assert_eq!(relay.tokens.revoke(&token), Err(Error::NoSuchToken));
    close(relay.replica).await;
    let stored = [folder.db("relay"), folder.path().join("relay.db-wal")]
        .map(|file| std::fs::read(file).unwrap_or_default());
    assert!(!String::from_utf8_lossy(&stored.concat()).contains(&token));
}

#[tokio::test]
async fn a_queue_goes_out_only_under_the_identity_that_made_it() {
    let folder = Folder::new();
    let mut relay = Guarded::open(&folder, any_port()).await;
    let a = folder.open("a").await;
    push(&a, "x", [1]).await;
    assert_eq!(
        round(&a, relay.dial(&writer("first"))).await,
        SyncOutcome::Done
    );
    push(&a, "x", [2]).await;
    close(a).await;

    let a = folder.open("a").await;
    let outcome = round(&a, relay.dial(&writer("second"))).await;
    assert!(
        matches!(&outcome, SyncOutcome::NeedsSignIn(why) if why.contains("\"first\"")),
        "{outcome:?}"
    );
    assert_eq!(items(&relay.replica, "x").await, [1]);
    assert_eq!(
        round(&a, relay.dial(&writer("first"))).await,
        SyncOutcome::Done
    );
    // With nothing queued anyone may sign in, and what follows is theirs.
    assert_eq!(
        round(&a, relay.dial(&writer("second"))).await,
        SyncOutcome::Done
    );
    push(&a, "x", [3]).await;
    let first = relay.dial(&writer("first"));
    assert!(matches!(
        round(&a, first.clone()).await,
        SyncOutcome::NeedsSignIn(_)
    ));
    assert_eq!(round(&a, first.adopt_queue()).await, SyncOutcome::Done);
    assert_eq!(items(&relay.replica, "x").await, [1, 2, 3]);
}

#[tokio::test]
async fn work_that_two_users_queued_goes_out_as_neither() {
    let folder = Folder::new();
    let mut relay = Guarded::open(&folder, any_port()).await;
    let a = folder.open("a").await;
    let [first, second] = ["first", "second"].map(|name| relay.dial(&writer(name)).identity(name));
    a.pause();
    for (dial, number) in [(&first, 1), (&second, 2)] {
        a.connect(dial.clone()).unwrap();
        push(&a, "x", [number]).await;
    }
    a.remove_remote("origin").await.unwrap();
    a.resume();
    for dial in [first.clone(), second] {
        assert!(
            matches!(round(&a, dial).await, SyncOutcome::NeedsSignIn(why) if why.contains("several"))
        );
    }
    assert_eq!(round(&a, first.adopt_queue()).await, SyncOutcome::Done);
    // Nor does the app's word stand in for the token's.
    push(&a, "x", [3]).await;
    let swapped = relay.dial(&writer("second")).identity("first");
    assert!(matches!(
        round(&a, swapped).await,
        SyncOutcome::NeedsSignIn(_)
    ));
}

#[tokio::test]
async fn a_token_in_a_url_is_no_part_of_an_operation() {
    let folder = Folder::new();
    let handlers = Handlers::default().on("echo", |request, _| Reply::json(&request.endpoint));
    let mut relay = Guarded::open(&folder, any_port().handlers(handlers)).await;
    for _ in 0..2 {
        let request = format!(
            "POST /echo?token={}&n=1",
            relay.tokens.add(&writer("a")).unwrap()
        );
        assert_eq!(
            http(&relay.url, &request, "idempotency-key: k\r\n").await,
            (200, "\"echo?n=1\"".into())
        );
    }
}

#[tokio::test]
async fn an_apps_check_decides_and_is_asked_again() {
    let folder = Folder::new();
    let verdict = Arc::new(Mutex::new(Err(Denial::Unavailable("no database".into()))));
    let given = verdict.clone();
    let listen =
        any_port().authenticate(move |_| std::future::ready(given.lock().unwrap().clone()));
    let ((relay, url), a) = (
        folder.relay_with("relay", listen).await,
        folder.open("a").await,
    );
    let receipt = push(&a, "x", [1]).await;
    a.connect(Dial::new(url).token("t")).unwrap();
    let status = status_where(&a, |s| s.last_error.is_some()).await;
    assert!(status.last_error.unwrap().contains("no database") && !status.remotes[0].needs_sign_in);
    *verdict.lock().unwrap() = Ok(writer("a"));
    soon(receipt.delivered()).await.unwrap();
    *verdict.lock().unwrap() = Err(Denial::SignIn("banned".into()));
    relay.recheck("a").await.unwrap();
    assert!(
        status_where(&a, |s| s.remotes[0].needs_sign_in)
            .await
            .last_error
            .unwrap()
            .contains("banned")
    );
}

#[tokio::test]
async fn a_handler_knows_its_sender_and_keys_are_kept_apart_by_it() {
    let folder = Folder::new();
    let handlers = Handlers::default().on("who", |request, _| {
        Reply::json(&request.sender.as_ref().map(|s| s.subject()))
    });
    let mut relay = Guarded::open(&folder, any_port().handlers(handlers)).await;
    for (subject, scheme) in [("a", "ws:"), ("b", "ws:"), ("c", "http:")] {
        let (device, token) = (
            folder.open(subject).await,
            relay.tokens.add(&writer(subject)).unwrap(),
        );
        device
            .connect(Dial::new(relay.url.replace("ws:", scheme)).token(token))
            .unwrap();
        let receipt = device
            .send(Operation::create("who").key("the same"))
            .await
            .unwrap();
        assert_eq!(soon(receipt.reply::<String>()).await.unwrap(), subject);
    }
}

/// Nothing is dialled: the address is refused before that.
#[test]
fn a_token_stays_off_a_network_without_tls() {
    let is_refused = |dial: Dial| {
        dial.validate()
            .is_err_and(|error| error.to_string().contains("clear text"))
    };
    for url in [
        "ws://relay.invalid",
        "http://relay.invalid",
        "ws://localhost@relay.invalid",
    ] {
        assert!(is_refused(Dial::new(url).token("t")), "{url}");
        for query in [
            "token=t",
            "n=1&access_token=t",
            "accessToken=t",
            "%74oken=t",
        ] {
            assert!(is_refused(Dial::new(format!("{url}/?{query}"))), "{query}");
        }
        assert!(!is_refused(Dial::new(format!("{url}/token?kind=token"))));
        assert!(!is_refused(
            Dial::new(url).token("t").allow_cleartext_token()
        ));
    }
    for url in ["wss://relay.invalid", "ws://localhost:1", "ws://[::1]:1"] {
        Dial::new(url).token("t").validate().unwrap();
    }
}
