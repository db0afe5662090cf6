//! What each right allows, on every path.

use std::collections::BTreeSet;

use futures::StreamExt;
use tidesync::{Error, Handlers, Reply, Request, Scope, Uuid, automerge::Automerge};
use tidesync_doc::{Batch, genesis};
use tidesync_sync::{
    presence::{Notice, Signal},
    wire::{Content, Entry, Message, Outcome, Verdict},
};
use tidesync_testkit::stock::message;

use super::*;
use crate::support::{
    raw::{RawPeer, entry},
    stock::{StockClient, bare},
};

/// Everything that a peer can try on the document `x`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Path {
    Pull,
    Heal,
    Follow,
    Fetch,
    Probe,
    List,
    Report,
    HearPresence,
    SayPresence,
    StockRead,
    StockEphemeral,
    Change,
    Snapshot,
    StockWrite,
    Delete,
    Operation,
    HttpOperation,
    Metrics,
}

use Path::*;

const READING: &[Path] = &[
    Pull,
    Heal,
    Follow,
    Fetch,
    Probe,
    List,
    Report,
    HearPresence,
    SayPresence,
    StockRead,
    StockEphemeral,
];
const WRITING: &[Path] = &[Change, Snapshot, StockWrite, Delete];
const SENDING: &[Path] = &[Operation, HttpOperation];

/// One new change that puts a key, and its document.
fn change(key: &str) -> (Batch, Automerge) {
    let mut peer = tidesync_testkit::stock::StockPeer::default();
    peer.put("", key, 1);
    let saved = peer.docs.remove("").unwrap();
    (batch_of(&saved), saved)
}

fn is_entry_of_x(message: &Message) -> bool {
    matches!(message, Message::Entry(entry) if entry.id == doc("x").id())
}

/// Tries one path against a relay of its own, and says whether it got through.
async fn attempt(path: Path, rights: Option<&Rights>) -> bool {
    let folder = Folder::new();
    let handlers = Handlers::default().on("job", |_, _| Reply::json(&1));
    let mut relay = Guarded::open(&folder, any_port().handlers(handlers)).await;
    let (x, id, channel) = (doc("x"), doc("x").id(), 0);
    push(&relay.replica, "x", [1]).await;
    let open = relay.replica.doc("x").await.unwrap();
    let presence = open.presence();
    presence.set("host").unwrap();
    let url = rights.map_or(format!("{}/?token=wrong", relay.url), |rights| {
        relay.url_for(rights)
    });
    let query = url.split_once('?').unwrap().1;
    let has_key = async || open.get("/key").await.unwrap().is_some();

    match path {
        Metrics => {
            return http(&relay.url, &format!("GET /metrics?{query}"), "")
                .await
                .0
                == 200;
        }
        HttpOperation => {
            return http(
                &relay.url,
                &format!("POST /job?{query}"),
                "idempotency-key: k\r\n",
            )
            .await
            .0 == 200;
        }
        StockRead | StockWrite | StockEphemeral => {
            let (mut client, mut messages) = (
                StockClient::joining(&url, Default::default()).await,
                presence.messages::<u8>(),
            );
            if client.next().await["type"] == "error".into() {
                return false;
            }
            client.peer.open(&bare("x"));
            if path == StockWrite {
                client.peer.put(&bare("x"), "key", 1);
            }
            let fields = [
                ("documentId", bare("x").into()),
                ("sessionId", "s".into()),
                ("count", 1.into()),
                ("data", vec![1u8].into()),
            ];
            client.send(message("ephemeral", &fields)).await;
            client.round_trip().await;
            // Those round trips may have overtaken a job on the document.
            soon(relay.replica.compact()).await.unwrap();
            client.round_trip().await;
            return match path {
                StockRead => client.peer.received_bytes > 0,
                StockWrite => has_key().await,
                _ => futures::FutureExt::now_or_never(messages.next()).is_some(),
            };
        }
        _ => {}
    }

    let Some(mut peer) = RawPeer::signed_in(&url).await else {
        return false;
    };
    let unknown = tidesync_queue::Mark { epoch: 7, pos: 1 };
    let mark = if path == Heal {
        unknown
    } else {
        Default::default()
    };
    let subscribe = Message::Subscribe {
        space: Space::default(),
        peer: mark,
        pulled: Default::default(),
        is_chosen: matches!(path, Follow | Fetch),
        view: 0,
    };
    let opening = peer.exchange(&[subscribe]).await;
    let is_open = !opening.iter().any(|m| matches!(m, Message::Denied { .. }));
    let bare_entry = entry(&x, &Batch::default());
    let notice = Notice {
        member: "guest".into(),
        count: 1,
        signal: Signal::State(Some("1".into())),
    };
    let messages = match path {
        Pull | Heal => return opening.iter().any(is_entry_of_x),
        Follow => [vec![id], vec![]]
            .map(|ids| Message::Follow { channel, ids })
            .into(),
        List => vec![Message::List(Space::default())],
        HearPresence | SayPresence => vec![Message::Presence {
            channel,
            id,
            notice,
        }],
        Operation => {
            let request = Box::new(Request {
                key: Uuid::new_v4(),
                endpoint: "job".into(),
                ..Default::default()
            });
            vec![Message::Request {
                lane: 0,
                restart: true,
                absorbed: Vec::new(),
                request,
            }]
        }
        // The rest is for an open space alone, and ends any other connection.
        _ if !is_open => return false,
        Fetch => vec![Message::Fetch {
            channel,
            id,
            life: Default::default(),
            have: Default::default(),
        }],
        Probe => vec![Message::Entry(Entry {
            content: Content::Probe(genesis(&x, 0).clock()),
            ..bare_entry
        })],
        Report => vec![Message::Report {
            channel,
            pos: folder.count("relay", "SELECT count(*) FROM log"),
            except: Vec::new(),
        }],
        Change => vec![Message::Entry(entry(&x, &change("key").0))],
        Snapshot => vec![Message::Entry(Entry {
            content: Content::Snapshot(None),
            payload: change("key").1.save().into(),
            ..bare_entry
        })],
        _ => vec![Message::Entry(Entry {
            life: tidesync_queue::Life(1),
            ..bare_entry
        })],
    };
    let replies = peer.exchange(&messages).await;
    soon(relay.replica.compact()).await.unwrap();
    match path {
        Follow | Fetch => replies.iter().any(is_entry_of_x),
        List => replies
            .iter()
            .any(|m| matches!(m, Message::Listed(Some(page)) if !page.is_empty())),
        HearPresence => replies
            .iter()
            .any(|m| matches!(m, Message::Presence { .. })),
        SayPresence => !presence.peers::<u8>().is_empty(),
        Operation => replies.iter().any(|m| {
            matches!(
                m,
                Message::Verdict {
                    verdict: Verdict::Ran(_),
                    ..
                }
            )
        }),
        Probe => replies.iter().any(|m| {
            matches!(
                m,
                Message::Answer {
                    outcome: Outcome::Stored,
                    ..
                }
            )
        }),
        Report => relay.replica.status().await.unwrap().pending == 0,
        Delete => !relay.replica.contains("x").await.unwrap(),
        _ => has_key().await,
    }
}

#[tokio::test]
async fn every_message_against_every_right() {
    let grant = |level, scope: Scope| Some(Rights::of("user").grant(level, scope));
    let (space, elsewhere) = (Space::default(), "elsewhere".parse::<Space>().unwrap());
    let table: [(_, &[&[Path]]); 11] = [
        (None, &[]),
        (Some(Rights::of("user")), &[]),
        (grant(Level::Read, doc("y").into()), &[]),
        (grant(Level::Write, doc("y").into()), &[SENDING]),
        (grant(Level::Write, elsewhere.into()), &[SENDING]),
        (grant(Level::Read, doc("x").into()), &[READING]),
        (grant(Level::Read, space.clone().into()), &[READING]),
        (
            grant(Level::Read, Scope::Everything),
            &[READING, &[Metrics]],
        ),
        (
            grant(Level::Write, doc("x").into()),
            &[READING, WRITING, SENDING],
        ),
        (
            grant(Level::Write, space.into()),
            &[READING, WRITING, SENDING],
        ),
        (
            grant(Level::Write, Scope::Everything),
            &[READING, WRITING, SENDING, &[Metrics]],
        ),
    ];
    for (rights, allowed) in table {
        let mut passed = BTreeSet::new();
        for path in [READING, WRITING, SENDING, &[Metrics]].concat() {
            passed.extend(attempt(path, rights.as_ref()).await.then_some(path));
        }
        assert_eq!(passed, BTreeSet::from_iter(allowed.concat()), "{rights:?}");
    }
}

#[tokio::test]
async fn a_refusal_is_the_same_for_a_document_that_exists_is_deleted_or_never_was() {
    let folder = Folder::new();
    let mut relay = Guarded::open(&folder, any_port()).await;
    push(&relay.replica, "here", [1]).await;
    push(&relay.replica, "deleted", [1]).await;
    relay.replica.delete("deleted").await.unwrap();
    let mut peer =
        RawPeer::subscribed(&relay.url_for(&Rights::of("c").grant(Level::Write, doc("own")))).await;
    peer.exchange(&[]).await;
    let mut answers = BTreeSet::new();
    for name in ["here", "deleted", "never"].map(doc) {
        let offer = Entry {
            key: Uuid::nil(),
            ..entry(&name, &genesis(&name, 0))
        };
        let fetch = Message::Fetch {
            channel: 0,
            id: name.id(),
            life: Default::default(),
            have: Default::default(),
        };
        let replies = peer.exchange(&[Message::Entry(offer), fetch]).await;
        answers.insert(format!("{replies:?}").replace(&format!("{:?}", name.id()), ""));
    }
    assert!(
        answers.len() == 1 && answers.iter().all(|it| it.contains("Refused")),
        "{answers:?}"
    );
}

#[tokio::test]
async fn s20_rights_per_document() {
    let folder = Folder::new();
    let mut relay = Guarded::open(&folder, any_port()).await;
    let (a, b, c) = (
        folder.open("a").await,
        folder.open("b").await,
        folder.open("c").await,
    );
    a.connect(relay.dial(&Rights::of("a").grant(Level::Write, doc("x"))))
        .unwrap();
    b.connect(relay.dial(&Rights::of("b").grant(Level::Read, doc("x"))))
        .unwrap();
    let remote = c
        .connect(relay.dial(&Rights::of("c").grant(Level::Write, doc("y"))))
        .unwrap();
    push(&a, "x", [1, 2]).await;
    assert_converged(&[&a, &b], "x").await;

    let refused = soon(push(&b, "x", [9]).await.delivered()).await;
    assert!(matches!(refused, Err(Error::Refused(why)) if why.contains("does not allow")));
    assert_eq!(b.dead_letters().await.unwrap().len(), 1);
    push(&a, "x", [3]).await;
    doc_where(&b.doc("x").await.unwrap(), |json| {
        json["items"].as_array().unwrap().len() == 4
    })
    .await;
    assert_eq!(
        (items(&a, "x").await, items(&relay.replica, "x").await),
        (vec![1, 2, 3], vec![1, 2, 3])
    );
    soon(remote.synced()).await.unwrap();
    assert!(matches!(
        soon(c.find(doc("x").id())).await,
        Err(Error::NotFound(_))
    ));
    assert_eq!(folder.count("c", "SELECT count(*) FROM log"), 0);

    // Opening it all the same leaves nothing that stands in the way.
    c.doc("x").await.unwrap();
    soon(remote.synced()).await.unwrap();
    c.forget("x").await.unwrap();
}

#[tokio::test]
async fn s21_revocation_while_connected() {
    let folder = Folder::new();
    let mut relay = Guarded::open(&folder, any_port()).await;
    let (a, b) = (folder.open("a").await, folder.open("b").await);
    let only_y = Rights::of("b").grant(Level::Write, doc("y"));
    let both = only_y.clone().grant(Level::Write, doc("x"));
    let token = relay.tokens.add(&both).unwrap();
    a.connect(relay.dial(&writer("a"))).unwrap();
    b.connect(Dial::new(&relay.url).token(&token)).unwrap();
    for name in ["x", "y"] {
        push(&a, name, [1]).await;
        assert_converged(&[&a, &b], name).await;
    }

    relay.tokens.change(&token, &only_y).unwrap();
    for name in ["x", "y"] {
        soon(push(&a, name, [2]).await.delivered()).await.unwrap();
    }
    assert!(matches!(
        soon(push(&b, "x", [3]).await.delivered()).await,
        Err(Error::Refused(_))
    ));
    push(&b, "y", [3]).await;
    assert_converged(&[&a, &b], "y").await;
    assert_eq!(
        (items(&a, "x").await, items(&b, "x").await),
        (vec![1, 2], vec![1, 3])
    );

    relay.tokens.change(&token, &both).unwrap();
    eventually(async || sorted(items(&b, "x").await) == [1, 2, 3]).await;
    b.retry(b.dead_letters().await.unwrap()[0].key)
        .await
        .unwrap();
    assert_converged(&[&a, &b], "x").await;
}

#[tokio::test]
async fn a_reader_is_synced_after_the_relay_is_restored() {
    let folder = Folder::new();
    let mut relay = Guarded::open(&folder, any_port()).await;
    push(&relay.replica, "x", [1]).await;
    let token = relay
        .tokens
        .add(&Rights::of("b").grant(Level::Read, Space::default()))
        .unwrap();
    tidesync::Reader::open(folder.db("relay"))
        .unwrap()
        .back_up(folder.db("copy"))
        .unwrap();
    // The reader's mark is then one that the copy does not know.
    push(&relay.replica, "other/y", [1]).await;
    relay.replica.doc("z").await.unwrap();
    let b = folder.open("b").await;
    soon(
        b.connect(Dial::new(&relay.url).token(&token))
            .unwrap()
            .synced(),
    )
    .await
    .unwrap();
    b.forget("z").await.unwrap();

    let (copy, url) = folder.relay_with("copy", any_port().tokens()).await;
    push(&copy, "x", [2]).await;
    soon(b.connect(Dial::new(url).token(&token)).unwrap().synced())
        .await
        .unwrap();
    assert_eq!(items(&b, "x").await, [1, 2]);
}
