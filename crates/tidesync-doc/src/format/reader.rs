//! The numbers, strings and run-length columns that Automerge's formats are made of.

use std::io::Read;

use sha2::{Digest, Sha256};

use super::{Budget, FormatError, Hash, MAGIC, within};

/// Automerge makes ids of 16 bytes.
const ACTOR_BYTES_MAX: u64 = 256;

const BAD_NUMBER: FormatError = FormatError::Malformed("a bad number");

/// A cursor over bytes. It takes only the shortest form of a number, as Automerge does, so
/// writing back what was read gives the same bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn take(&mut self, count: u64) -> Result<&'a [u8], FormatError> {
        usize::try_from(count)
            .ok()
            .and_then(|count| self.0.split_off(..count))
            .ok_or(FormatError::Truncated)
    }

    #[inline]
    pub(super) fn unsigned(&mut self) -> Result<u64, FormatError> {
        let before = self.0;
        let value = leb128::read::unsigned(&mut self.0).map_err(number_error)?;
        match before[..before.len() - self.0.len()] {
            [_, .., 0] => Err(BAD_NUMBER),
            _ => Ok(value),
        }
    }

    #[inline]
    pub(super) fn signed(&mut self) -> Result<i64, FormatError> {
        let before = self.0;
        let value = leb128::read::signed(&mut self.0).map_err(number_error)?;
        match before[..before.len() - self.0.len()] {
            [.., 0x80..0xc0, 0] | [.., 0xc0..=0xff, 0x7f] => Err(BAD_NUMBER),
            _ => Ok(value),
        }
    }

    /// Bytes behind their length.
    pub(super) fn bytes(&mut self) -> Result<&'a [u8], FormatError> {
        let count = self.unsigned()?;
        self.take(count)
    }

    /// An actor's id. A snapshot holds it once, and loading writes it out for each of its changes.
    pub(super) fn actor(&mut self) -> Result<&'a [u8], FormatError> {
        let actor = self.bytes()?;
        within(
            actor.len() as u64,
            ACTOR_BYTES_MAX,
            "bytes in an actor's id",
        )
        .map(|()| actor)
    }

    /// Hashes behind their count.
    pub(super) fn hashes(&mut self) -> Result<&'a [Hash], FormatError> {
        let count = self.unsigned()?;
        Ok(self.take(count.saturating_mul(32))?.as_chunks().0)
    }

    /// A chunk of the given type, as its checksum and body.
    pub(super) fn chunk(&mut self, kind: u8) -> Result<(&'a [u8], &'a [u8]), FormatError> {
        let (magic, checksum) = self.take(8)?.split_at(4);
        if magic != MAGIC || self.take(1)? != [kind] {
            return Err(FormatError::Malformed("not the expected Automerge chunk"));
        }
        Ok((checksum, self.bytes()?))
    }

    /// Visits each run of a run-length column as its length and value. Nulls are only counted.
    pub(super) fn runs<T>(
        mut self,
        value: impl Fn(&mut Self) -> Result<T, FormatError>,
        mut visit: impl FnMut(u64, T) -> Result<(), FormatError>,
    ) -> Result<u64, FormatError> {
        let mut nulls = 0u64;
        while !self.is_empty() {
            match self.signed()? {
                0 => nulls = nulls.saturating_add(self.unsigned()?),
                run @ 1.. => visit(run.unsigned_abs(), value(&mut self)?)?,
                literals => {
                    for _ in 0..literals.unsigned_abs() {
                        visit(1, value(&mut self)?)?;
                    }
                }
            }
        }
        Ok(nulls)
    }

    /// Each item of a run-length column, as far as that is well-formed. A null is `None`.
    pub(super) fn items<T: Copy>(
        mut self,
        value: impl Fn(&mut Self) -> Result<T, FormatError>,
    ) -> impl Iterator<Item = Option<T>> {
        let (mut left, mut is_literal, mut item) = (0, false, None);
        std::iter::from_fn(move || {
            while left == 0 {
                (left, is_literal, item) = match self.signed().ok()? {
                    0 => (self.unsigned().ok()?, false, None),
                    run @ 1.. => (run.unsigned_abs(), false, Some(value(&mut self).ok()?)),
                    literals => (literals.unsigned_abs(), true, None),
                };
            }
            left -= 1;
            match is_literal {
                true => value(&mut self).ok().map(Some),
                false => Some(item),
            }
        })
    }

    /// How many items a run-length column has, with its nulls.
    pub(super) fn count<T>(
        self,
        value: impl Fn(&mut Self) -> Result<T, FormatError>,
    ) -> Result<u64, FormatError> {
        let mut values = 0u64;
        let nulls = self.runs(value, |run, _| {
            values = values.saturating_add(run);
            Ok(())
        })?;
        Ok(values.saturating_add(nulls))
    }

    /// The sum of `weight` over every item of a run-length column.
    pub(super) fn total(
        self,
        weight: impl Fn(&mut Self) -> Result<u64, FormatError>,
    ) -> Result<u64, FormatError> {
        let mut total = 0u64;
        self.runs(weight, |run, weight| {
            total = total.saturating_add(run.saturating_mul(weight));
            Ok(())
        })?;
        Ok(total)
    }
}

fn number_error(error: leb128::read::Error) -> FormatError {
    match error {
        leb128::read::Error::IoError(_) => FormatError::Truncated,
        leb128::read::Error::Overflow => BAD_NUMBER,
    }
}

/// A chunk's hash, which covers it from the type byte on.
pub(super) fn chunk_hash(chunk: &[u8]) -> Hash {
    Sha256::digest(&chunk[8..]).into()
}

/// Undoes raw DEFLATE, in steps, so that it stops soon after the budget is spent.
pub(super) fn inflate(deflated: &[u8], budget: &mut Budget) -> Result<Vec<u8>, FormatError> {
    let mut decoder = flate2::bufread::DeflateDecoder::new(deflated);
    let mut inflated = Vec::new();
    loop {
        let read = (&mut decoder)
            .take(64 << 10)
            .read_to_end(&mut inflated)
            .map_err(|_| FormatError::Malformed("compressed bytes do not inflate"))?;
        if read == 0 {
            return Ok(inflated);
        }
        budget.spend(read as u64)?;
    }
}

/// The writing counterpart of [`Reader`].
pub(super) trait Put {
    fn unsigned(&mut self, value: u64);
    fn signed(&mut self, value: i64);
    fn bytes(&mut self, bytes: &[u8]);
}

// Writing to a `Vec` cannot fail.
impl Put for Vec<u8> {
    #[inline]
    fn unsigned(&mut self, value: u64) {
        let _ = leb128::write::unsigned(self, value);
    }

    #[inline]
    fn signed(&mut self, value: i64) {
        let _ = leb128::write::signed(self, value);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.unsigned(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}
