//! The document model of tidesync, on Automerge. It does no I/O.
//!
//! Apps use it through the `tidesync` crate. It has two halves: a loaded [`Document`] with its
//! edits and values, and changes as bytes ([`Batch`], [`Snapshot`]), which load nothing.

mod format;
mod id;
mod model;

pub use automerge;
pub use format::{
    Actor, Batch, Beyond, Budget, CHANGES_MAX, Chunks, Clock, Filter, FormatError, Graph, Hash,
    Header, OPS_MAX, Ordered, Snapshot, SyncMessage,
};
pub use id::{DocId, DocRef, NameError, Space};
pub use model::{
    Action, Conflict, ConflictedCopy, Counter, Cursor, DEPTH_MAX, Direction, DocError, Document,
    Editor, Effort, Expand, History, JsonPatch, Mark, Patch, Policies, Policy, Rebuilt, Removal,
    Revision, Salvaged, Text, TextUnit, Unsound, Value, View, check_pointer, genesis, is_origin,
    pointer, typed_at,
};
