//! Connections to stock peers: automerge-repo and samod, as clients or as servers.

use tidesync_doc::{DocRef, Space};
use tidesync_queue::Origin;

use super::Node;
use crate::{
    ConnId, Dial, Listen,
    session::{Session, Stock},
    wire::{FrameWriter, Route, StockMessage},
};

impl Node {
    /// Like [`dial`](Self::dial), with a stock server. Each frame for it is one whole message.
    pub fn dial_stock(&mut self, conn: ConnId, dial: &Dial, route: Route) {
        self.start_dialled(conn, dial, |ledger, origin, _| {
            let stock = Stock::dial(ledger, (conn, origin), dial, route)?;
            Ok(Session::Stock(Box::new(stock)))
        });
    }

    /// Like [`accept`](Self::accept), with a stock client of a space that is
    /// [served](Listen::serves). Each frame for it is one whole message.
    pub fn accept_stock(&mut self, conn: ConnId, listen: Listen, space: Space, route: Route) {
        let origin = Origin::connection(self.ledger.random.u64(..));
        let access = listen.access.clone();
        let stock = Box::new(Stock::accept((conn, origin), listen, space, route));
        (self.connections).add(conn, Session::Stock(stock), FrameWriter::default());
        self.admit_pass(conn, access);
    }

    /// Takes a message from a stock peer.
    pub fn receive_stock(&mut self, conn: ConnId, message: StockMessage) {
        self.connections.touch(conn);
        let _ = self.write(|ledger, all| all.receive_stock(ledger, conn, message.body));
    }

    /// Says that the app is looking for a document. A stock server sends only what it is asked
    /// for, so each later connection to one asks for the latest of these.
    pub fn seek(&mut self, doc: &DocRef) {
        self.ledger.sought.put(doc.clone(), ());
    }
}
