//! The numbers by which a store knows its rows. They mean nothing to another store.

use rusqlite::{
    ToSql,
    types::{Assign, FromSql, FromSqlResult, ValueRef},
};

/// A position in one space's log. The first record has 1.
pub type Pos = u64;

macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub i64);

        impl ToSql for $name {
            fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
                self.0.to_sql(target)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_i64().map(Self)
            }
        }
    )*};
}

keys! {
    /// A space.
    SpaceKey,
    /// A document.
    DocKey,
    /// A remote.
    RemoteKey,
    /// Where a record came from, so that it is not sent back there.
    Origin
}

impl RemoteKey {
    /// All the peers that dial in, taken as one.
    pub const PEERS: Self = Self(0);
}

impl Origin {
    /// This replica's own edits.
    pub const LOCAL: Self = Self(0);
    /// No one source.
    pub const MIXED: Self = Self(1);
    /// The app brought it, or a part of it, from outside.
    pub const IMPORTED: Self = Self(2);

    /// One connection. The number is random, so that a restored copy of a peer is not taken
    /// for its original and denied what the original sent.
    pub fn connection(random: u64) -> Self {
        Self(random as i64 | i64::MIN)
    }

    /// Whether a peer sent the record.
    pub fn is_connection(self) -> bool {
        self.0 < 0
    }
}

/// A time or a wait as it is stored.
pub(crate) fn millis(time: std::time::Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

const POS_BITS: u32 = 40;

/// The highest position that a log can reach.
pub(crate) const POS_MAX: Pos = (1 << POS_BITS) - 1;

impl SpaceKey {
    /// The row id of a position in this space's log.
    pub(crate) fn place(self, pos: Pos) -> i64 {
        self.0 << POS_BITS | pos.min(POS_MAX) as i64
    }
}
