use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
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
    /// From when it is full until a quarter is free, so that no one is woken for each charge.
    is_shut: AtomicBool,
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
            is_shut: AtomicBool::new(false),
            room: Notify::new(),
        })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.used.load(SeqCst) >= self.limit
    }

    pub(crate) async fn wait_for_room(&self) {
        while self.is_shut.load(SeqCst) {
            let room = self.room.notified();
            if self.is_shut.load(SeqCst) {
                room.await;
            }
        }
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        if self.used.fetch_add(bytes, SeqCst) + bytes >= self.limit {
            self.is_shut.store(true, SeqCst);
        }
        Charge(self.clone(), bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Self(gate, bytes) = self;
        let left = gate.used.fetch_sub(*bytes, SeqCst) - *bytes;
        if left <= gate.limit / 4 * 3 && gate.is_shut.swap(false, SeqCst) {
            gate.room.notify_waiters();
        }
    }
}
