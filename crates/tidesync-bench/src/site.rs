//! A folder of stores, and a `tidesync serve` process for them.

use std::{
    env,
    ffi::OsString,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tidesync::Replica;

use crate::{child::KilledOnDrop, scratch::Scratch, usage::Usage};

pub(crate) struct Site {
    pub url: String,
    binary: PathBuf,
    folder: PathBuf,
    relay: KilledOnDrop,
    /// The relay's command, without its address.
    serve: Vec<OsString>,
}

/// Builds `tidesync` with this binary's profile.
pub(crate) fn build_binary() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--workspace", "--bin", "tidesync"]);
    cargo.args(cfg!(feature = "peers").then_some("--features=tidesync-bench/peers"));
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    ensure!(
        cargo
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .status()?
            .success(),
        "the build failed"
    );
    Ok(env::current_exe()?.with_file_name("tidesync"))
}

pub(crate) async fn timed(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|()| began.elapsed())
}

fn listen(binary: &Path, serve: &[OsString], address: &str) -> Result<(KilledOnDrop, String)> {
    let mut command = Command::new(binary);
    let mut relay = command
        .args(serve)
        .args(["--listen", address])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(relay.stdout.take().context("no output")?).lines();
    let line = lines.next().context("the relay stopped")??;
    Ok((KilledOnDrop(relay), line.replace("listening on ", "")))
}

impl Site {
    pub(crate) fn start(binary: &Path, scratch: &Scratch) -> Result<Self> {
        Self::start_with(binary, scratch, &[])
    }

    pub(crate) fn start_with(binary: &Path, scratch: &Scratch, flags: &[&str]) -> Result<Self> {
        scratch.write_back()?;
        let folder = scratch.empty_store()?;
        Self::serve(binary, folder.join("relay.db").into(), folder, flags)
    }

    /// With a relay on a shared database.
    pub(crate) fn start_on(binary: &Path, scratch: &Scratch, url: &str) -> Result<Self> {
        scratch.write_back()?;
        Self::serve(binary, url.into(), scratch.empty_store()?, &[])
    }

    pub(crate) fn with_another_relay(&self) -> Result<Self> {
        Self::serve(
            &self.binary,
            self.db("other-relay").into(),
            self.folder.clone(),
            &[],
        )
    }

    fn serve(binary: &Path, db: OsString, folder: PathBuf, flags: &[&str]) -> Result<Self> {
        let mut serve = vec!["serve".into(), "--db".into(), db];
        serve.extend(flags.iter().map(OsString::from));
        let (relay, url) = listen(binary, &serve, "127.0.0.1:0")?;
        Ok(Self {
            url,
            binary: binary.to_owned(),
            folder,
            relay,
            serve,
        })
    }

    pub(crate) fn kill(&mut self) {
        self.relay.kill();
    }

    /// Starts a killed relay again, on the same port.
    pub(crate) fn restart(&mut self) -> Result<()> {
        self.relay = listen(
            &self.binary,
            &self.serve,
            self.url.trim_start_matches("ws://"),
        )?
        .0;
        Ok(())
    }

    pub(crate) fn db(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.db"))
    }

    pub(crate) async fn open(&self, name: &str) -> Result<Replica> {
        Ok(Replica::open(self.db(name)).await?)
    }

    pub(crate) fn relay_usage(&self) -> Result<Usage> {
        Usage::of(self.relay.0.id())
    }

    /// Runs a command to its end, and gives its time and output.
    pub(crate) fn command(
        &self,
        store: &str,
        args: &[&str],
        input: &str,
    ) -> Result<(Duration, String)> {
        let began = Instant::now();
        let mut command = Command::new(&self.binary);
        command.args(args).arg("--db").arg(self.db(store));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut stdin = child.stdin.take().context("no input")?;
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output()
        })?;
        ensure!(output.status.success(), "`tidesync {}` failed", args[0]);
        Ok((began.elapsed(), String::from_utf8(output.stdout)?))
    }
}
