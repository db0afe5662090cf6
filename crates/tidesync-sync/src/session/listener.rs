use std::collections::VecDeque;

use foldhash::HashSet;
use tidesync_doc::{Clock, DocId, DocRef, Space};
use tidesync_queue::{Cursor, Mark, Origin, Pos, Result, SpaceKey};
use uuid::Uuid;

use super::{Fault, SCAN_RECORDS, feed::Feed, out_of_order};
use crate::{
    ConnId, Reviewer,
    ledger::{Ledger, Source},
    operations::{Caller, Handlers},
    wire::{
        Channel, Entry, FrameWriter, LaneSlot, Message, Outcome, SPACES_MAX, Verdict, WireError,
        handshake::Hello,
    },
};

const FETCHES_MAX: usize = 1024;
const FETCH_ACTORS_MAX: usize = 1 << 20;
const HALTED_MAX: usize = 1 << 16;

/// What a listener offers to one peer.
#[derive(Clone, Default)]
pub struct Listen {
    /// The spaces that are served, or `None` for all.
    pub spaces: Option<std::sync::Arc<[Space]>>,
    /// Decides on each entry with new changes. Without one, all are accepted.
    pub reviewer: Option<Reviewer>,
    /// What runs the operations that the peer sends.
    pub handlers: Handlers,
}

impl Listen {
    /// Whether a peer may sync a space.
    pub fn serves(&self, space: &Space) -> bool {
        is_served(self.spaces.as_deref(), space)
    }
}

fn is_served(spaces: Option<&[Space]>, space: &Space) -> bool {
    !space.is_local() && spaces.is_none_or(|all| all.contains(space))
}

impl std::fmt::Debug for Listen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Listen");
        fields.field("spaces", &self.spaces).finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct Listener {
    spaces: Option<std::sync::Arc<[Space]>>,
    source: Source,
    caller: Caller,
    peer: Hello,
    /// `None` for a space that was denied.
    channels: Vec<Option<Subscription>>,
    fetches: VecDeque<Fetch>,
    /// Documents whose entries are skipped until one restarts them.
    halted: HashSet<(Channel, DocId)>,
}

#[derive(Debug)]
struct Subscription {
    name: Space,
    feed: Feed,
    /// The end of the log as the peer last heard it.
    told: Pos,
}

#[derive(Debug)]
struct Fetch {
    channel: Channel,
    id: DocId,
    have: Clock,
    after: Pos,
}

impl Subscription {
    fn doc(&self, id: DocId) -> DocRef {
        DocRef::new(self.name.clone(), id)
    }

    fn tell_end(&mut self, ledger: &mut Ledger, out: &mut FrameWriter) -> Result<Pos> {
        let (channel, end) = (self.feed.channel, ledger.store.end(self.feed.space)?);
        if std::mem::replace(&mut self.told, end.pos) != end.pos {
            out.push(&Message::End { channel, end });
        }
        Ok(end.pos)
    }

    /// Sends the next stretch of the log, and says whether more remains.
    fn send_log(&mut self, ledger: &mut Ledger, out: &mut FrameWriter) -> Result<bool> {
        let (end, feed) = (self.tell_end(ledger, out)?, &mut self.feed);
        if feed.cursor.pos >= end {
            return Ok(false);
        }
        let mut report = false;
        for record in (ledger.store).records(feed.space, feed.cursor.pos, SCAN_RECORDS)? {
            report |= record.edits > 0 || record.origin == Origin::LOCAL;
            if let Some(outgoing) = feed.pass(ledger, &record)? {
                out.push_sized(&Message::Entry(outgoing.entry), outgoing.size);
            }
            if out.has_plenty() {
                break;
            }
        }
        let (channel, pos) = (feed.channel, feed.cursor.pos);
        out.push(&Message::Through {
            channel,
            pos,
            report,
        });
        Ok(pos < end)
    }
}

fn subscription(
    channels: &mut [Option<Subscription>],
    channel: Channel,
) -> Result<&mut Subscription, Fault> {
    let subscription = channels.get_mut(usize::from(channel));
    (subscription.and_then(Option::as_mut)).ok_or(out_of_order("the space is not subscribed"))
}

impl Listener {
    pub(crate) fn new(conn: ConnId, origin: Origin, listen: Listen, peer: Hello) -> Self {
        Self {
            spaces: listen.spaces,
            source: Source {
                conn,
                origin,
                is_remote: false,
                reviewer: listen.reviewer,
            },
            caller: Caller {
                handlers: listen.handlers,
                ..Caller::default()
            },
            peer,
            channels: Vec::new(),
            fetches: VecDeque::new(),
            halted: HashSet::default(),
        }
    }

    pub(crate) fn spaces(&self) -> impl Iterator<Item = SpaceKey> {
        self.channels.iter().flatten().map(|open| open.feed.space)
    }

    pub(crate) fn handle(
        &mut self,
        ledger: &mut Ledger,
        message: Message,
        out: &mut FrameWriter,
    ) -> Result<(), Fault> {
        match message {
            Message::Entry(entry) => self.receive(ledger, entry, out),
            Message::Subscribe {
                space,
                peer,
                pulled,
            } => self.subscribe(ledger, space, peer, pulled, out),
            Message::Fetch { channel, id, have } => {
                subscription(&mut self.channels, channel)?;
                let actors: usize = self.fetches.iter().map(|fetch| fetch.have.actors()).sum();
                if self.fetches.len() == FETCHES_MAX || actors > FETCH_ACTORS_MAX {
                    return Err(WireError::TooLarge(FETCHES_MAX, "open fetches").into());
                }
                let after = 0;
                self.fetches.push_back(Fetch {
                    channel,
                    id,
                    have,
                    after,
                });
                Ok(())
            }
            Message::Report {
                channel,
                pos,
                except,
            } => {
                let feed = &subscription(&mut self.channels, channel)?.feed;
                if pos > feed.cursor.pos {
                    return Err(out_of_order("a report is ahead of what was sent"));
                }
                Ok(ledger.record_report(feed.space, pos, &except)?)
            }
            Message::Request {
                lane,
                restart,
                absorbed,
                request,
            } => {
                let from = ((self.source.conn, lane), &self.caller);
                Ok(ledger.desk.take(from, restart, (request, absorbed))?)
            }
            _ => Err(out_of_order("only a listener sends this message")),
        }
    }

    fn subscribe(
        &mut self,
        ledger: &mut Ledger,
        name: Space,
        mark: Mark,
        pulled: Cursor,
        out: &mut FrameWriter,
    ) -> Result<(), Fault> {
        if self.channels.len() == SPACES_MAX {
            return Err(WireError::TooLarge(SPACES_MAX, "spaces").into());
        }
        if pulled.pos > mark.pos {
            return Err(out_of_order("a cursor is ahead of its mark"));
        }
        let channel = self.channels.len() as Channel;
        if !is_served(self.spaces.as_deref(), &name) {
            self.channels.push(None);
            out.push(&Message::Denied { channel });
            return Ok(());
        }
        let space = ledger.store.ensure_space(name.as_str())?;
        let (end, known) = (ledger.store.end(space)?, ledger.store.knows(space, mark)?);
        out.push(&Message::Subscribed {
            channel,
            end,
            known,
        });
        let cursor = if known {
            pulled
        } else {
            Cursor::healing(end.pos)
        };
        let (peer, limit) = (self.source.origin, self.peer.change_bytes_max);
        self.channels.push(Some(Subscription {
            name,
            feed: Feed::new((channel, space), cursor, peer, limit),
            told: end.pos,
        }));
        Ok(())
    }

    fn receive(
        &mut self,
        ledger: &mut Ledger,
        entry: Entry,
        out: &mut FrameWriter,
    ) -> Result<(), Fault> {
        let subscription = subscription(&mut self.channels, entry.channel)?;
        let (lane, key) = ((entry.channel, entry.id), entry.key);
        if entry.restart {
            self.halted.remove(&lane);
        }
        let outcome = match self.halted.contains(&lane) {
            true => Outcome::Skipped,
            false => ledger.admit(&subscription.doc(entry.id), entry, &self.source)?,
        };
        if outcome != Outcome::Stored && self.halted.insert(lane) && self.halted.len() > HALTED_MAX
        {
            return Err(WireError::TooLarge(HALTED_MAX, "halted documents").into());
        }
        // The peer must know which log holds the entry before it lets go of it.
        subscription.tell_end(ledger, out)?;
        out.push(&Message::Answer { key, outcome });
        Ok(())
    }

    pub(crate) fn answer(
        &self,
        lane: LaneSlot,
        key: Uuid,
        mut verdict: Verdict,
        out: &mut FrameWriter,
    ) {
        if let Verdict::Ran(reply) = &mut verdict {
            reply.take_if(|reply| reply.bytes().len() as u64 > self.peer.change_bytes_max);
        }
        out.push(&Message::Verdict { lane, key, verdict });
    }

    pub(crate) fn resume(&self, doc: &DocRef, out: &mut FrameWriter) {
        for open in self.channels.iter().flatten() {
            if open.name == *doc.space() {
                let (channel, id) = (open.feed.channel, doc.id());
                out.push(&Message::Resume { channel, id });
            }
        }
    }

    /// Sends about a frame of what the peer lacks, and says whether more remains.
    pub(crate) fn pump(
        &mut self,
        ledger: &mut Ledger,
        out: &mut FrameWriter,
    ) -> Result<bool, Fault> {
        while let Some(fetch) = self.fetches.front_mut() {
            if out.has_plenty() {
                return Ok(true);
            }
            let open = subscription(&mut self.channels, fetch.channel)?;
            open.tell_end(ledger, out)?;
            let next = match open.feed.find(ledger, &open.doc(fetch.id))? {
                Some(doc) => (open.feed).first_beyond(ledger, doc, fetch.after, &fetch.have)?,
                None => None,
            };
            if let Some(record) = next {
                let mut outgoing = open.feed.entry(ledger, &record, false)?;
                (outgoing.entry.restart, fetch.after) = (true, outgoing.through);
                out.push_sized(&Message::Entry(outgoing.entry), outgoing.size);
            } else {
                let (channel, id) = (fetch.channel, fetch.id);
                out.push(&Message::Fetched { channel, id });
                self.fetches.pop_front();
            }
        }
        let mut more = false;
        for open in self.channels.iter_mut().flatten() {
            more |= out.has_plenty() || open.send_log(ledger, out)?;
        }
        Ok(more)
    }
}
