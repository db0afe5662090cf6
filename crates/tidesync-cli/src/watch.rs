//! `watch`: a value, as it changes.

use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt};
use tidesync::{DocRef, Error, Replica};
use tokio::time::timeout;

use crate::{
    remote::{self, find_briefly, needs_sign_in},
    stop, terminal,
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The document
    doc: DocRef,
    /// A JSON Pointer; the whole document if left out. While nothing is there, it prints null
    #[arg(default_value = "", hide_default_value = true)]
    pointer: String,
    /// Sync the document's space with this ws:// URL
    #[arg(long, value_name = "URL")]
    remote: String,
    #[command(flatten)]
    options: remote::Options,
}

pub(crate) async fn run(db: &Path, args: Args) -> Result<ExitCode> {
    let signal = stop::signal()?;
    let dial = args
        .options
        .dial(&args.remote, &[args.doc.space().clone()])?;
    let replica = Replica::open(db).await?;
    replica.connect(dial)?;
    let outcome = tokio::select! {
        failed = print_values(&replica, &args) => failed.map(|()| ExitCode::SUCCESS),
        code = remote::stay_connected(&replica) => Ok(code),
        closed = terminal::output_closed() => Err(closed),
        _ = signal => Ok(ExitCode::SUCCESS),
    };
    stop::close(&replica).await?;
    outcome
}

async fn print_values(replica: &Replica, args: &Args) -> Result<()> {
    let mut printed = None;
    let mut print = |json: String| match printed.as_ref() == Some(&json) {
        true => Ok(()),
        false => terminal::print(printed.insert(json)),
    };
    let doc = match find_briefly(replica, &args.doc).await? {
        Some(doc) => doc,
        None => {
            if !needs_sign_in(&replica.status().await?) {
                print("null".into())?;
            }
            // The status counts documents, so it changes when this one arrives, unless another goes.
            let mut statuses = replica.watch_status();
            while !replica.contains(&args.doc).await? {
                let _ = timeout(LOOK_INTERVAL, statuses.next()).await;
            }
            replica.find(&args.doc).await?
        }
    };
    let mut changes = doc.changes();
    loop {
        print(match doc.get(&args.pointer).await {
            Err(Error::Deleted(_)) => "null".into(),
            value => serde_json::to_string(&value?)?,
        })?;
        changes.next().await.ok_or(Error::Closed)?;
        // One read serves all the changes that have gathered.
        while let Some(Some(_)) = changes.next().now_or_never() {}
    }
}
