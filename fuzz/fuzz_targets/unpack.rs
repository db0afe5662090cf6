//! Any bytes unpack or give an error, and any change that is accepted packs to the same bytes.

#![no_main]

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use tidesync_doc::{Batch, Budget, Graph, Ordered, Snapshot};
use tidesync_fuzz::{Damage, LIMIT, chunk, run};

#[derive(Debug, Arbitrary)]
enum Input<'a> {
    Packed(&'a [u8]),
    Snapshot(&'a [u8]),
    Change(&'a [u8]),
    /// The rest of a change that depends on one of those before it.
    Successor(u8, &'a [u8]),
    /// The changes so far, packed and then damaged.
    Repacked(Damage),
}

fn check_round_trip(batch: &Batch) {
    let again = Batch::unpack(&batch.pack(), &mut Budget::unlimited());
    assert_eq!(again.as_ref(), Ok(batch));
}

fn check_packed(packed: &[u8]) {
    if let Ok(batch) = Batch::unpack(packed, &mut Budget::new(LIMIT)) {
        check_round_trip(&batch);
    }
}

fn check_order(batch: &Batch) {
    let reversed: Vec<_> = batch.headers().rev().map(Batch::from).collect();
    let ordered = Ordered::new(&reversed, |_| false, LIMIT);
    let mut graph = Graph::default();
    for change in ordered.ready.iter().flat_map(Batch::headers) {
        assert!(change.deps.iter().all(|dep| graph.contains(dep)));
        graph.add_batch(&change.into());
    }
    assert!(graph.beyond(&graph.heads()).is_empty());
    assert_eq!(ordered.orphans.is_empty(), ordered.missing.is_empty());
}

fn add(batch: &mut Batch, body: &[u8]) {
    if let Ok(change) = Batch::from_chunks(&chunk(1, body))
        && batch.fits(&change, LIMIT)
    {
        batch.append(&change);
    }
}

fn check(inputs: Vec<Input<'_>>) {
    let mut batch = Batch::default();
    for input in inputs {
        match input {
            Input::Packed(packed) => check_packed(packed),
            Input::Snapshot(body) => drop(Snapshot::inspect(&chunk(0, body))),
            Input::Change(body) => add(&mut batch, body),
            Input::Successor(distance, rest) => {
                let dep = batch.headers().nth_back(distance.into()).map(|it| *it.hash);
                let body = [&[1], &dep.unwrap_or_default()[..], rest].concat();
                add(&mut batch, &body);
            }
            Input::Repacked(damage) => check_packed(&damage.to_bytes(batch.pack())),
        }
    }
    check_round_trip(&batch);
    check_order(&batch);
}

fuzz_target!(|inputs: Vec<Input<'_>>| run(|| check(inputs)));
