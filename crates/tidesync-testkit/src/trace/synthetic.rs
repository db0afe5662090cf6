//! Made-up typing: runs of letters, with backspaces, jumps and the odd replaced selection.

use fastrand::Rng;

use super::Patch;

/// Repeats make the common letters common, so that the text compresses roughly as prose does.
const KEYS: &[u8] = b"      eeeetttaaaooiinnsshhrrdlcumwfgypb.,\n";

pub(super) fn typing(seed: u64, edits: usize) -> Vec<Vec<Patch>> {
    let mut rng = Rng::with_seed(seed);
    let (mut length, mut cursor) = (0, 0);
    let next_edit = |_| {
        if rng.u8(..40) == 0 {
            cursor = rng.usize(..=length);
        }
        let (deleted, inserted) = match rng.u8(..100) {
            0 => (rng.usize(..=cursor.min(30)), rng.usize(1..40)),
            1..15 if cursor > 0 => (1, 0),
            _ => (0, 1),
        };
        let position = cursor - deleted;
        cursor = position + inserted;
        length = length - deleted + inserted;
        let keys = (0..inserted).map(|_| char::from(KEYS[rng.usize(..KEYS.len())]));
        vec![(position, deleted, keys.collect())]
    };
    (0..edits).map(next_edit).collect()
}
