//! What must hold: after every turn, before a store is destroyed, and at the end.

use std::collections::{BTreeMap, BTreeSet};

use tidesync_doc::{DocRef, Document, History, Removal, Value};
use tidesync_queue::{RemoteKey, Store};
use tidesync_sync::{Fate, Stored, doc_ref};

use crate::{device::Edit, world::World};

fn history(store: &Store, doc: &DocRef) -> History {
    let stored = Stored::find(store, doc).unwrap().unwrap_or_default();
    stored.unpack().unwrap()
}

/// A document as its store has it, without any invalid change that is yet to be set aside.
fn load(store: &Store, doc: &DocRef) -> Document {
    let (history, mut document) = (history(store, doc), Document::default());
    if document.load(&history, [0; 16]).is_err() {
        let removal = Removal::Invalid {
            suspects: Vec::new(),
        };
        let tail = history.rebuild(&removal, 1 << 20).unwrap().unwrap().kept;
        document
            .load(
                &History {
                    snapshot: None,
                    tail,
                },
                [0; 16],
            )
            .unwrap();
    }
    document
}

fn ids(document: &Document) -> Vec<i64> {
    match document.view().unwrap().get("/items").unwrap() {
        Some(Value::List(items)) => items.iter().filter_map(Value::as_i64).collect(),
        _ => Vec::new(),
    }
}

impl World {
    fn store(&self, device: usize) -> &Store {
        self.devices[device].node.store()
    }

    /// "Delivered" means that the remote's committed store has the edit, now.
    pub(crate) fn check_receipts(&mut self, device: usize) {
        let remotes = self.remotes_of(device);
        for edit in std::mem::take(&mut self.devices[device].undelivered) {
            match self.devices[device].node.fate(&edit.ticket, None).unwrap() {
                Fate::Delivered if edit.losses == self.losses => {
                    assert!(
                        self.is_elsewhere(&edit, device, &remotes),
                        "{edit:?} is not delivered"
                    );
                }
                Fate::Delivered | Fate::Discarded => {}
                Fate::NoRoute => panic!("{edit:?} has no route"),
                Fate::Pending | Fate::Refused(_) => self.devices[device].undelivered.push(edit),
            }
        }
    }

    fn is_elsewhere(&self, edit: &Edit, author: usize, remotes: &[usize]) -> bool {
        let has_it = |device| ids(&load(self.store(device), &edit.doc)).contains(&edit.id);
        let first = self.store(author).remotes().unwrap().into_iter().next();
        match remotes.iter().find(|r| {
            first
                .as_ref()
                .is_some_and(|f| f.1 == crate::world::remote_name(**r))
        }) {
            Some(remote) => has_it(*remote),
            None => (0..self.devices.len()).any(|device| device != author && has_it(device)),
        }
    }

    /// The edits in any document of any store, the copies that discarding keeps among them.
    pub(crate) fn edits_anywhere(&self) -> BTreeSet<i64> {
        let mut found = BTreeSet::new();
        for store in self.devices.iter().map(|device| device.node.store()) {
            for row in store.documents(None).unwrap() {
                found.extend(ids(&load(store, &doc_ref(&row).unwrap())));
            }
        }
        found
    }

    pub(crate) fn check_nothing_is_lost(&self) {
        let found = self.edits_anywhere();
        let lost: Vec<_> = self.saved.difference(&found).collect();
        assert!(lost.is_empty(), "saved edits are lost: {lost:?}");
    }

    pub(crate) fn check_convergence(&self) {
        self.check_nothing_is_lost();
        for doc in &self.docs {
            let first = load(self.store(0), doc);
            let heads = first.view().unwrap().heads();
            self.check_each_edit_is_there_once_and_in_order(&first);
            for (index, device) in self.devices.iter().enumerate() {
                let stored = load(device.node.store(), doc);
                assert_eq!(
                    stored.view().unwrap().heads(),
                    heads,
                    "{doc} differs on {index}"
                );
                for (_, loaded) in device.loaded.values().filter(|(loaded, _)| loaded == doc) {
                    assert_eq!(
                        loaded.view().unwrap().heads(),
                        heads,
                        "{doc} lags on {index}"
                    );
                }
            }
        }
        (0..self.devices.len()).for_each(|device| self.check_outbox_is_empty(device));
    }

    fn check_each_edit_is_there_once_and_in_order(&self, document: &Document) {
        let ids = ids(document);
        let count = document.view().unwrap().get("/count").unwrap();
        assert_eq!(
            count.and_then(|count| count.as_i64()).unwrap_or(0),
            ids.len() as i64
        );
        let mut latest = BTreeMap::new();
        for id in ids {
            let earlier = latest.insert(self.authors[&id], id);
            assert!(
                earlier < Some(id),
                "edit {id} is there twice or out of order"
            );
        }
    }

    fn check_outbox_is_empty(&self, device: usize) {
        let store = self.store(device);
        assert_eq!(store.letters().unwrap(), []);
        for (space, name) in store.spaces().unwrap() {
            let remotes = store.remotes_of(space).unwrap();
            if remotes.is_empty() {
                let pending = store.backlog(RemoteKey::PEERS, space).unwrap().edits;
                assert_eq!(
                    pending, 0,
                    "device {device} has no word from its peers in {name}"
                );
            }
            for remote in remotes {
                let owed = store.backlog(remote, space).unwrap().entries;
                assert_eq!(owed, 0, "device {device} still owes {remote:?} in {name}");
                assert_eq!(store.wants(remote, space).unwrap(), []);
            }
        }
        let waiting = &self.devices[device].undelivered;
        assert!(waiting.is_empty(), "receipts never resolved: {waiting:?}");
    }
}
