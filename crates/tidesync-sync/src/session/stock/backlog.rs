//! What a stock peer lacks of one document. The graph is asked once, for a clock of what the peer
//! has. From then on this is a position in the log, and records are sent on as they come.

use tidesync_doc::{Batch, Budget, Clock, Graph, Hash, SyncMessage};
use tidesync_queue::{DocKey, Pos, Record, Result, SpaceKey, StoreError};

use super::Peer;
use crate::{ledger::Ledger, wire::Content};

/// What one message is filled to. Each costs its receiver the size of the document, and an app
/// may show the document after the first, so there should be few.
const MESSAGE_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(super) struct Backlog {
    /// What the peer had at the start, until all the rest has been sent.
    have: Clock,
    /// The same, for as long as some of it rests only on the peer's Bloom filter.
    guessed: Option<Clock>,
    /// The document's records up to here are dealt with.
    after: Pos,
    /// Where the log ended at the start. The peer has what it sent since.
    began: Pos,
}

impl Backlog {
    /// Starts from what a peer says, of which `shared` is the part that is known here.
    pub(super) fn new(graph: &Graph, shared: &[Hash], said: &SyncMessage, log_end: Pos) -> Self {
        let lacking = graph.beyond(shared);
        let sure = lacking.held();
        let lacking = match said.heads.iter().all(|head| graph.contains(head)) {
            true => lacking,
            false => lacking.without(&said.filter),
        };
        let have = lacking.rest();
        Self {
            guessed: (lacking.held() > sure).then(|| have.clone()),
            have,
            after: 0,
            began: log_end,
        }
    }

    /// Whether the peer may lack a change that is not going to be sent.
    pub(super) fn is_guess(&self) -> bool {
        self.guessed.is_some()
    }

    /// Goes back if the peer needs a change that its filter seemed to hold.
    pub(super) fn correct(&mut self, graph: &Graph, shared: &[Hash], need: &[Hash]) {
        let Some(guessed) = &mut self.guessed else {
            return;
        };
        let before = guessed.changes();
        for (actor, seq) in need.iter().filter_map(|hash| graph.number_of(hash)) {
            guessed.lower(actor, seq - 1);
        }
        if guessed.changes() < before {
            (self.have, self.after) = (guessed.clone(), 0);
        }
        (self.guessed).take_if(|guessed| graph.beyond(shared).rest().covers(guessed));
    }

    /// The chunks for one message, and whether they are the last.
    pub(super) fn take(
        &mut self,
        ledger: &mut Ledger,
        peer: &Peer,
        (space, doc): (SpaceKey, DocKey),
    ) -> Result<(Vec<Vec<u8>>, bool)> {
        let feed = peer.feed(space);
        let is_blank = self.after == 0 && self.have.changes() == 0;
        // Loading a snapshot takes a quarter of the time of applying its changes.
        let mut prefers_snapshot = is_blank && ledger.store.snapshot(doc)?.is_some();
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        while let Some(record) = feed.first_beyond(ledger, doc, self.after, &self.have)? {
            if record.origin == peer.source.origin && record.pos > self.began {
                self.after = record.pos;
                continue;
            }
            if bytes > 0 && bytes as u64 + record.size > MESSAGE_BYTES as u64 {
                return Ok((chunks, false));
            }
            let is_whole = std::mem::take(&mut prefers_snapshot);
            let stored_size = record.stored_size.filter(|_| !is_whole);
            let record = Record {
                stored_size,
                ..record
            };
            let outgoing = feed.entry(ledger, &record, false)?;
            let (first, payload) = (chunks.len(), outgoing.entry.payload);
            match outgoing.entry.content {
                Content::Snapshot(_) => chunks.push(payload.into()),
                Content::Changes => {
                    let batch = Batch::unpack(&payload, &mut Budget::unlimited());
                    let batch = batch.map_err(|_| StoreError::Damaged)?;
                    let lacked = batch.headers().filter(|c| c.seq > self.have.get(c.actor));
                    chunks.extend(lacked.map(|change| change.chunk.to_vec()));
                }
                _ => return Err(StoreError::Damaged),
            }
            bytes += chunks[first..].iter().map(Vec::len).sum::<usize>();
            self.after = outgoing.through;
        }
        if self.have.actors() > 0 || self.after == 0 {
            self.after = (ledger.store.last_record(doc)?).map_or(0, |last| last.pos);
            self.have = Clock::default();
        }
        Ok((chunks, true))
    }
}
