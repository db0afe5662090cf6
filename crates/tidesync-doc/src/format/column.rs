//! The columns of snapshots and bundles. Automerge writes their runs out before it compares their
//! lengths, and never comes to the end of a boolean column that is cut short.

use std::borrow::Cow;

use super::{
    Budget, FormatError, OPS_MAX,
    change::{PRED_COUNT, STRING_BYTES_MAX, SUCC_COUNT},
    reader::{Reader, inflate},
    within,
};

/// The most operations, and the most changes, in one snapshot or bundle.
pub(super) const ITEMS_MAX: u64 = 4 * OPS_MAX;
const REFERENCES_MAX: u64 = 4 * ITEMS_MAX;

// A specification is a column's id, this flag, and three bits of type.
const DEFLATED: u64 = 0x08;
const TYPE: u64 = 0x07;
const GROUP: u64 = 0;
const DELTA: u64 = 3;
const BOOLEAN: u64 = 4;
const STRING: u64 = 5;
const RAW: u64 = 7;

/// Takes a column that is well-formed and does not expand too far. Gives its specification and
/// bytes as if it had not been compressed.
pub(super) fn read<'a>(
    reader: &mut Reader<'a>,
    (spec, length): (u64, u64),
    budget: &mut Budget,
) -> Result<(u64, Cow<'a, [u8]>), FormatError> {
    let bytes = expand(spec, reader.take(length)?, budget)?;
    check(plain(spec), Reader(&bytes))?;
    Ok((plain(spec), bytes))
}

pub(super) fn plain(spec: u64) -> u64 {
    spec & !DEFLATED
}

pub(super) fn expand<'a>(
    spec: u64,
    column: &'a [u8],
    budget: &mut Budget,
) -> Result<Cow<'a, [u8]>, FormatError> {
    if spec & DEFLATED != 0 {
        return inflate(column, budget).map(Cow::Owned);
    }
    budget.spend(column.len() as u64)?;
    Ok(Cow::Borrowed(column))
}

fn check(spec: u64, mut column: Reader<'_>) -> Result<(), FormatError> {
    let items = match spec & TYPE {
        RAW => 0,
        BOOLEAN => {
            let mut items = 0u64;
            while !column.is_empty() {
                items = items.saturating_add(column.unsigned()?);
            }
            items
        }
        GROUP => {
            let references = column.total(Reader::unsigned)?;
            within(references, REFERENCES_MAX, "references")?;
            column.count(Reader::unsigned)?
        }
        STRING => {
            let bytes = column.total(|r| Ok(r.bytes()?.len() as u64))?;
            within(bytes, STRING_BYTES_MAX, "bytes of keys or messages")?;
            column.count(Reader::bytes)?
        }
        DELTA => column.count(Reader::signed)?,
        _ => column.count(Reader::unsigned)?,
    };
    match spec & !TYPE {
        PRED_COUNT | SUCC_COUNT => within(items, REFERENCES_MAX, "references"),
        _ => within(items, ITEMS_MAX, "operations or changes"),
    }
}
