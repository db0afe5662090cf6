//! Steady mixed work for 20 minutes, during which nothing may grow.
//!
//! The relay and one long-lived device, the resident, are processes of their own, and are
//! measured. This process is a second such device, the fresh ones, and waves of bare sockets.

mod content;
mod gauge;
mod plan;
mod visitors;
mod work;

use std::{
    env,
    path::{Path, PathBuf},
    process::{self, Child},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use gauge::Gauge;
use plan::{Plan, WORKERS};
use tidesync::Replica;
use tokio::{runtime::Runtime, time::sleep, try_join};

use crate::{
    child::KilledOnDrop,
    driver::tidesync::FILE,
    process::Process,
    protocol::Command,
    scratch::Scratch,
    system::{System, TIDESYNC},
};

const PATIENCE: Duration = Duration::from_secs(120);

/// The arguments of the resident's process.
#[derive(clap::Args)]
pub(crate) struct Resident {
    store: PathBuf,
    url: String,
    #[arg(action = clap::ArgAction::Set)]
    is_tiny: bool,
}

impl Resident {
    pub(crate) fn run(&self) -> Result<()> {
        let plan = Plan::new(self.is_tiny);
        Runtime::new()?.block_on(work::run(WORKERS[0], &self.store, &self.url, plan))
    }
}

async fn success(resident: &mut Child) -> Result<()> {
    loop {
        if let Some(status) = resident.try_wait()? {
            ensure!(status.success(), "the resident failed");
            return Ok(());
        }
        sleep(Duration::from_millis(100)).await;
    }
}

pub(crate) fn run(stores: &Path, is_tiny: bool) -> Result<()> {
    let (scratch, plan) = (Scratch::inside(stores)?, Plan::new(is_tiny));
    let folder = scratch.empty_store()?;
    let (relay_store, resident_store) = (folder.join(FILE), folder.join("resident.db"));
    // Unlike `tidesync serve`, the driver's relay has a handler for operations.
    let relay = Process::spawn(&System::named(TIDESYNC)?, PATIENCE)?;
    let store = folder.clone();
    let url = (relay.run(&[Command::Serve { store }, Command::AwaitOrders { count: 0 }]))?.url;
    let mut resident = process::Command::new(env::current_exe()?);
    resident.arg("resident").arg(&resident_store);
    let mut resident = KilledOnDrop(resident.args([&url, &is_tiny.to_string()]).spawn()?);
    let mut gauges = [
        Gauge::new("Relay", relay.id(), &relay_store),
        Gauge::new("Device", resident.0.id(), &resident_store),
    ];

    let began = Instant::now();
    Runtime::new()?.block_on(async {
        let colleague_store = folder.join("colleague.db");
        try_join!(
            success(&mut resident.0),
            work::run(WORKERS[1], &colleague_store, &url, plan),
            visitors::fresh_devices(&scratch, &url, plan),
            visitors::waves(&url, plan),
            gauge::sample(&mut gauges, plan),
        )?;
        let last = Replica::open(folder.join("last.db")).await?;
        last.connect(work::dial(&url))?.synced().await?;
        content::check_documents(&last, plan).await
    })?;
    relay.run(&[Command::Settle])?;
    content::check_relay(&relay_store, plan)?;

    let seconds = began.elapsed().as_secs();
    println!("The content is right after {seconds} s of {plan}.\n");
    gauge::print(&gauges);
    gauges.iter().try_for_each(|gauge| gauge.judge(plan))
}
