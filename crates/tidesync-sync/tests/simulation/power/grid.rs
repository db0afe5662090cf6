//! Puts the world's stores on disks, cuts their power, and checks what comes back.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tidesync_queue::{Result, Store, StoreError};
use tidesync_testdisk::{Disk, File};

use super::phase::{Compactions, Phase, Turn, compactions};
use crate::{checks::ids, device::Device, story, world::World};

/// The device that all others dial.
pub(super) const RELAY: usize = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Device,
    Relay,
}

/// How many cuts fell where.
pub(super) type Cuts = BTreeMap<(Role, Phase), usize>;

#[derive(Default)]
pub(crate) struct Grid {
    machines: Vec<Machine>,
    /// Whether turns are cut short at random.
    pub(super) is_failing: bool,
    /// Overrides the store's own setting.
    pub(super) synchronous: Option<&'static str>,
    pub(super) cuts: Cuts,
}

#[derive(Default)]
struct Machine {
    disk: Disk,
    has_had_a_turn: bool,
    compactions: Compactions,
}

/// Rare phases are cut more often, so that each gets its share.
fn chance_of_a_cut(phase: Phase) -> f64 {
    match phase {
        Phase::Commit => 0.1,
        Phase::Opening | Phase::LogRestart => 0.2,
        Phase::Compaction | Phase::Checkpoint | Phase::Shrinking => 0.6,
    }
}

pub(super) fn open(disk: &Disk, epoch: u64) -> Result<Store> {
    let connection = disk.connect().map_err(StoreError::from)?;
    Store::on_connection(connection, epoch)
}

/// `Store::open` judges the main file alone before SQLite repairs it, and only on a real disk.
fn check_opens_as_a_file(disk: &Disk) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    disk.copy_to(&path).unwrap();
    std::fs::write(path.with_extension("db-lock"), "").unwrap();
    Store::open(&path, 0).expect("the store does not open");
}

impl World {
    /// A relay and its devices, all with empty disks.
    pub(super) fn on_disks(devices: usize, seed: u64, mut grid: Grid) -> Self {
        let routes = (1..=devices).map(|device| (device, RELAY)).collect();
        let mut world = Self::with_routes(devices + 1, routes, Rng::with_seed(seed));
        *world.whims.lock().unwrap() = None;
        grid.machines.resize_with(devices + 1, Machine::default);
        world.grid = Some(grid);
        (0..=devices).for_each(|device| world.start(device, Disk::default()));
        world
    }

    pub(super) fn grid(&mut self) -> &mut Grid {
        self.grid.as_mut().unwrap()
    }

    pub(super) fn disk(&mut self, device: usize) -> Disk {
        self.grid().machines[device].disk.clone()
    }

    /// Decides, before anyone hears of a turn, whether the device lived to its end. If it did not,
    /// it has been started again.
    pub(crate) fn goes_down(&mut self, device: usize, has_written: bool) -> bool {
        let Some(grid) = self.grid.as_mut().filter(|grid| grid.is_failing) else {
            return false;
        };
        let machine = &mut grid.machines[device];
        let now = compactions(self.devices[device].node.store());
        let turn = Turn {
            is_first: !std::mem::replace(&mut machine.has_had_a_turn, true),
            has_written,
            has_compacted: std::mem::replace(&mut machine.compactions, now) != machine.compactions,
        };
        let (disk, random) = (&machine.disk, &mut self.random);
        let mut phases = disk.recent(|calls| turn.phases(calls)).into_iter();
        let Some((phase, calls)) = phases.find(|(p, _)| random.f64() < chance_of_a_cut(*p)) else {
            disk.pass();
            return false;
        };
        // Most calls are writes, but the most is at stake just before and after the last of them.
        let done = match random.u8(..3) {
            0 => calls.end - random.usize(..2),
            _ => random.usize(calls.clone()) + 1,
        };
        story::tell(format_args!(
            "{device}: stops at {done} of {calls:?} in {phase:?}"
        ));
        // A kill leaves unflushed writes that the next run reads, and a later cut can still take.
        let left = if random.u8(..6) == 0 {
            disk.killed_after(done)
        } else {
            let role = if device == RELAY {
                Role::Relay
            } else {
                Role::Device
            };
            *grid.cuts.entry((role, phase)).or_default() += 1;
            let left = disk.cut_after(done, random);
            if disk.recent(|calls| calls[..done].iter().any(|(file, _)| *file == File::Main)) {
                check_opens_as_a_file(&left);
            }
            left
        };
        self.start(device, left);
        true
    }

    /// Cuts the power between turns.
    pub(super) fn cut_power(&mut self, device: usize) {
        let disk = self.disk(device);
        disk.pass();
        let left = disk.cut_after(0, &mut self.random);
        self.start(device, left);
    }

    /// Closes a store in good order, and opens it again.
    pub(super) fn reopen(&mut self, device: usize) {
        self.devices[device] = Device::boot(&[], self.now, &mut self.random);
        let disk = self.disk(device);
        self.start(device, disk);
    }

    /// Checks the store before any peer can heal it.
    pub(super) fn start(&mut self, device: usize, disk: Disk) {
        self.drop_links(device);
        let store = |epoch| open(&disk, epoch).expect("the store does not open");
        self.devices[device] = Device::boot_on(store, self.now, &mut self.random);
        if let Some(level) = self.grid().synchronous {
            let connection = self.store(device).connection();
            connection
                .pragma_update(None, "synchronous", level)
                .unwrap();
        }
        self.grid().machines[device] = Machine {
            disk,
            has_had_a_turn: false,
            compactions: compactions(self.store(device)),
        };
        assert_eq!(self.store(device).integrity_problems(), Ok(Vec::new()));
        self.check_reports_hold(device);
        self.name_remotes(device);
    }

    fn check_reports_hold(&self, device: usize) {
        let documents = self.docs.iter().map(|doc| self.load(device, doc));
        let held: BTreeSet<_> = documents.flat_map(|document| ids(&document)).collect();
        let saved = (self.saved.difference(&held)).filter(|id| self.makers[id] == device);
        let delivered = (self.delivered.difference(&held))
            .filter(|id| device == RELAY && self.makers[id] != RELAY);
        let numbers = |numbers: Vec<u32>| numbers.into_iter().map(i64::from).collect();
        let mut losses: Vec<(_, Vec<_>)> = vec![
            ("saved edits", saved.copied().collect()),
            ("delivered edits", delivered.copied().collect()),
            (
                "saved operations",
                numbers(self.forgotten_operations(device)),
            ),
            (
                "delivered operations",
                numbers(self.undone_operations(device)),
            ),
        ];
        losses.retain(|(_, lost)| !lost.is_empty());
        assert!(losses.is_empty(), "device {device} has lost {losses:?}");
    }
}
