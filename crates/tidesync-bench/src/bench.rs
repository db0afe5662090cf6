//! What a row works with: one system, one trace, and the stores prepared for them so far.

use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use tidesync_testkit::trace::{Trace, Transaction};

use crate::{
    figures::Failure,
    process::Process,
    protocol::{Command, Reply},
    rows::{Delivered, Typed},
    scratch::Scratch,
    sizes::Sizes,
    system::System,
};

pub(crate) struct Bench<'a> {
    pub system: System,
    pub trace: &'a Trace,
    pub sizes: &'a Sizes,
    pub scratch: &'a Scratch,
    pub time_limit: Duration,
    pub typed: Prepared<Typed>,
    pub delivered: Prepared<Delivered>,
}

pub(crate) struct Relay {
    pub process: Process,
    pub url: String,
}

impl Bench<'_> {
    /// Starts a driver and waits until it listens, so that no time includes its start.
    pub(crate) fn spawn(&self) -> Result<Process> {
        let process = Process::spawn(&self.system, self.time_limit)?;
        process.run(&[])?;
        Ok(process)
    }

    pub(crate) fn device(&self, store: &Path) -> Result<Process> {
        let device = self.spawn()?;
        device.run(&[open(store)])?;
        Ok(device)
    }

    pub(crate) fn relay(&self, store: &Path) -> Result<Relay> {
        let process = self.spawn()?;
        let store = store.to_owned();
        let url = process.run(&[Command::Serve { store }])?.url;
        Ok(Relay { process, url })
    }

    pub(crate) fn fresh_device(&self) -> Result<Process> {
        self.device(&self.scratch.empty_store()?)
    }

    pub(crate) fn fresh_relay(&self) -> Result<Relay> {
        self.relay(&self.scratch.empty_store()?)
    }

    /// Has a fresh device fetch a document and checks its text. Gives the device, still connected,
    /// and the milliseconds until it could read.
    pub(crate) fn fetch(&self, url: &str, id: &str, text: &str) -> Result<(Process, f64)> {
        let device = self.fresh_device()?;
        let chars = text.chars().count();
        let arrival = Command::AwaitLength { chars };
        let reply = device.run(&[connect(url), find(id), arrival, Command::Read])?;
        check(&reply, &[text])?;
        Ok((device, reply.elapsed_ms))
    }
}

impl Relay {
    /// Connects `device`, and gives the milliseconds until its changes are in the relay's store.
    ///
    /// The peers confirm a change before they write it, so the relay's flush is part of the time.
    pub(crate) fn time_delivery(&self, device: &Process, url: &str) -> Result<f64> {
        let confirmed_ms = device.time(&[connect(url), Command::Sync])?;
        Ok(confirmed_ms + self.process.time(&[Command::Flush])?)
    }
}

/// Work that several rows build on. It is done once, and so is a failure to do it.
pub(crate) struct Prepared<T>(OnceCell<Result<T, Failure>>);

impl<T> Prepared<T> {
    pub(crate) fn pending() -> Self {
        Self(OnceCell::new())
    }

    pub(crate) fn get(&self, prepare: impl FnOnce() -> Result<T>) -> Result<&T> {
        let outcome = self.0.get_or_init(|| prepare().map_err(Failure::from));
        Ok(outcome.as_ref().map_err(Failure::clone)?)
    }
}

pub(crate) fn check(reply: &Reply, expected: &[impl AsRef<str>]) -> Result<()> {
    let matches = reply.texts.iter().eq(expected.iter().map(AsRef::as_ref));
    ensure!(matches, "the final content is wrong");
    Ok(())
}

/// Makes a document with this text the device's current one, and gives its id.
pub(crate) fn create(device: &Process, text: &str) -> Result<String> {
    let texts = vec![text.to_owned()];
    Ok(device.run(&[Command::Create { texts }])?.ids.concat())
}

pub(crate) fn open(store: impl Into<PathBuf>) -> Command {
    let store = store.into();
    Command::Open { store }
}

pub(crate) fn connect(url: &str) -> Command {
    let url = url.to_owned();
    Command::Connect { url }
}

pub(crate) fn find(id: &str) -> Command {
    let id = id.to_owned();
    Command::Find { id }
}

/// Hands the library one edit at a time, as an editor does.
pub(crate) fn type_each(transactions: &[Transaction]) -> Command {
    typing(transactions, false)
}

/// Makes the same edits in the way that suits the library best. For set-up, never for a timing.
pub(crate) fn type_burst(transactions: &[Transaction]) -> Command {
    typing(transactions, true)
}

fn typing(transactions: &[Transaction], burst: bool) -> Command {
    let edits = transactions.iter().map(|t| t.patches.clone()).collect();
    Command::Type { edits, burst }
}
