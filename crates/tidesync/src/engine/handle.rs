use std::{
    sync::{Arc, OnceLock, mpsc},
    thread::Thread,
};

use tidesync_queue::Store;
use tidesync_sync::Node;
use tokio::{
    runtime,
    sync::{oneshot, watch},
};

use super::{Command, Engine};
use crate::{Error, Result, changes::Audience};

/// The way to the store's thread. Commands take effect in the order in which they are given,
/// which for each method is when it is called, and not when its future is first polled.
#[derive(Debug, Clone)]
pub(crate) struct Handle {
    commands: mpsc::Sender<Command>,
    changes: watch::Receiver<()>,
    /// Never changes, and closes when the thread ends.
    alive: watch::Receiver<()>,
    runtime: runtime::Handle,
    thread: Arc<OnceLock<Thread>>,
    pub(crate) audience: Arc<Audience>,
}

impl Handle {
    pub(super) fn new(
        commands: mpsc::Sender<Command>,
        changes: watch::Receiver<()>,
        alive: watch::Receiver<()>,
    ) -> Self {
        Self {
            commands,
            changes,
            alive,
            runtime: runtime::Handle::current(),
            thread: Arc::default(),
            audience: Arc::default(),
        }
    }

    pub(super) fn running_on(self, thread: Thread) -> Self {
        self.thread.get_or_init(|| thread);
        self
    }

    pub(crate) fn runtime(&self) -> &runtime::Handle {
        &self.runtime
    }

    /// Ticks whenever the status may have changed.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.clone()
    }

    pub(crate) fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut alive = self.alive.clone();
        async move { _ = alive.changed().await }
    }

    /// Once the thread has stopped, a command is dropped, which fails whoever waits for it.
    pub(crate) fn send(&self, command: Command) -> Result<()> {
        // Only a pipelined edit leaves a lingering thread asleep.
        let wakes = !(command.can_wait() && matches!(command, Command::Edit(_)));
        self.commands.send(command).map_err(|_| Error::Closed)?;
        self.thread.get().filter(|_| wakes).map(Thread::unpark);
        Ok(())
    }

    /// Runs a step within a turn, and does not wait for it.
    pub(crate) fn tell(&self, step: impl FnOnce(&mut Engine) + Send + 'static) {
        let _ = self.send(Command::Call(Box::new(|engine| {
            engine.eventful = true;
            step(engine);
        })));
    }

    /// Runs a step within a turn, and answers once that is committed.
    pub(crate) fn write<T, F>(&self, step: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Node) -> Result<T> + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        self.tell(|engine| {
            let result = step(&mut engine.node);
            engine.after_commit(|committed| drop(answer.send(committed.and(result))));
        });
        async { answered.await.unwrap_or(Err(Error::Closed)) }
    }

    /// Asks between turns, again and again, until there is an answer.
    pub(crate) fn wait<T, F>(&self, ask: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Engine) -> Result<Option<T>> + Send + 'static,
    {
        self.ask(false, ask)
    }

    /// Like [`wait`](Self::wait), but if `at_once` it first asks within the turn under way.
    pub(crate) fn ask<T, F>(
        &self,
        at_once: bool,
        mut ask: F,
    ) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Engine) -> Result<Option<T>> + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        let mut answer = Some(answer);
        let mut waiter = move |engine: &mut Engine| {
            let Some(open) = answer.take().filter(|answer| !answer.is_closed()) else {
                return true;
            };
            match ask(engine).transpose() {
                Some(result) => drop(open.send(result)),
                None => answer = Some(open),
            }
            answer.is_none()
        };
        let _ = self.send(Command::Aside(Box::new(move |engine| {
            if !(at_once && waiter(engine)) {
                engine.is_hurried = true;
                engine.waiters.push(Box::new(waiter));
            }
        })));
        async { answered.await.unwrap_or(Err(Error::Closed)) }
    }

    /// Reads the store between turns.
    pub(crate) async fn read<T: Send + 'static, E>(
        &self,
        read: impl Fn(&Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T>
    where
        Error: From<E>,
    {
        self.wait(move |engine| Ok(Some(read(engine.node.store())?)))
            .await
    }
}
