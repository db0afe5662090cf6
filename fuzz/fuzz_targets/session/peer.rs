//! What a peer may say, in terms that mostly get past the decoder and the first checks.

use std::{collections::VecDeque, time::Duration};

use arbitrary::Arbitrary;
use tidesync_doc::{Batch, DocId, Space, SyncMessage};
use tidesync_fuzz::{Authors, Part, stock_message};
use tidesync_queue::{Cursor, Life, Mark};
use tidesync_sync::{
    operations::{Payload, Request},
    presence::{Notice, Signal},
    wire::{Content, Entry, FrameWriter, Message, Outcome, Suspect, Verdict},
};
use uuid::Uuid;

/// The document that peers speak of.
pub const ID: DocId = DocId([1; 16]);

/// The epoch of the node's store.
pub const EPOCH: u64 = 7;

/// Mostly zero, or else a number near it or near the end of some type's range.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub struct Number(u8);

impl Number {
    fn get(self) -> u64 {
        let small = u64::from(self.0 % 8);
        match self.0 / 8 {
            0..16 => 0,
            29 => u64::from(u32::MAX) - small,
            30 => i64::MAX as u64 - 3 + small,
            31 => u64::MAX - small,
            _ => small,
        }
    }

    fn life(self) -> Life {
        Life(self.get() as u32)
    }

    fn mark(self) -> Mark {
        let (epoch, pos) = (EPOCH, self.get());
        Mark { epoch, pos }
    }

    fn time(self) -> Duration {
        Duration::from_secs(self.get())
    }

    fn key(self) -> Uuid {
        Uuid::from_u128(self.0.into())
    }
}

/// The first changes that the authors wrote, and perhaps a claim to more.
#[derive(Debug, Arbitrary)]
pub struct Have(u8, Option<Number>);

impl Have {
    fn clock(&self, authors: &Authors) -> tidesync_doc::Clock {
        let mut clock = authors.graph(self.0).clock();
        self.1.inspect(|seq| clock.raise(&[1; 16], seq.get()));
        clock
    }
}

fn suspects(authors: &Authors, index: Option<u8>) -> Vec<Suspect> {
    let change = index.and_then(|index| authors.changes.get(usize::from(index)));
    let suspects = change.into_iter().flat_map(Batch::headers);
    let suspects = suspects.map(|change| Suspect {
        hash: *change.hash,
        actor: change.actor.into(),
        seq: change.seq,
    });
    suspects.collect()
}

/// A message of tidesync's protocol.
#[derive(Debug, Arbitrary)]
pub enum Said<'a> {
    Entry {
        offer: Offer,
        key: Number,
        life: Number,
        restart: bool,
        suspect: Option<u8>,
    },
    Subscribe(Number, Number, Number, bool),
    Fetch(Number, Have),
    Report(Number, bool),
    Subscribed(Number, bool, Number),
    End(Number),
    Through(Number, bool),
    Fetched,
    Resume,
    Follow(bool),
    List,
    Answer(Answer),
    Request(Number, bool, Option<Number>, Number),
    Verdict(u8, Option<Number>),
    Presence(Number, u8, &'a str),
    Raw(&'a [u8]),
}

#[derive(Debug, Arbitrary)]
pub enum Offer {
    Part(Part),
    Probe(Have),
    Unavailable,
}

#[derive(Debug, Arbitrary)]
pub enum Answer {
    Stored,
    Skipped,
    Missing(Have),
    Busy,
    Invalid(Option<u8>),
    Retry(Option<Number>),
    Refused,
    Superseded(Number),
}

/// The keys of what the node has sent and waits to hear of, oldest first.
#[derive(Debug, Default)]
pub struct Unanswered {
    pub entries: VecDeque<Uuid>,
    pub requests: VecDeque<(u16, Uuid)>,
}

impl Offer {
    fn content(&self, authors: &Authors) -> (Content, Vec<u8>) {
        match self {
            Self::Part(part @ Part::Snapshot { .. }) => {
                (Content::Snapshot(None), authors.chunks(part))
            }
            Self::Part(part) => {
                let batch = Batch::from_chunks(&authors.chunks(part)).unwrap_or_default();
                (Content::Changes, batch.pack())
            }
            Self::Probe(have) => (Content::Probe(have.clock(authors)), Vec::new()),
            Self::Unavailable => (Content::Unavailable("too large".into()), Vec::new()),
        }
    }
}

impl Answer {
    fn outcome(&self, authors: &Authors) -> Outcome {
        match self {
            Self::Stored => Outcome::Stored,
            Self::Skipped => Outcome::Skipped,
            Self::Missing(have) => Outcome::Missing(have.clock(authors)),
            Self::Busy => Outcome::Busy,
            Self::Invalid(suspect) => Outcome::Invalid(suspects(authors, *suspect)),
            Self::Retry(after) => Outcome::Retry("later".into(), after.map(Number::time)),
            Self::Refused => Outcome::Refused("no".into()),
            Self::Superseded(life) => Outcome::Superseded(life.life()),
        }
    }
}

impl Said<'_> {
    /// Whether a server says this, unless either side may. The other would only be cut off.
    pub fn is_servers(&self) -> Option<bool> {
        match self {
            Self::Entry { .. } | Self::Presence(..) | Self::Raw(_) => None,
            Self::Subscribe(..) | Self::Fetch(..) | Self::Report(..) => Some(false),
            Self::Follow(_) | Self::List | Self::Request(..) => Some(false),
            _ => Some(true),
        }
    }

    /// What must come before this on a new connection, if anything.
    pub fn opening(&self, is_server: bool) -> Option<Self> {
        let zero = Number(0);
        match self {
            Self::Subscribe(..) | Self::Subscribed(..) | Self::Raw(_) => None,
            _ if is_server => Some(Self::Subscribed(zero, true, zero)),
            _ => Some(Self::Subscribe(zero, zero, zero, false)),
        }
    }

    pub fn may_hold_snapshot(&self) -> bool {
        matches!(
            self,
            Self::Raw(_)
                | Self::Entry {
                    offer: Offer::Part(Part::Snapshot { .. }),
                    ..
                }
        )
    }

    pub fn encode(&self, authors: &Authors, unanswered: &mut Unanswered) -> Vec<u8> {
        let (channel, id) = (0, ID);
        let ids = |any: bool| Vec::from_iter(any.then_some(id));
        let message = match *self {
            Self::Raw(bytes) => return bytes.to_vec(),
            Self::Entry {
                ref offer,
                key,
                life,
                restart,
                suspect,
            } => {
                let (content, payload) = offer.content(authors);
                Message::Entry(Entry {
                    channel,
                    id,
                    life: life.life(),
                    key: key.key(),
                    restart,
                    suspects: suspects(authors, suspect),
                    content,
                    payload: payload.into(),
                    unpacked: Default::default(),
                })
            }
            Self::Subscribe(peer, pos, probe_until, is_chosen) => Message::Subscribe {
                space: Space::default(),
                peer: peer.mark(),
                pulled: Cursor {
                    pos: pos.get(),
                    probe_until: probe_until.get(),
                },
                is_chosen,
                view: 0,
            },
            Self::Fetch(life, ref have) => Message::Fetch {
                channel,
                id,
                life: life.life(),
                have: have.clock(authors),
            },
            Self::Report(pos, excepts) => Message::Report {
                channel,
                pos: pos.get(),
                except: ids(excepts),
            },
            Self::Subscribed(end, known, view) => Message::Subscribed {
                channel,
                end: end.mark(),
                known,
                view: view.get(),
            },
            Self::End(end) => Message::End {
                channel,
                end: end.mark(),
            },
            Self::Through(pos, report) => Message::Through {
                channel,
                pos: pos.get(),
                report,
            },
            Self::Fetched => Message::Fetched { channel, id },
            Self::Resume => Message::Resume { channel, id },
            Self::Follow(any) => Message::Follow {
                channel,
                ids: ids(any),
            },
            Self::List => Message::List(Space::default()),
            Self::Answer(ref answer) => Message::Answer {
                key: unanswered.entries.pop_front().unwrap_or_default(),
                outcome: answer.outcome(authors),
            },
            Self::Request(key, restart, absorbed, queued_at) => Message::Request {
                lane: (key.get() % 2) as u16,
                restart,
                absorbed: Vec::from_iter(absorbed.map(Number::key)),
                request: Box::new(Request {
                    queued_at: queued_at.time(),
                    ..request(key.key())
                }),
            },
            Self::Verdict(kind, after) => {
                let (lane, key) = unanswered.requests.pop_front().unwrap_or_default();
                let (reason, after) = (String::new(), after.map(Number::time));
                let verdict = match kind % 6 {
                    0 => Verdict::Ran(Some(Payload::from_json_text("{"))),
                    1 => Verdict::Skipped,
                    2 => Verdict::Later(reason, after),
                    3 => Verdict::Retry(reason, after),
                    4 => Verdict::Refused(reason),
                    _ => Verdict::Away(reason),
                };
                Message::Verdict { lane, key, verdict }
            }
            Self::Presence(count, kind, text) => {
                let signal = match kind % 3 {
                    0 => Signal::State(Some(text.into())),
                    1 => Signal::Message(text.into()),
                    _ => Signal::Left,
                };
                let notice = Notice {
                    member: "peer".into(),
                    count: count.get(),
                    signal,
                };
                Message::Presence {
                    channel,
                    id,
                    notice,
                }
            }
        };
        let mut writer = FrameWriter::default();
        writer.push(&message);
        writer.take().concat()
    }
}

pub fn request(key: Uuid) -> Request {
    Request {
        id: key,
        key,
        endpoint: "orders".into(),
        ..Request::default()
    }
}

/// A message of automerge-repo's protocol. Each number stands for so many of the authors' changes.
#[derive(Debug, Arbitrary)]
pub enum StockSaid<'a> {
    Sync {
        parts: [Option<Part>; 2],
        is_request: bool,
        heads: u8,
        need: u8,
        last_sync: u8,
        filter: u8,
        flags: u8,
    },
    Unavailable,
    Ephemeral(Number, &'a [u8]),
}

impl StockSaid<'_> {
    pub fn may_hold_snapshot(&self) -> bool {
        let is_snapshot = |part: &Option<Part>| matches!(part, Some(Part::Snapshot { .. }));
        matches!(self, Self::Sync { parts, .. } if parts.iter().any(is_snapshot))
    }

    pub fn encode(&self, authors: &Authors) -> Vec<u8> {
        match *self {
            Self::Sync {
                ref parts,
                is_request,
                heads,
                need,
                last_sync,
                filter,
                flags,
            } => {
                let message = SyncMessage {
                    heads: authors.graph(heads).heads(),
                    need: authors.graph(need).heads(),
                    last_sync: authors.graph(last_sync).heads(),
                    filter: authors.graph(filter).beyond(&[]).filter(),
                    takes_whole: flags & 1 != 0,
                    is_read_only: flags & 2 != 0,
                    is_reset: flags & 4 != 0,
                };
                let chunks = parts.iter().flatten().map(|part| authors.chunks(part));
                let kind = if is_request { "request" } else { "sync" };
                stock_message(kind, ID, 0, &message.encode(chunks.collect()))
            }
            Self::Unavailable => stock_message("doc-unavailable", ID, 0, &[]),
            Self::Ephemeral(count, data) => stock_message("ephemeral", ID, count.get(), data),
        }
    }
}
