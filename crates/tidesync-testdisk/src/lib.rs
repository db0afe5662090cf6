//! A disk in memory for one SQLite database, which loses power and fails writes.
//!
//! It records the calls that change it. So a test can see what a step did, and then choose the call
//! at which the power went. It must then disregard all that the step reported.

mod medium;
#[expect(unsafe_code, reason = "SQLite calls a VFS through C")]
mod vfs;

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use fastrand::Rng;
use medium::Medium;
use rusqlite::Connection;

/// One of a database's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum File {
    /// The database itself.
    Main,
    /// Its write-ahead log.
    Wal,
    /// Its rollback journal.
    Journal,
}

impl File {
    const ALL: [Self; 3] = [Self::Main, Self::Wal, Self::Journal];

    fn suffix(self) -> &'static str {
        match self {
            Self::Main => "",
            Self::Wal => "-wal",
            Self::Journal => "-journal",
        }
    }
}

/// A call that changes a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Call {
    /// Puts bytes at an offset.
    Write(usize, Vec<u8>),
    /// Sets the length.
    Truncate(usize),
    /// Flushes.
    Sync,
    /// A flush that gave an error. As on Linux, no later one makes up for it.
    FailedSync,
    /// Removes the file.
    Delete,
}

impl Call {
    fn apply_to(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(offset, written) => {
                grow(bytes, offset + written.len());
                bytes[*offset..][..written.len()].copy_from_slice(written);
            }
            Self::Truncate(length) => {
                grow(bytes, *length);
                bytes.truncate(*length);
            }
            Self::Delete => bytes.clear(),
            Self::Sync | Self::FailedSync => {}
        }
    }
}

/// `Vec::resize` goes byte by byte in a debug build.
fn grow(bytes: &mut Vec<u8>, length: usize) {
    bytes.extend_from_slice(&vec![0; length.saturating_sub(bytes.len())]);
}

/// A handle to a disk. It takes one connection at a time.
#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// What reading each file gives.
    cache: [Vec<u8>; 3],
    /// The files as they were before the recent calls.
    medium: Medium,
    recent: Vec<(File, Call)>,
    calls_until_failure: Option<usize>,
}

impl Disk {
    /// Opens the database, or creates it.
    pub fn connect(&self) -> rusqlite::Result<Connection> {
        vfs::connect(self)
    }

    /// Looks at the calls since the last [`pass`](Self::pass).
    pub fn recent<T>(&self, look: impl FnOnce(&[(File, Call)]) -> T) -> T {
        look(&self.state().recent)
    }

    /// Lets the recent calls stand.
    pub fn pass(&self) {
        let state = &mut *self.state();
        for (file, call) in state.recent.drain(..) {
            state.medium.take(file, call);
        }
    }

    /// The disk that a kill leaves after so many recent calls. What was unflushed still is.
    pub fn killed_after(&self, calls: usize) -> Self {
        Self::on(self.medium_after(calls))
    }

    /// A disk that a power cut may leave after so many recent calls.
    pub fn cut_after(&self, calls: usize, random: &mut Rng) -> Self {
        Self::on(self.medium_after(calls).without_power(random))
    }

    /// Fails one call, after so many more have worked.
    pub fn fail_after(&self, calls: usize) {
        self.state().calls_until_failure = Some(calls);
    }

    /// Whether that call is yet to come.
    pub fn will_fail(&self) -> bool {
        self.state().calls_until_failure.is_some()
    }

    /// Writes the files to a real disk, with the database at this path.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        for (file, bytes) in File::ALL.iter().zip(&self.state().cache) {
            let mut name = path.as_os_str().to_owned();
            name.push(file.suffix());
            std::fs::write(name, bytes)?;
        }
        Ok(())
    }

    fn on(medium: Medium) -> Self {
        Self(Arc::new(Mutex::new(State {
            cache: File::ALL.map(|file| medium.read(file)),
            medium,
            ..State::default()
        })))
    }

    fn medium_after(&self, calls: usize) -> Medium {
        let state = self.state();
        let mut medium = state.medium.clone();
        for (file, call) in &state.recent[..calls] {
            medium.take(*file, call.clone());
        }
        medium
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }

    fn length(&self, file: File) -> usize {
        self.state().cache[file as usize].len()
    }

    /// Says whether the file had all the bytes.
    fn read(&self, file: File, offset: usize, into: &mut [u8]) -> bool {
        let state = self.state();
        let rest = state.cache[file as usize].get(offset..).unwrap_or_default();
        let (found, missing) = into.split_at_mut(rest.len().min(into.len()));
        found.copy_from_slice(&rest[..found.len()]);
        missing.is_empty()
    }

    /// Says whether the call worked. A write that fails is half done.
    fn call(&self, file: File, call: Call) -> bool {
        let state = &mut *self.state();
        let works = state.calls_until_failure != Some(0);
        state.calls_until_failure = state.calls_until_failure.and_then(|n| n.checked_sub(1));
        let done = match call {
            call if works => call,
            Call::Write(offset, bytes) => Call::Write(offset, bytes[..bytes.len() / 2].into()),
            Call::Sync => Call::FailedSync,
            _ => return false,
        };
        done.apply_to(&mut state.cache[file as usize]);
        state.recent.push((file, done));
        works
    }
}
