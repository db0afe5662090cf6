//! Whole documents that the app brings from outside. They come in as a peer's snapshots do.

use bytes::Bytes;
use tidesync_doc::{DocRef, FormatError, Hash, Snapshot};
use tidesync_queue::{Origin, Result};
use uuid::Uuid;

use super::Node;
use crate::{
    ConnId,
    ledger::Source,
    wire::{Entry, Outcome},
};

/// A snapshot that the app has seen load.
#[derive(Debug, Clone)]
pub struct Import {
    doc: DocRef,
    key: Uuid,
    saved: Bytes,
    snapshot: Snapshot,
    origins: Vec<Hash>,
}

impl Import {
    /// Inspects a snapshot, which takes time in proportion to it. The key must be a new one.
    pub fn new(
        doc: DocRef,
        key: Uuid,
        saved: Vec<u8>,
        origins: Vec<Hash>,
    ) -> Result<Self, FormatError> {
        Ok(Self {
            doc,
            key,
            snapshot: Snapshot::inspect(&saved)?,
            saved: saved.into(),
            origins,
        })
    }
}

impl Node {
    /// Merges a snapshot into its document, and says whether that lacked any of it. After
    /// [`Outcome::Busy`], ask again once the document [has no job](Self::has_job).
    pub fn import(&mut self, import: &Import) -> Result<(Outcome, bool)> {
        self.write(|ledger, _| {
            let Import {
                doc,
                key,
                saved,
                snapshot,
                origins,
            } = import;
            let (life, _) = ledger.life(doc)?;
            if life.is_deleted() {
                return Ok((Outcome::Superseded(life), false));
            } else if !ledger.takes_origins(doc, origins)? {
                let reason = "the document was created again, and this is another history";
                return Ok((Outcome::Refused(reason.into()), false));
            }
            let settings = &ledger.settings;
            let source = Source {
                conn: ConnId(u64::MAX),
                origin: Origin::IMPORTED,
                // Only a long history is worth keeping as a snapshot, and peers must take it.
                is_remote: 2 * snapshot.clock.changes() >= settings.compact_work_min
                    && saved.len() <= settings.change_bytes_max,
                terms: Default::default(),
            };
            let is_new = !ledger.clock(doc)?.covers(&snapshot.clock);
            let entry = Entry::of_snapshot((doc, life), *key, saved.clone(), snapshot.clone());
            ledger.turn.has_originals = true;
            Ok((ledger.admit(doc, entry, &source)?, is_new))
        })
    }

    /// Whether slow work on a document is under way or waiting.
    pub fn has_job(&self, doc: &DocRef) -> bool {
        self.ledger.upkeep.has_job(doc)
    }
}
