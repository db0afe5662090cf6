use serde::{Deserialize, Serialize};

/// How often a document has been deleted and created again. Each of the two counts one, so an odd
/// life is a deleted one. Wherever two lives meet, the later replaces the earlier.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Life(pub u32);

impl Life {
    /// Whether the document is deleted.
    pub fn is_deleted(self) -> bool {
        self.0 % 2 == 1
    }

    /// The life after a deletion, or after creating the document again.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The latest deletion up to this life, if there has been one.
    pub fn last_deletion(self) -> Option<Self> {
        self.0.checked_sub(1).map(|before| Self(before | 1))
    }

    /// Which creation of the document this is, from zero. A deleted one has that of its next.
    pub fn generation(self) -> u32 {
        self.0.div_ceil(2)
    }
}
