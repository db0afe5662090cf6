//! Power cuts and failed writes, on a disk that keeps only what was flushed.

mod failed_writes;
mod grid;
mod phase;

use std::panic::catch_unwind;

pub(crate) use grid::Grid;
use grid::{Cuts, RELAY, Role};
use phase::Phase;

use crate::{faults::ORDINARY_STEPS, world::World};

const DEVICE: usize = 1;
const STEPS: usize = 150;

impl World {
    fn work_on_disks(&mut self) {
        let device = self.random.usize(..self.devices.len());
        match self.random.u8(..ORDINARY_STEPS + 24) {
            step @ ..ORDINARY_STEPS => self.go_on(step, device),
            rare => match rare - ORDINARY_STEPS {
                0 => self.reopen(device),
                1..=3 => self.shrink(device),
                4..=7 => self.write_ballast(device),
                _ => (0..2).for_each(|_| self.exchange()),
            },
        }
    }

    fn shrink(&mut self, device: usize) {
        self.devices[device].node.settle();
        self.commit(device);
    }

    /// The app's own table fills the write-ahead log to a checkpoint sooner than small edits would,
    /// and leaves free pages to give back.
    fn write_ballast(&mut self, device: usize) {
        let bytes = self.random.choice([0, 1_100_000]).unwrap();
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS ballast (bytes); DELETE FROM ballast;
             INSERT INTO ballast VALUES (zeroblob({bytes}))"
        );
        let _ = (self.devices[device].node).transact(|store| store.execute_batch(&sql));
        self.goes_down(device, true);
    }

    fn check_recovery(&mut self) {
        self.grid().is_failing = false;
        self.recover();
        self.check_convergence();
        self.check_operations();
    }
}

/// Runs one seed, and gives its cuts and a digest of every byte that was sent.
fn simulate(seed: u64, synchronous: Option<&'static str>) -> (Cuts, u64) {
    let mut grid = Grid::default();
    (grid.is_failing, grid.synchronous) = (true, synchronous);
    let mut world = World::on_disks(1 + seed as usize % 2, seed, grid);
    (0..STEPS).for_each(|_| world.work_on_disks());
    world.check_recovery();
    (std::mem::take(&mut world.grid().cuts), world.digest())
}

#[test]
fn power_cuts_lose_nothing_that_was_reported() {
    let mut cuts = Cuts::new();
    for seed in crate::chosen_seeds().unwrap_or(0..80) {
        let Ok((more, _)) = catch_unwind(|| simulate(seed, None)) else {
            panic!("replay with SEEDS={seed}");
        };
        more.into_iter()
            .for_each(|(place, count)| *cuts.entry(place).or_default() += count);
    }
    let total: usize = cuts.values().sum();
    println!("{total} cuts: {cuts:?}");
    if crate::chosen_seeds().is_none() {
        assert!(total >= 1000);
        for role in [Role::Device, Role::Relay] {
            let is_rare = |phase: &Phase| cuts.get(&(role, *phase)) < Some(&20);
            assert_eq!(Phase::ALL.into_iter().find(is_rare), None, "{role:?}");
        }
    }
}

#[test]
fn power_cuts_replay_exactly() {
    assert_eq!(simulate(1, None), simulate(1, None));
}

#[test]
fn power_cuts_lose_every_kind_of_report_with_synchronous_normal() {
    let mut unseen = vec![
        "saved edits",
        "delivered edits",
        "saved operations",
        "delivered operations",
    ];
    for seed in 0..200 {
        if let Err(panic) = catch_unwind(|| simulate(seed, Some("NORMAL"))) {
            let message = panic.downcast::<String>().unwrap_or_default();
            unseen.retain(|kind| !message.contains(&format!("({kind:?}")));
        }
        if unseen.is_empty() {
            return;
        }
    }
    panic!("the check never missed any {unseen:?}");
}

/// The next run finds the commit in the system's cache, and has nothing to write for a repeat.
#[test]
fn power_cuts_spare_what_was_acknowledged_after_a_kill_before_its_flush() {
    for seed in 0..10 {
        let mut world = World::on_disks(1, seed, Grid::default());
        world.settle();
        world.queue_operation(DEVICE);
        world.commit(DEVICE);
        world.carry(0, 0, usize::MAX);
        world.prepare(RELAY);
        assert!(world.devices[RELAY].commit());
        let disk = world.disk(RELAY);
        world.start(RELAY, disk.killed_after(disk.recent(<[_]>::len) - 1));
        world.settle();
        world.check_operations();
        world.cut_power(RELAY);
    }
}
