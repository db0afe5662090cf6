//! A node on a database that other relays write too.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use tidesync_doc::{DocId, DocRef, Space};
use tidesync_queue::Pos;

use super::Node;
use crate::{
    ConnId,
    presence::{Notice, Speaker},
    wire::Frame,
};

/// How long a lost notification delays delivery.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// What relays tell each other. Nothing rests on its arrival.
#[derive(Serialize, Deserialize)]
pub(crate) enum Word {
    /// These logs now end here.
    Grown(Vec<(Space, Pos)>),
    Presence(Space, DocId, Notice),
}

impl Word {
    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }
}

impl Node {
    /// Takes what another relay has broadcast.
    pub fn hear_sibling(&mut self, word: &[u8]) {
        match postcard::from_bytes(word) {
            Ok(Word::Grown(ends)) => {
                let siblings = &mut self.ledger.siblings;
                ends.into_iter()
                    .for_each(|(space, end)| siblings.hear_of(space, end));
            }
            Ok(Word::Presence(space, id, notice)) => {
                let doc = DocRef::new(space, id);
                self.connections
                    .rooms
                    .hear(Speaker::SIBLINGS, &doc, notice, self.ledger.now);
            }
            Err(error) => tracing::debug!(%error, "could not read another relay's word"),
        }
    }

    /// Claims what some frames are going to need, and catches up with siblings. Doing this once for
    /// a turn saves a round trip to the database for each of them.
    pub fn foresee<'a>(&mut self, frames: impl Iterator<Item = (ConnId, &'a Frame)>) {
        let (mut spaces, mut docs) = (BTreeSet::new(), Vec::new());
        frames.for_each(|(conn, frame)| {
            self.connections
                .foresee(conn, frame, &mut spaces, &mut docs)
        });
        spaces.extend(docs.iter().map(|doc| doc.space().clone()));
        spaces.append(&mut self.ledger.siblings.behind);
        if !spaces.is_empty() {
            let _ = self.write(|ledger, _| {
                ledger
                    .claim_all(&spaces)
                    .and_then(|()| ledger.preload(&docs))
            });
        }
    }

    pub(super) fn poll_siblings(&mut self) {
        let ledger = &mut self.ledger;
        if ledger.is_shared() && ledger.siblings.poll_at <= ledger.now {
            ledger.siblings.poll_at = ledger.now + POLL_INTERVAL;
            let _ = self
                .attempt(|ledger, connections| ledger.poll(connections.spaces_in_use().collect()));
        }
    }

    pub(super) fn siblings_timeout(&self) -> Option<Duration> {
        let (ledger, siblings) = (&self.ledger, &self.ledger.siblings);
        // A claim between turns may have found something for the sessions to send.
        let has_news = !siblings.behind.is_empty() || !ledger.turn.grown.is_empty();
        ledger.is_shared().then_some(if has_news {
            ledger.now
        } else {
            siblings.poll_at
        })
    }

    /// Tells siblings of a commit.
    pub(super) fn announce(&mut self) {
        let siblings = &mut self.ledger.siblings;
        if let Some(shared) = self
            .ledger
            .store
            .shared()
            .filter(|_| !siblings.grown.is_empty())
        {
            let grown = std::mem::take(&mut siblings.grown).into_keys();
            let end = |space| siblings.levels.get(&space).map(|end| (space, *end));
            shared.broadcast(Word::Grown(grown.filter_map(end).collect()).encode());
        }
    }

    /// Lets go of the spaces that were read since the commit, before the driver sleeps. If that
    /// fails, so does the next turn.
    pub fn rest(&mut self) {
        let _ = self.attempt(|ledger, _| ledger.let_go());
    }
}
