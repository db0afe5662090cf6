//! The outbox and the dead letters, as an app sees them.

use serde::Serialize;
use tidesync_doc::{DocRef, Space};
use tidesync_queue::{
    Lane, LaneState, Letter, OperationRow, OperationState, Pos, Record, RemoteKey, SpaceKey, Store,
    StoreError,
};
use tidesync_sync::{
    Stored, doc_ref,
    operations::{Kind, Request},
};
use uuid::Uuid;

use crate::{Error, Result};

/// What a remote is owed: one batch of a document's changes, or one operation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// Its idempotency key, which is fixed once it may have been sent.
    pub key: Uuid,
    /// Its document, unless it is an operation.
    pub doc: Option<DocRef>,
    /// Its operation, unless it is of a document.
    pub operation: Option<QueuedOperation>,
    /// The remote, or `None` if the document's space has none yet.
    pub remote: Option<String>,
    /// Where it stands.
    pub state: EntryState,
    /// How many of this replica's own edits it holds.
    pub edits: u64,
    /// Its size as stored.
    pub bytes: u64,
    /// How often it has failed.
    pub attempts: u32,
    /// Why it last failed.
    pub reason: Option<String>,
}

/// What an operation in the outbox asks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueuedOperation {
    /// Its own id.
    pub id: Uuid,
    /// What it does.
    pub kind: Kind,
    /// Where it goes.
    pub endpoint: String,
    /// The object that it concerns.
    pub object: Option<String>,
    /// Its lane, which is empty for the default one.
    pub lane: String,
    /// When it was queued, in milliseconds since the Unix epoch.
    pub queued_at_ms: u64,
}

/// Where an [`Entry`] stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EntryState {
    /// It has never been sent, and may still merge with its neighbours.
    Open,
    /// It is an operation, and waits for its turn or its answer.
    Queued,
    /// It may have been sent, and has not been acknowledged.
    Sealed,
    /// It failed, and will be sent again.
    Retrying,
    /// An earlier entry of its document failed, or it is an operation that depends on a dead letter.
    Waiting,
    /// It was refused and holds no edits of this replica, so it is tried again now and then.
    Parked,
    /// It is a dead letter.
    Dead,
}

/// Edits or an operation that could not be delivered. It stays until the app retries or discards it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// What to retry, export or discard it by: the key of the entry that failed.
    pub key: Uuid,
    /// Its document, unless it is an operation.
    pub doc: Option<DocRef>,
    /// Its operation, unless it is of a document.
    pub operation: Option<QueuedOperation>,
    /// The remote that did not take it, or `None` for edits that were set aside here or met a deletion.
    pub remote: Option<String>,
    /// How often it was sent.
    pub attempts: u32,
    /// Why it was given up.
    pub reason: String,
}

/// The first entries of the outbox: for each space and remote, failed documents and then the rest.
/// Operations come last.
pub(crate) fn entries(store: &Store, limit: usize) -> Result<Vec<Entry>, StoreError> {
    let names = store.remotes()?;
    let mut entries = Vec::new();
    for (space, name) in store.spaces()? {
        let mut remotes = store.remotes_of(space)?;
        if remotes.is_empty() && name != Space::local().as_str() {
            remotes.push(RemoteKey::PEERS);
        }
        for remote in remotes {
            let name = name_of(&names, Some(remote));
            Listing {
                store,
                space,
                remote,
                name,
                limit,
                entries: &mut entries,
            }
            .list()?;
        }
    }
    entries.truncate(limit);
    for operation in store.operations(limit - entries.len())? {
        entries.push(operation_entry(store, operation)?);
    }
    Ok(entries)
}

fn operation_entry(store: &Store, row: OperationRow) -> Result<Entry, StoreError> {
    let request = match store.operation_body(row.seq).and_then(Request::decode) {
        // It must still be listed, so that it can be discarded.
        Err(StoreError::Damaged) => Request::default(),
        other => other?,
    };
    Ok(Entry {
        key: row.key,
        doc: None,
        remote: Some(row.remote),
        state: match row.progress.state {
            OperationState::Queued if row.progress.reason.is_some() => EntryState::Retrying,
            OperationState::Queued => EntryState::Queued,
            OperationState::Held => EntryState::Waiting,
            OperationState::Dead => EntryState::Dead,
        },
        edits: 0,
        bytes: request.payload.bytes().len() as u64,
        attempts: row.progress.attempts,
        reason: row.progress.reason,
        operation: Some(QueuedOperation {
            id: request.id,
            kind: request.kind,
            endpoint: request.endpoint,
            object: request.object,
            lane: row.lane,
            queued_at_ms: request.queued_at.as_millis() as u64,
        }),
    })
}

struct Listing<'a> {
    store: &'a Store,
    space: SpaceKey,
    remote: RemoteKey,
    name: Option<String>,
    limit: usize,
    entries: &'a mut Vec<Entry>,
}

impl Listing<'_> {
    fn list(&mut self) -> Result<(), StoreError> {
        let (store, space) = (self.store, self.space);
        let sealed = store.sealed_through(space)?;
        for lane in store.lanes(self.remote, space)? {
            let room = self.limit.saturating_sub(self.entries.len());
            let held = store.records_of(
                space,
                lane.doc,
                lane.pos,
                room.try_into().unwrap_or(u32::MAX),
            )?;
            for (index, record) in held.iter().enumerate() {
                self.add(
                    record,
                    sealed,
                    lane.reason.as_ref().map(|_| (&lane, index == 0)),
                )?;
            }
        }
        let mut after = store
            .link(self.remote, space)?
            .unwrap_or_default()
            .pushed
            .pos;
        while self.entries.len() < self.limit {
            let records = store.records(space, after, 1024)?;
            let Some(last) = records.last() else { break };
            after = last.pos;
            for record in &records {
                if store.lane(self.remote, record.doc)?.is_none() {
                    self.add(record, sealed, None)?;
                }
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        record: &Record,
        sealed: Pos,
        failed: Option<(&Lane, bool)>,
    ) -> Result<(), StoreError> {
        // Peers that dial in are owed only this replica's own edits.
        if self.remote == RemoteKey::PEERS && record.edits == 0 {
            return Ok(());
        }
        let state = match failed.map(|(lane, is_first)| (lane.state, is_first)) {
            Some((_, false)) => EntryState::Waiting,
            Some((LaneState::Dead, _)) => EntryState::Dead,
            Some((LaneState::Parked, _)) => EntryState::Parked,
            Some(_) => EntryState::Retrying,
            None if record.pos <= sealed => EntryState::Sealed,
            None => EntryState::Open,
        };
        let own_failure = failed.and_then(|(lane, is_first)| is_first.then_some(lane));
        self.entries.push(Entry {
            key: record.key,
            doc: Some(doc_ref(&self.store.document(record.doc)?)?),
            operation: None,
            remote: self.name.clone(),
            state,
            edits: record.edits,
            bytes: record.stored_size.unwrap_or(0),
            attempts: own_failure.map_or(0, |lane| lane.attempts),
            reason: own_failure.and_then(|lane| lane.reason.clone()),
        });
        Ok(())
    }
}

fn name_of(names: &[(RemoteKey, String)], remote: Option<RemoteKey>) -> Option<String> {
    let found = names.iter().find(|(key, _)| Some(*key) == remote);
    found.map(|(_, name)| name.clone())
}

pub(crate) fn dead_letters(store: &Store) -> Result<Vec<DeadLetter>, StoreError> {
    let names = store.remotes()?;
    let describe = |letter: Letter| {
        Ok(DeadLetter {
            key: letter.key,
            doc: Some(doc_ref(&store.document(letter.doc)?)?),
            operation: None,
            remote: name_of(&names, letter.remote),
            attempts: letter.attempts,
            reason: letter.reason,
        })
    };
    let describe_operation = |row| {
        let entry = operation_entry(store, row)?;
        Ok(DeadLetter {
            key: entry.key,
            doc: None,
            operation: entry.operation,
            remote: entry.remote,
            attempts: entry.attempts,
            reason: entry.reason.unwrap_or_default(),
        })
    };
    let operations = store.dead_operations()?.into_iter().map(describe_operation);
    store
        .letters()?
        .into_iter()
        .map(describe)
        .chain(operations)
        .collect()
}

/// The letters under a key: one for each remote that did not take the entry.
pub(crate) fn letters(store: &Store, key: Uuid) -> Result<(DocRef, Vec<Letter>)> {
    let letters = store.letters_under(key)?;
    let first = letters.first().ok_or(Error::NoSuchLetter(key))?;
    Ok((doc_ref(&store.document(first.doc)?)?, letters))
}

/// A dead letter's data, which takes time to unpack.
pub(crate) enum Export {
    Bytes(Vec<u8>),
    Document(DocRef, Stored),
}

impl Export {
    pub(crate) fn read(store: &Store, key: Uuid) -> Result<Self> {
        if let Some(operation) = store.operation_under(key)? {
            let request = Request::decode(store.operation_body(operation.seq)?)?;
            return Ok(Self::Bytes(request.payload.bytes().to_vec()));
        }
        let (doc, _) = letters(store, key)?;
        if let Some(data) = store.letter_data(key)? {
            return Ok(Self::Document(doc, Stored::decode(&data)?));
        }
        let stored = Stored::find(store, &doc).map_err(|error| Error::reading(&doc, error))?;
        Ok(Self::Document(doc, stored.unwrap_or_default()))
    }

    pub(crate) fn into_bytes(self) -> Result<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Document(doc, stored) => match stored.unpack() {
                Ok(history) => Ok(history.to_file()),
                Err(error) => Err(Error::damaged(&doc, error)),
            },
        }
    }
}
