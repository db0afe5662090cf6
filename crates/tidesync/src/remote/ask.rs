//! Asking the remotes for a document that is not here.

use tidesync_doc::{DocRef, Space};
use tidesync_queue::{Store, StoreError};
use tidesync_sync::Stored;

use super::RemoteState;
use crate::{Connection, Error, Result, engine::Handle};

/// Waits until the document is in the store, or every remote that syncs its space has said no.
pub(crate) async fn ask_for(engine: &Handle, doc: &DocRef) -> Result<()> {
    let (doc, mut asked) = (doc.clone(), Vec::new());
    let answered = engine.wait(move |engine| {
        let store = engine.node.store();
        if Stored::exists(store, &doc)? {
            let is_arriving = !asked.is_empty() && engine.node.is_asking(&doc);
            return Ok((!is_arriving).then_some(()));
        }
        engine.node.seek(&doc);
        let store = engine.node.store();
        let mut waits = false;
        let mut unasked = None;
        for name in remotes_for(store, doc.space())? {
            let state = engine
                .remotes
                .get(&name)
                .filter(|s| s.spaces.contains(doc.space()));
            let standing = state.and_then(|state| state.standing.as_ref());
            match (state, state.and_then(|state| state.conn).zip(standing)) {
                (_, Some((_, standing))) if standing.denied.contains(doc.space()) => {
                    unasked = state.and_then(RemoteState::last_error);
                }
                (_, Some((conn, _))) if !asked.contains(&conn) => {
                    asked.push(conn);
                    engine.node.ask(&doc);
                }
                (_, Some(_)) => {}
                (Some(state), _) if state.connection == Connection::Connecting => waits = true,
                _ => {
                    let cause = state.and_then(RemoteState::last_error);
                    unasked =
                        Some(cause.unwrap_or(format!("the remote {name:?} is not connected")));
                }
            }
        }
        if waits || engine.node.is_asking(&doc) {
            return Ok(None);
        }
        Err(match (Error::absent(engine.node.store(), &doc), unasked) {
            (Error::NotFound(doc), Some(reason)) => Error::CouldNotAsk { doc, reason },
            (error, _) => error,
        })
    });
    answered.await
}

fn remotes_for(store: &Store, space: &Space) -> Result<Vec<String>, StoreError> {
    let keys = store
        .space(space.as_str())?
        .map(|space| store.remotes_of(space));
    let keys = keys.transpose()?.unwrap_or_default();
    let remotes = store.remotes()?.into_iter();
    Ok(remotes
        .filter_map(|(key, name)| keys.contains(&key).then_some(name))
        .collect())
}
