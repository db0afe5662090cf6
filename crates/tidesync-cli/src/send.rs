//! `send`: one operation, into the outbox.

use std::{io, path::Path, process::ExitCode};

use anyhow::{Context, Result, ensure};
use serde_json::value::RawValue;
use tidesync::{Config, Operation, Replica};

use crate::{stop, terminal};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "It prints the operation's idempotency key, and needs no network.
`tidesync sync http://HOST:PORT` then delivers it as a POST, with that key in
an Idempotency-Key header. `tidesync sync ws://HOST:PORT` gives it to a
replica's handler."
)]
pub(crate) struct Args {
    /// Where it goes, such as /orders
    endpoint: String,
    /// Its payload, or - for standard input
    #[arg(allow_negative_numbers = true)]
    json: String,
    /// Use this idempotency key, so that running the command twice queues once
    #[arg(long)]
    key: Option<String>,
    /// Take a named lane, which waits for no other
    #[arg(long)]
    lane: Option<String>,
    /// Go to the remote of this name, and not to the first one
    #[arg(long, value_name = "NAME")]
    remote_name: Option<String>,
}

pub(crate) async fn run(db: &Path, args: Args) -> Result<ExitCode> {
    let text = if args.json == "-" {
        read_input()?
    } else {
        args.json
    };
    // Raw, so that the server gets the very numbers and keys that were written.
    let json: &RawValue = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .context("the payload is not JSON")?;
    let mut operation = Operation::create(args.endpoint).json(json);
    operation = args.key.into_iter().fold(operation, Operation::key);
    operation = args.lane.into_iter().fold(operation, Operation::lane);
    operation = args.remote_name.into_iter().fold(operation, Operation::to);
    operation.validate()?;

    let replica = Replica::open(db).await?;
    terminal::print(replica.send(operation).await?.key())?;
    stop::close(&replica).await?;
    Ok(ExitCode::SUCCESS)
}

fn read_input() -> Result<String> {
    let limit = Config::default().change_bytes_max;
    let text = io::read_to_string(io::Read::take(io::stdin(), limit as u64 + 1));
    let text = text.context("cannot read the payload")?;
    ensure!(
        text.len() <= limit,
        "the payload is over the limit of {limit} bytes"
    );
    Ok(text)
}
