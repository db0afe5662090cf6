//! What must hold: after every turn, before a store is destroyed, and at the end.

use std::collections::{BTreeMap, BTreeSet};

use tidesync_doc::{DocRef, Document, History, Value};
use tidesync_queue::{RemoteKey, Store};
use tidesync_sync::{Fate, Stored, doc_ref};

use crate::world::{World, remote_name};

fn history(store: &Store, doc: &DocRef) -> History {
    let stored = Stored::find(store, doc).unwrap().unwrap_or_default();
    stored.unpack().unwrap()
}

/// A document as its store has it, without any invalid change that is yet to be set aside.
fn load(store: &Store, doc: &DocRef) -> Document {
    Document::for_reading(&history(store, doc)).unwrap()
}

pub(crate) fn ids(document: &Document) -> Vec<i64> {
    match document.view().unwrap().get("/items").unwrap() {
        Some(Value::List(items)) => items.iter().filter_map(Value::as_i64).collect(),
        _ => Vec::new(),
    }
}

impl World {
    pub(crate) fn load(&self, device: usize, doc: &DocRef) -> Document {
        load(self.store(device), doc)
    }

    pub(crate) fn store(&self, device: usize) -> &Store {
        self.devices[device].node.store()
    }

    /// "Delivered" means that the remote's committed store has the edit, now.
    pub(crate) fn check_receipts(&mut self, device: usize) {
        let progressed = std::mem::take(&mut self.devices[device].progressed);
        let mut delivered = BTreeMap::new();
        for edit in std::mem::take(&mut self.devices[device].undelivered) {
            let fate = match [None, Some(edit.ticket.doc)]
                .iter()
                .any(|doc| progressed.contains(doc))
            {
                true => self.devices[device].node.fate(&edit.ticket, None).unwrap(),
                false => Fate::Pending,
            };
            match fate {
                Fate::Refused(reason) if reason.contains("deleted") => {
                    if self.losses == 0 && self.forgeries == 0 {
                        self.check_is_in_a_letter(device, edit.id);
                    }
                }
                Fate::Delivered
                    if self.is_deleted(edit.id) || self.once_held.contains(&edit.id) => {}
                Fate::Delivered if edit.losses == self.losses => {
                    let there = delivered.entry(edit.ticket.doc);
                    let there = there.or_insert_with(|| self.edits_at_receiver(device, &edit.doc));
                    assert!(there.contains(&edit.id), "{edit:?} is not delivered");
                    self.delivered.insert(edit.id);
                }
                Fate::Delivered | Fate::Discarded => {}
                Fate::NoRoute | Fate::Seen => panic!("{edit:?} has no route to a replica"),
                Fate::Pending | Fate::Refused(_) => self.devices[device].undelivered.push(edit),
            }
        }
    }

    /// What a device's first remote has of a document, or with no remote, what any other has.
    fn edits_at_receiver(&self, author: usize, doc: &DocRef) -> Vec<i64> {
        let first = self.store(author).remotes().unwrap().into_iter().next();
        let receives = |device: &usize| match &first {
            Some((_, name)) => *name == remote_name(*device),
            None => *device != author,
        };
        let receivers = (0..self.devices.len()).filter(receives);
        receivers
            .flat_map(|device| ids(&load(self.store(device), doc)))
            .collect()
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
        let lost: Vec<_> = self
            .saved
            .difference(&found)
            .filter(|id| !self.is_deleted(**id))
            .collect();
        assert!(lost.is_empty(), "saved edits are lost: {lost:?}");
    }

    pub(crate) fn check_convergence(&self) {
        self.check_nothing_is_lost();
        for doc in &self.docs {
            self.check_lives(doc);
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
        assert_eq!(
            BTreeSet::from_iter(&ids).len(),
            ids.len(),
            "an edit is there twice: {ids:?}"
        );
        // A redone edit has a new actor, which may break a tie with a concurrent one the other way.
        if self.forgeries == 0 {
            let mut latest = BTreeMap::new();
            for id in ids {
                let earlier = latest.insert(self.authors[&id], id);
                assert!(earlier < Some(id), "edit {id} is out of order");
            }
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
