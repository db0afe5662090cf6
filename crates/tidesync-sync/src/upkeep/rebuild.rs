//! Writes a document anew without some of its changes: invalid ones, or ones the app discards.
//! The new records go to the end of the log, so every peer is offered the whole of it again.

use tidesync_doc::{Batch, DocRef, Rebuilt, Removal, Space, genesis};
use tidesync_queue::{
    DocKey, Lane, LaneState, Letter, Origin, Pos, RemoteKey, Result, SpaceKey, StoreError,
};

use super::job::{Discarded, Work};
use crate::{
    Fate, Stored,
    ledger::{Ledger, fingerprint},
    wire::Suspect,
};

const LOST: &str = "edits were made on an invalid change, and no longer apply without it";

/// How far a document has been delivered.
struct Reach {
    /// The edits that everyone has, and that anyone has.
    edits_to_all: u64,
    edits_to_any: u64,
    pos_to_any: Pos,
}

impl Ledger {
    fn reach(&self, space: SpaceKey, doc: DocKey) -> Result<Reach> {
        let edits = |remote| self.store.delivered_edits(remote, space, doc);
        let pos = |remote| self.store.delivered_pos(remote, space, doc);
        let mut reach = Reach {
            edits_to_all: edits(self.store.first_remote(space)?)?,
            edits_to_any: edits(RemoteKey::PEERS)?,
            pos_to_any: pos(RemoteKey::PEERS)?,
        };
        for remote in self.store.remotes_of(space)? {
            reach.edits_to_all = reach.edits_to_all.min(edits(remote)?);
            reach.edits_to_any = reach.edits_to_any.max(edits(remote)?);
            reach.pos_to_any = reach.pos_to_any.max(pos(remote)?);
        }
        Ok(reach)
    }

    /// Replaces a document's log. Own edits after the first `settled` and up to `through` count
    /// as pending until all of it is delivered.
    fn rewrite(&mut self, doc: &DocRef, kept: &[Batch], settled: u64, through: u64) -> Result<Pos> {
        let index = self.existing_index(doc)?;
        let (space, key, life) = (index.space, index.key, index.life);
        self.store.clear_document(space, key)?;
        self.indexes.forget(doc);
        self.existing_index(doc)?.edits_through = settled;
        let blank = genesis(doc, life.generation());
        let (last, earlier) = kept.split_last().unwrap_or((&blank, &[]));
        for batch in earlier {
            self.append_batch(doc, batch, Origin::MIXED, 0)?;
        }
        self.turn.relaned.insert(key);
        let pending = through.saturating_sub(settled);
        Ok(self.append_batch(doc, last, Origin::MIXED, pending)?.pos)
    }

    pub(super) fn finish_rebuild(
        &mut self,
        doc: &DocRef,
        removal: &Removal,
        rebuilt: Option<Rebuilt>,
    ) -> Result<()> {
        let index = self.existing_index(doc)?;
        let (space, key, edits) = (index.space, index.key, index.edits_through);
        let Some(rebuilt) = rebuilt else {
            // All is sound, and another compaction would only fail in the same way.
            index.base_work += std::mem::take(&mut index.tail_work);
            index.unproved = false;
            return self.clear_suspects(doc, removal);
        };

        let mut suspects = self.suspects(key)?;
        for batch in &rebuilt.removed {
            self.store.set_aside(space, key, &batch.pack())?;
            let invalid = batch.headers().filter(|c| rebuilt.invalid.contains(c.hash));
            suspects.extend(invalid.map(|change| Suspect {
                hash: *change.hash,
                actor: change.actor.into(),
                seq: change.seq,
            }));
        }
        let latest = &suspects[suspects.len().saturating_sub(Suspect::LISTED_MAX)..];
        (self.store).set_suspects(key, &postcard::to_stdvec(latest).unwrap_or_default())?;

        let settled = self.reach(space, key)?.edits_to_all;
        let mut lost_own = false;
        for actor in &rebuilt.actors_with_losses {
            lost_own |= self.is_own(actor)?;
        }
        // A shared database has no dead letters. What was lost is among the changes set aside.
        if lost_own && !self.is_shared() {
            let letter = Letter {
                key: self.new_key(),
                remote: None,
                doc: key,
                attempts: 0,
                reason: LOST.into(),
            };
            let data = Stored::of_batches(&rebuilt.removed).encode();
            self.store.add_letter(&letter, Some(&data))?;
            self.abandon(key, None, settled + 1..=edits, Fate::Refused(LOST.into()));
        }
        self.rewrite(doc, &rebuilt.kept, settled, edits)?;
        let (invalid, removed) = (
            rebuilt.invalid.len(),
            rebuilt.removed.iter().map(Batch::len),
        );
        let later = removed.sum::<usize>().saturating_sub(invalid);
        let reason = format!("set aside {invalid} invalid changes, and {later} made on them");
        self.trouble(doc, reason);
        self.clear_suspects(doc, removal)
    }

    fn clear_suspects(&mut self, doc: &DocRef, removal: &Removal) -> Result<()> {
        if let Removal::Invalid { suspects } = removal {
            let index = self.existing_index(doc)?;
            index.cleared.extend(suspects.iter().map(fingerprint));
        }
        Ok(())
    }

    pub(super) fn prepare_discard(&mut self, doc: &DocRef, letter: Letter) -> Result<Work> {
        let (space, key) = (self.existing_index(doc)?.space, letter.doc);
        let remote = letter.remote.ok_or(StoreError::Damaged)?;
        let shared = self.reach(space, key)?.pos_to_any;
        let refused_after = self.store.delivered_pos(remote, space, key)?;
        let mut held = Vec::new();
        for record in self.store.records_of(space, key, refused_after, u32::MAX)? {
            if record.stored_size.is_some() {
                let may_drop = record.origin == Origin::LOCAL && record.pos > shared;
                held.push((self.store.body(space, record.pos)?, may_drop));
            }
        }
        let stored = self.stored(doc)?;
        Ok(Work::Discard {
            stored,
            letter,
            held,
        })
    }

    /// A peer may hold a dropped change without having said so yet, and would never offer it to
    /// the replica that it came from. So remotes are asked for the document, and peers that dial
    /// in are made to heal.
    fn reclaim(&mut self, space: SpaceKey, doc: &DocRef) -> Result<()> {
        self.want(doc, space, self.store.remotes_of(space)?)?;
        self.turn.reclaimed.push(space);
        self.store.void_marks(space, self.random.u64(..))
    }

    pub(super) fn finish_discard(&mut self, doc: &DocRef, discarded: Discarded) -> Result<()> {
        let Discarded {
            letter,
            rebuilt,
            some_stay,
        } = discarded;
        // The app may have retried the letter, or removed its remote, while the job ran.
        let (Some(remote), true) = (letter.remote, self.store.has_letter(&letter)?) else {
            return Ok(());
        };
        let index = self.existing_index(doc)?;
        let (space, key, edits) = (index.space, index.key, index.edits_through);
        let delivered = self.store.delivered_edits(remote, space, key)?;
        self.abandon(key, Some(remote), delivered + 1..=edits, Fate::Discarded);
        self.store.remove_letter(&letter)?;
        let undoes_deletion = self.owes_deletion(remote, space, key)?;

        let end = if let Some(rebuilt) = rebuilt {
            let copy = discarded_copy(letter.key, doc);
            for batch in rebuilt.kept.iter().chain(&rebuilt.removed) {
                self.append_batch(&copy, batch, Origin::LOCAL, 0)?;
            }
            let reach = self.reach(space, key)?;
            self.abandon(key, None, reach.edits_to_any + 1..=edits, Fate::Discarded);
            self.reclaim(space, doc)?;
            self.rewrite(doc, &rebuilt.kept, reach.edits_to_all, reach.edits_to_any)?
        } else {
            self.store.last_record(key)?.map_or(0, |last| last.pos)
        };
        if undoes_deletion {
            self.undelete(doc, (space, key))?;
            return self.reclaim(space, doc);
        }
        let state = if some_stay {
            LaneState::Withheld
        } else {
            LaneState::Active
        };
        self.turn.relaned.insert(key);
        self.store.put_lane(
            remote,
            &Lane {
                state,
                ..Lane::new(space, key, end)
            },
        )
    }
}

/// Where discarding a dead letter keeps the local version of its document.
pub fn discarded_copy(letter: uuid::Uuid, doc: &DocRef) -> DocRef {
    let label = doc
        .name()
        .map_or_else(|| doc.id().to_string(), str::to_owned);
    let label: String = label.chars().take(48).collect();
    let name = format!("discarded-{}-{label}", letter.simple());
    let unnamed = || DocRef::new(Space::local(), tidesync_doc::DocId(letter.into_bytes()));
    DocRef::named(Space::local(), &name).unwrap_or_else(|_| unnamed())
}
