//! Automerge's sync protocol for one document and one peer, answered from the hash graph.
//!
//! A stock peer answers every message for as long as the two sides' heads differ. So this side
//! speaks only when it has something new to say, or the two would never stop.

mod availability;

use std::time::Duration;

use availability::Search;
use tidesync_doc::{DocRef, Graph, Hash, SyncMessage};
use tidesync_queue::{Pos, StoreError};

use super::{
    Peer,
    backlog::Backlog,
    inbox::{Admitted, Inbox},
};
use crate::{ledger::Ledger, session::Fault, wire::stock::Sync};

/// From this many changes on, a peer is invited to send its document whole. That takes a load to
/// unpack, but can be a hundredth of the size.
const WHOLE_CHANGES_MIN: u64 = 4096;

const USUAL_BYTES: usize = 1 << 10;

#[derive(Debug, Default)]
pub(super) struct Exchange {
    pub(super) inbox: Inbox,
    /// The peer's last message, until it has been compared with the graph.
    unread: Option<Box<SyncMessage>>,
    their_heads: Option<Vec<Hash>>,
    /// A version that both sides have.
    pub(super) shared: Vec<Hash>,
    /// How many changes the peer has shown that it has. If that falls, it has lost some.
    confirmed: usize,
    /// `None` until the peer has said what it has.
    backlog: Option<Backlog>,
    /// Set whenever the backlog starts anew, for whoever keeps track of what the peer has.
    pub(super) has_restarted: bool,
    /// The heads and the need that the peer last heard.
    told: Option<(Vec<Hash>, Vec<Hash>)>,
    /// Whether the last message supposed that the peer has, or was getting, all that is here.
    has_supposed: bool,
    /// Whether the peer's last message may be its way of saying that this was wrong.
    is_doubted: bool,
    invites_whole: bool,
    is_read_only: bool,
    search: Search,
}

/// Where an exchange stands after a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// The document needs a job first.
    Busy,
    /// There is more to send at once.
    More,
    /// It is the peer's turn, if anyone's. The inbox may want another step at some time.
    Waiting(Option<Duration>),
    /// All that the peer has is here, and it has been sent all that it can be for now.
    Level { is_all_sent: bool },
    /// There is nothing here that the peer could be sent.
    Unavailable,
}

/// A peer that does not know the version which it is supposed to share tells only its heads.
fn is_bare(message: &SyncMessage) -> bool {
    message.last_sync.is_empty() && message.filter.entries() == 0
}

impl Exchange {
    pub(super) fn hear(&mut self, ledger: &mut Ledger, doc: &DocRef, sync: Sync) {
        let mut message = sync.message;
        if sync.is_request && message.heads.is_empty() {
            // Whatever was refused, the peer no longer has it.
            self.inbox.refusal = None;
        }
        self.inbox.add(ledger, doc, sync.chunks);
        self.search = self.search.after(&message, sync.is_request);
        self.is_doubted = !sync.is_request && is_bare(&message);
        message.is_reset |= sync.is_request
            || self.is_read_only && !message.is_read_only
            || self.unread.as_ref().is_some_and(|unread| unread.is_reset);
        self.is_read_only = message.is_read_only;
        self.unread = Some(Box::new(message));
    }

    /// About how much memory the peer's messages hold, beyond what any exchange takes.
    pub(super) fn held_bytes(&self) -> usize {
        let unread = self.unread.as_ref().map_or(0, |message| message.size());
        // Its heads are kept three times over: as they came, as what is shared and as a need.
        let heads = self
            .their_heads
            .as_ref()
            .map_or(0, Vec::len)
            .max(self.shared.len());
        self.inbox.bytes() + (unread + 3 * heads * size_of::<Hash>()).saturating_sub(USUAL_BYTES)
    }

    /// Whether the peer has said what it has.
    pub(super) fn is_answered(&self) -> bool {
        self.backlog.is_some()
    }

    /// Stores what has arrived, and sends at most one message.
    pub(super) fn step(
        &mut self,
        ledger: &mut Ledger,
        peer: &mut Peer,
        doc: &DocRef,
    ) -> Result<Step, Fault> {
        match self.step_undamaged(ledger, peer, doc) {
            Err(Fault::Store(StoreError::Damaged)) => {
                ledger.mark_damaged(doc);
                self.inbox.refusal = Some(StoreError::Damaged.to_string());
                Ok(self.withhold(peer, doc))
            }
            other => other,
        }
    }

    fn step_undamaged(
        &mut self,
        ledger: &mut Ledger,
        peer: &mut Peer,
        doc: &DocRef,
    ) -> Result<Step, Fault> {
        let retry_at = match self.inbox.admit(ledger, peer, doc)? {
            Admitted::All => None,
            Admitted::Until(due) => Some(due),
            Admitted::Busy => return Ok(Step::Busy),
        };
        if self.is_barred() {
            return Ok(self.withhold(peer, doc));
        }
        let place = ledger.index(doc)?.map(|index| (index.space, index.key));
        let log_end = place.map_or(Ok(0), |(space, _)| ledger.store.end(space).map(|e| e.pos))?;
        let Some(graph) = ledger.graph(doc)? else {
            return Ok(Step::Busy);
        };
        if let Some(said) = self.unread.take() {
            self.compare(graph, *said, log_end);
        }
        let (heads, need) = (graph.heads(), self.need(graph));
        // The peer's heads may have come by another way since it told them.
        if let Some(theirs) = &self.their_heads
            && theirs.iter().all(|head| graph.contains(head))
        {
            self.shared.clone_from(theirs);
        }
        if self.search == Search::Withheld {
            self.search = Search::Unasked;
        }
        if heads.is_empty() && !self.is_offered() {
            return Ok(self.seek(peer, doc));
        }

        let may_send = !self.is_read_only && peer.may_send();
        let (chunks, is_all_sent) = match (&mut self.backlog, place) {
            (Some(backlog), Some(place)) if may_send => backlog.take(ledger, peer, place)?,
            _ => (Vec::new(), false),
        };
        let is_waiting = !need.is_empty() || !self.inbox.is_empty() || !self.is_answered();
        let step = if !is_all_sent && !chunks.is_empty() {
            Step::More
        } else if is_waiting && !self.is_denied() {
            Step::Waiting(retry_at)
        } else {
            Step::Level { is_all_sent }
        };
        let news = Some((heads, need));
        if news != self.told || !chunks.is_empty() || self.has_supposed && self.is_doubted {
            self.told = news;
            let graph = ledger.graph(doc)?.ok_or(StoreError::Damaged)?;
            let message = self.message(graph, is_all_sent);
            peer.send_sync(doc.id(), message, chunks);
        }
        Ok(step)
    }

    /// Works out what the peer lacks, unless that is known and nothing has been lost.
    fn compare(&mut self, graph: &Graph, said: SyncMessage, log_end: Pos) {
        let is_known = |hash: &Hash| graph.contains(hash);
        let knows_heads = said.heads.iter().all(is_known);
        let earlier = said.last_sync.iter().filter(|_| !knows_heads);
        let shared = said.heads.iter().chain(earlier).copied();
        self.shared = shared.filter(is_known).collect();

        let before = self.confirmed;
        if knows_heads {
            self.confirmed = graph.beyond(&self.shared).held();
        }
        if said.is_reset || self.confirmed < before {
            (self.backlog, self.told) = (None, None);
        }
        self.invites_whole |= !knows_heads
            && (said.filter.entries() >= WHOLE_CHANGES_MIN || !said.last_sync.iter().all(is_known));

        // Unknown heads alone say nothing of what the peer has. Its changes come next.
        let is_telling = !is_bare(&said) || self.inbox.refusal.is_some();
        // Only heads that are all known prove that the peer has no earlier generation.
        let can_start = knows_heads || is_telling && self.is_first_generation();
        match &mut self.backlog {
            Some(backlog) => backlog.correct(graph, &self.shared, &said.need),
            None if can_start => {
                self.backlog = Some(Backlog::new(graph, &self.shared, &said, log_end));
                self.has_restarted = true;
            }
            None => {}
        }
        self.their_heads = Some(said.heads);
    }

    fn need(&self, graph: &Graph) -> Vec<Hash> {
        let heads = self.their_heads.iter().flatten();
        let lacked = |hash: &&Hash| self.inbox.refusal.is_none() && !graph.contains(hash);
        let mut need: Vec<_> = heads
            .chain(&self.inbox.missing)
            .filter(lacked)
            .copied()
            .collect();
        need.sort_unstable();
        need
    }

    fn message(&mut self, graph: &Graph, is_all_sent: bool) -> SyncMessage {
        let (heads, need) = self.told.clone().unwrap_or_default();
        // A peer that has been sent everything shares this side's heads, which takes no walk and
        // no filter. An opening message supposes as much, since that is the usual case.
        let is_level = is_all_sent && !self.backlog.as_ref().is_some_and(Backlog::is_guess);
        self.has_supposed = is_level && !self.is_doubted || self.their_heads.is_none();
        let (last_sync, filter) = match self.has_supposed {
            true => (heads.clone(), Default::default()),
            false => (self.shared.clone(), graph.beyond(&self.shared).filter()),
        };
        if self.search == Search::Asking || self.search == Search::Absent {
            self.search = Search::Unasked;
        }
        SyncMessage {
            heads,
            need,
            last_sync,
            filter,
            takes_whole: self.invites_whole && self.is_first_generation(),
            ..SyncMessage::default()
        }
    }
}
