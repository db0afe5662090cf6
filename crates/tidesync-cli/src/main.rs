//! The `tidesync` command: a relay, a client for scripts and a window on a store.

mod args;
mod document;
mod edit;
mod exit;
mod export;
mod import;
mod inspect;
mod queue;
mod remote;
mod remove;
mod send;
mod serve;
mod stop;
mod sync;
mod terminal;
mod token;
mod upkeep;
mod watch;

use std::{io, path::Path, process::ExitCode};

use anyhow::Result;
use args::{Args, Command, LogFormat};
use clap::CommandFactory;
use tidesync::{Error, StoreError};

fn main() -> ExitCode {
    let args = Args::read();
    let logs = tracing_subscriber::fmt()
        .with_max_level(args.log)
        .with_writer(io::stderr);
    match args.log_format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
    let db = args.db.clone();
    match run(args).map_err(|error| name_store(error, &db)) {
        Ok(code) => code,
        // A reader such as `head` has seen enough.
        Err(error) if error.is::<terminal::OutputClosed>() => ExitCode::FAILURE,
        Err(error) => {
            terminal::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Adds the path to the errors that are about the file and do not name it. A URL is never
/// shown, since it may hold a password.
fn name_store(error: anyhow::Error, db: &Path) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::Store(StoreError::Foreign | StoreError::Newer(_))) if db.exists() => {
            error.context(format!("cannot open {db:?}"))
        }
        _ => error,
    }
}

fn run(Args { db, command, .. }: Args) -> Result<ExitCode> {
    match command {
        Command::Serve(args) => until_done(serve::run(&db, args)),
        Command::Edit(args) => until_done(edit::run(&db, args)),
        Command::Watch(args) => until_done(watch::run(&db, args)),
        Command::Send(args) => until_done(send::run(&db, args)),
        Command::Sync(args) => until_done(sync::run(&db, args)),
        Command::Queue(command) => until_done(queue::run(&db, command)),
        Command::Import(args) => until_done(import::run(&db, args)),
        Command::Export(args) => export::run(&db, args),
        Command::Get { doc, pointer, at } => document::get(&db, &doc, &pointer, &at),
        Command::Log { doc, limit, json } => document::log(&db, &doc, limit, json),
        Command::Conflicts { doc, pointer } => document::conflicts(&db, &doc, &pointer),
        Command::Status { json } => inspect::status(&db, json),
        Command::Ls {
            space,
            remote: None,
            ..
        } => inspect::list(&db, space.as_ref()),
        Command::Ls {
            space,
            remote: Some(url),
            options,
        } => until_done(inspect::list_remote(
            options.dial(&url, &[space.unwrap_or_default()])?,
        )),
        Command::Rm { doc } => until_done(remove::delete(&db, &doc)),
        Command::Forget { doc } => until_done(remove::forget(&db, &doc)),
        Command::Check => inspect::check(&db),
        Command::Token(command) => token::run(&db, command),
        Command::Backup { file } => upkeep::back_up(&db, &file),
        Command::Compact => until_done(upkeep::compact(&db)),
        Command::MoveIn { file } => upkeep::move_in(&db, &file),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "tidesync", &mut script);
            terminal::print_all(String::from_utf8(script)?.lines())?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn until_done(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // The store is closed, so a compaction that is still running has nowhere to go.
    runtime.shutdown_background();
    result
}
