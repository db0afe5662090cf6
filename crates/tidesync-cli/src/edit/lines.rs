//! Reads standard input on a thread of its own, and parses it there.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail};
use tidesync::JsonPatch;
use tokio::sync::mpsc;

/// Twice the largest edit, since JSON escapes take room.
const LINE_BYTES_MAX: u64 = 128 << 20;
const READ_BYTES: usize = 64 << 10;
/// How much of a line is quoted from where it stops being JSON.
const QUOTED_CHARS: usize = 12;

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
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = bytes[..] {
        bail!("it is not UTF-8 but UTF-16, as Windows PowerShell writes: save it as UTF-8");
    }
    let text = String::from_utf8(bytes).ok().context("it is not UTF-8")?;
    Ok((length > 0).then_some(text))
}

/// A blank line holds no patch. Files that were joined may have a byte-order mark on any line.
fn parse(line: &str) -> Result<Option<JsonPatch>> {
    let line = line.trim_start_matches('\u{feff}').trim_end();
    let patch = (!line.is_empty()).then(|| line.parse()).transpose();
    patch.map_err(|error| anyhow!("not a JSON Patch array: {}", explain(line, &error)))
}

/// What is wrong with a line, in the terms of whoever saved the file.
fn explain(line: &str, error: &serde_json::Error) -> String {
    let start = line.trim_start();
    if start.starts_with('{') {
        return "a line is an array of operations, so put this one in [ ]".into();
    } else if start.starts_with("```") {
        return "remove this Markdown code fence".into();
    } else if start.starts_with(['#', '/']) {
        return "JSON has no comments, so remove this one".into();
    } else if start.starts_with("[[") {
        return "put each patch on a line of its own, with no array around them".into();
    } else if error.is_eof() {
        return "it stops short, and a patch must be on one line, as `jq -c` writes it".into();
    } else if error.is_syntax() && line.contains("]\r") {
        return "its line ends are CR alone, so save the file with LF or CRLF".into();
    }
    // The parser counts lines too, and always says line 1.
    let cause = error.to_string().replace("at line 1 column", "at column");
    match line.get(error.column().saturating_sub(1)..) {
        Some(rest) if error.is_syntax() => {
            let found: String = rest.chars().take(QUOTED_CHARS).collect();
            format!("{cause}, where it has {found:?}")
        }
        _ => ["expected usize", "expected i64"]
            .iter()
            .fold(cause, |cause, rust| {
                cause.replace(rust, "expected a whole number")
            }),
    }
}
