//! `import`: documents from other Automerge software. The source is only ever read.

mod sources;

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use sources::Source;
use tidesync::{Error, Replica, Space};

use crate::{stop, terminal};

/// Documents that are read at once share their commits.
const AT_ONCE: usize = 8;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Stop the program that owns a storage folder first. Importing again adds only \
what is new. Each damaged file is named and the exit code is 1, but all that is sound is saved."
)]
pub(crate) struct Args {
    /// A storage folder of automerge-repo or samod, an .automerge file, or a folder of such files
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The space to put the documents in
    #[arg(long, default_value_t)]
    space: Space,
}

/// What became of one document.
#[derive(Default)]
struct Outcome {
    has_content: bool,
    is_new: bool,
    problems: Vec<String>,
}

pub(crate) async fn run(db: &Path, args: Args) -> Result<ExitCode> {
    let signal = stop::signal()?;
    let bar = terminal::progress("{spinner} importing {wide_bar} {human_pos}/{human_len}");
    let found = tokio::task::spawn_blocking(move || sources::find(&args.paths, &args.space));
    let found = found.await??;
    let mut problems = found.problems.len();
    bar.suspend(|| found.problems.iter().for_each(terminal::note));
    ensure!(!found.sources.is_empty(), "found no documents to import");
    bar.set_length(found.sources.len() as u64);

    let replica = Replica::open(db).await?;
    let (mut documents, mut new) = (0, 0);
    let import_all = async {
        let imports = stream::iter(found.sources).map(|source| import(&replica, source));
        let mut imports = imports.buffer_unordered(AT_ONCE);
        while let Some(outcome) = imports.next().await {
            let outcome = outcome?;
            documents += usize::from(outcome.has_content);
            new += usize::from(outcome.is_new);
            problems += outcome.problems.len();
            for problem in &outcome.problems {
                bar.suspend(|| terminal::note(problem));
            }
            bar.inc(1);
        }
        anyhow::Ok(replica.compact().await?)
    };
    let stopped = tokio::select! {
        imported = import_all => imported.map(|()| None),
        code = signal => Ok(Some(code)),
    };
    bar.finish_and_clear();
    stop::close(&replica).await?;
    if let Some(code) = stopped? {
        return Ok(code);
    }
    terminal::print(format_args!(
        "imported {documents}; with new changes: {new}"
    ))?;
    ensure!(
        problems == 0,
        "not everything could be imported; problems: {problems}"
    );
    Ok(ExitCode::SUCCESS)
}

/// Fails only if the store does.
async fn import(replica: &Replica, source: Source) -> Result<Outcome> {
    let Source { doc, files } = source;
    let read_all = move || {
        let (mut paths, mut contents, mut problems) = (Vec::new(), Vec::new(), Vec::new());
        for path in files {
            match fs::read(&path) {
                Ok(content) => {
                    paths.push(path);
                    contents.push(content);
                }
                Err(error) => problems.push(format!("cannot read {path:?}: {error}")),
            }
        }
        (paths, contents, problems)
    };
    let (paths, contents, problems) = tokio::task::spawn_blocking(read_all).await?;
    let mut outcome = Outcome {
        problems,
        ..Outcome::default()
    };
    match replica.import_files(doc, contents).await {
        Ok(imported) => {
            (outcome.has_content, outcome.is_new) = (imported.has_content, imported.is_new);
            for (file, reason) in imported.damage {
                let path = &paths[file];
                outcome
                    .problems
                    .push(format!("{path:?} is damaged: {reason}"));
            }
        }
        Err(error @ (Error::Store(_) | Error::Closed)) => return Err(error.into()),
        Err(error) => outcome.problems.push(error.to_string()),
    }
    Ok(outcome)
}
