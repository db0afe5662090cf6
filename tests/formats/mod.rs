//! A store and wire messages as a release wrote them, which every later release must read.
//!
//! A new format gets new fixtures beside the old ones, from
//! `cargo test --test end_to_end formats -- --ignored`. Never replace one to make a test pass.
//! PostgreSQL's is `pg_dump --inserts --no-owner` of the SQLite one, after emptying its
//! `dead_letters` and `operations` and running `tidesync move-in`.

mod messages;
mod store;
mod story;
mod wire;

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

fn fixture(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats/fixtures");
    folder.join(name)
}

fn write_new_fixture(name: &str, bytes: &[u8]) {
    let file = File::create_new(fixture(name));
    let mut file = file.unwrap_or_else(|error| panic!("{name} is not written: {error}"));
    file.write_all(bytes).unwrap();
}
