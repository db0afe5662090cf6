use std::sync::Arc;

use bytes::Bytes;
use tidesync_doc::{Batch, Clock, DocRef};
use tidesync_queue::DocKey;
use uuid::Uuid;

use crate::{Job, operations::Call, presence::Notice, wire::Verdict};

/// A driver's number for one connection. It is never used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub u64);

/// What a [`Node`](crate::Node) asks of its driver. Nothing is acknowledged before it is on
/// this disk, and nothing is sent before it is on some replica's.
#[derive(Debug)]
pub enum Event {
    /// Send a frame.
    Send {
        /// Where to.
        conn: ConnId,
        /// The frame.
        frame: Bytes,
        /// If present, hand it to [`Node::flushed`](crate::Node::flushed) once the frame has left.
        flush_token: Option<u64>,
    },
    /// Close a connection. The node has forgotten it.
    Close {
        /// Which.
        conn: ConnId,
        /// What to tell the peer.
        reason: String,
    },
    /// An open document has changes from elsewhere to apply.
    Changed {
        /// The load of the document that they continue.
        generation: u64,
        /// The changes.
        batch: Arc<Batch>,
    },
    /// A document changed other than by the app's edit, in a space whose arrivals are
    /// [reported](crate::Node::report_arrivals). Its `Changed` or `Stale` follows, if it is open.
    Arrived {
        /// The document.
        doc: DocRef,
        /// Its load, if it is open.
        generation: Option<u64>,
        /// What it held before, or `None` if its history was replaced.
        before: Option<Clock>,
    },
    /// An open document no longer matches the store, and must be opened again.
    Stale {
        /// The load of the document that is void.
        generation: u64,
    },
    /// The [fate](crate::Node::fate) of edits to this document, or to any, may have changed.
    Progress(Option<DocKey>),
    /// Run a job on another thread, and give the result to [`Node::finish`](crate::Node::finish).
    Run(Box<Job>),
    /// The [fate](crate::Node::operation_fate) of the operation under this key has changed.
    Operation(Uuid),
    /// One of the app's members hears another at its document.
    Presence {
        /// The one that hears.
        member: String,
        /// What it hears.
        notice: Notice,
    },
    /// Run an async handler, and give the result to [`Node::finish_call`](crate::Node::finish_call).
    Call(Box<Call>),
    /// What became of an operation that was [submitted](crate::Node::submit).
    Verdict {
        /// The number that it was submitted under.
        conn: ConnId,
        /// What became of it.
        verdict: Verdict,
    },
    /// Something went wrong with one document or operation, which the app should hear of.
    Trouble(String),
}
