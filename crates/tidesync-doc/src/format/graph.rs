//! Which change of a document depends on which, without what the changes do.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashSet, fast::RandomState};
use indexmap::IndexMap;

use super::{Actor, Batch, Clock, Filter, Hash};

/// A document's hash graph, at about 70 bytes a change.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    /// Each change comes after those that it depends on.
    nodes: IndexMap<Hash, Node, RandomState>,
    /// Every node's dependencies, end to end.
    deps: Vec<u32>,
    /// Each actor's latest sequence number.
    actors: IndexMap<Actor, u64, RandomState>,
    heads: BTreeSet<Hash>,
}

#[derive(Debug, Clone, Copy)]
struct Node {
    seq: u64,
    actor: u32,
    deps_end: u32,
}

/// The changes of a [`Graph`] that some version of its document lacks.
#[derive(Debug)]
pub struct Beyond<'a> {
    graph: &'a Graph,
    /// In the graph's order.
    nodes: Vec<usize>,
}

impl Graph {
    /// Adds a change whose dependencies are here, unless it is here itself.
    pub fn add<'a>(
        &mut self,
        hash: &Hash,
        deps: impl IntoIterator<Item = &'a Hash>,
        actor: &[u8],
        seq: u64,
    ) {
        if self.contains(hash) {
            return;
        }
        for dep in deps {
            self.heads.remove(dep);
            (self.deps).extend(self.nodes.get_index_of(dep).map(|dep| dep as u32));
        }
        let known = self.actors.get_index_of(actor);
        let actor = known.unwrap_or_else(|| self.actors.insert_full(actor.into(), 0).0);
        self.actors[actor] = seq.max(self.actors[actor]);
        let node = Node {
            seq,
            actor: actor as u32,
            deps_end: self.deps.len() as u32,
        };
        self.nodes.insert(*hash, node);
        self.heads.insert(*hash);
    }

    /// Adds changes that follow from those here.
    pub fn add_batch(&mut self, batch: &Batch) {
        for change in batch.headers() {
            self.add(change.hash, change.deps, change.actor, change.seq);
        }
    }

    /// Whether the change is here.
    pub fn contains(&self, hash: &Hash) -> bool {
        self.nodes.contains_key(hash)
    }

    /// The actor and sequence number of a change that is here.
    pub fn number_of(&self, hash: &Hash) -> Option<(&[u8], u64)> {
        let node = self.nodes.get(hash)?;
        Some((self.actors.get_index(node.actor as usize)?.0, node.seq))
    }

    /// The hash of every change.
    pub fn hashes(&self) -> impl ExactSizeIterator<Item = &Hash> {
        self.nodes.keys()
    }

    /// The changes that none depends on, sorted.
    pub fn heads(&self) -> Vec<Hash> {
        self.heads.iter().copied().collect()
    }

    /// Every change, as a clock.
    pub fn clock(&self) -> Clock {
        let mut clock = Clock::default();
        (self.actors.iter()).for_each(|(actor, seq)| clock.raise(actor, *seq));
        clock
    }

    fn deps_of(&self, node: usize) -> impl Iterator<Item = usize> {
        let end_of = |node: usize| self.nodes[node].deps_end as usize;
        let range = node.checked_sub(1).map_or(0, end_of)..end_of(node);
        self.deps[range].iter().map(|dep| *dep as usize)
    }

    /// The changes that are no ancestors of these, of which unknown ones are ignored. It walks
    /// back only as far as the oldest change that it gives.
    pub fn beyond(&self, version: &[Hash]) -> Beyond<'_> {
        let index = |hash| self.nodes.get_index_of(hash);
        // For each change that the walk has reached: whether the version lacks it.
        let mut reached = BTreeMap::new();
        reached.extend(self.heads.iter().filter_map(index).map(|node| (node, true)));
        reached.extend(version.iter().filter_map(index).map(|node| (node, false)));
        let mut open = reached.values().filter(|lacks| **lacks).count();
        let mut nodes = Vec::new();
        while open > 0
            && let Some((node, lacks)) = reached.pop_last()
        {
            if lacks {
                nodes.push(node);
                open -= 1;
            }
            for dep in self.deps_of(node) {
                let before = reached.get(&dep).copied();
                let now = lacks && before != Some(false);
                reached.insert(dep, now);
                open = open + usize::from(now) - usize::from(before == Some(true));
            }
        }
        nodes.reverse();
        Beyond { graph: self, nodes }
    }
}

impl Beyond<'_> {
    /// How many changes the version has.
    pub fn held(&self) -> usize {
        self.graph.nodes.len() - self.nodes.len()
    }

    /// Whether the version lacks nothing.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// A filter of these changes.
    pub fn filter(&self) -> Filter {
        Filter::of(self.nodes.iter().map(|node| self.graph.nodes.keys()[*node]))
    }

    /// Leaves out the changes that a filter seems to hold, along with all that they depend on.
    #[must_use]
    pub fn without(mut self, filter: &Filter) -> Self {
        let (graph, mut lacked) = (self.graph, HashSet::default());
        self.nodes.retain(|&node| {
            let lacks = graph.deps_of(node).any(|dep| lacked.contains(&dep))
                || !filter.may_hold(&graph.nodes.keys()[node]);
            lacks && lacked.insert(node)
        });
        self
    }

    /// The changes that the version has, as a clock.
    pub fn rest(&self) -> Clock {
        let mut clock = self.graph.clock();
        for node in &self.nodes {
            let Node { seq, actor, .. } = self.graph.nodes[*node];
            clock.lower(&self.graph.actors.keys()[actor as usize], seq - 1);
        }
        clock
    }
}
