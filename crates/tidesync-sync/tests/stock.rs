//! A node between a stock server and two stock clients, all on Automerge's own sync. Messages
//! cross and are lost with their connections, jobs are late, commits fail and the server forgets.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use fastrand::Rng;
use tidesync_doc::{DocId, DocRef, Document, Space, automerge::ReadDoc};
use tidesync_queue::Store;
use tidesync_sync::{
    ConnId, Dial, Event, Fate, Job, Listen, Node, Settings, Ticket,
    wire::{Route, StockMessage},
};
use tidesync_testkit::stock::StockPeer;

const SERVER: usize = 0;
const DOCS: u8 = 3;

fn doc(number: u8) -> DocRef {
    DocRef::new(Space::default(), DocId([number; 16]))
}

#[derive(Default)]
struct Link {
    peer: StockPeer,
    conn: Option<ConnId>,
    to_peer: VecDeque<(Bytes, Option<u64>)>,
    to_node: VecDeque<Vec<u8>>,
}

struct World {
    node: Node,
    links: [Link; 3],
    jobs: Vec<Job>,
    random: Rng,
    now: Duration,
    ids: u64,
    commit_fails: Arc<AtomicBool>,
    /// The key that each edit wrote, and its document.
    edits: Vec<(u8, String)>,
    tickets: Vec<Ticket>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut connection = rusqlite::Connection::open_in_memory().unwrap();
        let commit_fails = Arc::new(AtomicBool::new(false));
        let fails = commit_fails.clone();
        (connection.commit_hook(Some(move || fails.swap(false, Relaxed)))).unwrap();
        let settings = Settings {
            batch_bytes: random.usize(300..2000),
            compact_work_min: random.u64(4..60),
            fold_records: random.u32(2..8),
            indexes_max: random.usize(1..5),
            ..Settings::default()
        };
        let store = Store::on_connection(connection, random.u64(..)).unwrap();
        Self {
            node: Node::new(store, settings, Duration::ZERO),
            links: Default::default(),
            jobs: Vec::new(),
            random,
            now: Duration::ZERO,
            ids: 0,
            commit_fails,
            edits: Vec::new(),
            tickets: Vec::new(),
        }
    }

    fn connect(&mut self, index: usize) {
        if self.links[index].conn.is_some() {
            return;
        }
        self.ids += 1;
        let (conn, link) = (ConnId(self.ids), &mut self.links[index]);
        link.conn = Some(conn);
        let route = Route {
            ours: "node".into(),
            theirs: "stock".into(),
        };
        if index == SERVER {
            let dial = Dial {
                remote: "origin".into(),
                spaces: vec![Space::default()],
                entries_max: u64::MAX,
                ..Dial::default()
            };
            self.node.dial_stock(conn, &dial, route);
        } else {
            (self.node).accept_stock(conn, Listen::default(), Space::default(), route);
            (0..DOCS).for_each(|number| link.peer.open(&doc(number).id().bare()));
        }
    }

    fn cut(&mut self, index: usize) {
        let link = &mut self.links[index];
        link.conn.take().inspect(|conn| self.node.disconnect(*conn));
        link.peer.disconnect();
        link.to_peer.clear();
        link.to_node.clear();
    }

    /// Passes a message each way if there is one, and says whether there was.
    fn deliver(&mut self, index: usize, (to_peer, to_node): (bool, bool)) -> bool {
        let link = &mut self.links[index];
        let Some(conn) = link.conn else { return false };
        link.to_node.extend(link.peer.take());
        let is_busy = link.to_peer.len() + link.to_node.len() > 0;
        if let Some((bytes, token)) = to_peer.then(|| link.to_peer.pop_front()).flatten() {
            link.peer.receive(&bytes);
            token.inspect(|token| self.node.flushed(conn, *token));
        }
        if let Some(bytes) = to_node.then(|| link.to_node.pop_front()).flatten() {
            let message = StockMessage::decode(bytes.into(), 1 << 20).unwrap();
            self.node.receive_stock(conn, message);
        }
        is_busy
    }

    fn turn(&mut self) -> bool {
        self.node.prepare();
        let mut events = self.node.take_events();
        let is_send = |event: &Event| matches!(event, Event::Send { .. });
        assert!(!events.iter().any(is_send), "sent before the commit");
        let is_saved = self.node.commit().is_ok();
        events.extend(self.node.take_events());
        self.node.begin(self.now);
        for event in events {
            let index = |conn| self.links.iter().position(|link| link.conn == Some(conn));
            match event {
                Event::Send {
                    conn,
                    frame,
                    flush_token,
                } => {
                    if let Some(index) = index(conn) {
                        self.links[index].to_peer.push_back((frame, flush_token));
                    }
                }
                Event::Close { conn, reason } => {
                    assert!(reason.contains("cannot store"), "{reason}");
                    index(conn).inspect(|index| self.cut(*index));
                }
                Event::Run(job) => self.jobs.push(*job),
                Event::Trouble(reason) => assert!(reason.contains("only read"), "{reason}"),
                _ => {}
            }
        }
        is_saved
    }

    fn finish_job(&mut self) -> bool {
        let job = self.jobs.pop();
        job.map(|job| self.node.finish(job.run(None))).is_some()
    }

    fn load(&mut self, number: u8) -> Option<(Document, u64)> {
        let opened = self.node.open(&doc(number)).unwrap()?;
        let (history, mut document) = (opened.stored.unwrap_or_default(), Document::default());
        (document.load(&history.unpack().unwrap(), opened.actor)).unwrap();
        Some((document, opened.generation))
    }

    /// Edits on a client, or in the server's place on the node.
    fn edit(&mut self, index: usize, number: u8) {
        self.ids += 1;
        let key = self.ids.to_string();
        if index != SERVER {
            (self.links[index].peer).put(&doc(number).id().bare(), &key, 1);
            return self.edits.push((number, key));
        }
        let Some((mut document, generation)) = self.load(number) else {
            return;
        };
        let edit = document.edit(usize::MAX, |d| d.put(&format!("/{key}"), 1));
        let ticket = self.node.save(&doc(number), generation, &edit.unwrap().1);
        self.node.release(&doc(number), generation);
        if self.turn() {
            self.tickets.push(ticket.unwrap());
            self.edits.push((number, key));
        }
    }

    fn act(&mut self) {
        let (index, number) = (self.random.usize(..3), self.random.u8(..DOCS));
        match self.random.u8(..100) {
            0..20 => self.edit(index, number),
            20..40 => drop(self.deliver(index, (true, false))),
            40..60 => drop(self.deliver(index, (false, true))),
            60..78 => drop(self.turn()),
            78..84 => drop(self.finish_job()),
            84..92 => self.connect(index),
            92..95 => self.cut(index),
            95..98 => self.now += Duration::from_secs(1),
            98 => self.commit_fails.store(true, Relaxed),
            _ => {
                self.cut(SERVER);
                self.links[SERVER].peer = StockPeer::default();
            }
        }
    }

    /// Runs without faults, and without time passing, until no one has anything to say.
    fn settle(&mut self) {
        self.commit_fails.store(false, Relaxed);
        self.turn();
        (0..3).for_each(|index| self.connect(index));
        for _ in 0..2000 {
            self.turn();
            let mut is_busy = self.node.timeout().is_some_and(|due| due <= self.now);
            is_busy |= self.finish_job();
            (0..3).for_each(|index| is_busy |= self.deliver(index, (true, true)));
            if !is_busy {
                return;
            }
        }
        panic!("the peers never fell silent");
    }

    fn check(&mut self) {
        for number in 0..DOCS {
            let (document, _) = self.load(number).unwrap();
            let ours = document.view().unwrap().automerge();
            for link in &self.links {
                let theirs = link.peer.docs.get(&doc(number).id().bare());
                let heads = theirs.map(|theirs| theirs.get_heads()).unwrap_or_default();
                assert_eq!(heads, ours.get_heads());
            }
            let made = self.edits.iter().filter(|(of, _)| *of == number);
            assert_eq!(ours.length(tidesync_doc::automerge::ROOT), made.count());
        }
        let standing = self.node.standing(self.links[SERVER].conn.unwrap());
        assert!(standing.unwrap().unwrap().idle);
        for ticket in &self.tickets {
            assert_eq!(self.node.fate(ticket, None), Ok(Fate::Seen));
        }
    }
}

#[test]
fn stock_peers_converge_and_fall_silent() {
    let seeds = std::env::var("STOCK_SEEDS").map_or(150, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..3 {
            (0..150).for_each(|_| world.act());
            world.settle();
            world.check();
        }
    }
}

#[test]
fn a_server_that_turns_read_only_makes_a_dead_letter_until_it_turns_back() {
    let (mut world, id) = (World::new(0), doc(0).id().bare());
    world.edit(SERVER, 0);
    world.settle();
    world.links[SERVER].peer.set_read_only(&id, true);
    world.edit(SERVER, 0);
    world.settle();
    let fate = world.node.fate(&world.tickets[1], None);
    assert!(matches!(fate, Ok(Fate::Refused(_))), "{fate:?}");
    assert_eq!(world.node.store().count_letters(), Ok(1));

    world.links[SERVER].peer.set_read_only(&id, false);
    world.links[SERVER].peer.open(&id);
    world.settle();
    world.check();
    assert_eq!(world.node.store().count_letters(), Ok(0));
}
