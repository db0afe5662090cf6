//! What Automerge and SQLite cost on their own: the floor that several targets refer to.

use std::{
    env, fs,
    hint::black_box,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
};

use anyhow::{Result, ensure};
use automerge::{Automerge, ReadDoc};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tidesync_testkit::trace::Trace;

use crate::{
    bench::Prepared, protocol::now_ms, scratch::Scratch, sizes::Sizes, statistics::median, text,
    usage::Usage,
};

const COMMITS: usize = 500;
/// About the size of one keystroke as an Automerge change.
const ROW_BYTES: usize = 125;

#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Commit,
    /// A flush takes several times as long when the disk has been idle.
    PacedCommit,
    Edits,
    SavedSize,
    Load,
    LoadPeak,
}

impl Limit {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Commit => "SQLite commit",
            Self::PacedCommit => "SQLite commit at this pace",
            Self::Edits => "Automerge alone",
            Self::SavedSize => "save()",
            Self::Load => "load",
            Self::LoadPeak => "load's peak",
        }
    }
}

/// Measures the limits for one trace, as they are asked for.
pub(crate) struct Limits<'a> {
    trace: &'a Trace,
    sizes: &'a Sizes,
    scratch: &'a Scratch,
    edited: Prepared<Edited>,
}

struct Edited {
    elapsed_ms: f64,
    saved: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Loaded {
    elapsed_ms: f64,
    peak_bytes: f64,
    text: String,
}

impl<'a> Limits<'a> {
    pub(crate) fn new(trace: &'a Trace, sizes: &'a Sizes, scratch: &'a Scratch) -> Self {
        Self {
            trace,
            sizes,
            scratch,
            edited: Prepared::pending(),
        }
    }

    pub(crate) fn measure(&self, limit: Limit) -> Result<f64> {
        Ok(match limit {
            Limit::Commit => commit_ms(&self.scratch.empty_store()?, COMMITS, 0.0)?,
            Limit::PacedCommit => commit_ms(
                &self.scratch.empty_store()?,
                self.sizes.paced_keystrokes,
                self.sizes.pace_ms,
            )?,
            Limit::Edits => self.edited()?.elapsed_ms,
            Limit::SavedSize => fs::metadata(&self.edited()?.saved)?.len() as f64,
            Limit::Load => self.loaded()?.elapsed_ms,
            Limit::LoadPeak => self.loaded()?.peak_bytes,
        })
    }

    /// Makes the edits and takes each change's bytes, as anything that stores them must.
    fn edited(&self) -> Result<&Edited> {
        self.edited.get(|| {
            let (mut doc, body) = text::create("")?;
            let started_ms = now_ms();
            for transaction in &self.trace.transactions {
                text::splice(&mut doc, &body, &transaction.patches)?;
                black_box(doc.get_last_local_change().as_ref().map(|c| c.raw_bytes()));
            }
            let elapsed_ms = now_ms() - started_ms;
            let right = doc.text(&body)? == self.trace.end_content;
            ensure!(right, "the edited content is wrong");
            let saved = self.scratch.empty_store()?.join("saved.automerge");
            fs::write(&saved, doc.save())?;
            Ok(Edited { elapsed_ms, saved })
        })
    }

    /// Loads in a new process, whose peak memory is the load's and whose heap is cold.
    fn loaded(&self) -> Result<Loaded> {
        let mut child = Command::new(env::current_exe()?);
        child.arg("load").arg(&self.edited()?.saved);
        let output = child.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the load failed");
        let loaded: Loaded = serde_json::from_slice(&output.stdout)?;
        let right = loaded.text == self.trace.end_content;
        ensure!(right, "the loaded content is wrong");
        Ok(loaded)
    }
}

/// The body of the hidden `load` subcommand.
pub(crate) fn load(saved: &Path) -> Result<()> {
    let bytes = fs::read(saved)?;
    let started_ms = now_ms();
    let doc = Automerge::load(&bytes)?;
    let loaded = Loaded {
        elapsed_ms: now_ms() - started_ms,
        peak_bytes: Usage::of(process::id())?.peak_bytes,
        text: doc.text(text::body(&doc)?)?,
    };
    println!("{}", serde_json::to_string(&loaded)?);
    Ok(())
}

/// The median time to commit one small row durably.
fn commit_ms(store: &Path, commits: usize, pace_ms: f64) -> Result<f64> {
    let connection = Connection::open(store.join("bare.db"))?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (change BLOB);",
    )?;
    let mut insert = connection.prepare("INSERT INTO log VALUES (?)")?;
    let mut samples = Vec::new();
    for _ in 0..commits {
        std::thread::sleep(std::time::Duration::from_secs_f64(pace_ms / 1e3));
        let started_ms = now_ms();
        insert.execute([[1; ROW_BYTES]])?;
        samples.push(now_ms() - started_ms);
    }
    Ok(median(&samples))
}
