//! The side-by-side benchmark. It needs Linux, for `/proc`.
//!
//! [`rows`] defines each workload once, as scripts in the [`protocol`] that every system's driver
//! speaks. Each device and each relay is a process of its own.

mod bare;
mod bench;
mod child;
mod driver;
mod figures;
mod limits;
mod load;
mod model;
mod options;
mod process;
mod protocol;
mod proxy;
mod report;
mod rows;
mod runner;
mod scratch;
mod shared;
mod site;
mod sizes;
mod soak;
mod statistics;
mod system;
mod target;
mod text;
mod usage;
mod wide;

use std::{
    env, fs,
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::{
    figures::{Failure, Figure},
    options::{Child, Options},
    report::{chart, json::Results, table},
    rows::{WORKLOADS, Workload},
    runner::Runner,
    system::{Launch, SYSTEMS, TIDESYNC},
};

fn main() -> Result<()> {
    let options = Options::parse();
    let stores = || options.stores.clone().map_or_else(output_folder, Ok);
    let shrink = if options.tiny { 500 } else { 1 };
    match &options.child {
        None if options.postgres => shared::run(&stores()?, shrink),
        None if options.wide => wide::run(&stores()?, shrink),
        None if options.model => model::run(&stores()?, shrink),
        None if options.load => allow_many_sockets().and_then(|()| load::run(&stores()?, shrink)),
        None if options.soak => soak::run(&stores()?, options.tiny),
        None => benchmark(&options),
        Some(Child::Resident(resident)) => resident.run(),
        Some(Child::Load { saved }) => limits::load(saved),
        Some(Child::Driver { system }) => match system.launch {
            Launch::Rust(run) => run(),
            Launch::Node(script) => bail!("this driver is the Node script {script}"),
        },
    }
}

fn benchmark(options: &Options) -> Result<()> {
    let folder = output_folder()?;
    let json = options.json.clone().unwrap_or(folder.join("results.json"));
    let mut results = Results::empty(options.tiny)?;
    if options.merge {
        results.resume(&json)?;
    }
    let runner = runner(options, folder)?;
    allow_many_sockets()?;
    for _ in 0..options.runs {
        runner.run_once(&mut results.figures)?;
    }

    let lines = report::lines(&results.figures);
    println!("{} {}", table::render(&lines), results.notes());
    results.write(&json, &lines)?;
    if let Some(svg) = &options.svg {
        fs::write(svg, chart::render(&lines)).context("cannot write the chart")?;
    }
    let mut measured = results
        .figures
        .0
        .iter()
        .filter(|f| f.started == runner.started);
    ensure!(!measured.any(is_fault), "some rows failed");
    Ok(())
}

fn runner(options: &Options, default_stores: PathBuf) -> Result<Runner> {
    let systems = if options.systems.is_empty() {
        SYSTEMS
    } else {
        &options.systems
    };
    systems.iter().try_for_each(|system| system.install())?;
    let chosen = |w: &&Workload| options.rows.is_empty() || options.rows.contains(&w.row);
    Ok(Runner {
        workloads: WORKLOADS.iter().filter(chosen).collect(),
        systems: systems.to_vec(),
        traces: options.load_traces()?,
        sizes: options.sizes(),
        stores: options.stores.clone().unwrap_or(default_stores),
        time_limit: Duration::from_secs(options.time_limit),
        started: UNIX_EPOCH.elapsed()?.as_millis().try_into()?,
    })
}

/// A slow peer is a result. Any other failure means that something is broken.
fn is_fault(figure: &Figure) -> bool {
    match figure.failure {
        Some(Failure::TimedOut(_)) => figure.source == TIDESYNC,
        Some(Failure::Failed(_)) => true,
        None => false,
    }
}

/// `bench` in cargo's target folder, which is two levels above this binary.
fn output_folder() -> Result<PathBuf> {
    let binary = env::current_exe()?;
    let folder = binary
        .ancestors()
        .nth(2)
        .context("no target folder")?
        .join("bench");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// Some rows need thousands of sockets. Drivers inherit the limit.
fn allow_many_sockets() -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}
