//! A document's hashes, for whoever needs more than its index knows. They are read from its
//! snapshot and records, and the index keeps them for as long as it is cached.

use tidesync_doc::{Batch, Budget, DocRef, Graph};
use tidesync_queue::{Pos, Result, StoreError};

use super::Ledger;
use crate::upkeep::Need;

static BLANK: std::sync::LazyLock<Graph> = std::sync::LazyLock::new(Graph::default);

/// How much of a document's graph is to be kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Enough to recognise each change, in a fifth of the room.
    Fingerprints,
    Whole,
}

impl Ledger {
    /// A document's graph, which is blank if there is no such document. `None` means that a job
    /// must come first.
    pub(crate) fn graph(&mut self, doc: &DocRef) -> Result<Option<&Graph>> {
        let is_built = match self.index(doc)? {
            None => return Ok(Some(&BLANK)),
            Some(index) if index.damaged => return Err(StoreError::Damaged),
            Some(index) => index.graph.is_some(),
        };
        if self.upkeep.is_rebuilding(doc) || !is_built && !self.learn_graph(doc, Detail::Whole)? {
            return Ok(None);
        }
        let index = self.existing_index(doc)?;
        index.awaited = false;
        Ok(index.graph.as_deref())
    }

    /// Completes a document's index at once if that is quick, and otherwise asks for a job.
    pub(super) fn learn_graph(&mut self, doc: &DocRef, detail: Detail) -> Result<bool> {
        let quick_work = self.settings.compact_work_min;
        let index = self.existing_index(doc)?;
        if index.base_work == 0 && index.tail_work <= quick_work {
            let stored = self.stored(doc)?;
            if stored.is_small() {
                let graph = stored.unpack().and_then(|history| history.graph());
                let graph = graph.map_err(|_| StoreError::Damaged)?;
                self.take_graph(doc, graph, Pos::MAX, detail)?;
                return Ok(true);
            }
        }
        self.upkeep.request(doc, Need::Graph(detail));
        Ok(false)
    }

    /// Takes the graph of a document as it was at a position, unless it no longer fits.
    pub(crate) fn take_graph(
        &mut self,
        doc: &DocRef,
        mut graph: Graph,
        as_of: Pos,
        detail: Detail,
    ) -> Result<()> {
        let Some((space, key)) = self.index(doc)?.map(|index| (index.space, index.key)) else {
            return Ok(());
        };
        for record in self.store.records_of(space, key, as_of, u32::MAX)? {
            if record.stored_size.is_none() {
                return Ok(());
            }
            let packed = self.store.body(space, record.pos)?;
            let batch = Batch::unpack(&packed, &mut Budget::unlimited());
            graph.add_batch(&batch.map_err(|_| StoreError::Damaged)?);
        }
        self.existing_index(doc)?.known_after = 0;
        self.indexes.learn(doc, graph.hashes());
        if detail == Detail::Whole {
            self.existing_index(doc)?.graph = Some(Box::new(graph));
        }
        Ok(())
    }
}
