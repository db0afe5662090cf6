//! Who is signed in: peers here, and this replica at its remotes.

use tidesync_queue::Result;

use super::Node;
use crate::{Access, ConnId};

impl Node {
    /// Closes a subject's connections, so that its rights are asked for again.
    pub fn expel(&mut self, subject: &str) {
        let _ = self.write(|ledger, connections| connections.expel(ledger, subject));
    }

    /// Records who this replica is to a remote. If work is pending that was made as someone else,
    /// it gives that one's name and does nothing, unless the new one `adopts` the work.
    pub fn sign_in(
        &mut self,
        remote: &str,
        identity: &str,
        adopts: bool,
    ) -> Result<Option<String>> {
        self.write(|ledger, _| {
            let (key, store) = (ledger.add_remote(remote, &[])?, &mut ledger.store);
            match store.identity(key)? {
                Some(earlier) if earlier == identity => return Ok(None),
                Some(earlier) if !adopts => {
                    let mut pending = store.count_operations(remote, None)?;
                    for space in store.spaces_of(key)? {
                        pending += store.backlog(key, space)?.edits;
                    }
                    if pending > 0 {
                        return Ok(Some(earlier));
                    }
                }
                _ => {}
            }
            store.set_identity(key, identity).map(|()| None)
        })
    }

    pub(super) fn admit_pass(&mut self, conn: ConnId, access: Access) {
        if let Some(rights) = access.0 {
            self.connections.passes.add(conn, rights);
            self.enforce_rights();
        }
    }

    pub(super) fn enforce_rights(&mut self) {
        let _ = self.attempt(|ledger, connections| connections.enforce_rights(ledger));
    }
}
