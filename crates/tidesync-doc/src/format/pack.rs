//! Packs a batch for disk and wire, and unpacks it to the very same bytes.
//!
//! Successive keystrokes differ in little but a character and a counter. All that they share,
//! once dependencies are written as distances and actors as indexes, is a *shape*, which is
//! stored once. What is left goes into one stream per kind, and each is compressed apart.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{
    Batch, Budget, FormatError, Hash, Header,
    change::{COLUMNS_MAX, Fields, KEY_COUNTER, PRED_COUNTER, VALUE},
    reader::{Put, Reader},
    within,
};

const COMPRESS_BYTES_MIN: usize = 96;
const COMPRESSION_LEVEL: i32 = 3;

/// A dependency further back in the batch than this is written out.
const DISTANCE_MAX: usize = 256;

// How a column is written in a shape.
const INLINE: u64 = 0;
const IN_VALUES: u64 = 1;
const FIRST_IN_COUNTERS: u64 = 2;
const SAME_AS_KEYS: u64 = 3;

const BAD_INDEX: FormatError = FormatError::Malformed("an index points nowhere");

#[derive(Default)]
struct Streams<T> {
    /// Each distinct shape, where it is first used.
    shapes: T,
    /// Each change's shape, by index.
    shape_ids: T,
    /// How far each change's first operation and time are from the expected ones.
    starts: T,
    /// The first counter of each key and predecessor column.
    counters: T,
    /// Values, messages and extra bytes.
    values: T,
    /// Actor ids, and hashes of changes outside the batch.
    literals: T,
}

impl<T> Streams<T> {
    fn each(&mut self) -> [&mut T; 6] {
        [
            &mut self.shapes,
            &mut self.shape_ids,
            &mut self.starts,
            &mut self.counters,
            &mut self.values,
            &mut self.literals,
        ]
    }
}

/// What both directions expect of the next change, from the ones before it.
#[derive(Default)]
struct Context {
    hashes: Vec<Hash>,
    seqs: Vec<u64>,
    next_op: i64,
    time: i64,
    counter: i64,
    checksum: u32,
}

impl Context {
    fn record(&mut self, hash: Hash, next_op: i64) {
        let [a, b, c, d, ..] = hash;
        self.checksum = self.checksum.rotate_left(1) ^ u32::from_le_bytes([a, b, c, d]);
        self.hashes.push(hash);
        self.next_op = next_op;
    }
}

#[derive(Default)]
struct Packer<'a> {
    streams: Streams<Vec<u8>>,
    context: Context,
    shape_ids: HashMap<Vec<u8>, u64>,
    actors: HashMap<&'a [u8], usize>,
}

impl<'a> Packer<'a> {
    fn change(&mut self, header: Header<'a>, fields: &Fields<'a>, shape: &mut Vec<u8>) {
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

#[derive(Default)]
struct Unpacker<'a> {
    streams: Streams<Reader<'a>>,
    context: Context,
    shapes: Vec<Reader<'a>>,
    actors: Vec<&'a [u8]>,
    column_data: Vec<u8>,
}

impl<'a> Unpacker<'a> {
    /// Writes the next change's body, and gives its first operation's counter.
    fn change(&mut self, body: &mut Vec<u8>, budget: &mut Budget) -> Result<i64, FormatError> {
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

fn write_stream(stream: &[u8], packed: &mut Vec<u8>) {
    let compressed = (stream.len() >= COMPRESS_BYTES_MIN)
        .then(|| zstd::bulk::compress(stream, COMPRESSION_LEVEL).ok())
        .flatten()
        .filter(|compressed| compressed.len() < stream.len());
    packed.unsigned((stream.len() as u64) << 1 | u64::from(compressed.is_some()));
    match compressed {
        Some(compressed) => packed.bytes(&compressed),
        None => packed.extend_from_slice(stream),
    }
}

fn read_stream<'a>(
    packed: &mut Reader<'a>,
    budget: &mut Budget,
) -> Result<Cow<'a, [u8]>, FormatError> {
    let tag = packed.unsigned()?;
    let length = tag >> 1;
    budget.spend(length)?;
    if tag & 1 == 0 {
        return packed.take(length).map(Cow::Borrowed);
    }
    zstd::bulk::decompress(packed.bytes()?, length as usize)
        .map(Cow::Owned)
        .map_err(|_| FormatError::Malformed("a stream does not decompress"))
}

impl Batch {
    /// The batch in its compact form.
    pub fn pack(&self) -> Vec<u8> {
        let mut packer = Packer::default();
        let mut shape = Vec::with_capacity(64);
        for header in self.headers() {
            // Every body parsed when it joined the batch.
            if let Ok(fields) = Fields::parse(header.body) {
                packer.change(header, &fields, &mut shape);
            }
        }
        let mut packed = Vec::with_capacity(160);
        packed.extend(packer.context.checksum.to_le_bytes());
        for stream in packer.streams.each() {
            write_stream(stream, &mut packed);
        }
        packed
    }

    /// The batch that was packed, with every hash computed anew.
    pub fn unpack(packed: &[u8], budget: &mut Budget) -> Result<Self, FormatError> {
        let mut packed = Reader(packed);
        let checksum = packed.take(4)?;
        let mut streams = Streams::<Cow<'_, [u8]>>::default();
        // The streams are gone on return, so they only have to fit what is left.
        let mut scratch = budget.clone();
        for stream in streams.each() {
            *stream = read_stream(&mut packed, &mut scratch)?;
        }
        let mut unpacker = Unpacker::default();
        for (reader, stream) in unpacker.streams.each().into_iter().zip(streams.each()) {
            *reader = Reader(stream);
        }

        let mut batch = Self::default();
        let mut body = Vec::new();
        while !unpacker.streams.shape_ids.is_empty() {
            body.clear();
            let start_op = unpacker.change(&mut body, budget)?;
            budget.spend((body.len() + Self::CHANGE_OVERHEAD) as u64)?;
            let (hash, ops) = batch.push_body(&body)?;
            unpacker.context.record(hash, start_op + ops as i64);
        }
        if !packed.is_empty() || unpacker.streams.each().iter().any(|s| !s.is_empty()) {
            return Err(FormatError::Malformed("bytes are left over"));
        }
        if checksum != unpacker.context.checksum.to_le_bytes() {
            return Err(FormatError::Checksum);
        }
        Ok(batch)
    }

    /// What a change takes in memory besides its body.
    const CHANGE_OVERHEAD: usize = 80;
}
