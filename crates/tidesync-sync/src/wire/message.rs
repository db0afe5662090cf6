use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidesync_doc::{Actor, Batch, Clock, DocId, Hash, Snapshot, Space};
use tidesync_queue::{Cursor, Life, Mark, Pos};
use uuid::Uuid;

use crate::{
    operations::{Payload, Request},
    presence::Notice,
};

/// A space on one connection: the number of `Subscribe` messages before its own.
pub type Channel = u16;

/// A lane of operations on one connection. The number is used again once all of it is answered.
pub type LaneSlot = u16;

/// One message. The order of the variants and their fields is the wire format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Message {
    /// Either way: something of one document.
    Entry(Entry),

    /// To the listener: sync `space` from `pulled`, if the listener still knows `peer`. If it
    /// `is_chosen`, send only the documents that are followed or fetched. The cursor was made with
    /// a `view` of the space.
    Subscribe {
        space: Space,
        peer: Mark,
        pulled: Cursor,
        is_chosen: bool,
        view: u64,
    },
    /// To the listener: send what `have` lacks of one document, ahead of all else.
    Fetch {
        channel: Channel,
        id: DocId,
        life: Life,
        have: Clock,
    },
    /// To the listener: its log is stored up to `pos`, but for some documents.
    Report {
        channel: Channel,
        pos: Pos,
        except: Vec<DocId>,
    },

    /// To the dialler: the space is open. If the mark was not `known`, both sides heal. If the
    /// `view`, which stands for the documents that may be read, is another, the pull does.
    Subscribed {
        channel: Channel,
        end: Mark,
        known: bool,
        view: u64,
    },
    /// To the dialler: the space is not served.
    Denied { channel: Channel },
    /// To the dialler: the log ends here now. It precedes whatever rests on the new records.
    End { channel: Channel, end: Mark },
    /// To the dialler: the log has been sent up to `pos`. The listener may want a `Report`.
    Through {
        channel: Channel,
        pos: Pos,
        report: bool,
    },
    /// To the dialler: a `Fetch` is complete.
    Fetched { channel: Channel, id: DocId },
    /// To the dialler: what became of its oldest unanswered entry.
    Answer { key: Uuid, outcome: Outcome },
    /// To the dialler: the listener is no longer busy with a document.
    Resume { channel: Channel, id: DocId },

    /// To the listener: run an operation, which has taken in those under the `absorbed` keys.
    /// With `restart`, nothing earlier in its lane is unanswered.
    Request {
        lane: LaneSlot,
        restart: bool,
        absorbed: Vec<Uuid>,
        request: Box<Request>,
    },
    /// To the dialler: what became of the oldest unanswered operation of a lane.
    Verdict {
        lane: LaneSlot,
        key: Uuid,
        verdict: Verdict,
    },

    /// To the listener: these documents are followed. The log is not sent until one of these
    /// messages names none.
    Follow { channel: Channel, ids: Vec<DocId> },
    /// To the listener: name the documents of a space.
    List(Space),
    /// To the dialler: the next of those documents. An empty page is the last, and with none at
    /// all the space is not served.
    Listed(Option<Vec<(DocId, Option<String>)>>),
    /// Either way: what someone at a document says.
    Presence {
        channel: Channel,
        id: DocId,
        notice: Notice,
    },
}

impl Message {
    /// The bytes that follow the message in its frame.
    pub(super) fn payload(&self) -> &[u8] {
        match self {
            Self::Entry(entry) => &entry.payload,
            Self::Request { request, .. } => &request.payload.bytes,
            Self::Verdict {
                verdict: Verdict::Ran(Some(reply)),
                ..
            } => &reply.bytes,
            _ => &[],
        }
    }

    pub(super) fn payload_mut(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Entry(entry) => Some(&mut entry.payload),
            Self::Request { request, .. } => Some(&mut request.payload.bytes),
            Self::Verdict {
                verdict: Verdict::Ran(Some(reply)),
                ..
            } => Some(&mut reply.bytes),
            _ => None,
        }
    }
}

/// Something of one document, under an idempotency key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The document's space.
    pub channel: Channel,
    /// The document.
    pub id: DocId,
    /// Its life at the sender. An entry of a deleted one is its tombstone, whatever it holds.
    pub life: Life,
    /// The same each time the entry is sent.
    pub key: Uuid,
    /// From a dialler: no earlier entry of the document is unanswered, so its lane starts again.
    /// From a listener: this answers a `Fetch`.
    pub restart: bool,
    /// Changes that the sender has set aside.
    pub suspects: Vec<Suspect>,
    /// What kind of entry it is.
    pub content: Content,
    /// The bytes of changes or of a snapshot. They follow the message in its frame.
    #[serde(skip)]
    pub payload: Bytes,
    /// What decoding the frame found in the payload.
    #[serde(skip)]
    pub unpacked: Unpacked,
}

/// What an [`Entry`] holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// The payload is a packed batch.
    Changes,
    /// The payload is the whole document, which may have this name.
    Snapshot(Option<String>),
    /// The sender has these changes, and asks whether the receiver does.
    Probe(Clock),
    /// The sender has something that it cannot send, for this reason.
    Unavailable(String),
}

/// A payload, checked.
#[derive(Debug, Clone, Default)]
pub enum Unpacked {
    /// There is none.
    #[default]
    Nothing,
    /// Changes.
    Batch(Arc<Batch>),
    /// A whole document.
    Snapshot(Snapshot),
}

/// A change that a replica found invalid.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspect {
    /// Its hash.
    pub hash: Hash,
    /// Its actor, by which most replicas can tell that they do not have it.
    pub actor: Actor,
    /// Its sequence number.
    pub seq: u64,
}

/// What became of an entry. After anything but `Stored` or `Superseded`, the document's later
/// entries are `Skipped` until one restarts it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// All of it is on disk, now or from before.
    Stored,
    /// An earlier entry of the document failed.
    Skipped,
    /// It needs changes that are not here. The receiver has these.
    Missing(Clock),
    /// The receiver must work on the document first, and will send `Resume`.
    Busy,
    /// It holds or builds on a change that was set aside. These are the latest invalid ones.
    Invalid(Vec<Suspect>),
    /// It failed for now, with a reason and the least time to wait.
    Retry(String, Option<Duration>),
    /// It failed for good, with a reason.
    Refused(String),
    /// The document has been deleted since, and has this life at the receiver.
    Superseded(Life),
}

/// What became of an operation. After anything but `Ran`, the rest of its lane is `Skipped` until
/// an operation restarts it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It has run, now or before, and that is on disk. The reply is there unless it has expired.
    Ran(Option<Payload>),
    /// An earlier operation of its lane failed.
    Skipped,
    /// It did not run and uses no attempt, with a reason and the least time to wait.
    Later(String, Option<Duration>),
    /// It failed for now, with a reason and the least time to wait.
    Retry(String, Option<Duration>),
    /// It failed for good, with a reason.
    Refused(String),
    /// It did not run, and nothing will on this connection, for this reason.
    Away(String),
    /// The same, until the user signs in again.
    SignIn(String),
}
