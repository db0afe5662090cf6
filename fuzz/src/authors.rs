//! Two authors of one document, who make honest changes, forged ones and damaged ones.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arbitrary::Arbitrary;
use tidesync_doc::{
    Batch, Graph,
    automerge::{
        ActorId, Automerge, AutomergeError, Change, ObjType, ROOT, ReadDoc, ScalarValue,
        marks::{ExpandMark, Mark},
        transaction::{Transactable, Transaction},
    },
};

use crate::{Damage, forgery::Twist};

/// What an author does next.
#[derive(Debug, Arbitrary)]
pub struct Write {
    by_second: bool,
    catches_up: bool,
    deed: Deed,
}

#[derive(Debug, Arbitrary)]
enum Deed {
    Honest(Edit),
    Damaged(Edit, Damage),
    Forged(Edit, Twist, Vec<Twist>),
}

#[derive(Debug, Arbitrary)]
enum Edit {
    Put(i8),
    PutMap,
    Delete,
    Increment(i64),
    Insert(u8),
    Replace(u8),
    Remove(u8),
    Splice(u8, bool, char),
    Mark(u8, u8),
}

impl Edit {
    fn make(&self, tx: &mut Transaction<'_>) -> Result<(), AutomergeError> {
        let object = |key| tx.get(ROOT, key)?.ok_or(AutomergeError::Fail);
        let (items, body) = (object("items")?.1, object("body")?.1);
        let item = |at: u8| usize::from(at) % (tx.length(&items) + 1);
        let character = |at: u8| usize::from(at) % (tx.length(&body) + 1);
        match *self {
            Self::Put(value) => tx.put(ROOT, "key", i64::from(value)),
            Self::PutMap => tx.put_object(ROOT, "key", ObjType::Map).map(drop),
            Self::Delete => tx.delete(ROOT, "key"),
            Self::Increment(amount) => tx.increment(ROOT, "count", amount),
            Self::Insert(at) => tx.insert(&items, item(at), "item"),
            Self::Replace(at) => tx.put(&items, item(at), ScalarValue::counter(1)),
            Self::Remove(at) => tx.delete(&items, item(at)),
            Self::Splice(at, deletes, typed) => {
                tx.splice_text(&body, character(at), deletes.into(), &typed.to_string())
            }
            Self::Mark(start, end) => {
                let mark = Mark::new("bold".into(), true, character(start), character(end));
                tx.mark(&body, mark, ExpandMark::After)
            }
        }
    }
}

/// Some of what has been written, as chunks with right checksums.
#[derive(Debug, Arbitrary)]
pub enum Part {
    All,
    Last,
    One(u8),
    Snapshot { of_second: bool, damage: Damage },
}

pub struct Authors {
    docs: [Automerge; 2],
    /// Every change so far, whether or not it applies.
    pub changes: Vec<Batch>,
}

impl Default for Authors {
    /// Both have one change, with a list `items`, a text `body` and a counter `count`.
    fn default() -> Self {
        let mut first = Automerge::new().with_actor(ActorId::from([1; 16]));
        let start = |tx: &mut Transaction<'_>| {
            let items = tx.put_object(ROOT, "items", ObjType::List)?;
            let body = tx.put_object(ROOT, "body", ObjType::Text)?;
            tx.put(ROOT, "count", ScalarValue::counter(0))?;
            tx.insert(items, 0, 1)?;
            tx.splice_text(body, 0, 0, "ab")
        };
        first.transact(start).expect("these are valid writes");
        let changes = vec![Batch::from_chunks(&first.save_after(&[])).expect("it is a change")];
        let second = first.clone().with_actor(ActorId::from([2; 16]));
        let docs = [first, second];
        Self { docs, changes }
    }
}

/// An author's document may hold invalid changes, so its panics say nothing about tidesync.
fn attempt<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok().flatten()
}

/// An author builds on whatever Automerge lets it.
fn take(doc: &mut Automerge, change: &Batch) {
    let mut copy = doc.clone();
    let apply = || (copy.apply_changes([Change::try_from(change.chunks()).ok()?])).ok();
    if attempt(apply).is_some() {
        *doc = copy;
    }
}

impl Authors {
    pub fn write(&mut self, write: &Write) {
        let doc = &mut self.docs[usize::from(write.by_second)];
        if write.catches_up {
            self.changes.iter().for_each(|change| take(doc, change));
        }
        let honest = |edit: &Edit| {
            let mut copy = doc.clone();
            let hash = copy.transact(|tx| edit.make(tx)).ok()?.hash?;
            copy.get_change_by_hash(&hash)
        };
        let chunk = attempt(|| match &write.deed {
            Deed::Honest(edit) => Some(honest(edit)?.raw_bytes().to_vec()),
            Deed::Damaged(edit, damage) => Some(damage.to_chunk(honest(edit)?.raw_bytes())),
            Deed::Forged(edit, first, more) => {
                let mut change = honest(edit)?.decode();
                [first]
                    .into_iter()
                    .chain(more)
                    .for_each(|twist| twist.apply(&mut change));
                Some(Change::from(change).raw_bytes().to_vec())
            }
        });
        if let Some(Ok(change)) = chunk.map(|chunk| Batch::from_chunks(&chunk)) {
            take(doc, &change);
            self.changes.push(change);
        }
    }

    pub fn chunks(&self, part: &Part) -> Vec<u8> {
        let one = |index: usize| self.changes[index % self.changes.len()].chunks().to_vec();
        match part {
            Part::All => (0..self.changes.len()).flat_map(one).collect(),
            Part::Last => one(self.changes.len() - 1),
            Part::One(index) => one(usize::from(*index)),
            Part::Snapshot { of_second, damage } => {
                let doc = &self.docs[usize::from(*of_second)];
                attempt(|| Some(damage.to_chunk(&doc.save_nocompress()))).unwrap_or_default()
            }
        }
    }

    /// The first author's changes as one bundle.
    pub fn bundle(&self) -> Option<Vec<u8>> {
        let doc = &self.docs[0];
        let hashes = || doc.get_changes_meta(&[]).into_iter().map(|it| it.hash);
        attempt(|| Some(doc.bundle(hashes()).ok()?.bytes().to_vec()))
    }

    /// The hash graph of so many of the changes.
    pub fn graph(&self, count: u8) -> Graph {
        let mut graph = Graph::default();
        (self.changes.iter().take(count.into())).for_each(|change| graph.add_batch(change));
        graph
    }
}
