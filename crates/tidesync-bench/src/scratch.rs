//! The folders that stores live in.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use rustix::fs::{statfs, syncfs};
use tempfile::TempDir;
use walkdir::WalkDir;

const TMPFS_MAGIC: i128 = 0x0102_1994;

pub(crate) fn require_disk(folder: &Path) -> Result<()> {
    ensure!(
        i128::from(statfs(folder)?.f_type) != TMPFS_MAGIC,
        "{} is on tmpfs, where a flush costs nothing; choose another with --stores or TMPDIR",
        folder.display()
    );
    Ok(())
}

/// A folder on a real disk, removed with all its stores when dropped.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn inside(parent: &Path) -> Result<Self> {
        fs::create_dir_all(parent)?;
        require_disk(parent)?;
        Ok(Self(TempDir::with_prefix_in("stores-", parent)?))
    }

    pub(crate) fn empty_store(&self) -> Result<PathBuf> {
        Ok(TempDir::with_prefix_in("store-", &self.0)?.keep())
    }

    pub(crate) fn copy_of(&self, store: &Path) -> Result<PathBuf> {
        let copy = self.empty_store()?;
        for entry in WalkDir::new(store).min_depth(1) {
            let entry = entry?;
            let target = copy.join(entry.path().strip_prefix(store)?);
            if entry.file_type().is_dir() {
                fs::create_dir(target)?;
            } else {
                fs::copy(entry.path(), target)?;
            }
        }
        self.write_back()?;
        Ok(copy)
    }

    /// Puts earlier writes on disk, so that a measured flush does not pay for them.
    pub(crate) fn write_back(&self) -> Result<()> {
        Ok(syncfs(File::open(&self.0)?)?)
    }
}

/// The total length of a store's files.
pub(crate) fn store_bytes(store: &Path) -> Result<f64> {
    let mut bytes = 0;
    for entry in WalkDir::new(store) {
        let metadata = entry?.metadata()?;
        if metadata.is_file() {
            bytes += metadata.len();
        }
    }
    Ok(bytes as f64)
}
