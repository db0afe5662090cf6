use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::Notify;

/// Bounds the bytes that wait for the store's thread.
///
/// Unlike with a semaphore, one waits first and pays afterwards. An edit's size is known only
/// once it is made, and from then on there must be no point at which it can be cancelled.
#[derive(Debug)]
pub(crate) struct Gate {
    limit: usize,
    used: AtomicUsize,
    room: Notify,
}

/// Bytes that count against a [`Gate`] until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge(Arc<Gate>, usize);

impl Gate {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            room: Notify::new(),
        })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.used.load(SeqCst) >= self.limit
    }

    pub(crate) async fn wait_for_room(&self) {
        while self.is_full() {
            let room = self.room.notified();
            if self.is_full() {
                room.await;
            }
        }
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, SeqCst);
        Charge(self.clone(), bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Self(gate, bytes) = self;
        let before = gate.used.fetch_sub(*bytes, SeqCst);
        if before >= gate.limit && before - *bytes < gate.limit {
            gate.room.notify_waiters();
        }
    }
}
