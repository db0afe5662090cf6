//! The sessions with stock peers, and which of them follow which document.

use std::time::Duration;

use tidesync_doc::{DocId, DocRef};
use tidesync_queue::Result;

use super::Connections;
use crate::{
    ConnId,
    ledger::Ledger,
    presence::{Notice, Signal, Speaker},
    session::{Fault, Session, Stock},
    wire::{Ephemeral, stock::Body},
};

/// What all stock sessions may hold of changes that cannot be stored yet. Past it, any that
/// holds more than a little is cut off, and its peer sends them again.
const HELD_BYTES_MAX: usize = 512 << 20;
const HELD_BYTES_FREE: usize = 1 << 20;

impl Session {
    pub(super) fn stock(&self) -> Option<&Stock> {
        match self {
            Self::Stock(stock) => Some(stock),
            _ => None,
        }
    }

    fn stock_mut(&mut self) -> Option<&mut Stock> {
        match self {
            Self::Stock(stock) => Some(stock),
            _ => None,
        }
    }
}

impl Connections {
    pub(crate) fn stock(&self, conn: ConnId) -> Option<&Stock> {
        self.all.get(&conn)?.session.stock()
    }

    fn stock_mut(&mut self, conn: ConnId) -> Option<&mut Stock> {
        self.all.get_mut(&conn)?.session.stock_mut()
    }

    pub(crate) fn stock_servers(&self) -> impl Iterator<Item = &Stock> {
        self.diallers.iter().filter_map(|conn| self.stock(*conn))
    }

    pub(crate) fn each_stock_server(&mut self, mut visit: impl FnMut(&mut Stock)) {
        for conn in &self.diallers {
            if let Some(stock) = self.all.get_mut(conn).and_then(|c| c.session.stock_mut()) {
                visit(stock);
                self.dirty.insert(*conn);
            }
        }
    }

    pub(crate) fn receive_stock(
        &mut self,
        ledger: &mut Ledger,
        conn: ConnId,
        message: Body,
    ) -> Result<()> {
        let Some(stock) = self.all.get_mut(&conn).and_then(|c| c.session.stock_mut()) else {
            return Ok(());
        };
        let named = match &message {
            Body::Sync(id, _) => Some(*id),
            Body::Ephemeral(id, ephemeral) => {
                if let Some((doc, speaker)) = stock.accepts(*id, ephemeral) {
                    self.hear_ephemeral((conn, speaker), &doc, ephemeral, ledger.now);
                }
                return Ok(());
            }
            _ => None,
        };
        if let Err(fault) = stock.handle(ledger, message) {
            return self.fail(ledger, conn, fault);
        }
        self.followers.extend(named.map(|id| (id, conn)));
        if stock.held_bytes() > HELD_BYTES_FREE && self.held_bytes() > HELD_BYTES_MAX {
            let fault = Fault::Away("too much is arriving at once: try again".into());
            return self.fail(ledger, conn, fault);
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        let stocks = self.all.values().filter_map(|c| c.session.stock());
        stocks.map(Stock::held_bytes).sum()
    }

    fn followers_of(&self, id: DocId) -> Vec<ConnId> {
        let all = self
            .followers
            .range((id, ConnId(0))..=(id, ConnId(u64::MAX)));
        all.map(|(_, conn)| *conn).collect()
    }

    /// Other stock peers get the very bytes, and presence gets what it can make of them.
    fn hear_ephemeral(
        &mut self,
        (from, speaker): (ConnId, Speaker),
        doc: &DocRef,
        message: &Ephemeral,
        now: Duration,
    ) {
        for conn in self.followers_of(doc.id()) {
            if conn != from {
                self.pass_on(conn, doc, message);
            }
        }
        let state = self.rooms.member(doc, message.member());
        if let Some(notice) = message.notice(state.and_then(|(_, state)| state)) {
            self.rooms.hear(speaker, doc, notice, now);
        }
    }

    /// A peer that is behind with its reading misses the message.
    fn pass_on(&mut self, conn: ConnId, doc: &DocRef, message: &Ephemeral) {
        let connection = self.all.get_mut(&conn);
        let connection = connection.filter(|connection| connection.has_room_for_presence());
        if let Some(stock) = connection.and_then(|c| c.session.stock_mut()) {
            stock.pass_on(doc, message);
            self.dirty.insert(conn);
        }
    }

    /// Tells a notice to the stock peers that follow its document, whether or not they have spoken
    /// there. What came from one of them has been passed on already.
    pub(super) fn tell_followers(&mut self, from: Option<ConnId>, doc: &DocRef, notice: &Notice) {
        let is_passed_on = from.is_some_and(|from| self.stock(from).is_some());
        if !is_passed_on || notice.signal == Signal::Left {
            (self.followers_of(doc.id()).into_iter())
                .for_each(|conn| self.tell_stock(conn, doc, notice));
        }
    }

    /// Shows a stock peer that has just spoken a member who was there before. Those that are stock
    /// peers show themselves.
    pub(super) fn introduce(&mut self, conn: ConnId, doc: &DocRef, notice: &Notice) {
        let via = self
            .rooms
            .member(doc, &notice.member)
            .and_then(|(via, _)| via);
        if matches!(notice.signal, Signal::State(Some(_)))
            && via.is_none_or(|via| self.stock(via).is_none())
            && (self.stock(conn)).is_some_and(|stock| !stock.has_shown(doc, &notice.member))
        {
            self.tell_stock(conn, doc, notice);
        }
    }

    fn tell_stock(&mut self, conn: ConnId, doc: &DocRef, notice: &Notice) {
        if let Some(message) = self.stock_mut(conn).and_then(|s| s.translate(doc, notice)) {
            self.pass_on(conn, doc, &message);
        }
    }

    /// Tells the stock sessions that follow a document that it has changed.
    pub(super) fn notify_followers(&mut self, ledger: &Ledger, doc: &DocRef) {
        for conn in self.followers_of(doc.id()) {
            if (self.stock_mut(conn)).is_some_and(|stock| stock.notice(doc, ledger.now)) {
                self.dirty.insert(conn);
            }
        }
    }
}
