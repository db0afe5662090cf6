//! The replicas, the network between them, and what happens there when nothing goes wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use tidesync_doc::{DocId, DocRef, Space};
use tidesync_queue::Life;
use tidesync_sync::{
    ConnId, Dial, Event, Existence, Listen, Review, Stored,
    wire::{Frame, handshake::Hello},
};
use uuid::Uuid;

use crate::{
    device::{Device, Image},
    link::{CHANGE_BYTES_MAX, Link},
    operations::Queued,
    power::Grid,
    story,
};

const DOCS: [&str; 3] = ["notes", "list", "work/plan"];

pub(crate) struct World {
    pub(crate) random: Rng,
    pub(crate) now: Duration,
    pub(crate) docs: Vec<DocRef>,
    pub(crate) devices: Vec<Device>,
    /// Who dials whom.
    pub(crate) routes: Vec<(usize, usize)>,
    pub(crate) links: Vec<Link>,
    pub(crate) backups: BTreeMap<usize, Image>,
    /// While this holds a generator, listeners fail and refuse entries by it.
    pub(crate) whims: Arc<Mutex<Option<Rng>>>,
    /// The edits that were reported saved, and of which some copy has survived.
    pub(crate) saved: BTreeSet<i64>,
    /// The edits that were reported delivered.
    pub(crate) delivered: BTreeSet<i64>,
    /// The device that made each edit.
    pub(crate) makers: BTreeMap<i64, usize>,
    /// The load of a document that made each edit. Ids rise with time.
    pub(crate) authors: BTreeMap<i64, u64>,
    /// The document and the life of each edit.
    pub(crate) lives: BTreeMap<i64, (DocId, Life)>,
    /// Each document's latest deletion, whether or not that was committed.
    pub(crate) deletions: BTreeMap<DocId, Life>,
    /// The edits that a device had when it forgot their document.
    pub(crate) once_held: BTreeSet<i64>,
    pub(crate) losses: u32,
    /// Where a dead letter was discarded.
    pub(crate) discards: BTreeSet<(usize, usize)>,
    pub(crate) forgeries: usize,
    /// The operations that were reported saved.
    pub(crate) operations: Vec<Queued>,
    pub(crate) operations_made: u32,
    /// The operations that have been dead or held.
    pub(crate) sidelined: BTreeSet<Uuid>,
    pub(crate) has_discarded_operations: bool,
    /// The devices' disks, unless their stores are in memory.
    pub(crate) grid: Option<Grid>,
    next_conn: u64,
    digest: DefaultHasher,
}

pub(crate) fn remote_name(device: usize) -> String {
    format!("device-{device}")
}

pub(crate) fn spaces() -> Vec<Space> {
    vec![Space::default(), "work".parse().unwrap()]
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let count = random.usize(2..5);
        let pairs = (0..count).flat_map(|from| (0..count).map(move |to| (from, to)));
        let routes = match random.u8(..3) {
            0 => (1..count).map(|leaf| (leaf, 0)).collect(),
            1 => (1..count).map(|next| (next, next - 1)).collect(),
            _ => pairs
                .filter(|(from, to)| from > to || from < to && random.u8(..4) == 0)
                .collect(),
        };
        Self::with_routes(count, routes, random)
    }

    pub(crate) fn with_routes(count: usize, routes: Vec<(usize, usize)>, mut random: Rng) -> Self {
        let now = Duration::from_secs(1 << 30);
        let mut world = Self {
            docs: DOCS[..random.usize(1..4)]
                .iter()
                .map(|name| name.parse().unwrap())
                .collect(),
            devices: (0..count)
                .map(|_| Device::boot(&[], now, &mut random))
                .collect(),
            whims: Arc::new(Mutex::new(Some(random.fork()))),
            random,
            now,
            routes,
            links: Vec::new(),
            backups: BTreeMap::new(),
            saved: BTreeSet::new(),
            delivered: BTreeSet::new(),
            makers: BTreeMap::new(),
            authors: BTreeMap::new(),
            lives: BTreeMap::new(),
            deletions: BTreeMap::new(),
            once_held: BTreeSet::new(),
            losses: 0,
            discards: BTreeSet::new(),
            forgeries: 0,
            operations: Vec::new(),
            operations_made: 0,
            sidelined: BTreeSet::new(),
            has_discarded_operations: false,
            grid: None,
            next_conn: 0,
            digest: DefaultHasher::new(),
        };
        (0..count).for_each(|device| world.name_remotes(device));
        world
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest.finish()
    }

    pub(crate) fn remotes_of(&self, device: usize) -> Vec<usize> {
        let own = self.routes.iter().filter(|(from, _)| *from == device);
        own.map(|(_, to)| *to).collect()
    }

    /// What an app does at start. A cloned store may know remotes that this device has not.
    pub(crate) fn name_remotes(&mut self, device: usize) {
        let remotes = self.remotes_of(device);
        for other in 0..self.devices.len() {
            let node = &mut self.devices[device].node;
            match remotes.contains(&other) {
                true => node.add_remote(&remote_name(other), &spaces()).unwrap(),
                false => drop(node.remove_remote(&remote_name(other)).unwrap()),
            }
        }
        self.commit(device);
    }

    /// Takes a device's turn up to its flush. Whatever the node gives out until then leaves it.
    pub(crate) fn prepare(&mut self, index: usize) {
        let device = &mut self.devices[index];
        device.node.begin(self.now + device.skew);
        device.node.prepare();
        self.dispatch(index);
    }

    /// Ends a device's turn.
    pub(crate) fn commit(&mut self, index: usize) {
        self.prepare(index);
        let device = &mut self.devices[index];
        let has_written = device.node.store().is_writing();
        let is_saved = device.commit();
        if self.goes_down(index, has_written) {
            return;
        }
        let device = &mut self.devices[index];
        let operations = std::mem::take(&mut device.unsaved_operations);
        let edits = std::mem::take(&mut device.unsaved);
        if !is_saved || !edits.is_empty() {
            let edits: Vec<_> = edits
                .iter()
                .map(|edit| (edit.doc.name(), edit.id))
                .collect();
            story::tell(format_args!("{index}: commits {edits:?}: {is_saved}"));
        }
        if is_saved {
            self.saved.extend(edits.iter().map(|edit| edit.id));
            device
                .progressed
                .extend(edits.iter().map(|edit| Some(edit.ticket.doc)));
            device.undelivered.extend(edits);
            device
                .settled
                .extend(operations.iter().map(|operation| operation.key));
            self.operations.extend(operations);
        }
        self.dispatch(index);
        self.check_receipts(index);
        self.check_settled_operations(index);
    }

    pub(crate) fn dispatch(&mut self, index: usize) {
        for event in self.devices[index].node.take_events() {
            story::event(index, &event);
            let device = &mut self.devices[index];
            match event {
                Event::Send {
                    conn,
                    frame,
                    flush_token,
                } => {
                    frame.hash(&mut self.digest);
                    if let Some(link) = self.links.iter_mut().find(|link| link.conn == conn) {
                        link.send(
                            usize::from(link.ends[1].device == index),
                            &frame,
                            flush_token,
                        );
                    }
                }
                Event::Close { conn, reason } => {
                    let is_expected = ["cannot store", "took over", "discarded"]
                        .iter()
                        .any(|usual| reason.contains(usual));
                    assert!(is_expected, "device {index} closed a connection: {reason}");
                    let link = self.links.iter_mut().find(|link| link.conn == conn);
                    link.into_iter().for_each(|link| link.is_cut = true);
                }
                Event::Changed { generation, batch } => device.apply(generation, &batch),
                Event::Stale { generation } => device.unload(generation),
                Event::Run(job) => device.jobs.push(*job),
                Event::Progress(doc) => drop(device.progressed.insert(doc)),
                Event::Call(call) => device.calls.push(*call),
                Event::Operation(key) => drop(device.settled.insert(key)),
                Event::Arrived { .. }
                | Event::Presence { .. }
                | Event::Verdict { .. }
                | Event::Trouble(_) => {}
            }
        }
    }

    pub(crate) fn edit(&mut self, index: usize, doc: usize, count: usize) {
        let device = &mut self.devices[index];
        if let Some(generation) = device.open(&self.docs[doc]) {
            for _ in 0..count {
                let id = self.authors.len() as i64;
                self.makers.insert(id, index);
                self.authors
                    .insert(id, device.node.store().epoch() ^ generation);
                self.lives
                    .insert(id, (self.docs[doc].id(), device.lives[&generation]));
                device.edit(generation, id, self.losses);
            }
        }
    }

    pub(crate) fn is_connected(&self, (from, to): (usize, usize)) -> bool {
        let is_its = |link: &Link| (link.ends[0].device, link.ends[1].device) == (from, to);
        self.links.iter().any(|link| is_its(link) && !link.is_cut)
    }

    pub(crate) fn connect(&mut self, (from, to): (usize, usize)) {
        self.next_conn += 1;
        let (conn, hello) = (ConnId(self.next_conn), Hello::new(CHANGE_BYTES_MAX));
        let whims = self.whims.clone();
        let reviewer = move |_: &tidesync_sync::Offer<'_>| match whims
            .lock()
            .unwrap()
            .as_mut()
            .map(|whim| whim.u8(..40))
        {
            Some(0) => Review::Refuse("a whim".into()),
            Some(1..=3) => Review::Retry {
                reason: "a whim".into(),
                after: None,
            },
            _ => Review::Accept,
        };
        let listen = Listen {
            reviewer: Some(Arc::new(reviewer)),
            handlers: self.handlers(),
            quota: Some(Default::default()),
            ..Listen::default()
        };
        let dial = Dial {
            remote: remote_name(to),
            spaces: spaces(),
            entries_max: u64::MAX,
            chosen: self.choose(from),
            key_window: None,
        };
        self.links.push(Link {
            is_choosy: !dial.chosen.is_empty(),
            ..Link::new(conn, from, to)
        });
        self.devices[to].node.accept(conn, listen, hello);
        self.devices[from].node.dial(conn, &dial, hello);
        self.commit(from);
    }

    /// Carries bytes one way, and gives the receiver, whose turn is then under way.
    pub(crate) fn carry(&mut self, link: usize, from: usize, bytes: usize) -> usize {
        let link = &mut self.links[link];
        let (conn, sender, receiver) = (
            link.conn,
            link.ends[from].device,
            link.ends[1 - from].device,
        );
        let (frames, flushed) = link.carry(from, bytes);
        if let Some(token) = flushed {
            self.devices[sender].node.flushed(conn, token);
        }
        for frame in frames {
            let frame = Frame::decode(frame, CHANGE_BYTES_MAX).unwrap();
            self.devices[receiver].node.receive(conn, frame);
        }
        receiver
    }

    /// One end notices that its connection is gone.
    pub(crate) fn detach(&mut self, index: usize, end: usize) {
        let link = &mut self.links[index];
        (link.is_cut, link.ends[end].is_attached) = (true, false);
        let (conn, device) = (link.conn, link.ends[end].device);
        if link.ends.iter().all(|end| !end.is_attached) {
            self.links.remove(index);
        }
        self.devices[device].node.disconnect(conn);
        self.commit(device);
    }

    /// With no more faults, runs until nothing is left to do.
    pub(crate) fn recover(&mut self) {
        story::tell(format_args!("the faults stop"));
        *self.whims.lock().unwrap() = None;
        self.devices.iter_mut().for_each(Device::mend);
        // These links are made again, now for whole spaces.
        self.links
            .iter_mut()
            .for_each(|link| link.is_cut |= link.is_choosy);
        self.settle();
        for device in 0..self.devices.len() {
            for doc in self.docs.clone() {
                if Stored::existence(self.store(device), &doc) == Ok(Existence::Absent) {
                    self.devices[device].node.ask(&doc);
                }
            }
            self.settle();
        }
        // What was discarded but held elsewhere is offered again only behind a new edit.
        for (device, doc) in self.discards.clone() {
            self.edit(device, doc, 1);
            self.commit(device);
        }
        self.settle();
    }

    pub(crate) fn settle(&mut self) {
        for _ in 0..2000 {
            if !self.step_in_peace() {
                let due = |device: &Device| Some(device.node.timeout()? - device.skew);
                let Some(next) = self.devices.iter().filter_map(due).min() else {
                    return;
                };
                self.now = self.now.max(next);
            }
        }
        panic!("the replicas never came to rest");
    }

    /// Mends every link, and carries all that is on its way.
    pub(crate) fn exchange(&mut self) {
        while let Some(cut) = self.links.iter().position(|link| link.is_cut) {
            self.detach(cut, usize::from(self.links[cut].ends[1].is_attached));
        }
        for route in self.routes.clone() {
            if !self.is_connected(route) {
                self.connect(route);
            }
        }
        for (link, from) in (0..self.links.len()).flat_map(|link| [(link, 0), (link, 1)]) {
            // A power cut takes links away.
            if link < self.links.len() {
                let receiver = self.carry(link, from, usize::MAX);
                self.commit(receiver);
            }
        }
    }

    /// Does all that can be done now, and says whether there may be more.
    fn step_in_peace(&mut self) -> bool {
        self.exchange();
        for index in 0..self.devices.len() {
            while !self.devices[index].calls.is_empty() {
                self.finish_call(index, 0);
            }
            let device = &mut self.devices[index];
            for dead in device.node.store().dead_operations().unwrap() {
                device.node.retry_operation(dead.key).unwrap();
            }
            while !device.jobs.is_empty() {
                device.run_job(0);
            }
            for letter in device.node.store().letters().unwrap() {
                if letter.reason.contains("deleted") {
                    // Receipts are checked against the letter first.
                    if !device.node.store().is_writing() {
                        device.node.discard(&letter).unwrap();
                    }
                    continue;
                }
                assert!(
                    device.node.retry(&letter).unwrap(),
                    "edits were lost: {letter:?}"
                );
            }
            self.commit(index);
        }
        let has_work = |device: &Device| {
            let dead = device.node.store().dead_operations().unwrap();
            device.jobs.len()
                + device.calls.len()
                + dead.len()
                + device.node.store().letters().unwrap().len()
                > 0
        };
        self.devices.iter().any(has_work) || !self.links.iter().all(Link::is_quiet)
    }
}
