//! Packs a batch for disk and wire, and unpacks it to the very same bytes.
//!
//! Successive keystrokes differ in little but a character and a counter. All that they share,
//! once dependencies are written as distances and actors as indexes, is a *shape*, which is
//! stored once. What is left goes into one stream per kind, and each is compressed apart.

mod packer;
mod unpacker;

use std::{borrow::Cow, cell::RefCell};

use packer::Packer;
use unpacker::Unpacker;
use zstd::bulk::{Compressor, Decompressor};

use super::{
    Batch, Budget, FormatError, Hash,
    change::Fields,
    reader::{Put, Reader},
};

const COMPRESS_BYTES_MIN: usize = 96;

// Making one asks the processor for its features, which in a virtual machine takes longer than
// compressing a small stream.
thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

// How a column is written in a shape.
const INLINE: u64 = 0;
const IN_VALUES: u64 = 1;
const FIRST_IN_COUNTERS: u64 = 2;
const SAME_AS_KEYS: u64 = 3;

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

fn write_stream(stream: &[u8], packed: &mut Vec<u8>) {
    let compressed = (stream.len() >= COMPRESS_BYTES_MIN)
        .then(|| COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(stream).ok()))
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
    let compressed = packed.bytes()?;
    DECOMPRESSOR
        .with_borrow_mut(|zstd| zstd.decompress(compressed, length as usize))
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
