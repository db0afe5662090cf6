//! Carries notices between the rooms and the sessions.

use std::time::Duration;

use tidesync_doc::{DocId, DocRef};

use super::Connections;
use crate::{
    ConnId, Event,
    ledger::Ledger,
    node::Word,
    presence::{Hearer, Notice, Rooms, SIBLINGS, SIGNAL_BYTES_MAX, Speaker},
    session::{Fault, Session},
    wire::{Channel, Message, WireError},
};

impl Session {
    /// Takes a peer's notice, unless it is of a document that the peer does not sync.
    pub(super) fn hear(
        &self,
        rooms: &mut Rooms,
        (conn, now): (ConnId, Duration),
        (channel, id): (Channel, DocId),
        notice: Notice,
    ) -> Result<(), Fault> {
        let (speaker, doc) = match self {
            _ if !notice.is_within_limits() => {
                return Err(WireError::TooLarge(SIGNAL_BYTES_MAX, "bytes of presence").into());
            }
            Self::Dialler(dialler) => (Speaker::Remote(conn), dialler.doc_at(channel, id)),
            Self::Listener(listener) => (Speaker::Guest(conn), listener.doc_at(channel, id)),
            Self::Stock(_) => return Ok(()),
        };
        if let Some(doc) = doc {
            rooms.hear(speaker, &doc, notice, now);
        }
        Ok(())
    }
}

impl Connections {
    /// Hands out what the rooms have to tell.
    pub(super) fn spread_presence(&mut self, ledger: &mut Ledger) {
        if self.rooms.timeout().is_some_and(|due| due <= ledger.now) {
            self.rooms.beat(ledger.now);
        }
        for (hearer, doc, notice) in std::mem::take(&mut self.rooms.out).notices {
            match hearer {
                Hearer::App(member) => ledger.ready.push(Event::Presence { member, notice }),
                Hearer::Guest(conn) if self.stock(conn).is_some() => {
                    self.introduce(conn, &doc, &notice)
                }
                Hearer::Guest(conn) => self.tell(conn, &doc, notice),
                Hearer::Remotes { except } => {
                    if let Some(shared) = ledger.store.shared().filter(|_| except != Some(SIBLINGS))
                    {
                        shared.broadcast(
                            Word::Presence(doc.space().clone(), doc.id(), notice.clone()).encode(),
                        );
                    }
                    self.tell_followers(except, &doc, &notice);
                    for conn in self
                        .diallers
                        .clone()
                        .into_iter()
                        .filter(|c| Some(*c) != except)
                    {
                        self.tell(conn, &doc, notice.clone());
                    }
                }
            }
        }
    }

    /// A peer that is behind with its reading misses the notice.
    fn tell(&mut self, conn: ConnId, doc: &DocRef, notice: Notice) {
        let Some(connection) = self
            .all
            .get_mut(&conn)
            .filter(|c| c.has_room_for_presence())
        else {
            return;
        };
        let channel = match &connection.session {
            Session::Dialler(dialler) => dialler.channel_of(doc),
            Session::Listener(listener) => listener.channel_of(doc),
            Session::Stock(_) => None,
        };
        if let Some(channel) = channel {
            let id = doc.id();
            connection.out.push(&Message::Presence {
                channel,
                id,
                notice,
            });
            self.dirty.insert(conn);
        }
    }
}
