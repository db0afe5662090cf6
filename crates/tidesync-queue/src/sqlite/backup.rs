use std::{fs::File, io, path::Path};

use rusqlite::{
    Connection,
    backup::{Backup, StepResult},
};

use crate::{Result, StoreError};

pub(super) fn copy(store: &Connection, path: &Path) -> Result<()> {
    let failed = |error: io::Error| StoreError::Failed(format!("cannot write {path:?}: {error}"));
    let target = std::path::absolute(path).map_err(failed)?;
    let folder = target.parent().unwrap_or(&target);
    // SQLite would replay an old log that it finds under the new file's name.
    let mut log = target.clone().into_os_string();
    log.push("-wal");
    if target.exists() || Path::new(&log).exists() {
        return Err(failed(io::Error::other("it exists, or its -wal file does")));
    }
    let file = tempfile::NamedTempFile::new_in(folder).map_err(failed)?;
    let mut copy = Connection::open(file.path())?;
    // In one step, since a copy in several starts again at each of the writer's commits.
    if Backup::new(store, &mut copy)?.step(-1)? != StepResult::Done {
        return Err(StoreError::Failed("the store stayed locked".into()));
    }
    copy.close().map_err(|(_, error)| error)?;
    file.as_file().sync_all().map_err(failed)?;
    file.persist_noclobber(&target)
        .map_err(|error| failed(error.error))?;
    // Not every system can flush a folder.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
