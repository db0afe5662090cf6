use tidesync_sync::wire::printable;

/// How the reason for [`Cause::Untrusted`] begins. An executor can pass on no more than a reason.
pub(super) const UNTRUSTED: &str = "cannot trust";

/// Why a connection failed or ended.
#[derive(Debug)]
pub(crate) struct Ending {
    pub(crate) reason: String,
    pub(crate) cause: Cause,
}

/// What it takes for the next connection to do better.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Perhaps only time.
    Passing,
    /// Another token.
    SignIn,
    /// Another certificate, or other roots.
    Untrusted,
}

impl Ending {
    pub(super) fn new(cause: Cause, reason: impl ToString) -> Self {
        let reason = printable(&reason.to_string());
        Self { reason, cause }
    }

    pub(super) fn passing(reason: impl ToString) -> Self {
        Self::new(Cause::Passing, reason)
    }

    pub(super) fn sign_in(reason: impl ToString) -> Self {
        Self::new(Cause::SignIn, reason)
    }

    /// Says which remote could not be reached.
    pub(super) fn at(mut self, host: &str, port: u16) -> Self {
        let failure = match self.cause {
            Cause::Passing => "cannot connect to",
            Cause::SignIn => "cannot sign in at",
            Cause::Untrusted => UNTRUSTED,
        };
        self.reason = format!("{failure} {host}:{port}: {}", self.reason);
        self
    }
}

impl From<String> for Ending {
    fn from(reason: String) -> Self {
        let cause = Cause::Passing;
        Self { reason, cause }
    }
}
