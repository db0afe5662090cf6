//! `export`: documents as files that Automerge loads.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use tidesync::{DocId, DocRef, Reader, Space, automerge::Automerge};

use crate::terminal;

pub(crate) const EXTENSION: &str = "automerge";

/// With the extension and a temporary suffix, it stays within what file systems allow.
const STEM_BYTES_MAX: usize = 200;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The folder to write to, which is created if need be. Files of the same names are replaced
    folder: PathBuf,
    /// The documents; all of the space if left out
    #[arg(value_name = "DOC")]
    docs: Vec<DocRef>,
    /// The space whose documents are written
    #[arg(long, default_value_t, conflicts_with = "docs")]
    space: Space,
}

pub(crate) fn run(db: &Path, args: Args) -> Result<ExitCode> {
    let mut reader = Reader::open(db)?;
    let docs = match args.docs.is_empty() {
        true => reader.list(Some(&args.space))?,
        false => args.docs,
    };
    let folder = &args.folder;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
    let bar = terminal::progress("{spinner} exporting {wide_bar} {human_pos}/{human_len}");
    bar.set_length(docs.len() as u64);
    let (mut taken, mut failed) = (HashSet::new(), 0);
    for doc in bar.wrap_iter(docs.iter()) {
        match save(&mut reader, doc) {
            Ok(saved) => {
                let path = folder.join(format!("{}.{EXTENSION}", stem(doc, &mut taken)?));
                replace(&path, &saved).with_context(|| format!("cannot write {path:?}"))?;
            }
            Err(error) => {
                bar.suspend(|| terminal::note(format_args!("{error:#}")));
                failed += 1;
            }
        }
    }
    bar.finish_and_clear();
    terminal::print(format_args!("exported {}", docs.len() - failed))?;
    ensure!(
        failed == 0,
        "not everything could be exported; problems: {failed}"
    );
    Ok(ExitCode::SUCCESS)
}

/// An invalid change that has yet to be found can make a save that does not load.
fn save(reader: &mut Reader, doc: &DocRef) -> Result<Vec<u8>> {
    let saved = reader.read(doc, |view| Ok(view.automerge().save()))?;
    let loads = std::panic::catch_unwind(|| Automerge::load(&saved).is_ok());
    ensure!(loads.unwrap_or(false), "{doc} holds an invalid change");
    Ok(saved)
}

/// The document's name if any file system takes it and keeps it apart, and otherwise its id.
fn stem(doc: &DocRef, taken: &mut HashSet<String>) -> Result<String> {
    let is_portable = |name: &&str| {
        name.len() <= STEM_BYTES_MAX
            && !name.starts_with('.')
            && !name.contains(['\\', ':', '*', '?', '"', '<', '>', '|'])
            && DocId::from_bare(name).is_none()
    };
    let name = doc.name().filter(is_portable).map(str::to_owned);
    let mut stems = name.into_iter().chain([doc.id().bare()]);
    (stems.find(|stem| taken.insert(stem.to_lowercase())))
        .with_context(|| format!("{doc} has the same id as another of the documents"))
}

/// An earlier export stays whole until the new one is.
fn replace(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let partial = path.with_extension("partial");
    let mut file = File::create(&partial)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(partial, path)
}
