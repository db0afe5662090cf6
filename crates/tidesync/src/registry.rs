//! The loaded documents: each at most once, and only while held or recently opened.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Weak},
    time::Duration,
};

use foldhash::HashMap;
use lru::LruCache;
use tidesync_doc::{DocRef, TextUnit};
use tokio::time::Instant;

use crate::{engine::Handle, open_doc::OpenDoc};

/// Opening a document for each edit is natural, and must not load it each time.
const RECENT_MAX: NonZeroUsize = NonZeroUsize::new(32).unwrap();

#[derive(Debug)]
pub(crate) struct Registry {
    loaded: HashMap<DocRef, Weak<OpenDoc>>,
    recent: LruCache<DocRef, (Instant, Arc<OpenDoc>)>,
}

impl Registry {
    pub(crate) fn new() -> Self {
        Self {
            loaded: HashMap::default(),
            recent: LruCache::new(RECENT_MAX),
        }
    }

    pub(crate) fn get(&mut self, doc: &DocRef, engine: &Handle, unit: TextUnit) -> Arc<OpenDoc> {
        let open = self
            .loaded
            .get(doc)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                if self.loaded.len() == self.loaded.capacity() {
                    self.loaded.retain(|_, open| open.strong_count() > 0);
                    self.loaded.reserve(self.loaded.len());
                }
                let open = OpenDoc::new(doc.clone(), engine.clone(), unit);
                self.loaded.insert(doc.clone(), Arc::downgrade(&open));
                open
            });
        self.recent.put(doc.clone(), (Instant::now(), open.clone()));
        open
    }

    /// Lets go of the documents that were last opened longer ago than this.
    pub(crate) fn evict(&mut self, idle: Duration) {
        while (self.recent.peek_lru()).is_some_and(|(_, (opened, _))| opened.elapsed() >= idle) {
            self.recent.pop_lru();
        }
    }

    pub(crate) fn count_loaded(&self) -> usize {
        let held = |open: &&Weak<OpenDoc>| open.strong_count() > 0;
        self.loaded.values().filter(held).count()
    }
}
