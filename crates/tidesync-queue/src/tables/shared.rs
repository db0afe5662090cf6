use std::{any::Any, time::Duration};

use uuid::Uuid;

use crate::{Mishap, Pos, Result, SpaceKey, Tables};

/// Tables that several relays write.
///
/// Whoever reads or writes a space *holds* it until the commit, and the others wait. So within a
/// transaction a space has one writer, as in SQLite, and its records commit in the order of their
/// positions. Rather than wait for a space while it holds others, a store commits what it has.
///
/// After an error every call fails, until the rollback.
pub trait Shared: Tables {
    /// Holds spaces, whether or not they exist. One call is far cheaper than one for each.
    fn hold(&self, spaces: &[&str]) -> Result<()>;

    /// Commits what came before, and holds a sender's keys. From here to the next commit nothing
    /// is committed early.
    fn hold_keys(&mut self, subject: &str, keys: &[Uuid]) -> Result<()>;

    /// Reads ahead the logs of spaces that are held, each after a position, if that is near its end.
    fn preload_logs(&self, after: &[(&str, Pos)]) -> Result<()>;

    /// Reads ahead what is stored of some documents in spaces that are held, given by their ids.
    fn preload(&self, ids: &[(SpaceKey, [u8; 16])]) -> Result<()>;

    /// Where the logs of those spaces that exist end now. It holds none of them.
    fn ends(&self, spaces: &[&str]) -> Result<Vec<(String, Pos)>>;

    /// Tells the other relays something. It may be lost.
    fn broadcast(&self, word: Vec<u8>);

    /// Hands on what the other relays broadcast, from any thread.
    fn listen(&mut self, hear: Box<dyn Fn(Vec<u8>) + Send + Sync>);

    /// Runs an app's work in the transaction of the keys that are held, giving it the
    /// database's own handle. Unless it returns `true` and has no mishap, all of it is undone.
    fn host_guest(
        &mut self,
        limit: Duration,
        work: &mut dyn FnMut(&dyn Any) -> bool,
    ) -> Result<Result<(), Mishap>>;

    /// Undoes a guest's work after all.
    fn undo_guest(&mut self) -> Result<()>;
}
