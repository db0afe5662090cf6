//! Rewrites concurrent edits so that each applies to the result of the one before.

use super::{Patch, Transaction};

/// A transaction, as its agent and its number among that agent's, from one.
type Stamp = (usize, usize);

/// A character that was typed at some time. Deleted ones stay, as others may still see them.
struct Character {
    inserted: Stamp,
    deleted: Vec<Stamp>,
}

impl Character {
    /// `version` counts the transactions seen from each agent.
    fn is_visible_at(&self, version: &[usize]) -> bool {
        let seen = |&(agent, number): &Stamp| number <= version[agent];
        seen(&self.inserted) && !self.deleted.iter().any(seen)
    }
}

pub(super) fn edits(transactions: &[Transaction]) -> Vec<Vec<Patch>> {
    let agents = transactions.iter().map(|t| t.agent + 1).max().unwrap_or(0);
    let mut versions: Vec<Vec<usize>> = Vec::new();
    let mut characters = Vec::new();
    let next_edit = |transaction: &Transaction| {
        let seen_from = |agent| {
            transaction
                .parents
                .iter()
                .map(|&p| versions[p][agent])
                .max()
        };
        let mut version: Vec<usize> = (0..agents).map(|a| seen_from(a).unwrap_or(0)).collect();
        version[transaction.agent] += 1;
        let patches = transaction.patches.iter();
        let moved = patches.flat_map(|p| splice(&mut characters, &version, transaction.agent, p));
        let moved = moved.collect();
        versions.push(version);
        moved
    };
    transactions.iter().map(next_edit).collect()
}

/// Applies a patch that `agent` made at `version`, and says what it does to the merged text.
fn splice(
    characters: &mut Vec<Character>,
    version: &[usize],
    agent: usize,
    (position, deleted, inserted): &Patch,
) -> Vec<Patch> {
    let stamp = (agent, version[agent]);
    let mut patches = Vec::new();
    let (mut index, mut passed, mut merged_position) = (0, 0, 0);
    while passed < position + deleted {
        let character = &mut characters[index];
        if character.is_visible_at(version) {
            if passed >= *position {
                if character.deleted.is_empty() {
                    patches.push((merged_position, 1, String::new()));
                }
                character.deleted.push(stamp);
            }
            passed += 1;
        }
        merged_position += usize::from(character.deleted.is_empty());
        index += 1;
    }
    if !inserted.is_empty() {
        let typed = inserted.chars().map(|_| Character {
            inserted: stamp,
            deleted: Vec::new(),
        });
        characters.splice(index..index, typed);
        patches.push((merged_position, 0, inserted.clone()));
    }
    patches
}
