use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt};
use tidesync::{Doc, DocRef, Error, Replica};

use crate::{args::Watch, remote::needs_sign_in, stop, terminal};

/// How long a command waits to hear whether a remote has a document that is not here.
const FIND_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn run(db: &Path, args: Watch) -> Result<ExitCode> {
    let signal = stop::signal()?;
    let dial = args
        .options
        .dial(&args.remote, &[args.doc.space().clone()])?;
    let replica = Replica::open(db).await?;
    replica.connect(dial)?;
    let outcome = tokio::select! {
        failed = print_values(&replica, &args) => failed.map(|()| ExitCode::SUCCESS),
        code = crate::sync::tell_errors(&replica) => Ok(code),
        _ = signal => Ok(ExitCode::SUCCESS),
    };
    stop::close(&replica).await?;
    outcome
}

/// The document, if it is here or a remote sends it promptly.
pub(crate) async fn find_briefly(replica: &Replica, doc: &DocRef) -> Result<Option<Doc>> {
    let time = if replica.contains(doc).await? {
        Duration::MAX
    } else {
        FIND_TIME
    };
    match tokio::time::timeout(time, replica.find(doc)).await {
        Ok(Ok(doc)) => Ok(Some(doc)),
        Ok(Err(Error::NotFound(_) | Error::Deleted(_) | Error::CouldNotAsk { .. })) | Err(_) => {
            Ok(None)
        }
        Ok(Err(error)) => Err(error.into()),
    }
}

async fn print_values(replica: &Replica, args: &Watch) -> Result<()> {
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
            // The status counts documents, so it changes when this one arrives.
            let mut statuses = replica.watch_status();
            while statuses.next().await.is_some() && !replica.contains(&args.doc).await? {}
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
