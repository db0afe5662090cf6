use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// At most one deadline for each key. Times count from the Unix epoch.
#[derive(Debug)]
pub(crate) struct Timers<K> {
    by_key: BTreeMap<K, Duration>,
    by_time: BTreeSet<(Duration, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            by_time: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Copy> Timers<K> {
    pub(crate) fn set(&mut self, key: K, due: Duration) {
        self.cancel(key);
        self.by_key.insert(key, due);
        self.by_time.insert((due, key));
    }

    pub(crate) fn cancel(&mut self, key: K) {
        if let Some(due) = self.by_key.remove(&key) {
            self.by_time.remove(&(due, key));
        }
    }

    pub(crate) fn get(&self, key: K) -> Option<Duration> {
        self.by_key.get(&key).copied()
    }

    pub(crate) fn next(&self) -> Option<Duration> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub(crate) fn pop_due(&mut self, now: Duration) -> Option<K> {
        let (_, key) = *self.by_time.first().filter(|(due, _)| *due <= now)?;
        self.cancel(key);
        Some(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }
}

/// The earliest of some deadlines.
pub(crate) fn earliest(times: impl IntoIterator<Item = Option<Duration>>) -> Option<Duration> {
    times.into_iter().flatten().min()
}
