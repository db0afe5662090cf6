mod subscription;

use std::collections::VecDeque;

use foldhash::HashSet;
use subscription::{Fetch, Subscription};
use tidesync_doc::{DocId, DocRef, Space};
use tidesync_queue::{Cursor, DocumentRow, Mark, Origin, Result, SpaceKey};
use uuid::Uuid;

use super::{Fault, feed::Feed, out_of_order};
use crate::{
    Access, ConnId, Level, Quota, Reviewer, doc_ref,
    ledger::{Ledger, Source},
    operations::{Caller, Handlers},
    rights::view_of,
    wire::{
        Channel, Entry, FrameWriter, LaneSlot, Message, Outcome, SPACES_MAX, Verdict, WireError,
        handshake::Hello,
    },
};

const FOLLOWED_MAX: usize = 1 << 20;
const LIST_PAGE: u32 = 512;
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
    /// What the peer may read and write.
    pub access: Access,
    /// How much it may store.
    pub quota: Option<Quota>,
}

impl Listen {
    /// Whether a peer may sync a space.
    pub fn serves(&self, space: &Space) -> bool {
        let is_offered = self.spaces.as_ref().is_none_or(|all| all.contains(space));
        is_offered && !space.is_local() && self.access.reaches(space)
    }
}

impl std::fmt::Debug for Listen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Listen");
        fields.field("spaces", &self.spaces).finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct Listener {
    source: Source,
    caller: Caller,
    peer: Hello,
    /// `None` for a space that was denied.
    channels: Vec<Option<Subscription>>,
    fetches: VecDeque<Fetch>,
    followed: usize,
    /// The space that is being listed, and the last id that was looked at.
    listing: Option<(SpaceKey, Option<[u8; 16]>)>,
    /// Documents whose entries are skipped until one restarts them.
    halted: HashSet<(Channel, DocId)>,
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
            caller: Caller::new(listen.handlers.clone(), listen.access.clone()),
            source: Source::guest(conn, origin, listen),
            peer,
            channels: Vec::new(),
            fetches: VecDeque::new(),
            followed: 0,
            listing: None,
            halted: HashSet::default(),
        }
    }

    pub(crate) fn spaces(&self) -> impl Iterator<Item = SpaceKey> {
        self.channels.iter().flatten().map(|open| open.feed.space)
    }

    pub(crate) fn serves(&self, space: &Space) -> bool {
        self.source.terms.serves(space)
    }

    pub(crate) fn space_names(&self) -> impl Iterator<Item = &Space> {
        self.channels.iter().flatten().map(|open| &open.name)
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
                is_chosen,
                view,
            } => self.subscribe(ledger, space, (peer, pulled, view), is_chosen, out),
            Message::Follow { channel, ids } => self.follow(channel, &ids),
            Message::List(space) => self.list(ledger, &space, out),
            Message::Fetch {
                channel,
                id,
                life,
                have,
            } => {
                subscription(&mut self.channels, channel)?;
                self.follow(channel, &[id])?;
                let actors: usize = self.fetches.iter().map(|fetch| fetch.have.actors()).sum();
                if self.fetches.len() == FETCHES_MAX || actors > FETCH_ACTORS_MAX {
                    return Err(WireError::TooLarge(FETCHES_MAX, "open fetches").into());
                }
                let after = 0;
                self.fetches.push_back(Fetch {
                    channel,
                    id,
                    life,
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
                let except = HashSet::from_iter(except);
                let lacks =
                    |row: &DocumentRow| except.contains(&DocId(row.id)) || !feed.offers(row);
                Ok(ledger.record_report(feed.space, pos, lacks)?)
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
        (mark, pulled, earlier_view): (Mark, Cursor, u64),
        is_chosen: bool,
        out: &mut FrameWriter,
    ) -> Result<(), Fault> {
        if self.channels.len() == SPACES_MAX {
            return Err(WireError::TooLarge(SPACES_MAX, "spaces").into());
        }
        if pulled.pos > mark.pos {
            return Err(out_of_order("a cursor is ahead of its mark"));
        }
        if self.channels.iter().flatten().any(|open| open.name == name) {
            return Err(out_of_order("the space is subscribed already"));
        }
        let channel = self.channels.len() as Channel;
        if !self.serves(&name) {
            self.channels.push(None);
            out.push(&Message::Denied { channel });
            return Ok(());
        }
        ledger.claim(&name)?;
        let space = ledger.store.ensure_space(name.as_str())?;
        let (end, known) = (ledger.store.end(space)?, ledger.store.knows(space, mark)?);
        let readable = self.source.terms.access.readable_in(&name);
        let view = view_of(readable.as_ref());
        out.push(&Message::Subscribed {
            channel,
            end,
            known,
            view,
        });
        let cursor = if known && view == earlier_view {
            pulled
        } else {
            Cursor::healing(end.pos)
        };
        let (peer, limit) = (self.source.origin, self.peer.change_bytes_max);
        let mut feed = Feed::new((channel, space), cursor, peer, limit);
        (feed.chosen, feed.readable) = (is_chosen.then(HashSet::default), readable);
        self.channels.push(Some(Subscription {
            name,
            feed,
            is_choosing: is_chosen,
            told: (end.pos, cursor.pos),
        }));
        Ok(())
    }

    /// The peer cannot know yet whether the space is served, so it is no fault if it is not.
    fn follow(&mut self, channel: Channel, ids: &[DocId]) -> Result<(), Fault> {
        if let Ok(open) = subscription(&mut self.channels, channel)
            && let Some(chosen) = &mut open.feed.chosen
        {
            self.followed += ids.iter().filter(|id| chosen.insert(**id)).count();
            open.is_choosing &= !ids.is_empty();
        }
        match self.followed {
            ..=FOLLOWED_MAX => Ok(()),
            _ => Err(WireError::TooLarge(FOLLOWED_MAX, "chosen documents").into()),
        }
    }

    fn list(&mut self, ledger: &Ledger, name: &Space, out: &mut FrameWriter) -> Result<(), Fault> {
        let is_served = self.serves(name);
        match is_served
            .then(|| ledger.store.space(name.as_str()))
            .transpose()?
            .flatten()
        {
            _ if self.listing.is_some() => return Err(out_of_order("a listing is under way")),
            Some(space) => self.listing = Some((space, None)),
            None => out.push(&Message::Listed(is_served.then(Vec::new))),
        }
        Ok(())
    }

    fn send_listing(&mut self, ledger: &Ledger, out: &mut FrameWriter) -> Result<()> {
        if let Some((space, after)) = self.listing.take() {
            let rows = ledger.store.documents_after(space, after, LIST_PAGE)?;
            self.listing = rows.last().map(|last| (space, Some(last.id)));
            let may_read = |row: &DocumentRow| {
                doc_ref(row).is_ok_and(|doc| self.source.may(Level::Read, &doc))
            };
            let present = rows
                .into_iter()
                .filter(|row| row.is_present() && may_read(row));
            let page: Vec<_> = present.map(|row| (DocId(row.id), row.name)).collect();
            if !page.is_empty() || self.listing.is_none() {
                out.push(&Message::Listed(Some(page)));
            }
        }
        Ok(())
    }

    pub(crate) fn doc_at(&self, channel: Channel, id: DocId) -> Option<DocRef> {
        let doc = self.channels.get(usize::from(channel))?.as_ref()?.doc(id);
        self.source.may(Level::Read, &doc).then_some(doc)
    }

    pub(crate) fn channel_of(&self, doc: &DocRef) -> Option<Channel> {
        let open = self
            .channels
            .iter()
            .flatten()
            .find(|open| open.name == *doc.space());
        open.map(|open| open.feed.channel)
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
        let halts = !matches!(outcome, Outcome::Stored | Outcome::Superseded(_));
        if halts && self.halted.insert(lane) && self.halted.len() > HALTED_MAX {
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
            if !open.send_fetched(ledger, fetch, out)? {
                let (channel, id) = (fetch.channel, fetch.id);
                out.push(&Message::Fetched { channel, id });
                self.fetches.pop_front();
            }
        }
        self.send_listing(ledger, out)?;
        let mut more = self.listing.is_some();
        for open in self.channels.iter_mut().flatten() {
            more |= out.has_plenty() || open.send_log(ledger, out)?;
        }
        Ok(more)
    }
}
