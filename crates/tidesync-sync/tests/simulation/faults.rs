//! What goes wrong, mixed with ordinary work.

use std::time::Duration;

use tidesync_doc::Batch;
use tidesync_testkit::invalid::{self, Flaw};

use crate::{
    device::{Device, Image},
    story,
    world::World,
};

/// One that Automerge panics on, and two that it applies and cannot load again.
const FLAWS: [Flaw; 3] = [
    Flaw::UnknownPredecessor,
    Flaw::UnknownObject,
    Flaw::DeleteWithoutPredecessor,
];

pub(crate) const ORDINARY_STEPS: u8 = 84;

impl World {
    pub(crate) fn suffer(&mut self) {
        // Each seed leaves some kinds of fault out, so that the others get further.
        let allowed = self.random.u128(..) | self.random.u128(..);
        for _ in 0..self.random.usize(30..300) {
            let device = self.random.usize(..self.devices.len());
            match self.random.u8(..100) {
                step @ ..ORDINARY_STEPS => self.go_on(step, device),
                fault if allowed >> fault & 1 == 1 => self.go_wrong(fault, device),
                _ => {}
            }
        }
    }

    pub(crate) fn go_on(&mut self, step: u8, device: usize) {
        match step {
            0..=11 => self.work(device),
            12..=17 => self.send(device),
            18..=57 => self.move_bytes(),
            58..=67 => self.reconnect(),
            68..=77 => self.finish_job(device),
            _ => self.pass_time(device),
        }
    }

    fn go_wrong(&mut self, fault: u8, device: usize) {
        story::tell(format_args!("{device}: fault {fault}"));
        match fault {
            84 | 85 => {
                self.remove(device);
                self.end_turn(device);
            }
            86 | 87 if !self.links.is_empty() => {
                let link = self.random.usize(..self.links.len());
                let end = self.random.usize(..2);
                self.detach(link, end);
            }
            88 | 89 => self.restart(device, self.devices[device].image()),
            90 | 91 => self.devices[device].fail_next_commit(),
            92 => self.devices[device].set_disk_full(self.random.bool()),
            93 => drop(self.backups.insert(device, self.devices[device].image())),
            94 => self.replace_store(
                device,
                self.backups.get(&device).cloned().unwrap_or_default(),
            ),
            95 if self.random.bool() => self.replace_store(device, Image::new()),
            95 => {
                let original = self.random.usize(..self.devices.len());
                self.replace_store(device, self.devices[original].image());
            }
            96 => {
                let generations: Vec<_> = self.devices[device].loaded.keys().copied().collect();
                generations
                    .into_iter()
                    .for_each(|g| self.devices[device].unload(g));
            }
            97 | 98 => self.answer_letter(device),
            99 => self.forge(device),
            _ => {}
        }
    }

    /// Commits, or now and then is killed just before or just after.
    fn end_turn(&mut self, device: usize) {
        match self.random.u8(..120) {
            fault @ 0..=2 if self.grid.is_none() => {
                self.prepare(device);
                if fault == 0 {
                    // No one hears how this commit went, nor what it made a dead letter.
                    self.devices[device].commit();
                    self.sidelined.extend(self.operations.iter().map(|o| o.key));
                }
                self.restart(device, self.devices[device].image());
            }
            _ => self.commit(device),
        }
    }

    fn work(&mut self, device: usize) {
        let (doc, count) = (
            self.random.usize(..self.docs.len()),
            self.random.usize(1..4),
        );
        self.edit(device, doc, count);
        self.end_turn(device);
    }

    fn send(&mut self, device: usize) {
        for _ in 0..self.random.usize(1..5) {
            self.queue_operation(device);
        }
        self.end_turn(device);
    }

    fn move_bytes(&mut self) {
        if !self.links.is_empty() {
            let (link, from) = (
                self.random.usize(..self.links.len()),
                self.random.usize(..2),
            );
            let bytes = if self.random.bool() {
                usize::MAX
            } else {
                self.random.usize(..400)
            };
            let receiver = self.carry(link, from, bytes);
            self.end_turn(receiver);
        }
    }

    fn reconnect(&mut self) {
        let route = self.routes[self.random.usize(..self.routes.len())];
        if !self.is_connected(route) {
            self.connect(route);
        }
    }

    fn finish_job(&mut self, device: usize) {
        let (jobs, calls) = (
            self.devices[device].jobs.len(),
            self.devices[device].calls.len(),
        );
        if calls > 0 && self.random.bool() {
            let call = self.random.usize(..calls);
            self.finish_call(device, call);
            self.end_turn(device);
        } else if jobs > 0 {
            self.devices[device].run_job(self.random.usize(..jobs));
            self.end_turn(device);
        }
    }

    fn pass_time(&mut self, device: usize) {
        self.now += Duration::from_millis(1 << self.random.u32(4..17));
        self.end_turn(device);
    }

    /// Kills a device, and starts it on a store, with its clock anywhere within two hours.
    fn restart(&mut self, device: usize, image: Image) {
        self.drop_links(device);
        self.devices[device] = Device::boot(&image, self.now, &mut self.random);
        self.name_remotes(device);
    }

    pub(crate) fn drop_links(&mut self, device: usize) {
        story::tell(format_args!("{device}: restarts"));
        for link in &mut self.links {
            for end in link.ends.iter_mut().filter(|end| end.device == device) {
                (end.is_attached, link.is_cut) = (false, true);
            }
        }
        self.links
            .retain(|link| link.ends.iter().any(|end| end.is_attached));
    }

    /// Restores, clones or wipes a store. Only edits with no other copy may be lost by that.
    fn replace_store(&mut self, device: usize, image: Image) {
        self.check_nothing_is_lost();
        self.losses += 1;
        self.restart(device, image);
        let surviving = self.edits_anywhere();
        self.saved.retain(|id| surviving.contains(id));
        // The store may bring what another device had discarded.
        let docs = self.discards.iter().map(|(_, doc)| (device, *doc));
        self.discards.extend(docs.collect::<Vec<_>>());
    }

    fn answer_letter(&mut self, device: usize) {
        let node = &mut self.devices[device].node;
        if let Some(letter) = node.store().letters().unwrap().first() {
            if self.random.bool() {
                let _ = node.retry(letter);
            } else {
                let id = node.store().document(letter.doc).unwrap().id;
                let doc = self.docs.iter().position(|doc| doc.id().0 == id);
                self.discards.insert((device, doc.unwrap()));
                let _ = node.discard(letter);
            }
            self.end_turn(device);
        } else if let Some(dead) = node.store().dead_operations().unwrap().first() {
            let _ = match self.random.bool() {
                true => node.retry_operation(dead.key),
                false => {
                    self.has_discarded_operations = true;
                    node.discard_operation(dead.key)
                }
            };
            self.end_turn(device);
        }
    }

    /// A faulty program writes an invalid change.
    fn forge(&mut self, index: usize) {
        let device = &mut self.devices[index];
        let Some((&generation, (doc, document))) = device.loaded.iter().next() else {
            return;
        };
        let view = document.view().unwrap();
        let has_content = ["/items/0", "/body"]
            .iter()
            .all(|path| view.get(path).unwrap().is_some());
        if let (Some(flaw), true) = (FLAWS.get(self.forgeries), has_content) {
            self.forgeries += 1;
            let change = invalid::change(view.automerge(), *flaw);
            let batch = Batch::from_chunks(change.raw_bytes()).unwrap();
            let _ = device.node.save(&doc.clone(), generation, &batch);
            device.apply(generation, &batch);
            self.end_turn(index);
        }
    }
}
