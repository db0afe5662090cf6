//! Keystroke-by-keystroke editing histories.
//!
//! Recorded traces are gzipped JSON in the format of Joseph Gentle's `editing-traces` collection.
//! They are read from the folder that `TIDESYNC_TRACES` names. Without it, a seeded synthetic trace
//! stands in.
//!
//! ```
//! use tidesync_testkit::trace::{self, Trace};
//!
//! let trace = Trace::synthetic(7, 100);
//! let mut text = Vec::new();
//! for transaction in &trace.transactions {
//!     trace::apply(&mut text, &transaction.patches);
//! }
//! assert_eq!(String::from_iter(text), trace.end_content);
//! ```

mod linearize;
mod synthetic;

use std::{
    env,
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use serde::{Deserialize, Serialize};

const EXTENSION: &str = ".json.gz";

/// One splice, as `(position, deleted, inserted)`, counted in Unicode code points.
pub type Patch = (usize, usize, String);

/// One edit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    /// The splices, each applied to the result of the one before.
    pub patches: Vec<Patch>,
    /// Who typed it. Zero in a sequential trace.
    #[serde(default)]
    pub agent: usize,
    /// The indexes of the transactions whose merged state it edits. Empty in a sequential trace.
    #[serde(default)]
    pub parents: Vec<usize>,
}

/// The history of one text, which starts empty.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Trace {
    /// The file's name without its extension, or `synthetic`.
    #[serde(skip)]
    pub name: String,
    /// The edits, with parents before their children.
    #[serde(rename = "txns")]
    pub transactions: Vec<Transaction>,
    /// The text after all of them.
    #[serde(rename = "endContent")]
    pub end_content: String,
}

impl Trace {
    /// Reads a `.json.gz` file.
    pub fn load(path: &Path) -> Result<Self> {
        let context = || format!("cannot read the trace {}", path.display());
        let json = BufReader::new(GzDecoder::new(File::open(path).with_context(context)?));
        let trace = serde_json::from_reader(json).with_context(context)?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = file_name.trim_end_matches(EXTENSION).to_owned();
        Ok(Self { name, ..trace })
    }

    /// Reads the trace `name`, with or without its extension, from [`folder`].
    ///
    /// With no folder it gives a sequential synthetic trace of `fallback_edits` edits, and says so
    /// on standard error. A folder that lacks the trace is an error.
    pub fn load_or_synthetic(name: &str, fallback_edits: usize) -> Result<Self> {
        let name = name.trim_end_matches(EXTENSION);
        match folder() {
            Some(folder) => Self::load(&folder.join(format!("{name}{EXTENSION}"))),
            None => {
                eprintln!("TIDESYNC_TRACES is not set: using a synthetic trace for {name}");
                Ok(Self::synthetic(0, fallback_edits))
            }
        }
    }

    /// Makes up one person's typing. Equal arguments give equal traces.
    pub fn synthetic(seed: u64, edits: usize) -> Self {
        Self::sequential("synthetic".to_owned(), synthetic::typing(seed, edits))
    }

    /// Whether positions refer to each transaction's parents, not to the transaction before it.
    pub fn is_concurrent(&self) -> bool {
        self.transactions.iter().any(|t| !t.parents.is_empty())
    }

    /// The first `edits` edits as one person would have typed them, with the text that they leave.
    ///
    /// # Panics
    ///
    /// If a patch or a parent is out of range.
    pub fn linear_prefix(&self, edits: usize) -> Self {
        let prefix = &self.transactions[..edits.min(self.transactions.len())];
        let edits = if self.is_concurrent() {
            linearize::edits(prefix)
        } else {
            prefix.iter().map(|t| t.patches.clone()).collect()
        };
        Self::sequential(self.name.clone(), edits)
    }

    fn sequential(name: String, edits: Vec<Vec<Patch>>) -> Self {
        let mut text = Vec::new();
        edits.iter().for_each(|patches| apply(&mut text, patches));
        let transactions = edits.into_iter().map(|patches| Transaction {
            patches,
            ..Transaction::default()
        });
        Self {
            name,
            transactions: transactions.collect(),
            end_content: String::from_iter(text),
        }
    }
}

/// The folder of recorded traces, if `TIDESYNC_TRACES` names one.
pub fn folder() -> Option<PathBuf> {
    let folder = env::var_os("TIDESYNC_TRACES")?;
    (!folder.is_empty()).then(|| folder.into())
}

/// Applies one edit to a plain text: the model that a CRDT's result is checked against.
///
/// # Panics
///
/// If a patch reaches past the end of the text.
pub fn apply(text: &mut Vec<char>, patches: &[Patch]) {
    for (position, deleted, inserted) in patches {
        text.splice(*position..position + deleted, inserted.chars());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_decides_the_synthetic_trace() {
        assert_eq!(Trace::synthetic(1, 500), Trace::synthetic(1, 500));
        assert_ne!(Trace::synthetic(1, 500), Trace::synthetic(2, 500));
    }

    #[test]
    fn concurrent_edits_move_past_each_other() {
        let json = r#"{"endContent": "oh, ca!", "txns": [
            {"agent": 0, "parents": [], "patches": [[0, 0, "cat"]]},
            {"agent": 0, "parents": [0], "patches": [[2, 1, ""], [0, 0, "oh, "]]},
            {"agent": 1, "parents": [0], "patches": [[2, 1, "?"]]},
            {"agent": 1, "parents": [1, 2], "patches": [[6, 1, "!"]]}
        ]}"#;
        let trace: Trace = serde_json::from_str(json).unwrap();
        assert_eq!(trace.linear_prefix(3).end_content, "oh, ca?");
        assert_eq!(trace.linear_prefix(4).end_content, trace.end_content);
    }
}
