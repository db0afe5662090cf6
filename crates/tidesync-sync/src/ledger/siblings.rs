//! Keeping level with *siblings*: the other relays that write the same database.
//!
//! Before a node relies on what it remembers of a space, it *claims* the space: the store holds it,
//! and the records that siblings have added since the last claim are taken in.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use tidesync_doc::{Batch, Budget, DocRef, Space};
use tidesync_queue::{DocumentRow, Pos, Record, Result, SpaceKey, StoreError};

use super::{Ledger, Summary, doc_ref};

const PAGE_RECORDS: u32 = 512;

#[derive(Debug, Default)]
pub(crate) struct Siblings {
    /// How far each space's log is in memory. Of any other space, nothing is.
    pub(crate) levels: HashMap<Space, Pos>,
    /// The spaces that this turn has added to, with their levels before.
    pub(crate) grown: BTreeMap<Space, Pos>,
    /// Spaces that siblings are known to have added to.
    pub(crate) behind: BTreeSet<Space>,
    pub(crate) poll_at: Duration,
}

impl Siblings {
    pub(crate) fn hear_of(&mut self, space: Space, end: Pos) {
        if self.levels.get(&space).is_some_and(|level| *level != end) {
            self.behind.insert(space);
        }
    }

    pub(super) fn add(&mut self, space: &Space, pos: Pos) {
        let before = self.levels.insert(space.clone(), pos);
        self.grown
            .entry(space.clone())
            .or_insert(before.unwrap_or(0));
    }
}

impl Ledger {
    pub(crate) fn is_shared(&self) -> bool {
        self.store.shared().is_some()
    }

    /// Commits to a shared database, so that siblings can have what was held.
    pub(crate) fn let_go(&mut self) -> Result<()> {
        self.store
            .shared_mut()
            .map_or(Ok(()), |shared| shared.commit())
    }

    /// Claims spaces together.
    pub(crate) fn claim_all(&mut self, spaces: &BTreeSet<Space>) -> Result<()> {
        if let Some(shared) = self.store.shared() {
            shared.hold(&Vec::from_iter(spaces.iter().map(Space::as_str)))?;
            let levels = spaces
                .iter()
                .filter_map(|it| Some((it.as_str(), *self.siblings.levels.get(it)?)));
            shared.preload_logs(&Vec::from_iter(levels))?;
            spaces.iter().try_for_each(|space| self.claim(space))?;
        }
        Ok(())
    }

    pub(crate) fn claim(&mut self, name: &Space) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }
        let space = self.store.space(name.as_str())?;
        let end = space.map_or(Ok(0), |space| self.store.end(space).map(|end| end.pos))?;
        let level = self.siblings.levels.get(name).copied();
        if level == Some(end) {
            return Ok(());
        }
        self.siblings.levels.insert(name.clone(), end);
        self.siblings.behind.remove(name);
        self.turn.grown.extend(space);
        let Some((space, level)) = space.zip(level) else {
            return Ok(());
        };
        let taken = self.catch_up(space, level, end);
        taken.inspect_err(|_| _ = self.siblings.levels.insert(name.clone(), level))
    }

    fn catch_up(&mut self, space: SpaceKey, mut level: Pos, end: Pos) -> Result<()> {
        while level < end {
            let records = self.store.records(space, level, PAGE_RECORDS)?;
            for record in &records {
                match self
                    .store
                    .document(record.doc)
                    .and_then(|row| self.take_in(&row, record))
                {
                    Err(StoreError::Damaged) => {}
                    other => other?,
                }
            }
            level = records.last().map_or(end, |last| last.pos);
        }
        Ok(())
    }

    /// A record that only adds changes joins what is in memory. Any other may have replaced the
    /// document's history, and voids that, along with the work that rests on it.
    fn take_in(&mut self, row: &DocumentRow, record: &Record) -> Result<()> {
        let doc = doc_ref(row)?;
        self.turn.changed.push(doc.clone());
        let only_adds = record.origin.is_connection()
            && record.size > 0
            && self.indexes.peek(&doc).is_some_and(|index| index.life == row.life)
            // A rebuild would write the document anew without this record.
            && !self.upkeep.is_rebuilding(&doc);
        let body = only_adds.then(|| self.store.body(row.space, record.pos));
        // Any error but damage is met again by the next call.
        match body.and_then(|body| Batch::unpack(&body.ok()?, &mut Budget::unlimited()).ok()) {
            Some(batch) => {
                let batch = Arc::new(batch);
                self.show(&doc, &batch);
                self.index_record(&doc, record, &Summary::of(&batch), &batch)
            }
            None => {
                self.void(&doc, record.doc);
                Ok(())
            }
        }
    }

    /// Reads ahead the documents whose indexes are about to be needed. Their spaces are claimed.
    pub(crate) fn preload(&mut self, docs: &[DocRef]) -> Result<()> {
        let mut ids = Vec::new();
        for doc in docs.iter().filter(|doc| self.indexes.peek(doc).is_none()) {
            ids.extend(
                self.store
                    .space(doc.space().as_str())?
                    .map(|space| (space, doc.id().0)),
            );
        }
        self.store
            .shared()
            .map_or(Ok(()), |shared| shared.preload(&ids))
    }

    /// Finds the spaces whose notifications were lost, and forgets those that nothing here needs.
    pub(crate) fn poll(&mut self, mut needed: HashSet<Space>) -> Result<()> {
        let docs = self
            .open
            .keys()
            .chain(self.upkeep.documents())
            .chain(self.scribes.documents());
        let spaces = docs.map(DocRef::space).chain(&self.reported);
        needed.extend(spaces.chain(self.siblings.grown.keys()).cloned());
        self.siblings
            .levels
            .retain(|space, _| needed.contains(space));
        self.indexes.retain(|doc| needed.contains(doc.space()));
        let names: Vec<_> = needed.iter().map(Space::as_str).collect();
        for (name, end) in self
            .store
            .shared()
            .map_or(Ok(Vec::new()), |it| it.ends(&names))?
        {
            name.parse()
                .into_iter()
                .for_each(|space| self.siblings.hear_of(space, end));
        }
        Ok(())
    }

    /// After a failure no one knows what was committed, or what the database has lost since.
    pub(crate) fn void_all(&mut self) {
        self.siblings.behind.clear();
        // Else a turn that asks the database nothing would pass for its return.
        self.siblings.poll_at = self.now;
        let grown = std::mem::take(&mut self.siblings.grown);
        self.siblings.levels.extend(grown);
        self.upkeep.void_jobs();
        for doc in Vec::from_iter(self.open.keys().cloned()) {
            self.make_stale(&doc);
        }
    }
}
