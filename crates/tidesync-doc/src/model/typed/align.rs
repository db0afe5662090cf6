//! Works out which item of a changed list is which item of the old one.
//!
//! Items with an `id` field are known by it. Any other is known by its whole content, else by a
//! field whose value no other item has, else by its place among the items that are known.

use std::{collections::VecDeque, ops::Range};

use foldhash::{HashMap, HashSet};

use super::node::Node;
use crate::Value;

/// The most pairs of items that are compared for likeness in one gap.
const COMPARISONS_MAX: usize = 10_000;

/// Where an item of the new list comes from: an index of the old one, or nowhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Stays(usize),
    Moves(usize),
    New,
}

impl Fate {
    pub(super) fn stays(self) -> bool {
        matches!(self, Self::Stays(_))
    }
}

/// The fate of each new item. As few move as can be.
pub(super) fn fates(old: &[Node], new: &[Node]) -> Vec<Fate> {
    let mut pairing = Pairing::new(old, new);
    pairing.pair_ends();
    pairing.pair_by_identity();
    pairing.pair_by_unique_field();

    let fate = |origin: &Option<usize>| origin.map_or(Fate::New, Fate::Moves);
    let mut fates: Vec<_> = pairing.origins.iter().map(fate).collect();
    let staying = longest_rising(&pairing.origins);
    let (mut next_old, mut next_new) = (0, 0);
    for (from, to) in staying.into_iter().chain([(old.len(), new.len())]) {
        let in_gap = pairing.pair_by_place(next_old..from, next_new..to);
        for (from, to) in in_gap
            .into_iter()
            .chain((to < new.len()).then_some((from, to)))
        {
            fates[to] = Fate::Stays(from);
        }
        (next_old, next_new) = (from + 1, to + 1);
    }
    fates
}

/// Where each item that a type has read is stored, if it read them as a set does: all of them, in
/// another order or without duplicates.
pub(super) fn places(stored: &[Value], read: &[Node]) -> Option<Vec<usize>> {
    let as_stored = Vec::from_iter(stored.iter().map(Node::from));
    let untyped = Vec::from_iter(read.iter().map(Node::untyped));
    let mut pairing = Pairing::new(&as_stored, &untyped);
    pairing.pair_by_identity();
    pairing.pair_by_unique_field();
    let (free, open) = (
        pairing.open_old(0..stored.len()),
        pairing.open_new(0..read.len()),
    );
    if free.len().saturating_mul(open.len()) <= COMPARISONS_MAX {
        for to in open {
            let fits =
                |from: &&usize| !pairing.is_taken[**from] && read[to].reads_from(&stored[**from]);
            if let Some(from) = free.iter().find(fits) {
                pairing.pair(*from, to);
            }
        }
    }
    let place = |(origin, node): (Option<usize>, &Node)| {
        origin.filter(|at| id(node).is_some() || node.reads_from(&stored[*at]))
    };
    let places: Vec<_> = pairing
        .origins
        .into_iter()
        .zip(read)
        .map(place)
        .collect::<Option<_>>()?;
    let found = HashSet::from_iter(places.iter().map(|at| &as_stored[*at]));
    let is_whole = as_stored.iter().all(|item| found.contains(item));
    (is_whole && !places.iter().copied().eq(0..stored.len())).then_some(places)
}

/// A set's order means nothing, so none of its items moves.
pub(super) fn fates_in_set(old: &[Node], new: &[Node]) -> Vec<Fate> {
    let mut pairing = Pairing::new(old, new);
    pairing.pair_by_identity();
    pairing.pair_by_unique_field();
    let fate = |origin: Option<usize>| origin.map_or(Fate::New, Fate::Stays);
    pairing.origins.into_iter().map(fate).collect()
}

fn id(item: &Node) -> Option<&Node> {
    (item.get("id")).filter(|id| !matches!(id, Node::Null | Node::Absent))
}

/// What an item is known by. Text counts as a string, which is how JavaScript stores an id.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Id(&'a Node),
    Name(&'a str),
    Content(&'a Node),
}

fn identity(item: &Node) -> Identity<'_> {
    match (id(item), item) {
        (Some(Node::Str(name) | Node::Text(name)), _) | (_, Node::Str(name) | Node::Text(name)) => {
            Identity::Name(name)
        }
        (Some(id), _) => Identity::Id(id),
        (None, _) => Identity::Content(item),
    }
}

struct Pairing<'a> {
    old: &'a [Node],
    new: &'a [Node],
    /// For each new item, the old one that it is.
    origins: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl<'a> Pairing<'a> {
    fn new(old: &'a [Node], new: &'a [Node]) -> Self {
        Self {
            old,
            new,
            origins: vec![None; new.len()],
            is_taken: vec![false; old.len()],
        }
    }

    fn pair(&mut self, from: usize, to: usize) {
        (self.origins[to], self.is_taken[from]) = (Some(from), true);
    }

    fn pair_ends(&mut self) {
        let (old, new) = (self.old, self.new);
        let front = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let backs = old[front..].iter().rev().zip(new[front..].iter().rev());
        let back = backs.take_while(|(a, b)| a == b).count();
        (0..front).for_each(|index| self.pair(index, index));
        (1..=back).for_each(|distance| self.pair(old.len() - distance, new.len() - distance));
    }

    fn pair_by_identity(&mut self) {
        let mut free: HashMap<_, VecDeque<_>> = HashMap::default();
        for from in (0..self.old.len()).filter(|from| !self.is_taken[*from]) {
            (free.entry(identity(&self.old[from])).or_default()).push_back(from);
        }
        for (to, item) in self.new.iter().enumerate() {
            if self.origins[to].is_none()
                && let Some(from) = free.get_mut(&identity(item)).and_then(VecDeque::pop_front)
            {
                self.pair(from, to);
            }
        }
    }

    fn pair_by_unique_field(&mut self) {
        let open_new = self.open_new(0..self.new.len());
        if open_new.is_empty() || self.open_old(0..self.old.len()).is_empty() {
            return;
        }
        let mut holders = HashMap::default();
        for (from, item) in self.old.iter().enumerate() {
            for field in item.entries().iter().filter(|(_, value)| is_telling(value)) {
                let holder = holders.entry(field).and_modify(|holder| *holder = None);
                holder.or_insert(id(item).is_none().then_some(from));
            }
        }
        for to in open_new {
            // A string says more than a number, which may be unique by chance.
            let fields = self.new[to].entries().iter();
            let held = fields.filter_map(|field| Some((field, (*holders.get(field)?)?)));
            let best = (held.filter(|(_, from)| !self.is_taken[*from]))
                .max_by_key(|((_, value), _)| strings(value).map(str::len).sum::<usize>());
            if let Some((_, from)) = best {
                self.pair(from, to);
            }
        }
    }

    /// Pairs, in order, what is left between two items that stay.
    fn pair_by_place(&self, old: Range<usize>, new: Range<usize>) -> Vec<(usize, usize)> {
        let (old, new) = (self.open_old(old), self.open_new(new));
        if old.len() == new.len() {
            return old.into_iter().zip(new).collect();
        }
        if old.len().saturating_mul(new.len()) > COMPARISONS_MAX {
            return Vec::new();
        }
        let mut rest = &old[..];
        let pair = |to: usize| {
            let likeness = |at: &usize| likeness(&self.old[rest[*at]], &self.new[to]);
            let best = (0..rest.len()).rev().max_by_key(likeness);
            let best = best.filter(|at| likeness(at) > 0)?;
            let from = rest[best];
            rest = &rest[best + 1..];
            Some((from, to))
        };
        new.into_iter().filter_map(pair).collect()
    }

    fn open_old(&self, range: Range<usize>) -> Vec<usize> {
        (range.filter(|at| !self.is_taken[*at] && id(&self.old[*at]).is_none())).collect()
    }

    fn open_new(&self, range: Range<usize>) -> Vec<usize> {
        (range.filter(|at| self.origins[*at].is_none() && id(&self.new[*at]).is_none())).collect()
    }
}

/// Whether a value can tell items apart. Flags and empty values are what new items start with.
fn is_telling(value: &Node) -> bool {
    match value {
        Node::Absent | Node::Null | Node::Bool(_) | Node::Int(0) | Node::Counter(0) => false,
        Node::Str(text) | Node::Text(text) => !text.is_empty(),
        Node::List(items) => !items.is_empty(),
        Node::Map(entries) => !entries.is_empty(),
        _ => true,
    }
}

/// The string that an item is, or those of its own fields.
fn strings(item: &Node) -> impl Iterator<Item = &str> {
    let fields = item.entries().iter().map(|(_, value)| value);
    [item]
        .into_iter()
        .chain(fields)
        .filter_map(|node| match node {
            Node::Str(text) | Node::Text(text) => Some(text.as_str()),
            _ => None,
        })
}

/// How many bytes their strings share at the ends, or zero if that is under half of the old ones.
fn likeness(old: &Node, new: &Node) -> usize {
    let shared = |(a, b): (&str, &str)| {
        let front = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
        let backs = a.bytes().skip(front).rev().zip(b.bytes().skip(front).rev());
        front + backs.take_while(|(a, b)| a == b).count()
    };
    let shared: usize = strings(old).zip(strings(new)).map(shared).sum();
    let total: usize = strings(old).map(str::len).sum();
    if shared * 2 >= total { shared } else { 0 }
}

/// The longest run of pairs, old index and new, in which both rise.
fn longest_rising(origins: &[Option<usize>]) -> Vec<(usize, usize)> {
    // For each length, the pair that ends the lowest run of that length.
    let mut ends: Vec<(usize, usize)> = Vec::new();
    let mut previous = vec![None; origins.len()];
    for (to, from) in origins.iter().enumerate() {
        let Some(from) = *from else { continue };
        let length = ends.partition_point(|(end, _)| *end < from);
        previous[to] = length.checked_sub(1).map(|shorter| ends[shorter]);
        match ends.get_mut(length) {
            Some(end) => *end = (from, to),
            None => ends.push((from, to)),
        }
    }
    let run = std::iter::successors(ends.last().copied(), |(_, to)| previous[*to]);
    let mut run: Vec<_> = run.collect();
    run.reverse();
    run
}
