//! What operations take the objects that they write to for. Automerge lets one treat a map as a
//! list, and then makes invalid changes of honest edits. It also lets an object be made inside
//! itself, and then follows its path until no memory is left.

use std::iter::repeat_n;

use foldhash::HashSet;

use super::{
    Budget, FormatError, Header,
    change::{ACTION, Fields, KEY_STRING},
    column,
    reader::Reader,
    snapshot::{DOCUMENT_CHUNK, Parts},
};

const OBJECT_ACTOR: u64 = 0x01;
const OBJECT_COUNTER: u64 = 0x02;
const INSERT: u64 = 0x34;
const NEEDED: [u64; 5] = [OBJECT_ACTOR, OBJECT_COUNTER, KEY_STRING, INSERT, ACTION];

/// Only snapshots have this column. A change numbers its operations in order.
const OWN_COUNTER: u64 = 0x23;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Target<'a> {
    /// The counter and actor of the operation that made the object. The root has none.
    pub(crate) object: Option<(u64, &'a [u8])>,
    pub(crate) is_sequence: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Targets<'a>(pub(crate) HashSet<Target<'a>>);

impl<'a> Targets<'a> {
    /// Those of a snapshot that has loaded.
    pub(crate) fn of_snapshot(saved: &'a [u8]) -> Result<Self, FormatError> {
        let mut parts = Parts::parse(Reader(saved).chunk(DOCUMENT_CHUNK)?.1)?;
        for (_, length) in parts.change_layout {
            parts.data.take(length)?;
        }
        let mut columns = Vec::new();
        for (spec, length) in parts.op_layout {
            let stored = parts.data.take(length)?;
            if column::plain(spec) == OWN_COUNTER || NEEDED.contains(&column::plain(spec)) {
                let bytes = column::expand(spec, stored, &mut Budget::unlimited())?;
                columns.push((column::plain(spec), bytes));
            }
        }
        let deltas = find(&columns, OWN_COUNTER).items(Reader::signed);
        let own_counters = deltas.scan(0u64, |counter, delta| {
            *counter = counter.wrapping_add_signed(delta?);
            Some(*counter)
        });
        let mut targets = Self::default();
        targets.add(&parts.actors, &columns, own_counters)?;
        Ok(targets)
    }

    /// Adds those of a change that Automerge has parsed.
    pub(crate) fn add_change(&mut self, change: Header<'a>) -> Result<(), FormatError> {
        let mut fields = Fields::parse(change.body)?;
        fields.other_actors.insert(0, fields.actor);
        self.add(&fields.other_actors, &fields.columns, fields.start_op..)
    }

    fn add(
        &mut self,
        actors: &[&'a [u8]],
        columns: &[(u64, impl AsRef<[u8]>)],
        mut own_counters: impl Iterator<Item = u64>,
    ) -> Result<(), FormatError> {
        let [actor, counter, key, mut insert, action] = NEEDED.map(|spec| find(columns, spec));
        let mut actor = actor.items(Reader::unsigned);
        let mut counter = counter.items(Reader::unsigned);
        let mut key = key.items(Reader::bytes);
        // Runs of false and of true take turns.
        let runs = std::iter::from_fn(|| insert.unsigned().ok()).zip([false, true].iter().cycle());
        let mut inserts = runs.flat_map(|(run, inserts)| repeat_n(*inserts, run as usize));

        let mut last = None;
        for _ in 0..action.count(Reader::unsigned)? {
            let actor = (actor.next().flatten()).and_then(|index| actors.get(index as usize));
            let counter = counter.next().flatten().filter(|counter| *counter > 0);
            if counter >= own_counters.next() {
                return Err(FormatError::Malformed(
                    "an operation is older than its object",
                ));
            }
            let target = Target {
                object: counter.zip(actor.copied()),
                is_sequence: key.next().flatten().is_none(),
            };
            if inserts.next() == Some(true) && !target.is_sequence {
                return Err(FormatError::Malformed("an operation inserts at a key"));
            }
            if last.replace(target) != Some(target) {
                self.0.insert(target);
            }
        }
        Ok(())
    }
}

fn find(columns: &[(u64, impl AsRef<[u8]>)], wanted: u64) -> Reader<'_> {
    let column = columns.iter().rfind(|(spec, _)| *spec == wanted);
    Reader(column.map_or(&[], |(_, bytes)| bytes.as_ref()))
}
