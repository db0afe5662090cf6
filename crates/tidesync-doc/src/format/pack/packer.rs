use foldhash::HashMap;

use super::{Context, FIRST_IN_COUNTERS, IN_VALUES, INLINE, SAME_AS_KEYS, Streams};
use crate::format::{
    Header,
    change::{Fields, KEY_COUNTER, PRED_COUNTER, VALUE},
    reader::{Put, Reader},
};

/// A dependency further back in the batch than this is written out.
const DISTANCE_MAX: usize = 256;

#[derive(Default)]
pub(super) struct Packer<'a> {
    pub(super) streams: Streams<Vec<u8>>,
    pub(super) context: Context,
    shape_ids: HashMap<Vec<u8>, u64>,
    actors: HashMap<&'a [u8], usize>,
}

impl<'a> Packer<'a> {
    pub(super) fn change(&mut self, header: Header<'a>, fields: &Fields<'a>, shape: &mut Vec<u8>) {
        shape.clear();
        shape.unsigned(fields.deps.len() as u64);
        for dep in fields.deps {
            let mut recent = self.context.hashes.iter().rev().take(DISTANCE_MAX);
            let distance = recent.position(|hash| hash == dep).map_or(0, |i| i + 1);
            shape.unsigned(distance as u64);
            if distance == 0 {
                self.streams.literals.extend(dep);
            }
        }
        let actor = self.actor(fields.actor, shape);
        let previous_seq = std::mem::replace(&mut self.context.seqs[actor], fields.seq);
        shape.unsigned(fields.seq.wrapping_sub(previous_seq));

        let start_op = fields.start_op as i64;
        let previous_time = std::mem::replace(&mut self.context.time, fields.time);
        let starts = &mut self.streams.starts;
        starts.signed(start_op - self.context.next_op);
        starts.signed(fields.time.wrapping_sub(previous_time));

        self.value(fields.message, shape);
        shape.unsigned(fields.other_actors.len() as u64);
        for other in &fields.other_actors {
            self.actor(other, shape);
        }
        self.columns(fields, shape);
        self.value(fields.extra, shape);

        let id = self.shape_ids.get(shape).copied().unwrap_or_else(|| {
            let id = self.shape_ids.len() as u64;
            self.streams.shapes.bytes(shape);
            self.shape_ids.insert(shape.clone(), id);
            id
        });
        self.streams.shape_ids.unsigned(id);
        let next_op = start_op + header.ops as i64;
        self.context.record(*header.hash, next_op);
    }

    fn actor(&mut self, actor: &'a [u8], shape: &mut Vec<u8>) -> usize {
        let index = *self.actors.entry(actor).or_insert_with(|| {
            self.streams.literals.bytes(actor);
            self.context.seqs.push(0);
            self.context.seqs.len() - 1
        });
        shape.unsigned(index as u64);
        index
    }

    fn value(&mut self, bytes: &[u8], shape: &mut Vec<u8>) {
        shape.unsigned(bytes.len() as u64);
        self.streams.values.extend_from_slice(bytes);
    }

    fn columns(&mut self, fields: &Fields<'a>, shape: &mut Vec<u8>) {
        shape.unsigned(fields.columns.len() as u64);
        let mut keys = None;
        for &(spec, data) in &fields.columns {
            let tag = |mode: u64| spec << 2 | mode;
            if spec == VALUE {
                shape.unsigned(tag(IN_VALUES));
                self.value(data, shape);
            } else if spec == PRED_COUNTER && keys == Some(data) {
                shape.unsigned(tag(SAME_AS_KEYS));
            } else if let KEY_COUNTER | PRED_COUNTER = spec
                && let Some((run, first, rest)) = split_first_counter(data)
            {
                shape.unsigned(tag(FIRST_IN_COUNTERS));
                shape.signed(run);
                shape.bytes(rest);
                self.counter(first, fields.start_op as i64);
            } else {
                shape.unsigned(tag(INLINE));
                shape.bytes(data);
            }
            if spec == KEY_COUNTER {
                keys = Some(data);
            }
        }
    }

    /// Zero means the operation just before this change, which is where typing goes on.
    /// Anything else is a step from the previous counter, with steps from zero up shifted by one.
    fn counter(&mut self, counter: i64, start_op: i64) {
        let step = counter - std::mem::replace(&mut self.context.counter, counter);
        let code = step + i64::from(step >= 0);
        let typing_on = counter == start_op - 1;
        self.streams
            .counters
            .signed(if typing_on { 0 } else { code });
    }
}

/// Splits a delta column into its first run's length, its first value and the rest.
fn split_first_counter(column: &[u8]) -> Option<(i64, i64, &[u8])> {
    let mut reader = Reader(column);
    let run = reader.signed().ok().filter(|run| *run != 0)?;
    let first = u32::try_from(reader.signed().ok()?).ok()?;
    Some((run, first.into(), reader.0))
}
