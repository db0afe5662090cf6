//! Ends the connections whose rights have expired or changed. Their peers connect again, and get
//! whatever rights they have then.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tidesync_queue::Result;

use super::Connections;
use crate::{
    ConnId, RIGHTS_CHANGED, Rights,
    ledger::Ledger,
    timers::{Timers, earliest},
};

/// How soon an idle connection is closed once its token is revoked. Nothing passes meanwhile.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The rights of the connections that have signed in.
#[derive(Debug, Default)]
pub(crate) struct Passes {
    rights: BTreeMap<ConnId, Arc<Rights>>,
    expiries: Timers<ConnId>,
    /// How many of them have one of the store's own tokens.
    tokens: usize,
    /// Those whose tokens were looked up before they came here.
    unchecked: Vec<ConnId>,
    version: i64,
    checked_at: Duration,
}

impl Passes {
    pub(crate) fn add(&mut self, conn: ConnId, rights: Arc<Rights>) {
        if let Some(expires) = rights.expires {
            self.expiries.set(conn, expires);
        }
        self.tokens += usize::from(rights.token.is_some());
        self.unchecked.extend(rights.token.map(|_| conn));
        self.rights.insert(conn, rights);
    }

    pub(super) fn remove(&mut self, conn: ConnId) {
        self.expiries.cancel(conn);
        self.tokens -= usize::from(self.rights.remove(&conn).is_some_and(|r| r.token.is_some()));
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        let poll = (self.tokens > 0).then(|| self.checked_at + POLL_INTERVAL);
        earliest([self.expiries.next(), poll])
    }
}

impl Connections {
    /// It is done before a turn takes anything, and again before it sends anything.
    pub(crate) fn enforce_rights(&mut self, ledger: &mut Ledger) -> Result<()> {
        while let Some(conn) = self.passes.expiries.pop_due(ledger.now) {
            self.close(ledger, conn, "the token has expired".into())?;
        }
        let passes = &mut self.passes;
        let mut suspect = std::mem::take(&mut passes.unchecked);
        if passes.tokens > 0 {
            passes.checked_at = ledger.now;
            let version = ledger.store.outside_version()?;
            if std::mem::replace(&mut passes.version, version) != version {
                suspect = passes.rights.keys().copied().collect();
            }
        }
        let held = |conn| Some((conn, passes.rights.get(&conn)?.token?));
        let (conns, hashes): (Vec<_>, Vec<_>) = suspect.into_iter().filter_map(held).unzip();
        if conns.is_empty() {
            return Ok(());
        }
        for ((conn, json), hash) in conns
            .into_iter()
            .zip(ledger.store.grants(&hashes)?)
            .zip(hashes)
        {
            let granted = json.and_then(|json| Rights::of_stored(hash, &json).ok());
            if granted.as_ref() != self.passes.rights.get(&conn).map(|held| &**held) {
                self.close(ledger, conn, RIGHTS_CHANGED.into())?;
            }
        }
        Ok(())
    }

    pub(crate) fn expel(&mut self, ledger: &mut Ledger, subject: &str) -> Result<()> {
        let its = self
            .passes
            .rights
            .iter()
            .filter(|(_, rights)| rights.subject() == subject);
        let conns: Vec<_> = its.map(|(conn, _)| *conn).collect();
        conns
            .into_iter()
            .try_for_each(|conn| self.close(ledger, conn, RIGHTS_CHANGED.into()))
    }
}
