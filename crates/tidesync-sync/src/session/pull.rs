//! The dialler's receiving half. What cannot be stored becomes a *want*, which is fetched by
//! itself, so that the cursor can move on.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tidesync_doc::{Clock, DocId};
use tidesync_queue::{RemoteKey, Result, StoreError, Want};

use super::{
    Fault,
    dialler::{State, Stream},
    out_of_order,
};
use crate::{
    ledger::{Ledger, Source},
    timers::Timers,
    wire::{Channel, Content, Entry, FrameWriter, Message, Outcome},
};

const FETCHES_MAX: usize = 256;

/// A report with more exceptions than this waits until there are fewer.
const EXCEPTIONS_MAX: usize = 1 << 16;

/// How long to wait for work on a document, should word of its end get lost.
pub(super) const BUSY_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Pull {
    remote: RemoteKey,
    source: Source,
    wants: BTreeMap<(Channel, DocId), Wanted>,
    due: Timers<(Channel, DocId)>,
    fetching: usize,
    /// How many wants are parked.
    parked: usize,
    /// Channels whose listener waits to hear what is stored.
    unreported: BTreeSet<Channel>,
}

#[derive(Debug, Default)]
struct Wanted {
    fetching: bool,
    /// How long to wait before the next fetch, once an entry of this one has failed.
    again_after: Option<Duration>,
    failures: u32,
    parked: bool,
}

impl Pull {
    pub(super) fn new(remote: RemoteKey, source: Source) -> Self {
        Self {
            remote,
            source,
            wants: BTreeMap::new(),
            due: Timers::default(),
            fetching: 0,
            parked: 0,
            unreported: BTreeSet::new(),
        }
    }

    pub(super) fn open(&mut self, ledger: &Ledger, stream: &Stream) -> Result<()> {
        let channel = stream.feed.channel;
        for want in ledger.store.wants(self.remote, stream.feed.space)? {
            self.ask(channel, DocId(want.id));
        }
        let asked = self.of_channel(channel).collect::<Vec<_>>();
        asked.into_iter().for_each(|id| self.resume(channel, id));
        // The last report may have been lost with its connection.
        self.unreported.insert(channel);
        Ok(())
    }

    pub(super) fn ask(&mut self, channel: Channel, id: DocId) {
        let want = self.wants.entry((channel, id)).or_default();
        self.parked -= usize::from(std::mem::take(&mut want.parked));
        self.resume(channel, id);
    }

    pub(super) fn resume(&mut self, channel: Channel, id: DocId) {
        match self.wants.get_mut(&(channel, id)) {
            Some(want) if want.fetching => {
                want.again_after = want.again_after.map(|_| Duration::ZERO);
            }
            Some(_) => self.due.set((channel, id), Duration::ZERO),
            None => {}
        }
    }

    pub(super) fn passed(&mut self, channel: Channel, report: bool) {
        if report {
            self.unreported.insert(channel);
        }
    }

    pub(super) fn receive(
        &mut self,
        ledger: &mut Ledger,
        stream: &Stream,
        entry: Entry,
    ) -> Result<(), Fault> {
        let (doc, is_fetched) = (stream.doc(entry.id), entry.restart);
        let slot = (entry.channel, entry.id);
        match self.wants.get(&slot) {
            Some(want) if is_fetched && want.fetching && want.again_after.is_some() => {
                return Ok(());
            }
            want if is_fetched && !want.is_some_and(|want| want.fetching) => {
                return Err(out_of_order("nothing was fetched"));
            }
            _ => {}
        }

        if !is_fetched && ledger.life(&doc)?.1 {
            // The app has forgotten it.
            return Ok(());
        }
        let is_unavailable = matches!(entry.content, Content::Unavailable(_));
        let outcome = ledger.admit(&doc, entry, &self.source)?;
        let is_new = !self.wants.contains_key(&slot);
        if is_new && matches!(outcome, Outcome::Superseded(_)) {
            return Ok(self.await_deletion(ledger, stream, slot.1)?);
        } else if matches!(outcome, Outcome::Stored | Outcome::Superseded(_)) {
            // Whatever was wrong with the document may have been put right.
            if !is_new && !is_fetched {
                self.resume(slot.0, slot.1);
            }
            return Ok(());
        }
        let is_busy = outcome == Outcome::Busy;
        let reason = match outcome {
            Outcome::Retry(reason, _) | Outcome::Refused(reason) => Some(reason),
            Outcome::Invalid(_) => Some("it builds on a change that was set aside".into()),
            Outcome::Missing(_) if is_fetched => Some("the remote lacks a part of it".into()),
            _ => None,
        };

        let space = stream.feed.space;
        let unusable = match stream.feed.find(ledger, &doc)? {
            // All that is here came just ahead of the part that the remote cannot send.
            Some(key) if is_unavailable => {
                let first = ledger.store.records_of(space, key, 0, 1)?.pop();
                let is_edited =
                    (ledger.store.last_record(key)?).is_some_and(|r| r.edits_through > 0);
                !is_edited && first.is_some_and(|record| record.origin == self.source.origin)
            }
            found => found.is_none(),
        };
        let stored = Want {
            id: slot.1.0,
            reason,
        };
        ledger
            .store
            .put_want(self.remote, space, &stored, unusable)?;
        let (reason, want) = (stored.reason, self.wants.entry(slot).or_default());
        if !is_new && !is_fetched {
            // A fetch is to come, which covers this entry.
            return Ok(());
        }
        let wait = if reason.is_some() {
            want.failures += 1;
            let random = ledger.random.u32(..);
            ledger.settings.retry.wait(want.failures, random, None)
        } else if is_busy {
            BUSY_WAIT
        } else {
            Duration::ZERO
        };
        if let Some(reason) = reason.clone().filter(|_| want.failures == 1) {
            ledger.trouble(&doc, reason);
        }
        self.parked -= usize::from(want.parked);
        want.parked = reason.is_some();
        self.parked += usize::from(want.parked);
        match is_fetched {
            true => want.again_after = Some(wait),
            false => self.due.set(slot, ledger.now + wait),
        }
        Ok(())
    }

    /// Keeps a document wanted, and so out of reports, until the remote has its tombstone. Else
    /// the remote would take its edits for delivered, and then drop them without a dead letter.
    fn await_deletion(&mut self, ledger: &mut Ledger, stream: &Stream, id: DocId) -> Result<()> {
        let (space, slot) = (stream.feed.space, (stream.feed.channel, id));
        if let Some(doc) = stream.feed.find(ledger, &stream.doc(id))?
            && ledger
                .first_owed(self.remote, space, doc)?
                .is_some_and(|first| first.is_blank())
        {
            let want = Want {
                id: id.0,
                reason: None,
            };
            ledger.store.put_want(self.remote, space, &want, false)?;
            self.wants.entry(slot).or_default().parked = true;
            self.parked += 1;
            self.due.set(slot, ledger.now + BUSY_WAIT);
        }
        Ok(())
    }

    pub(super) fn fetched(
        &mut self,
        ledger: &mut Ledger,
        stream: &Stream,
        id: DocId,
    ) -> Result<(), Fault> {
        let slot = (stream.feed.channel, id);
        let want = self.wants.get_mut(&slot).filter(|want| want.fetching);
        let want = want.ok_or(out_of_order("nothing was fetched"))?;
        want.fetching = false;
        self.fetching -= 1;
        if let Some(wait) = want.again_after.take() {
            self.due.set(slot, ledger.now + wait);
            return Ok(());
        }
        self.parked -= usize::from(want.parked);
        self.wants.remove(&slot);
        self.unreported.insert(slot.0);
        ledger
            .store
            .remove_want(self.remote, stream.feed.space, &id.0)?;
        Ok(self.await_deletion(ledger, stream, id)?)
    }

    pub(super) fn pump(
        &mut self,
        ledger: &mut Ledger,
        streams: &[Stream],
        out: &mut FrameWriter,
    ) -> Result<()> {
        while self.fetching < FETCHES_MAX
            && let Some((channel, id)) = self.due.pop_due(ledger.now)
        {
            let stream = &streams[usize::from(channel)];
            if let (State::Open, Some(want)) = (stream.state, self.wants.get_mut(&(channel, id))) {
                let have = match ledger.clock(&stream.doc(id)) {
                    Err(StoreError::Damaged) => Clock::default(),
                    other => other?,
                };
                let (life, _) = ledger.life(&stream.doc(id))?;
                want.fetching = true;
                self.fetching += 1;
                out.push(&Message::Fetch {
                    channel,
                    id,
                    life,
                    have,
                });
            }
        }
        for channel in self.unreported.clone() {
            let stream = &streams[usize::from(channel)];
            let forgotten = ledger
                .store
                .forgotten(stream.feed.space)?
                .into_iter()
                .map(DocId);
            let except: Vec<_> = self
                .of_channel(channel)
                .chain(forgotten)
                .take(EXCEPTIONS_MAX)
                .collect();
            if except.len() < EXCEPTIONS_MAX {
                let pos = stream.link.pulled.pos;
                out.push(&Message::Report {
                    channel,
                    pos,
                    except,
                });
                self.unreported.remove(&channel);
            }
        }
        Ok(())
    }

    fn of_channel(&self, channel: Channel) -> impl Iterator<Item = DocId> {
        let all = (channel, DocId([0; 16]))..=(channel, DocId([0xff; 16]));
        self.wants.range(all).map(|((_, id), _)| *id)
    }

    pub(super) fn is_asking(&self, channel: Channel, id: DocId) -> bool {
        (self.wants.get(&(channel, id))).is_some_and(|want| !want.parked)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.wants.len() == self.parked
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.due.next().filter(|_| self.fetching < FETCHES_MAX)
    }
}
