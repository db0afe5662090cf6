//! Fails each write, flush, truncation and deletion of one short story in turn.

use std::{collections::BTreeSet, panic::catch_unwind};

use fastrand::Rng;
use tidesync_testdisk::Disk;

use super::{
    DEVICE,
    grid::{Grid, RELAY, open},
    phase::compactions,
};
use crate::world::World;

/// Gives what was reported, or `None` if the story has too few calls for this one to fail.
fn fail_once(device: usize, call: usize) -> Option<usize> {
    let mut world = World::on_disks(1, 3, Grid::default());
    let disk = world.disk(device);
    // An empty log keeps the store's creation out of the story's checkpoint.
    world.shrink(device);
    disk.fail_after(call);
    world.edit(DEVICE, 0, 20);
    world.queue_operation(DEVICE);
    world.settle();
    world.shrink(device);
    if disk.will_fail() {
        assert!(!compactions(world.store(device)).is_empty());
        return None;
    }

    // The same run must write again, and what it then reports must be safe too.
    let reported = world.saved.len();
    world.edit(DEVICE, 0, 1);
    world.settle();
    assert_eq!(world.delivered.len(), reported + 1);
    world.cut_power(device);
    world.check_recovery();
    Some(reported)
}

#[test]
fn each_failed_write_loses_nothing_that_was_reported() {
    for (device, expected) in [(DEVICE, [0, 20].as_slice()), (RELAY, &[20])] {
        let outcome = |call| {
            catch_unwind(|| fail_once(device, call))
                .unwrap_or_else(|_| panic!("call {call} of device {device}"))
        };
        let saved: Vec<_> = (0..).map_while(outcome).collect();
        println!("{} calls of device {device}", saved.len());
        // Only the device's own first commit can cost it the edits, and it then says so.
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(saved)), expected);
    }
}

#[test]
fn each_failed_write_of_a_new_store_leaves_one_that_opens() {
    let mut refusals = 0;
    for call in 0.. {
        let disk = Disk::default();
        disk.fail_after(call);
        refusals += usize::from(open(&disk, 1).is_err());
        if disk.will_fail() {
            break;
        }
        disk.pass();
        let cut = disk.cut_after(0, &mut Rng::with_seed(call as u64));
        for left in [disk, cut] {
            let store = open(&left, 2).unwrap_or_else(|error| panic!("call {call}: {error}"));
            assert_eq!(store.integrity_problems(), Ok(Vec::new()), "call {call}");
        }
    }
    assert!(refusals > 0);
}
