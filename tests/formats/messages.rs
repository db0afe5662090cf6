//! The messages of the wire fixture. Fields differ, so that swapping two of them shows.

use std::{sync::Arc, time::Duration};

use tidesync::{
    DocId, Kind, Payload, Request, Space, Uuid,
    automerge::{ActorId, AutoCommit, ObjType, ROOT, transaction::Transactable},
};
use tidesync_doc::{Batch, Clock, Snapshot};
use tidesync_queue::{Cursor, Life, Mark};
use tidesync_sync::{
    presence::{Notice, Signal},
    wire::{Content, Entry, Message, Outcome, Suspect, Unpacked, Verdict},
};

const ID: DocId = DocId(*b"a document's id.");
const KEY: Uuid = Uuid::from_bytes(*b"a key, 16 bytes.");
const END: Mark = Mark {
    epoch: 0x0123_4567_89ab_cdef,
    pos: 300,
};
const WAIT: Option<Duration> = Some(Duration::from_millis(1500));

pub(super) fn all() -> Vec<Message> {
    [entries(), syncing(), answers(), operations(), presence()].concat()
}

fn space() -> Space {
    "work".parse().unwrap()
}

fn clock() -> Clock {
    let mut clock = Clock::default();
    clock.raise(b"one", 7);
    clock.raise(b"two", 200);
    clock
}

fn suspects() -> Vec<Suspect> {
    vec![Suspect {
        hash: [9; 32],
        actor: b"forger"[..].into(),
        seq: 4,
    }]
}

/// Enough like changes that packing finds shapes and compresses.
fn typed_document() -> AutoCommit {
    let mut doc = AutoCommit::new().with_actor(ActorId::from(b"typist"));
    let body = doc.put_object(ROOT, "body", ObjType::Text).unwrap();
    for (at, key) in "the tide comes in, ".repeat(20).chars().enumerate() {
        doc.splice_text(&body, at, 0, &key.to_string()).unwrap();
        doc.commit();
    }
    doc.set_actor(ActorId::from(b"editor"));
    doc.splice_text(&body, 4, 4, "sea").unwrap();
    doc.commit();
    doc
}

fn entries() -> Vec<Message> {
    let entry = |content, payload: Vec<u8>, unpacked| {
        Message::Entry(Entry {
            channel: 1,
            id: ID,
            life: Life(2),
            key: KEY,
            restart: true,
            suspects: suspects(),
            content,
            payload: payload.into(),
            unpacked,
        })
    };
    let mut doc = typed_document();
    let batch = Arc::new(Batch::from_chunks(&doc.save_after(&[])).unwrap());
    let snapshot = Unpacked::Snapshot(Snapshot::inspect(&doc.save()).unwrap());
    let bare = |content| entry(content, Vec::new(), Unpacked::Nothing);
    vec![
        entry(Content::Changes, batch.pack(), Unpacked::Batch(batch)),
        entry(Content::Snapshot(Some("plan".into())), doc.save(), snapshot),
        bare(Content::Probe(clock())),
        bare(Content::Unavailable("too large".into())),
    ]
}

fn syncing() -> Vec<Message> {
    let (channel, id) = (1, ID);
    vec![
        Message::Subscribe {
            space: space(),
            peer: END,
            pulled: Cursor {
                pos: 20,
                probe_until: 30,
            },
            is_chosen: true,
            view: 40,
        },
        Message::Subscribed {
            channel,
            end: END,
            known: false,
            view: 40,
        },
        Message::Denied { channel },
        Message::End { channel, end: END },
        Message::Through {
            channel,
            pos: 20,
            report: false,
        },
        Message::Report {
            channel,
            pos: 20,
            except: vec![id],
        },
        Message::Fetch {
            channel,
            id,
            life: Life(2),
            have: clock(),
        },
        Message::Fetched { channel, id },
        Message::Resume { channel, id },
        Message::Follow {
            channel,
            ids: vec![id],
        },
        Message::List(space()),
        Message::Listed(Some(vec![(id, Some("plan".into())), (id, None)])),
        Message::Listed(None),
    ]
}

fn answers() -> Vec<Message> {
    let outcomes = [
        Outcome::Stored,
        Outcome::Skipped,
        Outcome::Missing(clock()),
        Outcome::Busy,
        Outcome::Invalid(suspects()),
        Outcome::Retry("not now".into(), WAIT),
        Outcome::Refused("not ever".into()),
        Outcome::Superseded(Life(3)),
    ];
    (outcomes.map(|outcome| Message::Answer { key: KEY, outcome })).into()
}

fn operations() -> Vec<Message> {
    let request = |kind| Message::Request {
        lane: 5,
        restart: true,
        absorbed: vec![Uuid::from_u128(6)],
        request: Box::new(Request {
            id: Uuid::from_u128(7),
            key: KEY,
            kind,
            endpoint: "orders".into(),
            object: Some("order 17".into()),
            payload: Payload::from_json(&["milk"]).unwrap(),
            queued_at: Duration::from_millis(1_700_000_000_123),
            retries: 8,
            sender: None,
        }),
    };
    let verdicts = [
        Verdict::Ran(Some(Payload::from_bytes(&b"\0receipt"[..]))),
        Verdict::Ran(None),
        Verdict::Skipped,
        Verdict::Later("busy".into(), WAIT),
        Verdict::Retry("not now".into(), None),
        Verdict::Refused("not ever".into()),
        Verdict::Away("offline".into()),
        Verdict::SignIn("expired".into()),
    ];
    let verdicts = verdicts.map(|verdict| Message::Verdict {
        lane: 5,
        key: KEY,
        verdict,
    });
    let requests = [Kind::Create, Kind::Update, Kind::Delete].map(request);
    requests.into_iter().chain(verdicts).collect()
}

fn presence() -> Vec<Message> {
    let signals = [
        Signal::State(Some(r#"{"cursor":17}"#.into())),
        Signal::Message(r#""look here""#.into()),
        Signal::Left,
    ];
    let presence = |signal| Message::Presence {
        channel: 1,
        id: ID,
        notice: Notice {
            member: "sam".into(),
            count: 9,
            signal,
        },
    };
    signals.map(presence).into()
}
