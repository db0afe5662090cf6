//! Changes from a stock peer, until they can be stored. The peer sends each only once, so those
//! that are early, or that find their document busy, have to wait here.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tidesync_doc::{Batch, Chunks, DocRef, Hash, Ordered, is_origin};
use tidesync_queue::Life;

use super::Peer;
use crate::{
    ledger::Ledger,
    session::Fault,
    wire::{Entry, Outcome, Unpacked, WireError},
};

/// Orphans are sorted again with each arrival, and this bounds the total.
const SORTED_MAX: usize = 1 << 22;

pub(super) const EARLIER_GENERATION: &str = "the peer has the document from before it was deleted";

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// The life of the document that the changes are for. A stock peer knows nothing of lives.
    pub(super) life: Life,
    /// What is next to be admitted, in order.
    entries: VecDeque<Entry>,
    /// Orphans, and what has arrived since they were sorted.
    loose: Vec<Batch>,
    has_arrivals: bool,
    /// The changes that the orphans wait for.
    pub(super) missing: Vec<Hash>,
    sorted: usize,
    /// The protocol cannot refuse a change, so the peer goes on to send more that build on it.
    /// All of those are dropped, until it connects again.
    pub(super) refusal: Option<String>,
    failures: u32,
    retry_at: Option<Duration>,
}

/// How far [`Inbox::admit`] got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Admitted {
    /// All but orphans.
    All,
    /// The document needs a job first.
    Busy,
    /// The rest is to be offered again at this time.
    Until(Duration),
}

impl Inbox {
    pub(super) fn new(life: Life) -> Self {
        Self {
            life,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, ledger: &mut Ledger, doc: &DocRef, chunks: Chunks) {
        // Where a whole document's history begins cannot be seen without loading it.
        if self.life.generation() > 0 && !chunks.snapshots.is_empty() {
            self.refuse(ledger, doc, EARLIER_GENERATION.into());
        }
        if self.refusal.is_some() {
            return;
        }
        for (saved, snapshot) in chunks.snapshots {
            let (to, key) = ((doc, self.life), ledger.new_key());
            (self.entries).push_back(Entry::of_snapshot(to, key, saved.into(), snapshot));
        }
        self.has_arrivals |= !self.entries.is_empty() || !chunks.changes.is_empty();
        self.loose.extend(chunks.changes);
    }

    /// About how much memory it holds.
    pub(super) fn bytes(&self) -> usize {
        let size = |entry: &Entry| match &entry.unpacked {
            Unpacked::Batch(batch) => batch.size() + entry.payload.len(),
            _ => entry.payload.len(),
        };
        let entries = self.entries.iter().map(size);
        entries.chain(self.loose.iter().map(Batch::size)).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.loose.is_empty()
    }

    /// The one way in for a stock peer's changes.
    pub(super) fn admit(
        &mut self,
        ledger: &mut Ledger,
        peer: &Peer,
        doc: &DocRef,
    ) -> Result<Admitted, Fault> {
        if let Some(due) = self.retry_at.filter(|due| *due > ledger.now) {
            return Ok(Admitted::Until(due));
        }
        // What the orphans wait for may have come from another peer.
        if !self.missing.is_empty() && !self.has_arrivals {
            let Some(graph) = ledger.graph(doc)? else {
                return Ok(Admitted::Busy);
            };
            self.has_arrivals = self.missing.iter().any(|hash| graph.contains(hash));
        }
        loop {
            let Some(entry) = self.entries.front() else {
                if !self.has_arrivals {
                    return Ok(Admitted::All);
                } else if !self.sort(ledger, doc)? {
                    return Ok(Admitted::Busy);
                }
                continue;
            };
            let reason = match ledger.admit(doc, entry.clone(), &peer.source)? {
                Outcome::Stored => {
                    self.entries.pop_front();
                    self.failures = 0;
                    continue;
                }
                Outcome::Busy => return Ok(Admitted::Busy),
                Outcome::Retry(_, after) => {
                    self.failures += 1;
                    let random = ledger.random.u32(..);
                    let wait = ledger.settings.retry.wait(self.failures, random, after);
                    let due = ledger.now.saturating_add(wait);
                    self.retry_at = Some(due);
                    return Ok(Admitted::Until(due));
                }
                Outcome::Refused(reason) => reason,
                _ => "they build on a change that was set aside".into(),
            };
            self.refuse(ledger, doc, reason);
        }
    }

    fn refuse(&mut self, ledger: &mut Ledger, doc: &DocRef, reason: String) {
        if self.refusal.is_none() {
            ledger.trouble(doc, format!("a peer's changes were refused: {reason}"));
            self.refusal = Some(reason);
        }
        self.clear();
    }

    /// Drops the changes.
    pub(super) fn clear(&mut self) {
        *self = Self {
            refusal: self.refusal.take(),
            ..Self::new(self.life)
        };
    }

    /// Makes entries of the changes that are no orphans. Says whether the graph was at hand.
    fn sort(&mut self, ledger: &mut Ledger, doc: &DocRef) -> Result<bool, Fault> {
        let batch_bytes = ledger.settings.batch_bytes;
        let Some(graph) = ledger.graph(doc)? else {
            return Ok(false);
        };
        let ordered = Ordered::new(&self.loose, |hash| graph.contains(hash), batch_bytes);
        let (mut ready, mut orphans) = (ordered.ready, ordered.orphans);
        if self.life.generation() > 0 {
            let changes = ready.iter().flat_map(Batch::headers);
            let origins = changes.filter(|change| is_origin(change.deps.len(), change.actor));
            if !ledger.takes_origins(doc, &origins.map(|c| *c.hash).collect::<Vec<_>>())? {
                self.refuse(ledger, doc, EARLIER_GENERATION.into());
                return Ok(true);
            } else if !orphans.is_empty() {
                // The origin that gives them all away may be among the missing.
                orphans.append(&mut ready);
            }
        }
        (self.loose, self.missing, self.has_arrivals) = (orphans, ordered.missing, false);
        self.sorted = match self.loose.iter().map(Batch::len).sum::<usize>() {
            0 => 0,
            orphans => self.sorted + orphans,
        };
        if self.sorted > SORTED_MAX {
            return Err(WireError::OutOfOrder("changes depend on some that never come").into());
        }
        for batch in ready {
            let entry = Entry::of_batch((doc, self.life), ledger.new_key(), Arc::new(batch));
            self.entries.push_back(entry);
        }
        Ok(true)
    }
}
