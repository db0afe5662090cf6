//! Makes one sound document of files that other Automerge software wrote, whatever state they
//! are in. Automerge's own loaders give up on a damaged file, or drop what follows in silence.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashSet;

use super::{History, Removal, Unsound, history::graph_of, is_origin};
use crate::{Batch, Chunks, Graph, Hash, Ordered};

const BATCH_BYTES: usize = 512 << 10;

/// All that is sound in the files of one document.
#[derive(Debug, Clone, Default)]
pub struct Salvaged {
    /// The document as a snapshot that loads, unless the files hold no sound change.
    pub saved: Option<Vec<u8>>,
    /// The name that the change which created it gives it, if tidesync made that.
    pub name: Option<String>,
    /// The [origins](is_origin) of its history.
    pub origins: Vec<Hash>,
    /// What is wrong with each damaged file, by its index.
    pub damage: BTreeMap<usize, String>,
}

impl Salvaged {
    /// Reads files of any number of chunks, in any order, with any overlap.
    pub fn from_files(files: &[Vec<u8>]) -> Result<Self, Unsound> {
        let mut salvage = Salvage::default();
        let mut snapshots = Vec::new();
        for (file, bytes) in files.iter().enumerate() {
            let (chunks, error) = Chunks::of_file(bytes);
            error.inspect(|error| salvage.blame(file, error));
            salvage.add(file, chunks.changes);
            snapshots.extend(chunks.snapshots.into_iter().map(|found| (file, found)));
        }
        snapshots.sort_by_key(|(_, (_, snapshot))| Reverse(snapshot.clock.changes()));
        for (file, (saved, snapshot)) in snapshots {
            let is_held = |head| salvage.graph.contains(head);
            if !snapshot.heads.iter().all(is_held)
                && let Err(error) = salvage.add_snapshot(file, saved)
            {
                salvage.blame(file, format_args!("it does not load: {error}"));
            }
        }
        Ok(Self {
            saved: salvage.save()?,
            name: salvage.name,
            origins: salvage.origins,
            damage: salvage.damage,
        })
    }
}

#[derive(Default)]
struct Salvage {
    /// The largest snapshot that loads, and its graph.
    base: Option<Vec<u8>>,
    graph: Graph,
    name: Option<String>,
    origins: Vec<Hash>,
    changes: Vec<Batch>,
    /// The file that each batch of the changes came from.
    sources: Vec<usize>,
    damage: BTreeMap<usize, String>,
}

impl Salvage {
    fn blame(&mut self, file: usize, reason: impl ToString) {
        self.damage.entry(file).or_insert(reason.to_string());
    }

    fn blame_holders(&mut self, hashes: &HashSet<&Hash>, reason: &str) {
        let holds = |batch: &Batch| batch.headers().any(|change| hashes.contains(change.hash));
        for (batch, file) in self.changes.iter().zip(&self.sources) {
            if holds(batch) {
                self.damage.entry(*file).or_insert(reason.into());
            }
        }
    }

    fn add(&mut self, file: usize, changes: Vec<Batch>) {
        let name = changes.iter().find_map(Batch::claimed_name);
        self.name = self.name.take().or(name.map(str::to_owned));
        let headers = changes.iter().flat_map(Batch::headers);
        let origins = headers.filter(|change| is_origin(change.deps.len(), change.actor));
        self.origins.extend(origins.map(|change| change.hash));
        self.changes.extend(changes);
        self.sources.resize(self.changes.len(), file);
    }

    fn add_snapshot(&mut self, file: usize, saved: Vec<u8>) -> Result<(), Unsound> {
        let history = History::of_snapshot(saved);
        if self.base.is_some() {
            self.add(
                file,
                history.snapshot_beyond(&self.graph.clock(), BATCH_BYTES)?,
            );
            return Ok(());
        }
        let doc = history.load_snapshot()?;
        for change in doc.get_changes_meta(&[]) {
            if is_origin(change.deps.len(), change.actor.to_bytes()) {
                self.origins.push(change.hash.0);
                self.name = self.name.take().or(change.message.map(String::from));
            }
        }
        (self.graph, self.base) = (graph_of(&doc), history.snapshot);
        Ok(())
    }

    fn save(&mut self) -> Result<Option<Vec<u8>>, Unsound> {
        let ordered = Ordered::new(&self.changes, |hash| self.graph.contains(hash), BATCH_BYTES);
        let orphans = ordered.orphans.iter().flat_map(Batch::headers);
        let orphans = orphans.map(|change| change.hash).collect();
        self.blame_holders(&orphans, "it builds on changes that are missing");
        let history = History {
            snapshot: self.base.take(),
            tail: ordered.ready,
        };
        if history.tail.is_empty() {
            return Ok(history.snapshot);
        }
        let error = match history.clone().compact() {
            Ok(saved) => return Ok(Some(saved)),
            Err(error) => error,
        };
        let suspects = Vec::new();
        let rebuilt = history.rebuild(&Removal::Invalid { suspects }, BATCH_BYTES)?;
        let rebuilt = rebuilt.ok_or(error)?;
        self.blame_holders(
            &rebuilt.invalid.iter().collect(),
            "it holds an invalid change",
        );
        let kept = History {
            snapshot: None,
            tail: rebuilt.kept,
        };
        (!kept.tail.is_empty()).then(|| kept.compact()).transpose()
    }
}
