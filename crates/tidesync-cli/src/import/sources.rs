//! Finds the files of each document.
//!
//! automerge-repo and samod both keep a document in `ab/cdef…/snapshot` and `…/incremental`,
//! where `abcdef…` is its id. Everything else in such a folder is not a document's content.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tidesync::{DocId, DocRef, Space};

use crate::export::EXTENSION;

const CONTENT_FOLDERS: [&str; 2] = ["snapshot", "incremental"];

/// One document, and the files that hold it.
pub(super) struct Source {
    pub(super) doc: DocRef,
    pub(super) files: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct Found {
    pub(super) sources: Vec<Source>,
    /// What looks like a document and cannot be imported.
    pub(super) problems: Vec<String>,
}

pub(super) fn find(paths: &[PathBuf], space: &Space) -> Result<Found> {
    let mut found = Found::default();
    for path in paths {
        let metadata = fs::metadata(path).with_context(|| format!("cannot read {path:?}"))?;
        if !metadata.is_dir() {
            found.add_file(path, space);
            continue;
        }
        for entry in found.list(path) {
            if entry.is_dir() && name_of(&entry).len() == 2 {
                for folder in found.list(&entry).iter().filter(|folder| folder.is_dir()) {
                    found.add_folder(&name_of(&entry), folder, space);
                }
            } else if entry.is_file() && entry.extension().is_some_and(|e| e == EXTENSION) {
                found.add_file(&entry, space);
            }
        }
    }
    Ok(found)
}

impl Found {
    fn list(&mut self, folder: &Path) -> Vec<PathBuf> {
        let listed = fs::read_dir(folder).and_then(|all| all.map(|e| Ok(e?.path())).collect());
        let mut paths: Vec<_> = listed.unwrap_or_else(|error| {
            self.problems
                .push(format!("cannot read {folder:?}: {error}"));
            Vec::new()
        });
        paths.sort();
        paths
    }

    /// A file is named after its document: by its id, or else by its name.
    fn add_file(&mut self, path: &Path, space: &Space) {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let by_id = DocId::from_bare(&stem).map(|id| DocRef::new(space.clone(), id));
        match by_id.map_or_else(|| DocRef::named(space.clone(), &stem), Ok) {
            Ok(doc) => self.sources.push(Source {
                doc,
                files: vec![path.to_owned()],
            }),
            Err(error) => self.problems.push(format!("{path:?} is left out: {error}")),
        }
    }

    fn add_folder(&mut self, prefix: &str, folder: &Path, space: &Space) {
        let parts = CONTENT_FOLDERS.map(|part| folder.join(part));
        let parts = parts.iter().filter(|part| part.exists());
        let mut files: Vec<_> = parts.flat_map(|part| self.list(part)).collect();
        // Such as `.DS_Store`.
        files.retain(|file| !name_of(file).starts_with('.'));
        if files.is_empty() {
            return;
        }
        let rest = name_of(folder);
        match spellings(prefix).find_map(|prefix| DocId::from_bare(&(prefix + &rest))) {
            Some(id) => self.sources.push(Source {
                doc: DocRef::new(space.clone(), id),
                files,
            }),
            None => (self.problems).push(format!("{folder:?} is left out: it has no 16-byte id")),
        }
    }
}

/// A file system that ignores case puts `Ab…` and `aB…` in one folder. The id's checksum tells
/// which was meant.
fn spellings(prefix: &str) -> impl Iterator<Item = String> {
    (0..4).map(move |upper| {
        let spell = |(index, c): (usize, char)| match upper >> index & 1 {
            0 => c.to_ascii_lowercase(),
            _ => c.to_ascii_uppercase(),
        };
        prefix.chars().enumerate().map(spell).collect()
    })
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
