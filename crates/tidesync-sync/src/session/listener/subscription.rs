//! One space of a listener's, as one peer pulls it.

use tidesync_doc::{Clock, DocId, DocRef, Space};
use tidesync_queue::{Life, Origin, Pos, Result};

use crate::{
    ledger::Ledger,
    session::{SCAN_RECORDS, feed::Feed},
    wire::{Channel, Content, FrameWriter, Message},
};

/// How far the log may grow with nothing for a peer before it is told to move its cursor.
const SILENT_RECORDS_MAX: Pos = 4096;

#[derive(Debug)]
pub(super) struct Subscription {
    pub(super) name: Space,
    pub(super) feed: Feed,
    /// The peer has yet to name all the documents that it follows.
    pub(super) is_choosing: bool,
    /// The end of the log, and the place of the cursor, as the peer last heard them.
    pub(super) told: (Pos, Pos),
}

/// A peer's request for one document.
#[derive(Debug)]
pub(super) struct Fetch {
    pub(super) channel: Channel,
    pub(super) id: DocId,
    pub(super) life: Life,
    pub(super) have: Clock,
    pub(super) after: Pos,
}

impl Subscription {
    pub(super) fn doc(&self, id: DocId) -> DocRef {
        DocRef::new(self.name.clone(), id)
    }

    pub(super) fn tell_end(&mut self, ledger: &mut Ledger, out: &mut FrameWriter) -> Result<()> {
        let (channel, end) = (self.feed.channel, ledger.store.end(self.feed.space)?);
        if std::mem::replace(&mut self.told.0, end.pos) != end.pos {
            out.push(&Message::End { channel, end });
        }
        Ok(())
    }

    /// Sends the next stretch of the log, and says whether more remains.
    pub(super) fn send_log(&mut self, ledger: &mut Ledger, out: &mut FrameWriter) -> Result<bool> {
        let (space, after) = (self.feed.space, self.feed.cursor.pos);
        let end = ledger.store.end(space)?.pos;
        if self.is_choosing || self.told.1 >= end {
            return Ok(false);
        }
        let mut report = false;
        for record in ledger.store.records(space, after, SCAN_RECORDS)? {
            if let Some(outgoing) = self.feed.pass(ledger, &record)? {
                self.tell_end(ledger, out)?;
                out.push_sized(&Message::Entry(outgoing.entry), outgoing.size);
            }
            report |= record.edits > 0 || matches!(record.origin, Origin::LOCAL | Origin::IMPORTED);
            if out.has_plenty() {
                break;
            }
        }
        let (channel, pos) = (self.feed.channel, self.feed.cursor.pos);
        // A peer that follows a few documents of a busy space is not woken for the others.
        if report || self.told.0 > self.told.1 || pos - self.told.1 >= SILENT_RECORDS_MAX {
            self.tell_end(ledger, out)?;
            out.push(&Message::Through {
                channel,
                pos,
                report,
            });
            self.told.1 = pos;
        }
        Ok(pos < end)
    }

    /// Sends the next entry of a fetch, and says whether there was one.
    pub(super) fn send_fetched(
        &mut self,
        ledger: &mut Ledger,
        fetch: &mut Fetch,
        out: &mut FrameWriter,
    ) -> Result<bool> {
        self.tell_end(ledger, out)?;
        let Some(doc) = self.feed.find(ledger, &self.doc(fetch.id))? else {
            return Ok(false);
        };
        let row = ledger.store.document(doc)?;
        let mut outgoing = if !self.feed.offers(&row) || row.life < fetch.life {
            return Ok(false);
        } else if row.life > fetch.life {
            // What the peer has is of an earlier life, and an empty probe tells it so.
            (fetch.life, fetch.have, fetch.after) = (row.life, Clock::default(), 0);
            self.feed
                .bare_entry(&row, ledger.new_key(), Content::Probe(Clock::default()))
        } else {
            match (self.feed).first_beyond(ledger, doc, fetch.after, &fetch.have)? {
                Some(record) => self.feed.entry(ledger, &record, false)?,
                None => return Ok(false),
            }
        };
        (outgoing.entry.restart, fetch.after) = (true, outgoing.through);
        out.push_sized(&Message::Entry(outgoing.entry), outgoing.size);
        Ok(true)
    }
}
