//! Puts changes that came in any order into one in which they can be applied.

use foldhash::{HashMap, HashSet};

use super::{Batch, Hash, Header};

/// Changes, each once, sorted by whether all that they depend on is at hand.
#[derive(Debug, Clone, Default)]
pub struct Ordered {
    /// Those that can be applied, in this order.
    pub ready: Vec<Batch>,
    /// Those that depend on a missing change, directly or through one another.
    pub orphans: Vec<Batch>,
    /// The changes that the orphans wait for.
    pub missing: Vec<Hash>,
}

impl Ordered {
    /// Orders the changes that a document does not hold yet, in batches of about `bytes_max`.
    pub fn new(batches: &[Batch], is_held: impl Fn(&Hash) -> bool, bytes_max: usize) -> Self {
        let mut offered = HashSet::default();
        let changes: Vec<Header<'_>> = (batches.iter().flat_map(Batch::headers))
            .filter(|change| !is_held(change.hash) && offered.insert(change.hash))
            .collect();

        let mut ordered = Self::default();
        let mut placed = HashSet::default();
        let mut waiting = HashMap::<&Hash, Vec<usize>>::default();
        let mut unmet = vec![0; changes.len()];
        let mut free = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            for dep in change.deps {
                if !placed.contains(dep) && !is_held(dep) {
                    waiting.entry(dep).or_default().push(index);
                    unmet[index] += 1;
                }
            }
            free.extend((unmet[index] == 0).then_some(index));
            while let Some(next) = free.pop() {
                Batch::from(changes[next]).add_to(&mut ordered.ready, bytes_max);
                placed.insert(changes[next].hash);
                for dependent in waiting.remove(changes[next].hash).unwrap_or_default() {
                    unmet[dependent] -= 1;
                    free.extend((unmet[dependent] == 0).then_some(dependent));
                }
            }
        }

        for (change, _) in changes.iter().zip(unmet).filter(|(_, unmet)| *unmet > 0) {
            Batch::from(*change).add_to(&mut ordered.orphans, bytes_max);
        }
        let missing = waiting.into_keys().filter(|dep| !offered.contains(dep));
        ordered.missing = missing.copied().collect();
        ordered
    }
}
