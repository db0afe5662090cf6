use super::{Context, FIRST_IN_COUNTERS, IN_VALUES, INLINE, Streams};
use crate::format::{
    Budget, FormatError,
    change::{COLUMNS_MAX, KEY_COUNTER},
    reader::{Put, Reader},
    within,
};

const BAD_INDEX: FormatError = FormatError::Malformed("an index points nowhere");

#[derive(Default)]
pub(super) struct Unpacker<'a> {
    pub(super) streams: Streams<Reader<'a>>,
    pub(super) context: Context,
    shapes: Vec<Reader<'a>>,
    actors: Vec<&'a [u8]>,
    column_data: Vec<u8>,
}

impl<'a> Unpacker<'a> {
    /// Writes the next change's body, and gives its first operation's counter.
    pub(super) fn change(
        &mut self,
        body: &mut Vec<u8>,
        budget: &mut Budget,
    ) -> Result<i64, FormatError> {
        let id = self.streams.shape_ids.unsigned()?;
        if id == self.shapes.len() as u64 {
            self.shapes.push(Reader(self.streams.shapes.bytes()?));
        }
        let shape = &mut at(&self.shapes, id)?;

        // Dependencies and actors are the only fields that can outgrow the streams.
        let deps = shape.unsigned()?;
        budget.clone().spend(deps.saturating_mul(32))?;
        body.unsigned(deps);
        for _ in 0..deps {
            let hashes = &self.context.hashes;
            match shape.unsigned()? {
                0 => body.extend_from_slice(self.streams.literals.take(32)?),
                distance => body.extend(at(hashes, (hashes.len() as u64).wrapping_sub(distance))?),
            }
        }
        let actor = self.actor(shape, body)?;
        let seq = &mut self.context.seqs[actor];
        *seq = seq.wrapping_add(shape.unsigned()?);
        body.unsigned(*seq);

        let starts = &mut self.streams.starts;
        let start_op = self.context.next_op.wrapping_add(starts.signed()?);
        self.context.time = self.context.time.wrapping_add(starts.signed()?);
        body.unsigned(start_op as u64);
        body.signed(self.context.time);

        body.bytes(self.streams.values.take(shape.unsigned()?)?);
        let other_actors = shape.unsigned()?;
        body.unsigned(other_actors);
        for _ in 0..other_actors {
            self.actor(shape, body)?;
            budget.clone().spend(body.len() as u64)?;
        }
        self.columns(shape, body, start_op, budget)?;
        body.extend_from_slice(self.streams.values.take(shape.unsigned()?)?);
        Ok(start_op)
    }

    fn actor(&mut self, shape: &mut Reader<'a>, body: &mut Vec<u8>) -> Result<usize, FormatError> {
        let index = shape.unsigned()?;
        if index == self.actors.len() as u64 {
            self.actors.push(self.streams.literals.bytes()?);
            self.context.seqs.push(0);
        }
        body.bytes(at(&self.actors, index)?);
        Ok(index as usize)
    }

    fn columns(
        &mut self,
        shape: &mut Reader<'a>,
        body: &mut Vec<u8>,
        start_op: i64,
        budget: &Budget,
    ) -> Result<(), FormatError> {
        let count = shape.unsigned()?;
        within(count, COLUMNS_MAX, "columns")?;
        body.unsigned(count);
        let data = &mut self.column_data;
        data.clear();
        let mut keys = 0..0;
        for _ in 0..count {
            let tag = shape.unsigned()?;
            let start = data.len();
            match tag & 3 {
                INLINE => data.extend_from_slice(shape.bytes()?),
                IN_VALUES => data.extend_from_slice(self.streams.values.take(shape.unsigned()?)?),
                FIRST_IN_COUNTERS => {
                    let previous = self.context.counter;
                    self.context.counter = match self.streams.counters.signed()? {
                        0 => start_op.wrapping_sub(1),
                        code => previous.wrapping_add(code - i64::from(code > 0)),
                    };
                    data.signed(shape.signed()?);
                    data.signed(self.context.counter);
                    data.extend_from_slice(shape.bytes()?);
                }
                _ => {
                    budget.clone().spend((start + keys.len()) as u64)?;
                    data.extend_from_within(keys.clone());
                }
            }
            if tag >> 2 == KEY_COUNTER {
                keys = start..data.len();
            }
            body.unsigned(tag >> 2);
            body.unsigned((data.len() - start) as u64);
        }
        body.extend_from_slice(data);
        Ok(())
    }
}

fn at<T: Copy>(items: &[T], index: u64) -> Result<T, FormatError> {
    let item = usize::try_from(index).ok().and_then(|i| items.get(i));
    item.copied().ok_or(BAD_INDEX)
}
