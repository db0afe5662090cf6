//! One replica: a node on an in-memory SQLite database, and the app on top of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use rusqlite::{Connection, MAIN_DB, backup::Backup};
use tidesync_doc::{Batch, DocRef, Document, Effort, genesis};
use tidesync_queue::{DocKey, Life, RetryPolicy, Store};
use tidesync_sync::{Job, Node, Settings, Ticket, operations::Call};
use uuid::Uuid;

use crate::{link::CHANGE_BYTES_MAX, operations::Queued};

/// A store's bytes. An empty image is no store.
pub(crate) type Image = Vec<u8>;

/// One edit, which adds its id to a list and one to a counter.
#[derive(Debug, Clone)]
pub(crate) struct Edit {
    pub(crate) id: i64,
    pub(crate) doc: DocRef,
    pub(crate) ticket: Ticket,
    /// How many stores had been destroyed when it was made.
    pub(crate) losses: u32,
}

pub(crate) struct Device {
    pub(crate) node: Node,
    /// How far this run's clock is ahead of the world's.
    pub(crate) skew: Duration,
    pub(crate) loaded: BTreeMap<u64, (DocRef, Document)>,
    pub(crate) lives: BTreeMap<u64, Life>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) unsaved: Vec<Edit>,
    pub(crate) undelivered: Vec<Edit>,
    /// Receipts are looked at only when the node says so, as in a real replica.
    pub(crate) progressed: BTreeSet<Option<DocKey>>,
    pub(crate) calls: Vec<Call>,
    pub(crate) unsaved_operations: Vec<Queued>,
    pub(crate) settled: BTreeSet<Uuid>,
    commit_fails: bool,
}

impl Device {
    pub(crate) fn boot(image: &[u8], now: Duration, random: &mut Rng) -> Self {
        let mut connection = Connection::open_in_memory().unwrap();
        if !image.is_empty() {
            (connection.deserialize_read_exact(MAIN_DB, image, image.len(), false)).unwrap();
        }
        let store = |epoch| Store::on_connection(connection, epoch).unwrap();
        Self::boot_on(store, now, random)
    }

    pub(crate) fn boot_on(
        open: impl FnOnce(u64) -> Store,
        now: Duration,
        random: &mut Rng,
    ) -> Self {
        // Everything is tiny, so that a short run folds, compacts, prunes and evicts.
        let settings = Settings {
            retry: RetryPolicy {
                attempts: 3,
                ..RetryPolicy::default()
            },
            change_bytes_max: CHANGE_BYTES_MAX,
            batch_bytes: random.usize(600..4000),
            compact_work_min: random.u64(4..40),
            fold_records: random.u32(2..8),
            indexes_max: random.usize(1..4),
            keep_replies: Duration::from_secs(random.u64(..100)),
            // These two go by the real clock.
            sql_time: Duration::MAX,
            round_time: if random.bool() {
                Duration::MAX
            } else {
                Duration::ZERO
            },
            ..Settings::default()
        };
        let store = open(random.u64(..));
        let doom = "CREATE TEMP TABLE doom (id PRIMARY KEY, other REFERENCES doom DEFERRABLE INITIALLY DEFERRED)";
        store.connection().execute(doom, []).unwrap();
        let skew = Duration::from_secs(random.u64(..7200));
        Self {
            node: Node::new(store, settings, now + skew),
            skew,
            loaded: BTreeMap::new(),
            lives: BTreeMap::new(),
            jobs: Vec::new(),
            unsaved: Vec::new(),
            undelivered: Vec::new(),
            progressed: BTreeSet::new(),
            calls: Vec::new(),
            unsaved_operations: Vec::new(),
            settled: BTreeSet::new(),
            commit_fails: false,
        }
    }

    /// What a kill would leave now. A turn that is under way is lost.
    pub(crate) fn image(&self) -> Image {
        let connection = self.node.store().connection();
        if !connection.is_autocommit() {
            connection.execute_batch("ROLLBACK").unwrap();
        }
        let mut copy = Connection::open_in_memory().unwrap();
        Backup::new(connection, &mut copy)
            .unwrap()
            .step(-1)
            .unwrap();
        copy.serialize(MAIN_DB).unwrap().to_vec()
    }

    pub(crate) fn fail_next_commit(&mut self) {
        self.commit_fails = true;
    }

    pub(crate) fn commit(&mut self) -> bool {
        let store = self.node.store();
        if store.is_writing() && std::mem::take(&mut self.commit_fails) {
            // A deferred foreign key fails nothing until the commit.
            store
                .connection()
                .execute("INSERT INTO doom VALUES (1, 2)", [])
                .unwrap();
        }
        self.node.commit().is_ok()
    }

    /// A full disk fails whichever write first needs a new page.
    pub(crate) fn set_disk_full(&self, is_full: bool) {
        let pages = if is_full { 1 } else { 1 << 20 };
        let connection = self.node.store().connection();
        connection
            .pragma_update(None, "max_page_count", pages)
            .unwrap();
    }

    pub(crate) fn mend(&mut self) {
        self.set_disk_full(false);
        self.commit_fails = false;
    }

    /// The generation of a loaded document. It is loaded first if need be, which may fail.
    pub(crate) fn open(&mut self, doc: &DocRef) -> Option<u64> {
        if let Some((generation, _)) = self.loaded.iter().find(|(_, (loaded, _))| loaded == doc) {
            return Some(*generation);
        }
        let opened = self.node.open(doc).unwrap()?;
        if opened.life.is_deleted() {
            return self.node.recreate(doc).ok().and_then(|_| self.open(doc));
        }
        self.lives.insert(opened.generation, opened.life);
        let history = opened.stored.unwrap_or_default().unpack().unwrap();
        let mut document = Document::default();
        if document.load(&history, opened.actor).is_err() {
            self.node.examine(doc);
            return None;
        }
        self.loaded
            .insert(opened.generation, (doc.clone(), document));
        Some(opened.generation)
    }

    pub(crate) fn edit(&mut self, generation: u64, id: i64, losses: u32) {
        let Some((doc, document)) = self.loaded.get_mut(&generation) else {
            return;
        };
        if document.view().unwrap().automerge().is_empty() {
            let created = genesis(doc, self.lives[&generation].generation());
            document.apply(&[&created], Effort::Full).unwrap();
            let _ = self.node.save(doc, generation, &created);
        }
        let edit = document.edit(CHANGE_BYTES_MAX, |d| {
            d.push("/items", id)?;
            d.splice("/body", 0, 0, "x")?;
            d.increment("/count", 1)
        });
        if let Ok(ticket) = self.node.save(doc, generation, &edit.unwrap().1) {
            let doc = doc.clone();
            self.unsaved.push(Edit {
                id,
                doc,
                ticket,
                losses,
            });
        }
    }

    pub(crate) fn apply(&mut self, generation: u64, batch: &Batch) {
        if let Some((doc, document)) = self.loaded.get_mut(&generation)
            && document.apply(&[batch], Effort::Full).is_err()
        {
            let doc = doc.clone();
            self.unload(generation);
            self.node.examine(&doc);
        }
    }

    pub(crate) fn unload(&mut self, generation: u64) {
        if let Some((doc, _)) = self.loaded.remove(&generation) {
            self.node.release(&doc, generation);
        }
    }

    pub(crate) fn run_job(&mut self, index: usize) {
        let job = self.jobs.remove(index);
        let loaded = job.wants_copy_of().and_then(|g| self.loaded.get(&g));
        let copy = loaded.map(|(_, document)| document.view().unwrap().automerge().clone());
        self.node.finish(job.run(copy));
    }
}
