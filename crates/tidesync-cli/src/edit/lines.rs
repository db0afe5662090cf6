//! Reads standard input on a thread of its own, and parses it there.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail};
use tidesync::JsonPatch;
use tokio::sync::mpsc;

/// Twice the largest edit, since JSON escapes take room.
const LINE_BYTES_MAX: u64 = 128 << 20;
const READ_BYTES: usize = 64 << 10;

/// A patch, or what is wrong with its line, and the line's number.
pub(super) type Line = (u64, Result<JsonPatch>);

/// Each item is the lines that were at hand together. The last one may end in an error.
pub(super) fn from_stdin() -> mpsc::Receiver<Vec<Line>> {
    let (sender, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        let mut input = BufReader::with_capacity(READ_BYTES, io::stdin().lock());
        let mut lines = Vec::new();
        for number in 1.. {
            let line = read_line(&mut input).transpose();
            let is_last = !matches!(line, Some(Ok(_)));
            let patch = line.and_then(|line| line.and_then(|text| parse(&text)).transpose());
            lines.extend(patch.map(|patch| (number, patch)));
            let would_wait = !input.buffer().contains(&b'\n');
            let is_unwanted = (is_last || would_wait)
                && sender.blocking_send(std::mem::take(&mut lines)).is_err();
            if is_last || is_unwanted {
                return;
            }
        }
    });
    receiver
}

fn read_line(input: &mut impl BufRead) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    let length = input
        .take(LINE_BYTES_MAX + 1)
        .read_until(b'\n', &mut bytes)?;
    if length as u64 > LINE_BYTES_MAX {
        bail!("it is longer than the limit of {LINE_BYTES_MAX} bytes");
    }
    let text = String::from_utf8(bytes).ok().context("it is not UTF-8")?;
    Ok((length > 0).then_some(text))
}

/// A blank line holds no patch. Files that were joined may have a byte-order mark on any line.
fn parse(line: &str) -> Result<Option<JsonPatch>> {
    let line = line.trim_start_matches('\u{feff}').trim_end();
    if line.trim_start().starts_with('{') {
        bail!("a line is an array of operations: put this one in [ ]");
    }
    let patch = (!line.is_empty()).then(|| line.parse()).transpose();
    patch.map_err(|error: serde_json::Error| {
        // The parser counts lines too, and always says line 1.
        let cause = error.to_string().replace("at line 1 column", "at column");
        anyhow!("not a JSON Patch array: {cause}")
    })
}
