//! The thread's loop. A turn obeys what has gathered, commits once, and then answers.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use super::{Command, Edit, Engine, command::Stopped};
use crate::{Error, Result};

/// A turn ends after this long, whatever is waiting. If it does, a flood is on and the next may
/// take as long as one that lingers, so that fewer flushes get through it sooner.
const TURN_TIME_MAX: Duration = Duration::from_millis(2);

const LINGER_TIME: Duration = Duration::from_millis(8);

const SHARED_COMMANDS_MAX: usize = 256;

/// How the commits that wrote something have gone.
#[derive(Debug, Default)]
pub(crate) struct Commits {
    pub(crate) count: u64,
    pub(crate) time: Duration,
    pub(crate) failures: u64,
    /// When the last one failed, if it did.
    pub(crate) failed_at: Option<Instant>,
}

impl Commits {
    fn note(&mut self, began: Instant, has_failed: bool) {
        self.count += u64::from(!has_failed);
        self.failures += u64::from(has_failed);
        self.time += began.elapsed();
        self.failed_at = has_failed.then(Instant::now);
    }
}

impl Engine {
    pub(super) fn run(mut self, inbox: mpsc::Receiver<Command>) {
        let (mut was_unhurried, mut time_max) = (false, TURN_TIME_MAX);
        let stopped = loop {
            let waiting = inbox.try_recv().ok();
            let is_flooded = was_unhurried && waiting.is_some();
            let first = waiting.or_else(|| match self.node.timeout() {
                Some(due) => inbox.recv_timeout(due.saturating_sub(self.now())).ok(),
                None => inbox.recv().ok(),
            });
            (self.eventful, self.is_hurried) = (first.is_none(), first.is_none());
            let began = Instant::now();
            let stop = self.gather(first, &inbox, (is_flooded, time_max));
            time_max = if began.elapsed() < TURN_TIME_MAX {
                TURN_TIME_MAX
            } else {
                LINGER_TIME
            };
            was_unhurried = !self.is_hurried && !self.edits.is_empty();
            self.end_turn();
            if let Some(stopped) = stop {
                break stopped;
            }
        };
        drop((self, inbox));
        stopped.map(|stopped| stopped.send(()));
    }

    /// Obeys the commands of one turn: those that are waiting.
    ///
    /// When pipelined edits come faster than the disk takes them, flushing without pause would
    /// take a core from whoever makes them. Then, until someone needs an answer, it lingers.
    fn gather(
        &mut self,
        mut next: Option<Command>,
        inbox: &mpsc::Receiver<Command>,
        (is_flooded, time_max): (bool, Duration),
    ) -> Option<Stopped> {
        self.clock.catch_up();
        self.node.begin(self.now());
        let began = self.now();
        self.has_shown = false;
        if self.node.store().shared().is_some() {
            return self.gather_shared(next, inbox);
        }
        loop {
            if let Some(stopped) = next.and_then(|command| self.obey(command)) {
                return Some(stopped);
            }
            let lingers = is_flooded && !self.is_hurried;
            let limit = if lingers { LINGER_TIME } else { time_max };
            let left = limit.checked_sub(self.now() - began)?;
            next = inbox.try_recv().ok();
            match next {
                Some(_) => {}
                None if lingers => std::thread::park_timeout(left),
                None => return None,
            }
        }
    }

    /// On a shared database a turn takes only what has gathered by its start, so that all of its
    /// spaces are claimed in one round trip.
    fn gather_shared(
        &mut self,
        first: Option<Command>,
        inbox: &mpsc::Receiver<Command>,
    ) -> Option<Stopped> {
        let commands = first.into_iter().chain(inbox.try_iter());
        let commands: Vec<_> = commands.take(SHARED_COMMANDS_MAX).collect();
        self.node
            .foresee(commands.iter().filter_map(|command| match command {
                Command::Frame(conn, frame, _) => Some((*conn, frame)),
                _ => None,
            }));
        let stop = commands.into_iter().find_map(|command| self.obey(command));
        self.node.foresee(std::iter::empty());
        stop
    }

    fn obey(&mut self, command: Command) -> Option<Stopped> {
        self.is_hurried |= !command.can_wait();
        match command {
            Command::Edit(edit) => self.save(edit),
            Command::Frame(conn, frame, _charge) => {
                self.eventful = true;
                self.node.receive(conn, frame);
            }
            Command::Call(call) | Command::Aside(call) => call(self),
            Command::Stop(stopped) => {
                for (conn, _) in self.sockets.drain() {
                    self.node.disconnect(conn);
                }
                return Some(stopped);
            }
        }
        self.dispatch();
        None
    }

    /// Writes an edit to the log. Its receipt hears of that only after the commit.
    fn save(&mut self, edit: Edit) {
        self.eventful = true;
        let saved = self.node.save(&edit.doc, edit.generation, &edit.batch);
        let saved = saved.map_err(Error::from);
        if let Some(rider) = edit.rider {
            rider(self, saved.clone());
        }
        match saved {
            Ok(ticket) => self.edits.push((edit.saving, ticket)),
            Err(error) => edit.saving.settle(Err(error)),
        }
    }

    fn end_turn(&mut self) {
        self.node.prepare();
        self.dispatch();
        let (began, has_written) = (Instant::now(), self.node.store().is_writing());
        let result = self.node.commit().map_err(Error::from);
        if has_written || result.is_err() {
            self.commits.note(began, result.is_err());
        }
        // Stale documents must know it before anyone hears that an edit failed.
        self.dispatch();
        self.announce_commit(result);
        self.deliveries.check_new(&self.node);
        for remote in self.remotes.values_mut() {
            remote.refresh(&mut self.node);
        }
        let mut waiters = std::mem::take(&mut self.waiters);
        waiters.retain_mut(|is_done| !is_done(self));
        self.waiters.append(&mut waiters);
        self.node.rest();
        self.dispatch();
        if self.eventful {
            self.changed.send_replace(());
        }
    }

    fn announce_commit(&mut self, result: Result<()>) {
        if let Err(error) = &result {
            self.last_error = Some(error.to_string());
        }
        for (saving, ticket) in self.edits.drain(..) {
            saving.settle(result.clone().map(|()| ticket));
        }
        for answer in self.after_commit.drain(..) {
            answer(result.clone());
        }
    }
}
