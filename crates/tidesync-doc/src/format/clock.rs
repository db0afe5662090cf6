use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The id of one run of one writer.
pub type Actor = Box<[u8]>;

/// The latest sequence number of each actor. Those have no gaps, so a clock names a set of
/// changes without listing their hashes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock(BTreeMap<Actor, u64>);

impl Clock {
    /// The actor's latest sequence number, or zero.
    pub fn get(&self, actor: &[u8]) -> u64 {
        self.0.get(actor).copied().unwrap_or(0)
    }

    /// Includes the actor's changes up to `seq`.
    pub fn raise(&mut self, actor: &[u8], seq: u64) {
        match self.0.get_mut(actor) {
            Some(latest) => *latest = seq.max(*latest),
            None => drop(self.0.insert(actor.into(), seq)),
        }
    }

    /// Leaves out the actor's changes after `seq`.
    pub fn lower(&mut self, actor: &[u8], seq: u64) {
        match self.0.get_mut(actor) {
            Some(latest) if seq > 0 => *latest = seq.min(*latest),
            _ => drop(self.0.remove(actor)),
        }
    }

    /// Includes all that `other` does.
    pub fn merge(&mut self, other: &Self) {
        for (actor, seq) in &other.0 {
            self.raise(actor, *seq);
        }
    }

    /// Whether this includes all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(actor, seq)| self.get(actor) >= *seq)
    }

    /// How many actors there are.
    pub fn actors(&self) -> usize {
        self.0.len()
    }

    /// How many changes are included.
    pub fn changes(&self) -> u64 {
        self.0.values().fold(0, |sum, seq| sum.saturating_add(*seq))
    }
}
