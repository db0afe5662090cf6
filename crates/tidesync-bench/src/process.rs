//! A driver process, as the harness sees it.

use std::{
    io::{self, BufRead, BufReader, Write},
    process::{ChildStdin, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use crate::{
    child::KilledOnDrop,
    figures::Failure,
    protocol::{Command, Reply},
    system::System,
    usage::Usage,
};

/// Dropping it kills the process, with no chance to tidy up.
pub(crate) struct Process {
    child: KilledOnDrop,
    input: ChildStdin,
    replies: Receiver<io::Result<String>>,
    time_limit: Duration,
}

impl Process {
    pub(crate) fn spawn(system: &System, time_limit: Duration) -> Result<Self> {
        let mut command = system.command()?;
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {}", system.name))?;
        let input = child.stdin.take().context("no input pipe")?;
        let output = BufReader::new(child.stdout.take().context("no output pipe")?);
        // A pipe cannot be read with a timeout, but a channel can.
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || output.lines().try_for_each(|line| sender.send(line)));
        Ok(Self {
            child: KilledOnDrop(child),
            input,
            replies,
            time_limit,
        })
    }

    pub(crate) fn run(&self, script: &[Command]) -> Result<Reply> {
        self.send(script)?;
        self.receive()
    }

    /// Runs a script and gives the milliseconds that it took inside the driver.
    pub(crate) fn time(&self, script: &[Command]) -> Result<f64> {
        Ok(self.run(script)?.elapsed_ms)
    }

    /// Starts a script without waiting for it.
    pub(crate) fn send(&self, script: &[Command]) -> Result<()> {
        let line = serde_json::to_string(script)? + "\n";
        let written = (&self.input).write_all(line.as_bytes());
        written.context("the driver has ended")
    }

    pub(crate) fn receive(&self) -> Result<Reply> {
        let line = match self.replies.recv_timeout(self.time_limit) {
            Ok(line) => line?,
            Err(RecvTimeoutError::Timeout) => bail!(Failure::TimedOut(self.time_limit.as_secs())),
            Err(RecvTimeoutError::Disconnected) => bail!("the driver has ended"),
        };
        let reply: Reply = serde_json::from_str(&line)
            .with_context(|| format!("the driver printed {line:.200}"))?;
        match reply.error {
            Some(error) => bail!(error),
            None => Ok(reply),
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.0.id()
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        Usage::of(self.id())
    }
}
