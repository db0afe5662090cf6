//! The exit codes that tell a scheduler whether to try again. Each comes with its reason.

use std::{fmt::Display, process::ExitCode};

use crate::terminal;

pub(crate) const NEEDS_ATTENTION: u8 = 3;
/// `EX_TEMPFAIL`, which schedulers know as "try again".
const RETRY_LATER: u8 = 75;

pub(crate) fn needs_attention(reason: impl Display) -> ExitCode {
    terminal::note(format_args!("needs attention: {reason}"));
    NEEDS_ATTENTION.into()
}

/// Something is dead or parked.
pub(crate) fn stuck_in_queue(reason: impl Display) -> ExitCode {
    needs_attention(format_args!("{reason}; see `tidesync queue list`"))
}

pub(crate) fn retry_later(reason: impl Display) -> ExitCode {
    terminal::note(format_args!("not finished: {reason}"));
    RETRY_LATER.into()
}
