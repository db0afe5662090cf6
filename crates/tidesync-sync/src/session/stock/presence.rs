//! A stock session's ephemeral messages: those of other stock peers, and notices of presence.

use tidesync_doc::{DocId, DocRef};

use super::{PUMP_BYTES, Stock};
use crate::{
    presence::{Notice, Signal, Speaker},
    wire::Ephemeral,
};

const SHOWN_MAX: usize = 1 << 14;

impl Stock {
    /// The document of an ephemeral message and who speaks there, unless it is to be dropped.
    /// automerge-repo's clients send back those of others: only a server speaks for anyone else.
    pub(crate) fn accepts(&self, id: DocId, message: &Ephemeral) -> Option<(DocRef, Speaker)> {
        let (doc, conn) = (self.doc(id), self.peer.source.conn);
        let speaker = match self.dialled {
            Some(_) => Speaker::Remote(conn),
            None if message.sender == self.peer.route.theirs => Speaker::Guest(conn),
            None => return None,
        };
        self.peer.may_read(&doc).then_some((doc, speaker))
    }

    /// Passes on an ephemeral message, unless much is waiting to be sent.
    pub(crate) fn pass_on(&mut self, doc: &DocRef, message: &Ephemeral) {
        let peer = &mut self.peer;
        if *doc.space() == self.space && peer.may_read(doc) && peer.out_bytes < PUMP_BYTES {
            peer.send(peer.route.ephemeral(doc.id(), message));
        }
    }

    /// Whether the peer has been shown a member's state.
    pub(crate) fn has_shown(&self, doc: &DocRef, member: &str) -> bool {
        self.shown.contains(&(doc.clone(), member.to_owned()))
    }

    /// The message that tells the peer a notice. It hears that a member has gone only if it was
    /// shown that member, so an app without presence gets nothing that it does not expect.
    pub(crate) fn translate(&mut self, doc: &DocRef, notice: &Notice) -> Option<Ephemeral> {
        // The members of a room that closes go without a word.
        if self.shown.len() > SHOWN_MAX {
            self.shown.clear();
        }
        let member = (doc.clone(), notice.member.clone());
        match notice.signal {
            Signal::Message(_) => {}
            Signal::State(Some(_)) => drop(self.shown.insert(member)),
            Signal::State(None) | Signal::Left => drop(self.shown.take(&member)?),
        }
        // automerge-repo's server drops what a client sends under any id but its own.
        let sender = match self.dialled {
            Some(_) => &self.peer.route.ours,
            None => &notice.member,
        };
        Ephemeral::of_notice(sender, notice)
    }
}
