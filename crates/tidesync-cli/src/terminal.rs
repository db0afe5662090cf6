//! Results go to standard output. Notes and progress go to standard error.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Whoever read standard output has gone.
#[derive(Debug)]
pub(crate) struct OutputClosed;

impl Display for OutputClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

/// Ends once the reader of a pipe has gone, which otherwise only the next write finds out.
pub(crate) async fn output_closed() -> anyhow::Error {
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;

        use tokio::{io::Interest, net::unix::pipe::Sender};
        // Unchecked, since the checked way would make standard output non-blocking.
        let output = io::stdout().as_fd().try_clone_to_owned();
        if let Ok(output) = output.and_then(Sender::from_owned_fd_unchecked)
            && output.ready(Interest::ERROR).await.is_ok()
        {
            return anyhow::anyhow!(OutputClosed);
        }
    }
    std::future::pending().await
}

pub(crate) fn write(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => anyhow::bail!(OutputClosed),
        other => Ok(other?),
    }
}

pub(crate) fn print(line: impl Display) -> Result<()> {
    write(format!("{line}\n").as_bytes())
}

pub(crate) fn print_all(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    let text: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
    write(text.as_bytes())
}

pub(crate) fn note(text: impl Display) {
    // An error may quote the input, which must not steer the terminal.
    let text = text.to_string().replace(char::is_control, " ");
    let _ = writeln!(io::stderr(), "{text}");
}

/// A progress bar, which is drawn only on a terminal and leaves nothing behind.
pub(crate) fn progress(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(0)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
