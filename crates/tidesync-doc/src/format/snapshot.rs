use super::{
    Budget, Clock, FormatError, Hash, OPS_MAX,
    change::{ACTION, Layout, layout},
    column::{self, ITEMS_MAX},
    reader::{Reader, chunk_hash},
    within,
};

pub(super) const DOCUMENT_CHUNK: u8 = 0;
const CHANGE_ACTOR: u64 = 0x01;
const DEP_COUNT: u64 = 0x40;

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
        let Parts {
            actors,
            heads,
            change_layout,
            op_layout,
            mut data,
        } = Parts::parse(body)?;

        let mut clock = Clock::default();
        for place in change_layout {
            let (spec, bytes) = column::read(&mut data, place, budget)?;
            let column = Reader(&bytes);
            if spec == CHANGE_ACTOR {
                column.runs(Reader::unsigned, |run, index| {
                    let actor = usize::try_from(index).ok().and_then(|i| actors.get(i));
                    let actor = actor.ok_or(FormatError::Malformed("an unknown actor"))?;
                    clock.raise(actor, clock.get(actor).saturating_add(run));
                    Ok(())
                })?;
            } else if spec == DEP_COUNT {
                within(column.total(Reader::unsigned)?, ITEMS_MAX, "references")?;
            }
        }
        within(clock.changes(), ITEMS_MAX, "changes")?;
        let mut ops = 0;
        for place in op_layout {
            if let (ACTION, bytes) = column::read(&mut data, place, budget)? {
                ops = Reader(&bytes).count(Reader::unsigned)?.max(ops);
            }
        }
        let heads = heads.to_vec();
        Ok(Self { heads, clock, ops })
    }
}

/// The body of a snapshot, parsed as far as its columns.
pub(super) struct Parts<'a> {
    pub(super) actors: Vec<&'a [u8]>,
    heads: &'a [Hash],
    pub(super) change_layout: Layout,
    pub(super) op_layout: Layout,
    pub(super) data: Reader<'a>,
}

impl<'a> Parts<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, FormatError> {
        let mut reader = Reader(body);
        let actor_count = reader.unsigned()?;
        within(actor_count, OPS_MAX, "actors")?;
        let actors = (0..actor_count).map(|_| reader.actor());
        Ok(Self {
            actors: actors.collect::<Result<_, _>>()?,
            heads: reader.hashes()?,
            change_layout: layout(&mut reader)?,
            op_layout: layout(&mut reader)?,
            data: reader,
        })
    }
}
