//! Runs the `tidesync` binary.

use std::{
    ffi::OsStr,
    process::{Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{Folder, soon};

/// A running command, which is killed when this is dropped.
pub(crate) struct Process {
    pub(crate) child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out
    }

    #[track_caller]
    pub(crate) fn json(self) -> Json {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, code: i32, cause: &str) {
        assert!(
            self.code == Some(code) && self.err.contains(cause),
            "{self:?}"
        );
    }
}

fn child(db: impl AsRef<OsStr>, args: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidesync"));
    command.args(args).arg("--db").arg(db);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().unwrap()
}

fn start(mut child: Child) -> Process {
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    Process { child, lines }
}

async fn finish(mut child: Child, input: &[u8]) -> Ran {
    let mut stdin = child.stdin.take().unwrap();
    // A command may stop reading before the end.
    let feed = async move { drop(stdin.write_all(input).await) };
    let (_, output) = soon(async { tokio::join!(feed, child.wait_with_output()) }).await;
    let Output {
        status,
        stdout,
        stderr,
    } = output.unwrap();
    Ran {
        code: status.code(),
        out: String::from_utf8_lossy(&stdout).into(),
        err: String::from_utf8_lossy(&stderr).into(),
    }
}

pub(crate) async fn run_on(db: impl AsRef<OsStr>, args: &[&str]) -> Ran {
    finish(child(db, args), b"").await
}

/// Starts a relay on a free port, and gives its URL.
pub(crate) async fn serve_on(db: impl AsRef<OsStr>) -> (Process, String) {
    let mut relay = start(child(db, &["serve", "--listen", "127.0.0.1:0"]));
    let line = relay.line().await.unwrap();
    (
        relay,
        line.strip_prefix("listening on ").unwrap().to_owned(),
    )
}

impl Folder {
    pub(crate) fn start(&self, store: &str, args: &[&str]) -> Process {
        start(child(self.db(store), args))
    }

    pub(crate) async fn run(&self, store: &str, args: &[&str]) -> Ran {
        run_on(self.db(store), args).await
    }

    pub(crate) async fn run_with(
        &self,
        store: &str,
        args: &[&str],
        input: impl AsRef<[u8]>,
    ) -> Ran {
        finish(child(self.db(store), args), input.as_ref()).await
    }

    pub(crate) async fn serve(&self, store: &str) -> (Process, String) {
        serve_on(self.db(store)).await
    }
}

impl Process {
    pub(crate) async fn line(&mut self) -> Option<String> {
        soon(self.lines.next_line()).await.unwrap()
    }

    pub(crate) async fn skip_to(&mut self, wanted: &str) {
        while self.line().await.expect("the output ended") != wanted {}
    }

    pub(crate) async fn write(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(text.as_bytes()).await.unwrap();
    }

    pub(crate) async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// Sends a signal, and gives the exit code.
    pub(crate) async fn stop(&mut self, signal: Signal) -> Option<i32> {
        let pid = Pid::from_raw(self.child.id().unwrap() as i32).unwrap();
        kill_process(pid, signal).unwrap();
        // Waiting would close standard input, and so end the command in another way.
        let _stdin = self.child.stdin.take();
        soon(self.child.wait()).await.unwrap().code()
    }
}

/// A line for `edit` that appends one character to the text `/body`, which has `length` so far.
pub(crate) fn keystroke(length: usize) -> String {
    let splice = json!([{"op": "splice", "path": "/body", "pos": length, "del": 0, "text": "x"}]);
    format!("{splice}\n")
}
