//! What opening does to files that are stores, and to files that are not.

use std::{collections::BTreeMap, ffi::OsStr, fs, path::Path};

use rusqlite::Connection;
use tidesync_queue::{FORMAT_VERSION, Mark, Store, StoreError};

fn files(folder: &Path) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let read = |entry: fs::DirEntry| (entry.file_name(), fs::read(entry.path()).unwrap());
    entries.map(read).collect()
}

fn assert_refused_untouched(prepare: impl FnOnce(&Path), expected: StoreError) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("odd ?name#%.db");
    prepare(&path);
    let before = files(folder.path());
    assert_eq!(Store::open(&path, 1).unwrap_err(), expected);
    assert_eq!(Store::open_to_read(&path).unwrap_err(), expected);
    assert!(files(folder.path()) == before, "the folder changed");
}

fn run_sql(path: &Path, sql: &str) {
    Connection::open(path).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn a_foreign_file_is_refused_untouched() {
    for text in ["x", &"notes\n".repeat(2000)] {
        assert_refused_untouched(|path| fs::write(path, text).unwrap(), StoreError::Foreign);
    }
    for mode in ["DELETE", "WAL"] {
        let sql = format!("PRAGMA journal_mode = {mode}; CREATE TABLE mine (a)");
        assert_refused_untouched(|path| run_sql(path, &sql), StoreError::Foreign);
    }
}

#[test]
fn a_header_that_a_power_cut_tore_is_repaired_from_the_log() {
    let (running, cut) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut store = Store::open(&running.path().join("a.db"), 1).unwrap();
    store.ensure_space("work").unwrap();
    store.commit().unwrap();
    let mut left = files(running.path());
    left.get_mut(OsStr::new("a.db")).unwrap()[..512].fill(0xa5);
    let put = |name: &str| fs::write(cut.path().join(name), &left[OsStr::new(name)]).unwrap();
    let path = cut.path().join("a.db");

    // Without the lock file, it may be another program's encrypted database.
    ["a.db", "a.db-wal"].into_iter().for_each(put);
    assert_eq!(Store::open(&path, 2).unwrap_err(), StoreError::Foreign);
    put("a.db-lock");
    let repaired = Store::open(&path, 2).unwrap();
    assert!(repaired.space("work").unwrap().is_some());
}

#[test]
fn a_newer_store_is_refused_untouched() {
    let newer = FORMAT_VERSION + 1;
    let prepare = |path: &Path| {
        drop(Store::open(path, 1).unwrap());
        run_sql(path, &format!("PRAGMA user_version = {newer}"));
    };
    assert_refused_untouched(prepare, StoreError::Newer(newer));
}

#[test]
fn a_reader_creates_nothing_and_works_beside_the_one_writer() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.db");
    let missing = Store::open_to_read(&path).unwrap_err();
    assert_eq!(missing, StoreError::Missing(path.clone()));
    assert!(files(folder.path()).is_empty());

    let mut writer = Store::open(&path, 1).unwrap();
    writer.ensure_space("work").unwrap();
    writer.commit().unwrap();
    assert_eq!(
        Store::open(&path, 2).unwrap_err(),
        StoreError::InUse(path.clone())
    );
    assert!(
        Store::open_to_read(&path)
            .unwrap()
            .space("work")
            .unwrap()
            .is_some()
    );
    drop(writer);
    Store::open(&path, 2).unwrap();
}

#[test]
fn commits_are_flushed() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("a.db"), 1).unwrap();
    let sql = "SELECT * FROM pragma_journal_mode, pragma_synchronous, pragma_fullfsync";
    let settings = store.connection().query_row(sql, [], |row| row.try_into());
    assert_eq!(settings, Ok(("wal".to_owned(), 2, true)));
}

#[test]
fn a_mark_from_a_rolled_back_write_is_unknown() {
    let mut store = Store::on_connection(Connection::open_in_memory().unwrap(), 7).unwrap();
    let space = store.ensure_space("work").unwrap();
    store.commit().unwrap();
    let pos = store.next_pos(space).unwrap();
    assert!(store.knows(space, Mark { epoch: 7, pos }).unwrap());
    assert!(!store.knows(space, Mark { epoch: 8, pos }).unwrap());
    store.rollback();
    assert!(!store.knows(space, Mark { epoch: 7, pos }).unwrap());
    assert!(store.knows(space, Mark::default()).unwrap());
}
