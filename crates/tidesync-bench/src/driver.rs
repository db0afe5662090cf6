//! What a Rust library implements to be benchmarked.

mod command_loop;
mod orders;
#[cfg(feature = "peers")]
pub(crate) mod samod;
pub(crate) mod tidesync;

use std::path::Path;

use anyhow::{Result, bail};
use futures::{Stream, future::try_join_all};
use tidesync_testkit::trace::Patch;

pub(crate) use command_loop::run;

/// A device or a relay. Each of its documents holds one text.
///
/// The contracts are those of the [commands](crate::protocol::Command) of the same names.
pub(crate) trait Driver: Sized {
    type Doc;

    async fn open(store: &Path) -> Result<Self>;
    /// Gives the relay and its `ws://127.0.0.1:PORT` URL.
    async fn serve(store: &Path) -> Result<(Self, String)>;
    async fn close(self) -> Result<()>;

    /// May return before the handshake, as long as `find` and `sync` then wait for it.
    async fn connect(&mut self, url: &str) -> Result<()>;
    async fn disconnect(&mut self) -> Result<()>;

    /// Gives the new document and an id by which any device finds it. Need not wait for the disk.
    async fn create(&self, text: &str) -> Result<(String, Self::Doc)>;
    async fn find(&self, id: &str) -> Result<Self::Doc>;
    /// Applies one transaction, visible at once, without waiting for the disk.
    async fn edit(&self, doc: &Self::Doc, patches: &[Patch]) -> Result<()>;
    async fn read(&self, doc: &Self::Doc) -> Result<String>;
    /// The number of characters. It is asked after every keystroke, so it must not build the text.
    async fn length(&self, doc: &Self::Doc) -> Result<usize>;
    /// Yields after each remote change that becomes visible from now on. It may yield more often.
    fn changes(&self, doc: &Self::Doc) -> impl Stream<Item = ()>;

    async fn flush(&self) -> Result<()>;
    async fn sync(&self) -> Result<()>;
    async fn settle(&self) -> Result<()>;

    /// Applies a transaction for each edit, in whatever way is fastest.
    async fn edit_in_burst(&self, doc: &Self::Doc, edits: &[Vec<Patch>]) -> Result<()> {
        for patches in edits {
            self.edit(doc, patches).await?;
        }
        Ok(())
    }

    /// A library that syncs without opening documents has no need to find each.
    async fn download(&self, ids: &[String]) -> Result<()> {
        try_join_all(ids.iter().map(|id| self.find(id))).await?;
        Ok(())
    }

    /// Runs a writer for each document at once, each awaiting `edits` keystrokes in turn. Gives
    /// the times at which each was made and on disk.
    async fn save_each(&self, _docs: Vec<Self::Doc>, _edits: usize) -> Result<Vec<(f64, f64)>> {
        bail!("this library cannot await an edit")
    }

    /// The replica of a library that has operations.
    fn replica(&self) -> Result<&::tidesync::Replica> {
        bail!("this library has no operations")
    }

    /// Returns once all have joined. They stay open until the process ends.
    async fn hold_idle(&mut self, _url: &str, _connections: usize) -> Result<()> {
        bail!("this driver cannot hold idle connections")
    }
}
