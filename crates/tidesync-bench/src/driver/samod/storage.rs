//! samod's file store, watched from outside because samod has no call that waits for its writes.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use tidesync_testkit::samod::storage::{Storage, StorageKey, TokioFilesystemStorage};
use tokio::sync::watch;

#[derive(Clone)]
pub(super) struct WatchedStorage {
    files: TokioFilesystemStorage,
    writes: watch::Sender<Writes>,
}

#[derive(Default)]
struct Writes {
    running: usize,
    /// A change has been made whose write is still in samod's queue.
    expected: bool,
}

impl WatchedStorage {
    pub(super) fn new(store: &Path) -> Self {
        Self {
            files: TokioFilesystemStorage::new(store),
            writes: watch::Sender::default(),
        }
    }

    pub(super) fn expect_write(&self) {
        self.writes.send_modify(|writes| writes.expected = true);
    }

    pub(super) async fn idle(&self) -> Result<()> {
        let mut writes = self.writes.subscribe();
        writes.wait_for(|w| w.running == 0 && !w.expected).await?;
        Ok(())
    }

    fn watched(&self, write: impl Future<Output = ()>) -> impl Future<Output = ()> {
        let writes = self.writes.clone();
        writes.send_modify(|writes| {
            writes.running += 1;
            writes.expected = false;
        });
        async move {
            write.await;
            writes.send_modify(|writes| writes.running -= 1);
        }
    }
}

impl Storage for WatchedStorage {
    fn load(&self, key: StorageKey) -> impl Future<Output = Option<Vec<u8>>> + Send {
        self.files.load(key)
    }

    fn load_range(
        &self,
        prefix: StorageKey,
    ) -> impl Future<Output = HashMap<StorageKey, Vec<u8>>> + Send {
        self.files.load_range(prefix)
    }

    fn put(&self, key: StorageKey, data: Vec<u8>) -> impl Future<Output = ()> + Send {
        self.watched(self.files.put(key, data))
    }

    fn delete(&self, key: StorageKey) -> impl Future<Output = ()> + Send {
        self.watched(self.files.delete(key))
    }
}
