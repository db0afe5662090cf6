//! What is safe on a drive, what is not yet, and what a power cut makes of that.
//!
//! It promises only what SQLite assumes of Unix: a flush keeps all earlier changes to its file, and
//! a write harms no bytes but its own.

use std::mem::take;

use fastrand::Rng;

use crate::{Call, File, grow};

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub(crate) struct Medium {
    files: [Content; 3],
    /// Deleted files come back unless the folder is flushed.
    deleted: [Option<Content>; 3],
}

#[derive(Clone, Default)]
struct Content {
    flushed: Vec<u8>,
    unflushed: Vec<Call>,
    was_ever_flushed: bool,
}

impl Medium {
    pub(crate) fn take(&mut self, file: File, call: Call) {
        let content = &mut self.files[file as usize];
        match call {
            Call::Write(..) | Call::Truncate(_) => content.unflushed.push(call),
            Call::FailedSync => (content.unflushed).retain(|call| !matches!(call, Call::Write(..))),
            Call::Delete => self.deleted[file as usize] = Some(take(content)),
            Call::Sync => {
                for call in content.unflushed.drain(..) {
                    call.apply_to(&mut content.flushed);
                }
                // SQLite flushes the folder along with a new log or journal.
                if file != File::Main && !content.was_ever_flushed {
                    self.deleted = Default::default();
                }
                content.was_ever_flushed = true;
            }
        }
    }

    pub(crate) fn read(&self, file: File) -> Vec<u8> {
        let content = &self.files[file as usize];
        let mut bytes = content.flushed.clone();
        (content.unflushed.iter()).for_each(|call| call.apply_to(&mut bytes));
        bytes
    }

    pub(crate) fn without_power(mut self, random: &mut Rng) -> Self {
        for (content, deleted) in self.files.iter_mut().zip(&mut self.deleted) {
            if let Some(deleted) = deleted.take().filter(|_| random.bool()) {
                *content = deleted;
            }
            *content = Content {
                flushed: take(content).remains(random),
                ..Content::default()
            };
        }
        self
    }
}

impl Content {
    fn remains(mut self, random: &mut Rng) -> Vec<u8> {
        // A single harmed call among whole ones is the hardest to notice.
        let one_in_all = 1.0 / self.unflushed.len() as f64;
        let harmed_share = [one_in_all, 0.5, 1.0][random.usize(..3)];
        if random.bool() {
            random.shuffle(&mut self.unflushed);
        }
        for call in &self.unflushed {
            match call {
                _ if random.f64() >= harmed_share => call.apply_to(&mut self.flushed),
                Call::Write(offset, bytes) if random.bool() => {
                    tear(&mut self.flushed, *offset, bytes, random);
                }
                _ => {}
            }
        }
        self.flushed
    }
}

/// The file grows, and each sector of the write is left old, new or garbled.
fn tear(file: &mut Vec<u8>, offset: usize, written: &[u8], random: &mut Rng) {
    let (mut start, end) = (offset, offset + written.len());
    grow(file, end);
    while start < end {
        let stop = (start + 1).next_multiple_of(SECTOR_BYTES).min(end);
        match random.u8(..3) {
            0 => file[start..stop].copy_from_slice(&written[start - offset..stop - offset]),
            1 => random.fill(&mut file[start..stop]),
            _ => {}
        }
        start = stop;
    }
}
