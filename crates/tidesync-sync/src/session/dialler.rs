use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tidesync_doc::{DocId, DocRef, Space};
use tidesync_queue::{
    Cursor, DocKey, Lane, LaneState, Link, Mark, Origin, Pos, RemoteKey, Result, SpaceKey,
};

use super::{Fault, feed::Feed, out_of_order, pull::Pull, push::Push};
use crate::{
    ConnId, Existence, Stored,
    ledger::{Ledger, Source},
    operations::{Courier, Woken},
    timers::earliest,
    wire::{Channel, Entry, FrameWriter, Message, Outcome, handshake::Hello},
};

/// What a dialler syncs.
#[derive(Debug, Clone, Default)]
pub struct Dial {
    /// The remote's name, under which progress with it is stored.
    pub remote: String,
    /// The spaces to sync.
    pub spaces: Vec<Space>,
    /// Those of them in which only the documents held are pulled, each with more that are wanted.
    pub chosen: BTreeMap<Space, Vec<DocId>>,
    /// How many entries and operations the connection may send.
    pub entries_max: u64,
    /// How long the other end keeps keys, if it is an executor and no replica.
    pub key_window: Option<Duration>,
}

/// Where a connection to a remote stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Standing {
    /// Every space has been opened or denied.
    pub subscribed: bool,
    /// Nothing is on its way in either direction, and nothing can be sent now.
    pub idle: bool,
    /// The remote's logs are stored up to their ends, but for parked documents.
    pub caught_up: bool,
    /// When the next failed entry is due, as time since the Unix epoch.
    pub retry_at: Option<Duration>,
    /// The connection has done useful work, so it is no longer a failed attempt.
    pub worked: bool,
    /// How many entries have been sent.
    pub sent: u64,
    /// How many positions of the remote's logs have yet to be stored.
    pub behind: u64,
    /// The spaces that the remote does not serve.
    pub denied: Vec<Space>,
}

/// One space on the connection.
#[derive(Debug)]
pub(super) struct Stream {
    pub(super) name: Space,
    pub(super) feed: Feed,
    pub(super) state: State,
    pub(super) link: Link,
    saved_link: Link,
    /// The positions of unanswered entries that the feed sent.
    pub(super) unanswered: VecDeque<Pos>,
    pub(super) is_sending: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Asked,
    Open,
    Denied,
}

impl Stream {
    pub(super) fn doc(&self, id: DocId) -> DocRef {
        DocRef::new(self.name.clone(), id)
    }
}

#[derive(Debug)]
pub(crate) struct Dialler {
    remote: RemoteKey,
    streams: Vec<Stream>,
    push: Push,
    pull: Pull,
    courier: Courier,
}

fn stream(streams: &mut [Stream], channel: Channel, state: State) -> Result<&mut Stream, Fault> {
    let stream = streams.get_mut(usize::from(channel));
    (stream.filter(|stream| stream.state == state)).ok_or(out_of_order("the space is not open"))
}

impl Dialler {
    pub(crate) fn new(
        ledger: &mut Ledger,
        (conn, origin): (ConnId, Origin),
        dial: &Dial,
        peer: Hello,
        out: &mut FrameWriter,
    ) -> Result<Self> {
        let remote = ledger.add_remote(&dial.remote, &dial.spaces)?;
        let mut streams = Vec::new();
        for (channel, name) in (0..).zip(&dial.spaces) {
            let space = ledger.store.ensure_space(name.as_str())?;
            let mut link = ledger.store.link(remote, space)?.unwrap_or_default();
            let is_chosen = dial.chosen.contains_key(name);
            if std::mem::replace(&mut link.is_chosen, is_chosen) != is_chosen {
                if !is_chosen {
                    link.pulled = Cursor::healing(link.peer.pos);
                }
                ledger.store.put_link(remote, space, &link)?;
            }
            out.push(&Message::Subscribe {
                space: name.clone(),
                peer: link.peer,
                pulled: link.pulled,
                is_chosen,
                view: link.view,
            });
            if is_chosen {
                follow_held(ledger, (channel, space), out)?;
            }
            streams.push(Stream {
                name: name.clone(),
                feed: Feed::new((channel, space), link.pushed, origin, peer.change_bytes_max),
                state: State::Asked,
                link,
                saved_link: link,
                unanswered: VecDeque::new(),
                is_sending: false,
            });
        }
        let mut dialler = Self {
            remote,
            streams,
            push: Push::new(conn, remote, dial.entries_max),
            pull: Pull::new(remote, Source::remote(conn, origin)),
            courier: Courier::new(&dial.remote, peer.change_bytes_max, dial.key_window),
        };
        for (space, ids) in &dial.chosen {
            for doc in ids.iter().map(|id| DocRef::new(space.clone(), *id)) {
                if Stored::existence(&ledger.store, &doc)? == Existence::Absent {
                    dialler.ask(&doc);
                }
            }
        }
        Ok(dialler)
    }

    pub(crate) fn remote(&self) -> RemoteKey {
        self.remote
    }

    pub(crate) fn spaces(&self) -> impl Iterator<Item = SpaceKey> {
        self.streams.iter().map(|stream| stream.feed.space)
    }

    pub(crate) fn handle(&mut self, ledger: &mut Ledger, message: Message) -> Result<(), Fault> {
        if let Message::Entry(Entry { life, .. })
        | Message::Answer {
            outcome: Outcome::Superseded(life),
            ..
        } = &message
            && life.last_deletion().is_some()
        {
            // A deletion makes a dead letter of the edits that the store takes for undelivered.
            self.save_links(ledger)?;
        }
        let streams = &mut self.streams;
        match message {
            Message::Entry(entry) => {
                let stream = stream(streams, entry.channel, State::Open)?;
                self.pull.receive(ledger, stream, entry)?;
            }
            Message::Answer { key, outcome } => self.push.answer(ledger, streams, key, outcome)?,
            Message::Verdict { lane, key, verdict } => {
                self.courier.answer(ledger, lane, key, verdict)??
            }
            Message::End { channel, end } => {
                let link = &mut stream(streams, channel, State::Open)?.link;
                if end.pos < link.peer.pos {
                    return Err(out_of_order("the log's end moved back"));
                }
                link.peer = end;
            }
            Message::Through {
                channel,
                pos,
                report,
            } => {
                let link = &mut stream(streams, channel, State::Open)?.link;
                if !(link.pulled.pos..=link.peer.pos).contains(&pos) {
                    return Err(out_of_order("a position is outside the log"));
                }
                link.pulled.pos = pos;
                self.pull.passed(channel, report);
            }
            Message::Fetched { channel, id } => {
                let stream = stream(streams, channel, State::Open)?;
                self.pull.fetched(ledger, stream, id)?;
            }
            Message::Resume { channel, id } => {
                let stream = stream(streams, channel, State::Open)?;
                self.push.resume(ledger, stream, &stream.doc(id))?;
            }
            Message::Subscribed {
                channel,
                end,
                known,
                view,
            } => self.open(ledger, channel, end, (known, view))?,
            Message::Denied { channel } => {
                stream(streams, channel, State::Asked)?.state = State::Denied;
            }
            _ => return Err(out_of_order("only a dialler sends this message")),
        }
        Ok(())
    }

    fn open(
        &mut self,
        ledger: &mut Ledger,
        channel: Channel,
        end: Mark,
        (known, view): (bool, u64),
    ) -> Result<(), Fault> {
        let stream = stream(&mut self.streams, channel, State::Asked)?;
        let (link, space) = (&mut stream.link, stream.feed.space);
        if !known {
            tracing::info!(space = %stream.name, "the remote's log is a new one: healing");
            link.pulled = Cursor::healing(end.pos);
            link.pushed = Cursor::healing(link.pushed.pos.max(link.pushed.probe_until));
            stream.feed.cursor = link.pushed;
            for lane in ledger.store.lanes(self.remote, space)? {
                if lane.state != LaneState::Withheld {
                    ledger
                        .store
                        .put_lane(self.remote, &Lane { pos: 0, ..lane })?;
                }
            }
        } else if end.pos < link.peer.pos {
            return Err(out_of_order("the log's end moved back"));
        } else if view != link.view {
            link.pulled = Cursor::healing(end.pos);
        }
        (link.peer, link.view, stream.state) = (end, view, State::Open);
        self.push.open(ledger, stream)?;
        Ok(self.pull.open(ledger, stream)?)
    }

    /// Sends about a frame of what is due and records progress. Says whether more remains.
    pub(crate) fn pump(
        &mut self,
        ledger: &mut Ledger,
        out: &mut FrameWriter,
    ) -> Result<bool, Fault> {
        if let Some(reason) = self.courier.reason_to_end() {
            return Err(Fault::Away(reason.into()));
        }
        self.pull.pump(ledger, &self.streams, out)?;
        let more = self.push.pump(ledger, &mut self.streams, out)?;
        let before = self.courier.sent();
        let more = more | self.courier.pump(ledger, self.push.budget(), out)?;
        self.push.spend(self.courier.sent() - before);
        self.save_links(ledger)?;
        Ok(more)
    }

    fn save_links(&mut self, ledger: &mut Ledger) -> Result<()> {
        for stream in &mut self.streams {
            let oldest = stream.unanswered.front();
            stream.link.pushed.pos = oldest.map_or(stream.feed.cursor.pos, |pos| pos - 1);
            if stream.link != stream.saved_link {
                (ledger.store).put_link(self.remote, stream.feed.space, &stream.link)?;
                let before = std::mem::replace(&mut stream.saved_link, stream.link).pushed;
                ledger.note_passed(stream.feed.space, before.pos, stream.link.pushed.pos)?;
            }
        }
        Ok(())
    }

    /// Work that the session was waiting for on this replica is done.
    pub(crate) fn resume(&mut self, ledger: &mut Ledger, doc: &DocRef) -> Result<()> {
        if let Some(stream) = open_stream(&self.streams, doc.space()) {
            self.pull.resume(stream.feed.channel, doc.id());
            self.push.resume(ledger, stream, doc)?;
        }
        Ok(())
    }

    /// A document's lane was changed from outside.
    pub(crate) fn relane(&mut self, doc: DocKey) {
        self.push.wake(doc);
    }

    pub(crate) fn wake(&mut self, operation: &Woken) {
        self.courier.wake(operation);
    }

    pub(crate) fn doc_at(&self, channel: Channel, id: DocId) -> Option<DocRef> {
        Some(self.streams.get(usize::from(channel))?.doc(id))
    }

    pub(crate) fn channel_of(&self, doc: &DocRef) -> Option<Channel> {
        let stream = self.streams.iter().find(|s| s.name == *doc.space());
        stream.map(|stream| stream.feed.channel)
    }

    /// Fetches a document ahead of the rest of its space.
    pub(crate) fn ask(&mut self, doc: &DocRef) {
        if let Some(channel) = self.channel_of(doc) {
            self.pull.ask(channel, doc.id());
        }
    }

    pub(crate) fn is_asking(&self, doc: &DocRef) -> bool {
        let mut live = self.streams.iter().filter(|s| s.state != State::Denied);
        live.any(|s| s.name == *doc.space() && self.pull.is_asking(s.feed.channel, doc.id()))
    }

    pub(crate) fn close(&self, ledger: &mut Ledger) -> Result<()> {
        for stream in self.streams.iter().filter(|stream| stream.is_sending) {
            (ledger.store).stop_sending(self.remote, stream.feed.space, stream.feed.cursor.pos)?;
        }
        Ok(())
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        earliest([
            self.push.timeout(),
            self.pull.timeout(),
            self.courier.retry_at(),
        ])
    }

    pub(crate) fn standing(&self, ledger: &mut Ledger) -> Result<Standing> {
        let mut standing = Standing {
            subscribed: self.streams.iter().all(|s| s.state != State::Asked),
            retry_at: earliest([self.push.retry_at(), self.courier.retry_at()]),
            sent: self.push.sent(),
            ..Standing::default()
        };
        let mut all_scanned = true;
        for stream in &self.streams {
            if stream.state == State::Denied {
                standing.denied.push(stream.name.clone());
            } else {
                let behind = stream.link.peer.pos.saturating_sub(stream.link.pulled.pos);
                standing.behind = standing.behind.saturating_add(behind);
                all_scanned &= stream.feed.cursor.pos >= ledger.store.end(stream.feed.space)?.pos;
            }
        }
        standing.caught_up = standing.subscribed && standing.behind == 0 && self.pull.is_idle();
        standing.idle = standing.caught_up
            && self.push.is_idle(all_scanned, ledger.now)
            && self.courier.is_idle(self.push.budget() > 0);
        standing.worked = standing.idle || self.push.was_answered() || self.courier.has_worked();
        Ok(standing)
    }
}

fn open_stream<'a>(streams: &'a [Stream], space: &Space) -> Option<&'a Stream> {
    (streams.iter()).find(|stream| stream.name == *space && stream.state == State::Open)
}

/// Names every document that the store holds or knows to be deleted.
fn follow_held(
    ledger: &Ledger,
    (channel, space): (Channel, SpaceKey),
    out: &mut FrameWriter,
) -> Result<()> {
    let mut after = None;
    loop {
        let rows = ledger.store.documents_after(space, after, 4096)?;
        after = rows.last().map(|last| last.id);
        let held = rows.iter().filter(|row| !row.is_forgotten);
        let ids: Vec<_> = held.map(|row| DocId(row.id)).collect();
        if !ids.is_empty() || after.is_none() {
            out.push(&Message::Follow { channel, ids });
        }
        if after.is_none() {
            return Ok(());
        }
    }
}
