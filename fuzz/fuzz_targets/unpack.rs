//! Any bytes unpack or give an error, and any change that is accepted packs to the same bytes.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sha2::{Digest, Sha256};
use tidesync_doc::{Batch, Budget, Snapshot};

/// An Automerge chunk with a right checksum, which a fuzzer would never find by itself.
fn chunk(kind: u8, body: &[u8]) -> Vec<u8> {
    let mut hashed = vec![kind];
    leb128::write::unsigned(&mut hashed, body.len() as u64).expect("a Vec has room");
    hashed.extend(body);
    [
        &[0x85, 0x6f, 0x4a, 0x83],
        &Sha256::digest(&hashed)[..4],
        &hashed,
    ]
    .concat()
}

fn check_round_trip(batch: &Batch) {
    let again = Batch::unpack(&batch.pack(), &mut Budget::unlimited());
    assert_eq!(again.as_ref(), Ok(batch));
}

fuzz_target!(|inputs: Vec<&[u8]>| {
    let mut changes = Vec::new();
    for input in inputs {
        if let Ok(batch) = Batch::unpack(input, &mut Budget::new(1 << 20)) {
            check_round_trip(&batch);
        }
        let _ = Snapshot::inspect(&chunk(0, input));
        let change = chunk(1, input);
        if Batch::from_chunks(&change).is_ok() {
            changes.extend(change);
        }
    }
    if let Ok(batch) = Batch::from_chunks(&changes) {
        check_round_trip(&batch);
    }
});
