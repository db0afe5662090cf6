//! Who is signed in: peers here, and this replica at its remotes.

use tidesync_queue::{Owner, Result, Store};

use super::Node;
use crate::{Access, ConnId, ledger::Ledger};

impl Node {
    /// Closes a subject's connections, so that its rights are asked for again.
    pub fn expel(&mut self, subject: &str) {
        let _ = self.write(|ledger, connections| connections.expel(ledger, subject));
    }

    /// Records who this replica is to a remote, by the app's name for them and by the remote's. If
    /// work is pending that may be someone else's, it says so instead, unless they `adopt` that.
    pub fn sign_in(
        &mut self,
        remote: &str,
        (name, subject): (Option<String>, Option<String>),
        adopt: bool,
    ) -> Result<Result<(), String>> {
        self.write(|Ledger { store, queue, .. }, _| {
            let old = store.owner(remote)?;
            let other = [(&old.name, &name), (&old.subject, &subject)]
                .into_iter()
                .find_map(|(old, new)| old.as_ref().filter(|_| new.is_some() && new != old));
            if !adopt && (other.is_some() || old.contested.is_some()) {
                let pending = pending(store, remote)?;
                if old.contested.is_some_and(|then| pending > then) {
                    return Ok(Err("what is queued was made by several users".into()));
                } else if let Some(other) = other.filter(|_| pending > 0) {
                    // A merge would hide that the other user has added to it.
                    queue.seal_all();
                    let contested = old.contested.or(Some(pending));
                    store.put_owner(
                        remote,
                        &Owner {
                            contested,
                            ..old.clone()
                        },
                    )?;
                    return Ok(Err(format!("what is queued was made by {other:?}")));
                }
            }
            let kept = other.map_or(old.clone(), |_| Owner::default());
            let new = Owner {
                name: name.or(kept.name),
                subject: subject.or(kept.subject),
                contested: None,
            };
            if new != old {
                store.put_owner(remote, &new)?;
            }
            Ok(Ok(()))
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

/// This replica's own edits and operations that a remote is owed.
fn pending(store: &Store, remote: &str) -> Result<u64> {
    let mut pending = store.count_operations(remote, None)?;
    if let Some(key) = store.remote(remote)? {
        for space in store.spaces_of(key)? {
            pending += store.backlog(key, space)?.edits;
        }
    }
    Ok(pending)
}
