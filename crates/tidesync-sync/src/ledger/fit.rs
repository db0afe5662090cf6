//! Whether a batch can be appended to a document, judged by headers and the index alone.

use foldhash::{HashMap, HashSet};
use tidesync_doc::{Batch, Hash, Header};

use super::{Index, fingerprint};

pub(super) const FORKED: &str = "two different changes have the same actor and sequence number";

/// How a batch relates to what a document has.
pub(super) enum Fit<'a> {
    /// It can be appended, and so many of its changes are new.
    Follows(usize),
    Banned,
    /// It depends on a change that the index does not know.
    UnknownDependency,
    /// It surely needs changes that are not here.
    Ahead,
    /// This change's number is taken, perhaps by the same change.
    Unconfirmed(Header<'a>),
    Broken(&'static str),
}

pub(super) fn fit<'a>(index: Option<&Index>, batch: &'a Batch) -> Fit<'a> {
    let knows = |hash| index.is_some_and(|index| index.knows(hash));
    let is_banned = |hash| index.is_some_and(|index| index.is_banned(hash));
    let mut in_batch = HashSet::with_capacity_and_hasher(batch.len(), Default::default());
    let mut latest = HashMap::<&[u8], (u64, u64)>::default();
    let (mut repeats, mut unknown_dependency) = (Vec::new(), false);

    for change in batch.headers() {
        if is_banned(change.hash) || change.deps.iter().any(is_banned) {
            return Fit::Banned;
        }
        let (stored, latest) = latest.entry(change.actor).or_insert_with(|| {
            let stored = index.map_or(0, |index| index.clock.get(change.actor));
            (stored, stored)
        });
        if change.seq <= *stored {
            repeats.push(change);
        } else if change.seq > *latest {
            let is_here = |dep| in_batch.contains(&fingerprint(dep)) || knows(dep);
            unknown_dependency |= !change.deps.iter().all(is_here);
            if change.seq > *latest + 1 {
                return match unknown_dependency {
                    true => Fit::Ahead,
                    false => Fit::Broken("a change skips a sequence number"),
                };
            }
            *latest = change.seq;
        } else if !in_batch.contains(&fingerprint(change.hash)) {
            return Fit::Broken(FORKED);
        }
        in_batch.insert(fingerprint(change.hash));
    }

    // A known change vouches for its ancestors.
    let mut vouched = HashSet::<&Hash>::default();
    let mut first_unconfirmed = None;
    for change in repeats.iter().rev() {
        match knows(change.hash) || vouched.contains(change.hash) {
            true => vouched.extend(change.deps),
            false => first_unconfirmed = Some(*change),
        }
    }
    match first_unconfirmed {
        Some(change) => Fit::Unconfirmed(change),
        None if unknown_dependency => Fit::UnknownDependency,
        None => {
            let new = latest.values().map(|(stored, latest)| latest - stored);
            Fit::Follows(new.sum::<u64>() as usize)
        }
    }
}
