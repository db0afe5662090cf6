//! The fields of one Automerge change, read without walking its operations.

use smallvec::SmallVec;

use super::{FormatError, Hash, OPS_MAX, reader::Reader, within};

pub(super) const CHANGE_CHUNK: u8 = 1;

// Column specifications, as Automerge's binary format numbers them.
pub(super) const KEY_COUNTER: u64 = 0x13;
pub(super) const VALUE: u64 = 0x57;
pub(super) const PRED_COUNTER: u64 = 0x73;
pub(super) const ACTION: u64 = 0x42;
pub(super) const PRED_COUNT: u64 = 0x70;
pub(super) const SUCC_COUNT: u64 = 0x80;
pub(super) const KEY_STRING: u64 = 0x15;
const MARK_NAME: u64 = 0xa5;

/// Automerge knows 14 columns. The rest is room for later versions of it.
pub(super) const COLUMNS_MAX: u64 = 64;

/// What map keys and mark names may add up to once their runs are written out.
pub(super) const STRING_BYTES_MAX: u64 = 1 << 28;

pub(super) type Columns<'a> = SmallVec<[(u64, &'a [u8]); 16]>;

pub(super) struct Fields<'a> {
    pub(super) deps: &'a [Hash],
    pub(super) actor: &'a [u8],
    pub(super) seq: u64,
    pub(super) start_op: u64,
    pub(super) time: i64,
    pub(super) message: &'a [u8],
    pub(super) other_actors: SmallVec<[&'a [u8]; 4]>,
    pub(super) columns: Columns<'a>,
    pub(super) extra: &'a [u8],
}

impl<'a> Fields<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, FormatError> {
        let mut reader = Reader(body);
        let mut fields = Self {
            deps: reader.hashes()?,
            actor: reader.actor()?,
            seq: reader.unsigned()?,
            start_op: reader.unsigned()?,
            time: reader.signed()?,
            message: reader.bytes()?,
            other_actors: SmallVec::new(),
            columns: Columns::new(),
            extra: &[],
        };
        if fields.seq == 0 || !(1..=u64::from(u32::MAX) - OPS_MAX).contains(&fields.start_op) {
            return Err(FormatError::Malformed("a change's counter is out of range"));
        }
        let other_actors = reader.unsigned()?;
        within(other_actors, OPS_MAX, "actors")?;
        for _ in 0..other_actors {
            fields.other_actors.push(reader.actor()?);
        }
        for (spec, length) in layout(&mut reader)? {
            fields.columns.push((spec, reader.take(length)?));
        }
        fields.extra = reader.0;
        Ok(fields)
    }
}

/// Each column's specification and length.
pub(super) type Layout = SmallVec<[(u64, u64); 16]>;

pub(super) fn layout(reader: &mut Reader<'_>) -> Result<Layout, FormatError> {
    let count = reader.unsigned()?;
    within(count, COLUMNS_MAX, "columns")?;
    let mut layout = SmallVec::new();
    for _ in 0..count {
        let spec = reader.unsigned()?;
        within(spec, u32::MAX.into(), "kinds of column")?;
        layout.push((spec, reader.unsigned()?));
    }
    Ok(layout)
}

/// Counts operations. A few bytes of runs can stand for billions, which Automerge would walk,
/// so this also refuses whatever expands too far.
pub(super) fn count_ops(columns: &Columns<'_>) -> Result<u64, FormatError> {
    let mut ops = 0u64;
    for (spec, data) in columns {
        let column = Reader(data);
        match *spec {
            ACTION => ops = ops.saturating_add(column.total(|r| r.unsigned().map(|_| 1))?),
            PRED_COUNT | SUCC_COUNT => {
                within(column.total(Reader::unsigned)?, 4 * OPS_MAX, "references")?;
            }
            KEY_STRING | MARK_NAME => {
                let bytes = column.total(|r| Ok(r.bytes()?.len() as u64))?;
                within(bytes, STRING_BYTES_MAX, "bytes of keys")?;
            }
            _ => {}
        }
    }
    within(ops, OPS_MAX, "operations")?;
    Ok(ops)
}
