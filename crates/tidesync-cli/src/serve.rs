use std::{path::Path, process::ExitCode};

use anyhow::Result;
use tidesync::{Listen, Replica};

use crate::{args::Serve, stop, terminal};

pub(crate) async fn run(db: &Path, args: Serve) -> Result<ExitCode> {
    let signal = stop::signal()?;
    let mut listen = Listen::new(args.listen).all_spaces();
    if args.no_auth {
        listen = listen.no_auth();
    }
    let listen = args
        .allow_origin
        .into_iter()
        .fold(listen, Listen::allow_origin);

    let replica = Replica::open(db).await?;
    let listener = replica.listen(listen).await?;
    terminal::print(format_args!("listening on {}", listener.url()))?;
    signal.await;
    listener.close().await;
    stop::close(&replica).await?;
    Ok(ExitCode::SUCCESS)
}
