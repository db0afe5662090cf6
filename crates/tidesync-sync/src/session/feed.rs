//! The one way out: turning a log's records into entries, whichever side dialled.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use tidesync_doc::{Clock, DocId, DocRef};
use tidesync_queue::{
    Cursor, DocKey, DocumentRow, Origin, Pos, Record, Result, SpaceKey, StoreError,
};
use uuid::Uuid;

use crate::{
    doc_ref,
    ledger::{Ledger, Summary, too_large},
    wire::{Channel, Content, Entry, Suspect, Unpacked},
};

/// An entry that is ready to send.
pub(super) struct Outgoing {
    pub(super) entry: Entry,
    /// Its size once unpacked.
    pub(super) size: u64,
    /// It holds all of its document up to this position.
    pub(super) through: Pos,
}

/// A walk along one space's log, for one peer.
#[derive(Debug)]
pub(super) struct Feed {
    pub(super) channel: Channel,
    pub(super) space: SpaceKey,
    pub(super) cursor: Cursor,
    /// Records from this origin are the peer's own.
    pub(super) peer: Origin,
    peer_change_bytes_max: u64,
    /// The documents that the peer follows, unless that is all of them.
    pub(super) chosen: Option<HashSet<DocId>>,
    /// The documents that the peer may read, unless that is all of them.
    pub(super) readable: Option<HashSet<DocId>>,
    /// Documents whose next records are in a snapshot that the peer was sent.
    covered: HashMap<DocKey, Pos>,
}

impl Feed {
    pub(super) fn new(
        (channel, space): (Channel, SpaceKey),
        cursor: Cursor,
        peer: Origin,
        peer_change_bytes_max: u64,
    ) -> Self {
        Self {
            channel,
            space,
            cursor,
            peer,
            peer_change_bytes_max,
            chosen: None,
            readable: None,
            covered: HashMap::default(),
        }
    }

    /// Whether the peer is to be sent a document.
    pub(super) fn offers(&self, row: &DocumentRow) -> bool {
        let mut filters = self.chosen.iter().chain(&self.readable);
        !row.is_forgotten && filters.all(|ids| ids.contains(&DocId(row.id)))
    }

    /// Moves past the next record, and gives its entry unless the peer needs none.
    pub(super) fn pass(
        &mut self,
        ledger: &mut Ledger,
        record: &Record,
    ) -> Result<Option<Outgoing>> {
        self.cursor.pos = record.pos;
        if let Some(&covers) = self.covered.get(&record.doc) {
            if record.pos >= covers {
                self.covered.remove(&record.doc);
            }
            if record.pos <= covers {
                return Ok(None);
            }
        }
        if record.origin == self.peer {
            return Ok(None);
        }
        let probe = record.pos <= self.cursor.probe_until;
        // One probe, at a document's first record, speaks for all of them.
        if probe && ledger.store.records_of(self.space, record.doc, 0, 1)? != [*record] {
            return Ok(None);
        }
        let row = ledger.store.document(record.doc)?;
        if !self.offers(&row) {
            return Ok(None);
        }
        let outgoing = self.entry_of(ledger, &row, record, probe)?;
        if outgoing.through > record.pos {
            self.covered.insert(record.doc, outgoing.through);
        }
        Ok(Some(outgoing))
    }

    /// A record's entry, or a probe of its document. Damage becomes an entry that says so.
    pub(super) fn entry(
        &self,
        ledger: &mut Ledger,
        record: &Record,
        probe: bool,
    ) -> Result<Outgoing> {
        let row = ledger.store.document(record.doc)?;
        self.entry_of(ledger, &row, record, probe)
    }

    /// An entry with no payload.
    pub(super) fn bare_entry(&self, row: &DocumentRow, key: Uuid, content: Content) -> Outgoing {
        Outgoing {
            entry: Entry {
                channel: self.channel,
                id: DocId(row.id),
                life: row.life,
                key,
                restart: false,
                suspects: Suspect::decode_list(&row.suspects),
                content,
                payload: Bytes::new(),
                unpacked: Unpacked::Nothing,
            },
            size: 0,
            through: 0,
        }
    }

    fn entry_of(
        &self,
        ledger: &mut Ledger,
        row: &DocumentRow,
        record: &Record,
        probe: bool,
    ) -> Result<Outgoing> {
        let mut outgoing = self.bare_entry(row, record.key, Content::Changes);
        outgoing.through = record.pos;
        let filled = if probe {
            let clock = ledger.clock(&doc_ref(row)?);
            clock.map(|clock| outgoing.entry.content = Content::Probe(clock))
        } else if record.stored_size.is_some() {
            self.fill_changes(ledger, record, &mut outgoing)
        } else {
            self.fill_snapshot(ledger, record.doc, row.name.clone(), &mut outgoing)
        };
        match filled {
            Err(StoreError::Damaged) => {
                let doc = doc_ref(row)?;
                ledger.trouble(&doc, StoreError::Damaged.to_string());
                let reason = format!("the sender's copy of {doc} is damaged");
                outgoing.entry.content = Content::Unavailable(reason);
            }
            other => other?,
        }
        Ok(outgoing)
    }

    fn fill_changes(&self, ledger: &Ledger, record: &Record, out: &mut Outgoing) -> Result<()> {
        // A batch of many small changes may pass a low limit, which frames leave room for.
        let limit = self.peer_change_bytes_max;
        if record.size > limit.max(ledger.settings.batch_bytes as u64) {
            out.entry.content = Content::Unavailable(too_large(record.size, limit));
        } else {
            out.entry.payload = ledger.store.body(self.space, record.pos)?.into();
            out.size = record.size;
        }
        Ok(())
    }

    fn fill_snapshot(
        &self,
        ledger: &Ledger,
        doc: DocKey,
        name: Option<String>,
        out: &mut Outgoing,
    ) -> Result<()> {
        let snapshot = ledger.store.snapshot(doc)?.ok_or(StoreError::Damaged)?;
        if snapshot.size > self.peer_change_bytes_max {
            let reason = too_large(snapshot.size, self.peer_change_bytes_max);
            out.entry.content = Content::Unavailable(reason);
            return Ok(());
        }
        out.entry.payload = ledger.store.snapshot_body(doc)?.into();
        out.entry.content = Content::Snapshot(name);
        (out.entry.key, out.size, out.through) = (snapshot.key, snapshot.size, snapshot.covers);
        Ok(())
    }

    /// A document's first record after a position that holds anything beyond `have`.
    pub(super) fn first_beyond(
        &self,
        ledger: &Ledger,
        doc: DocKey,
        mut after: Pos,
        have: &Clock,
    ) -> Result<Option<Record>> {
        while let Some(record) = ledger.store.records_of(self.space, doc, after, 1)?.pop() {
            match Summary::decode(ledger.store.summary(self.space, record.pos)) {
                Ok(summary) if have.covers(&summary.clock) => after = record.pos,
                Ok(_) | Err(StoreError::Damaged) => return Ok(Some(record)),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    pub(super) fn find(&self, ledger: &Ledger, doc: &DocRef) -> Result<Option<DocKey>> {
        ledger.store.find_document(self.space, &doc.id().0)
    }
}
