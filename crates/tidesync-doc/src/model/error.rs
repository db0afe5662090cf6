use std::panic::{AssertUnwindSafe, catch_unwind};

use automerge::AutomergeError;

use super::{DEPTH_MAX, template::TEMPLATE_KEYS_MAX};
use crate::{FormatError, OPS_MAX};

/// Why a read or an edit failed. A failed edit leaves no trace.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DocError {
    /// The path is no JSON Pointer.
    #[error("{0:?} is not a JSON Pointer, which looks like \"/items/0\"")]
    Pointer(String),
    /// The path leads nowhere.
    #[error("there is nothing at {0:?}")]
    Missing(String),
    /// The path leads to another kind of value than was needed.
    #[error("expected {expected} at {path:?}, found {found}")]
    Mismatch {
        /// Where the value is.
        path: String,
        /// What was needed.
        expected: &'static str,
        /// What is there.
        found: &'static str,
    },
    /// A value does not fit the app's type.
    #[error("the value at {path:?} does not fit the type: {reason}")]
    Type {
        /// Where the value is.
        path: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A position in UTF-8 or UTF-16 units is not at the start of a character.
    #[error("position {position} of {path:?} is inside a character")]
    InsideCharacter {
        /// The text.
        path: String,
        /// The position asked for.
        position: usize,
    },
    /// A position lies past the end of a text or list.
    #[error(
        "the edit reaches position {position}, past the end of {path:?}, whose length is {length}"
    )]
    OutOfRange {
        /// The text or list.
        path: String,
        /// The position asked for.
        position: usize,
        /// The length of the text or list.
        length: usize,
    },
    /// Maps and lists nest deeper than [`DEPTH_MAX`].
    #[error("values nest more than {DEPTH_MAX} deep")]
    TooDeep,
    /// The edit has more than [`OPS_MAX`] operations.
    #[error("the edit writes more than {OPS_MAX} values and characters")]
    TooManyOps,
    /// The edit is larger than the replica's limit.
    #[error("the edit takes {size} bytes, and the limit is {limit}")]
    TooLarge {
        /// The edit's size in bytes.
        size: usize,
        /// The limit in bytes.
        limit: usize,
    },
    /// A template has too many keys.
    #[error("a template has more than {TEMPLATE_KEYS_MAX} keys")]
    TemplateTooLarge,
    /// The document has no change with this hash.
    #[error("the document has no version {0}")]
    UnknownVersion(String),
    /// A conflict is no longer as it was listed.
    #[error("the conflict at {0:?} has changed since it was listed")]
    Outdated(String),
    /// A counter would pass the range of `i64`.
    #[error("the counter at {0:?} would overflow")]
    Overflow(String),
    /// A JSON Patch `test` found another value.
    #[error("the value at {0:?} is not the one tested for")]
    TestFailed(String),
    /// The app gave the edit up.
    #[error("{0}")]
    Aborted(String),
    /// Automerge refused.
    #[error("Automerge refused: {0}")]
    Automerge(String),
}

impl From<AutomergeError> for DocError {
    fn from(error: AutomergeError) -> Self {
        Self::Automerge(error.to_string())
    }
}

impl From<Unsound> for DocError {
    fn from(error: Unsound) -> Self {
        Self::Automerge(error.0)
    }
}

/// Changes that do not make a working document.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsound(pub(super) String);

impl Unsound {
    pub(super) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

pub(super) fn lost() -> Unsound {
    Unsound::new("the document must be loaded again")
}

impl From<FormatError> for Unsound {
    fn from(error: FormatError) -> Self {
        Self::new(error)
    }
}

/// Runs Automerge on changes from elsewhere. It panics on some well-formed ones, and the
/// document that it was working on must then be thrown away.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T, Unsound>) -> Result<T, Unsound> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Unsound::new("Automerge cannot apply a change")))
}
