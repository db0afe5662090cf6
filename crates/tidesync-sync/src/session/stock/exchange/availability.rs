//! Whether an exchange has a document to be about: who lacks it, and who may not have it.

use tidesync_doc::{DocRef, SyncMessage};
use tidesync_queue::Life;

use super::{Exchange, Step};
use crate::session::stock::{
    Peer,
    inbox::{EARLIER_GENERATION, Inbox},
};

/// Whether the other side has the document.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Search {
    #[default]
    Unasked,
    /// The peer lacks it, and waits to hear whether this side does.
    Asking,
    /// This side lacks it, and waits to hear whether the peer does.
    Asked,
    /// Neither has it, and both know. Whichever gets it tells the other.
    Absent,
    /// The peer answered an offer of it with `doc-unavailable`.
    Denied,
    /// The peer has been told that it is unavailable, whatever either side has.
    Withheld,
}

impl Search {
    pub(super) fn after(self, message: &SyncMessage, is_request: bool) -> Self {
        match (message.heads.is_empty(), is_request, self) {
            (true, true, Self::Asked) => Self::Absent,
            (true, true, _) | (true, false, Self::Unasked) => Self::Asking,
            (_, _, Self::Withheld) => Self::Withheld,
            (true, false, Self::Denied) | (false, ..) => Self::Unasked,
            // automerge-repo's server follows `doc-unavailable` with such a message.
            (true, false, _) => self,
        }
    }
}

impl Exchange {
    pub(in crate::session::stock) fn hear_unavailable(&mut self) {
        self.search = match self.search {
            Search::Asked | Search::Absent => Search::Absent,
            Search::Withheld => Search::Withheld,
            _ => Search::Denied,
        };
    }

    /// Why the peer is not going to take this side's changes, if it has said so.
    pub(in crate::session::stock) fn rejection(&self) -> Option<&'static str> {
        match (self.search, self.is_read_only) {
            (Search::Denied, _) => Some("the server denies access to the document"),
            (_, true) => Some("the server lets this replica only read the document"),
            _ => None,
        }
    }

    pub(in crate::session::stock) fn is_denied(&self) -> bool {
        self.search == Search::Denied
    }

    /// Neither side is known to have the document.
    pub(super) fn seek(&mut self, peer: &mut Peer, doc: &DocRef) -> Step {
        match self.search {
            Search::Unasked => {
                let request = SyncMessage {
                    takes_whole: self.is_first_generation(),
                    ..SyncMessage::default()
                };
                peer.send_sync(doc.id(), request, Vec::new());
                self.search = Search::Asked;
            }
            Search::Asking => {
                peer.send(peer.route.unavailable(doc.id().bare()));
                self.search = Search::Absent;
            }
            _ => {}
        }
        match self.search {
            Search::Asked => Step::Waiting(None),
            _ => Step::Unavailable,
        }
    }

    /// Treats the document as one that is not here, and takes nothing of it.
    pub(in crate::session::stock) fn withhold(&mut self, peer: &mut Peer, doc: &DocRef) -> Step {
        if self.search != Search::Withheld {
            peer.send(peer.route.unavailable(doc.id().bare()));
        }
        if self.inbox.life.is_deleted() && self.is_offered() {
            self.inbox.refusal = Some(EARLIER_GENERATION.into());
        }
        self.inbox.clear();
        *self = Self {
            inbox: std::mem::take(&mut self.inbox),
            search: Search::Withheld,
            ..Self::default()
        };
        Step::Unavailable
    }

    /// Starts again if the document has been deleted or created again.
    pub(in crate::session::stock) fn follow_life(&mut self, life: Life) {
        if life == self.inbox.life {
            return;
        }
        let was_sent = self.is_answered() && self.told.as_ref().is_some_and(|t| !t.0.is_empty());
        let has_earlier = was_sent || self.is_offered() || self.inbox.refusal.is_some();
        *self = Self {
            inbox: Inbox::new(life),
            search: self.search,
            ..Self::default()
        };
        if has_earlier && life.generation() > 0 {
            self.inbox.refusal = Some(EARLIER_GENERATION.into());
        }
    }

    pub(super) fn is_first_generation(&self) -> bool {
        self.inbox.life.generation() == 0
    }

    /// Whether the peer has said that it has anything of the document.
    pub(super) fn is_offered(&self) -> bool {
        let heads = self.unread.as_ref().map(|unread| &unread.heads);
        (heads.or(self.their_heads.as_ref())).is_some_and(|heads| !heads.is_empty())
    }

    /// Whether the peer might mix the document with an earlier generation.
    pub(super) fn is_barred(&self) -> bool {
        !self.is_first_generation() && self.inbox.refusal.is_some() && !self.is_answered()
    }
}
