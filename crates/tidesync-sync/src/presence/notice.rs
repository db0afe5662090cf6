//! What members say, and where it comes from and goes.

use serde::{Deserialize, Serialize};
use tidesync_doc::DocRef;

use super::MEMBER_OVERHEAD;
use crate::ConnId;

/// The largest state or message.
pub const SIGNAL_BYTES_MAX: usize = 16 << 10;
const NAME_BYTES_MAX: usize = 255;

/// What one turn may have for guests. Heartbeats make up for the rest.
const OUT_BYTES_MAX: usize = 64 << 20;

/// What a member says. States and messages are JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    /// It is here, in this state. One with no state only listens.
    State(Option<String>),
    /// It says this once, to whoever is here now.
    Message(String),
    /// It has gone.
    Left,
}

/// A signal on its way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// The member's random name.
    pub member: String,
    /// It rises with each of the member's notices.
    pub count: u64,
    /// What it says.
    pub signal: Signal,
}

impl Notice {
    fn text_bytes(&self) -> usize {
        match &self.signal {
            Signal::State(Some(text)) | Signal::Message(text) => text.len(),
            _ => 0,
        }
    }

    pub(crate) fn is_within_limits(&self) -> bool {
        self.text_bytes() <= SIGNAL_BYTES_MAX && self.member.len() <= NAME_BYTES_MAX
    }
}

/// A number that no connection has.
pub(crate) const SIBLINGS: ConnId = ConnId(u64::MAX);

/// Where a notice comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Speaker {
    App,
    /// A peer that dialled in. It hears of a document once it has spoken there.
    Guest(ConnId),
    /// A remote. It hears of every document in its spaces.
    Remote(ConnId),
}

impl Speaker {
    /// The other relays on a shared database. They count as one remote, which also tells a
    /// newcomer who is there.
    pub(crate) const SIBLINGS: Self = Self::Remote(SIBLINGS);

    pub(super) fn conn(self) -> Option<ConnId> {
        match self {
            Self::App => None,
            Self::Guest(conn) | Self::Remote(conn) => Some(conn),
        }
    }
}

/// Where a notice goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Hearer {
    /// The app's member of this name.
    App(String),
    Guest(ConnId),
    /// Every remote but the one that it came by.
    Remotes {
        except: Option<ConnId>,
    },
}

/// What is to be told.
#[derive(Debug, Default)]
pub(crate) struct Outgoing {
    pub(crate) notices: Vec<(Hearer, DocRef, Notice)>,
    bytes: usize,
}

impl Outgoing {
    pub(super) fn add(&mut self, hearer: Hearer, doc: &DocRef, notice: &Notice) {
        if self.bytes < OUT_BYTES_MAX || !matches!(hearer, Hearer::Guest(_)) {
            self.bytes += MEMBER_OVERHEAD + notice.text_bytes();
            self.notices.push((hearer, doc.clone(), notice.clone()));
        }
    }
}
