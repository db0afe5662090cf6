use std::time::{Duration, Instant, SystemTime};

/// Time since the Unix epoch that never goes back, whatever the wall clock does.
pub(super) struct Clock {
    base: Duration,
    started: Instant,
}

impl Clock {
    pub(super) fn start() -> Self {
        let (base, started) = (Duration::ZERO, Instant::now());
        let mut clock = Self { base, started };
        clock.catch_up();
        clock
    }

    pub(super) fn now(&self) -> Duration {
        self.base + self.started.elapsed()
    }

    /// `Instant` stands still while the machine sleeps, and servers forget keys meanwhile.
    pub(super) fn catch_up(&mut self) {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.base += wall.saturating_sub(self.now());
    }
}
