use std::borrow::Cow;

use super::{
    Budget, Clock, FormatError, Hash, OPS_MAX,
    change::{count_ops, layout},
    reader::{Reader, chunk_hash, inflate},
    within,
};

pub(super) const DOCUMENT_CHUNK: u8 = 0;
const DEFLATED: u64 = 0x08;
const CHANGE_ACTOR: u64 = 0x01;
const DEP_COUNT: u64 = 0x40;

/// The most operations, and the most changes, in one snapshot.
const ITEMS_MAX: u64 = 4 * OPS_MAX;

const INFLATED_BYTES_MAX: usize = 256 << 20;

/// What a whole saved Automerge document holds, read without loading it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The heads that it claims. Only loading it proves them.
    pub heads: Vec<Hash>,
    /// The changes in it.
    pub clock: Clock,
    /// How many operations it holds.
    pub ops: u64,
}

impl Snapshot {
    /// Checks the checksum, and that the columns do not expand too far.
    pub fn inspect(saved: &[u8]) -> Result<Self, FormatError> {
        let budget = &mut Budget::new(INFLATED_BYTES_MAX);
        let mut outer = Reader(saved);
        let (checksum, body) = outer.chunk(DOCUMENT_CHUNK)?;
        if !outer.is_empty() || !chunk_hash(saved).starts_with(checksum) {
            return Err(FormatError::Checksum);
        }
        let mut reader = Reader(body);
        let actor_count = reader.unsigned()?;
        within(actor_count, OPS_MAX, "actors")?;
        let actors = (0..actor_count)
            .map(|_| reader.bytes())
            .collect::<Result<Vec<_>, _>>()?;
        let heads = reader.hashes()?.to_vec();
        let (change_layout, op_layout) = (layout(&mut reader)?, layout(&mut reader)?);

        let mut clock = Clock::default();
        for (spec, length) in change_layout {
            let column = expand(spec, reader.take(length)?, budget)?;
            let column = Reader(&column);
            match spec & !DEFLATED {
                CHANGE_ACTOR => column.runs(Reader::unsigned, |run, index| {
                    let actor = usize::try_from(index).ok().and_then(|i| actors.get(i));
                    let actor = actor.ok_or(FormatError::Malformed("an unknown actor"))?;
                    clock.raise(actor, clock.get(actor).saturating_add(run));
                    Ok(())
                })?,
                DEP_COUNT => within(column.total(Reader::unsigned)?, ITEMS_MAX, "references")?,
                _ => {}
            }
        }
        within(clock.changes(), ITEMS_MAX, "changes")?;
        let mut ops = 0;
        for (spec, length) in op_layout {
            let column = expand(spec, reader.take(length)?, budget)?;
            ops = count_ops([(spec & !DEFLATED, &*column)], ITEMS_MAX)?.max(ops);
        }
        Ok(Self { heads, clock, ops })
    }
}

fn expand<'a>(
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
