use std::sync::Mutex;

use automerge::{Automerge, ChangeHash};

use super::{DocError, Value, conflict::Removals, path, source::Source};

/// A document at one version. Paths are JSON Pointers, and `""` is the whole document.
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    pub(super) source: Source<'a, Automerge>,
    pub(super) removals: &'a Mutex<Removals>,
}

impl<'a> View<'a> {
    /// The value at `path`, or `None` if nothing is there.
    pub fn get(&self, path: &str) -> Result<Option<Value>, DocError> {
        self.source.get(path::parse(path)?)
    }

    /// The text or string at `path`.
    pub fn text(&self, path: &str) -> Result<String, DocError> {
        self.source.text(path::parse(path)?)
    }

    /// The entries of the map, the items of the list or the [units](crate::TextUnit) of the text
    /// at `path`.
    pub fn length(&self, path: &str) -> Result<usize, DocError> {
        self.source.length(path::parse(path)?)
    }

    /// The hashes that name this version.
    pub fn heads(&self) -> Vec<ChangeHash> {
        (self.source.heads).map_or_else(|| self.source.doc.get_heads(), <[_]>::to_vec)
    }

    /// The Automerge document itself, with all of its versions, for reads that paths do not cover.
    pub fn automerge(&self) -> &'a Automerge {
        self.source.doc
    }
}
