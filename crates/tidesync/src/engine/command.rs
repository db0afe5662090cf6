//! What the store's thread is told to do.

use tidesync_doc::{Batch, DocRef};
use tidesync_sync::{ConnId, Ticket, wire::Frame};
use tokio::sync::oneshot;

use super::Engine;
use crate::{Result, gate::Charge, receipt::Saving};

pub(crate) enum Command {
    Edit(Edit),
    Frame(ConnId, Frame, Charge),
    Call(Box<dyn FnOnce(&mut Engine) + Send>),
    /// A call that does not wait for the commit.
    Aside(Box<dyn FnOnce(&mut Engine) + Send>),
    /// Commits what came before, closes the store, and then answers.
    Stop(Stopped),
}

pub(super) type Stopped = Option<oneshot::Sender<()>>;

impl Command {
    /// Whether a turn may linger after this.
    pub(super) fn can_wait(&self) -> bool {
        matches!(
            self,
            Self::Edit(Edit {
                is_pipelined: true,
                ..
            }) | Self::Aside(_)
        )
    }
}

pub(crate) struct Edit {
    pub(crate) doc: DocRef,
    pub(crate) generation: u64,
    pub(crate) batch: Batch,
    pub(crate) is_pipelined: bool,
    pub(crate) saving: Saving,
    pub(crate) rider: Option<Rider>,
    pub(crate) _charge: Charge,
}

/// Runs right after its edit is taken, so that one commit holds the work of both.
pub(crate) type Rider = Box<dyn FnOnce(&mut Engine, Result<Ticket>) + Send>;
