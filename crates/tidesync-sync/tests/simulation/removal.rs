//! Deleting, creating again, forgetting, and following only some documents.
//!
//! The first document is left alone, since handlers edit it.

use std::collections::BTreeMap;

use tidesync_doc::{DocId, DocRef, Document, Space};
use tidesync_queue::Life;
use tidesync_sync::Stored;

use crate::{checks::ids, story, world::World};

impl World {
    pub(crate) fn life(&self, device: usize, doc: &DocRef) -> Life {
        let store = self.store(device);
        let space = store.space(doc.space().as_str()).unwrap();
        let key = space.and_then(|space| store.find_document(space, &doc.id().0).unwrap());
        key.map(|key| store.document(key).unwrap().life)
            .unwrap_or_default()
    }

    /// No one pulls from a leaf, so what it leaves out does not keep others from converging.
    fn is_leaf(&self, device: usize) -> bool {
        self.routes.iter().all(|(_, to)| *to != device)
    }

    pub(crate) fn remove(&mut self, device: usize) {
        let Some(doc) = self.random.choice(&self.docs[1..]).cloned() else {
            return;
        };
        if self.is_leaf(device) && self.random.bool() {
            story::tell(format_args!("{device}: forgets {doc}"));
            self.once_held.extend(ids(&self.load(device, &doc)));
            let _ = self.devices[device].node.forget(&doc);
            // The remote that it counts on may have lost its store, unknown to this device.
            if self.losses > 0 {
                let surviving = self.edits_anywhere();
                self.saved.retain(|id| surviving.contains(id));
            }
        } else {
            story::tell(format_args!("{device}: deletes {doc}"));
            let life = self.life(device, &doc).next();
            let latest = self.deletions.entry(doc.id()).or_default();
            *latest = life.max(*latest);
            let _ = self.devices[device].node.delete(&doc);
        }
    }

    pub(crate) fn choose(&mut self, device: usize) -> BTreeMap<Space, Vec<DocId>> {
        let is_choosy = self.whims.lock().unwrap().is_some() && self.random.u8(..3) == 0;
        let mut chosen = BTreeMap::<_, Vec<_>>::new();
        for doc in self
            .docs
            .iter()
            .filter(|_| is_choosy && self.routes.iter().all(|(_, to)| *to != device))
        {
            let ids = chosen.entry(doc.space().clone()).or_default();
            ids.extend(self.random.bool().then(|| doc.id()));
        }
        chosen
    }

    /// Whether anyone has deleted the generation in which an edit was made.
    pub(crate) fn is_deleted(&self, edit: i64) -> bool {
        let (doc, life) = self.lives[&edit];
        self.deletions
            .get(&doc)
            .is_some_and(|latest| *latest > life)
    }

    /// An edit that met a deletion can still be read in its dead letter.
    pub(crate) fn check_is_in_a_letter(&self, device: usize, edit: i64) {
        let store = self.store(device);
        let letters = store.letters().unwrap().into_iter();
        let mut kept = letters.filter_map(|letter| store.letter_data(letter.key).unwrap());
        let holds = |data: Vec<u8>| {
            let history = Stored::decode(&data).unwrap().unpack().unwrap();
            Document::for_reading(&history).is_ok_and(|kept| ids(&kept).contains(&edit))
        };
        assert!(
            kept.any(holds),
            "edit {edit} met a deletion and is in no letter"
        );
    }

    /// Every device agrees on a document's life, and has nothing of an earlier one.
    pub(crate) fn check_lives(&self, doc: &DocRef) {
        let is_anywhere = |device: &usize| Stored::exists(self.store(*device), doc).unwrap();
        for device in (0..self.devices.len()).filter(is_anywhere) {
            let life = self.life(device, doc);
            assert!(
                (0..self.devices.len()).all(|other| self.life(other, doc) == life),
                "{doc} has several lives"
            );
            for edit in ids(&self.load(device, doc)) {
                assert_eq!(self.lives[&edit].1, life, "edit {edit} outlived a deletion");
            }
        }
    }
}
