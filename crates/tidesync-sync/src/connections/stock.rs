//! The sessions with stock peers, and which of them follow which document.

use tidesync_doc::{DocId, DocRef};
use tidesync_queue::Result;

use super::Connections;
use crate::{
    ConnId,
    ledger::Ledger,
    session::{Fault, Session, Stock},
    wire::stock::{Body, Ephemeral},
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
                if let Some(doc) = stock.accepts(*id, ephemeral) {
                    self.pass_on(conn, &doc, ephemeral);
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

    /// A follower that is behind with its reading misses the message.
    fn pass_on(&mut self, from: ConnId, doc: &DocRef, message: &Ephemeral) {
        for conn in self.followers_of(doc.id()) {
            let follower = self
                .all
                .get_mut(&conn)
                .filter(|c| conn != from && c.has_room());
            if let Some(stock) = follower.and_then(|c| c.session.stock_mut()) {
                stock.pass_on(doc, message);
                self.dirty.insert(conn);
            }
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
