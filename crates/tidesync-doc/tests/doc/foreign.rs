//! Chunks with right checksums that no honest program writes.

use sha2::{Digest, Sha256};
use tidesync_doc::{Chunks, FormatError, Snapshot};

const SNAPSHOT: u8 = 0;
const BUNDLE: u8 = 3;

/// The length of a run: 2^35.
const BILLIONS: [u8; 6] = [0x80, 0x80, 0x80, 0x80, 0x80, 1];

fn chunk(kind: u8, body: &[u8]) -> Vec<u8> {
    let hashed = [&[kind, body.len() as u8], body].concat();
    let checksum = &Sha256::digest(&hashed)[..4];
    [&[0x85, 0x6f, 0x4a, 0x83], checksum, &hashed].concat()
}

/// What is wrong with a snapshot and with a bundle that have only this column, in either table.
fn faults(spec: u8, column: &[u8]) -> [Option<FormatError>; 4] {
    let layout = [1, spec, column.len() as u8];
    let (first, second) = ([&layout[..], column, &[0]], [&[0], &layout[..], column]);
    let inspect = |tables: [&[u8]; 3]| {
        Snapshot::inspect(&chunk(SNAPSHOT, &[&[0, 0], &tables.concat()[..]].concat())).err()
    };
    let unbundle = |tables: [&[u8]; 3]| {
        Chunks::of_file(&chunk(BUNDLE, &[&[0, 0], &tables.concat()[..]].concat())).1
    };
    [
        inspect([&layout, &[0], column]),
        inspect(second),
        unbundle(first),
        unbundle(second),
    ]
}

#[test]
fn no_column_can_stand_for_billions_of_items() {
    let (run, nulls) = (
        [&BILLIONS[..], &[0]].concat(),
        [&[0], &BILLIONS[..]].concat(),
    );
    // A group, actors, numbers, deltas, strings and the lengths of values.
    let columns = [0x60, 0x61, 0x62, 0x63, 0x65, 0x66].map(|spec| [(spec, &run), (spec, &nulls)]);
    let booleans = BILLIONS.to_vec();
    for (spec, column) in columns.into_iter().flatten().chain([(0x64, &booleans)]) {
        for fault in faults(spec, column) {
            let is_too_large = matches!(fault, Some(FormatError::TooLarge { .. }));
            assert!(is_too_large, "{spec:#x}: {fault:?}");
        }
    }
}

#[test]
fn a_repeated_message_cannot_stand_for_gigabytes() {
    // A run of 2^23 messages of 100 bytes.
    let column = [&[0x80, 0x80, 0x80, 4, 100][..], &[b'm'; 100]].concat();
    for fault in faults(0x35, &column) {
        assert!(
            matches!(fault, Some(FormatError::TooLarge { .. })),
            "{fault:?}"
        );
    }
}

#[test]
fn a_boolean_column_that_is_cut_short_is_refused() {
    assert_eq!(
        faults(0x34, &[0xff]),
        [const { Some(FormatError::Truncated) }; 4]
    );
}
