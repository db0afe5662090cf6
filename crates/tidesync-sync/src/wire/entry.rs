//! Entries for what did not arrive in a frame, so that it comes in the same way.

use std::sync::Arc;

use bytes::Bytes;
use tidesync_doc::{Batch, DocRef, Snapshot};
use tidesync_queue::Life;
use uuid::Uuid;

use super::{Content, Entry, Unpacked};

impl Entry {
    pub(crate) fn of_batch((doc, life): (&DocRef, Life), key: Uuid, batch: Arc<Batch>) -> Self {
        Self {
            channel: 0,
            id: doc.id(),
            life,
            key,
            restart: false,
            suspects: Vec::new(),
            content: Content::Changes,
            payload: batch.pack().into(),
            unpacked: Unpacked::Batch(batch),
        }
    }

    pub(crate) fn of_snapshot(
        (doc, life): (&DocRef, Life),
        key: Uuid,
        saved: Bytes,
        snapshot: Snapshot,
    ) -> Self {
        Self {
            content: Content::Snapshot(doc.name().map(str::to_owned)),
            payload: saved,
            unpacked: Unpacked::Snapshot(snapshot),
            ..Self::of_batch((doc, life), key, Arc::default())
        }
    }
}
