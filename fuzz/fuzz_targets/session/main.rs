//! A node with four peers that say anything: it dials and listens in both protocols. No commit
//! fails, all that it sends decodes, its jobs come to an end, and what it stores stays readable.

#![no_main]

mod peer;

use std::{collections::VecDeque, time::Duration};

use arbitrary::Arbitrary;
use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use peer::{EPOCH, ID, Said, StockSaid, Unanswered};
use tidesync_doc::{DocRef, Document, Effort, Space};
use tidesync_fuzz::{Authors, LIMIT, Write, edit, read, run};
use tidesync_queue::{Store, rusqlite::Connection};
use tidesync_sync::{
    ConnId, Dial, Event, Job, Listen, Node, Settings, Stored,
    operations::{Handlers, NewOperation, Reply},
    wire::{Frame, Message, Route, StockMessage, handshake::Hello},
};
use uuid::Uuid;

/// Far more turns than the jobs of one input need.
const SETTLING_TURNS_MAX: usize = 500;

#[derive(Debug, Arbitrary)]
enum Step<'a> {
    Write(Write),
    Say(bool, Said<'a>),
    SayStock(bool, StockSaid<'a>),
    ToggleGathering,
    FinishJob,
    Wait(u8),
    HangUp(Peer),
    App(App),
}

#[derive(Debug, Arbitrary)]
enum App {
    Edit,
    Ask,
    Delete,
    Recreate,
    Enqueue,
}

#[derive(Debug, Clone, Copy, PartialEq, Arbitrary)]
struct Peer {
    is_stock: bool,
    is_server: bool,
}

struct Link {
    peer: Peer,
    conn: ConnId,
    unanswered: Unanswered,
}

struct World {
    node: Node,
    now: Duration,
    ids: u64,
    /// Whether steps share a turn.
    is_gathering: bool,
    links: Vec<Link>,
    jobs: VecDeque<Job>,
    authors: Authors,
    /// The app's copy of the document, and its generation.
    loaded: Option<(Document, u64)>,
    /// A dialled peer's snapshot is stored unloaded, so it can damage its document.
    has_trusted_snapshot: bool,
}

fn doc() -> DocRef {
    DocRef::new(Space::default(), ID)
}

impl World {
    fn new() -> Self {
        // Everything is tiny, so that a short input folds and compacts.
        let settings = Settings {
            change_bytes_max: LIMIT,
            batch_bytes: 400,
            compact_work_min: 24,
            fold_records: 3,
            // These two go by the real clock.
            sql_time: Duration::MAX,
            round_time: Duration::MAX,
            ..Settings::default()
        };
        let connection = Connection::open_in_memory().expect("there is memory");
        let store = Store::on_connection(connection, EPOCH).expect("it is empty");
        Self {
            node: Node::new(store, settings, Duration::ZERO),
            now: Duration::ZERO,
            ids: 0,
            is_gathering: false,
            links: Vec::new(),
            jobs: VecDeque::new(),
            authors: Authors::default(),
            loaded: None,
            has_trusted_snapshot: false,
        }
    }

    /// The index of the link to a peer, which is made if there is none.
    fn connect(&mut self, peer: Peer) -> usize {
        if let Some(index) = self.links.iter().position(|link| link.peer == peer) {
            return index;
        }
        self.ids += 1;
        let (conn, hello) = (ConnId(self.ids), Hello::new(LIMIT));
        let dial = Dial {
            remote: if peer.is_stock { "stock" } else { "origin" }.into(),
            spaces: vec![Space::default()],
            entries_max: u64::MAX,
            ..Dial::default()
        };
        let listen = Listen {
            handlers: Handlers::default().on("orders", |_, _| Ok(Reply::default())),
            ..Listen::default()
        };
        let (ours, theirs) = ("node".into(), "peer".into());
        let route = Route { ours, theirs };
        match (peer.is_stock, peer.is_server) {
            (false, true) => self.node.dial(conn, &dial, hello),
            (false, false) => self.node.accept(conn, listen, hello),
            (true, true) => self.node.dial_stock(conn, &dial, route),
            (true, false) => (self.node).accept_stock(conn, listen, Space::default(), route),
        }
        let unanswered = Unanswered::default();
        self.links.push(Link {
            peer,
            conn,
            unanswered,
        });
        self.links.len() - 1
    }

    fn take(&mut self, step: Step<'_>) {
        let is_write = matches!(step, Step::Write(_));
        match step {
            Step::Write(write) => self.authors.write(&write),
            Step::Say(is_server, said) => self.say(said.is_servers().unwrap_or(is_server), &said),
            Step::SayStock(is_server, said) => self.say_stock(is_server, &said),
            Step::ToggleGathering => self.is_gathering ^= true,
            Step::FinishJob => drop(self.finish_job()),
            Step::Wait(seconds) => self.now += Duration::from_secs(seconds.into()),
            Step::HangUp(peer) => (self.links.extract_if(.., |link| link.peer == peer))
                .for_each(|link| self.node.disconnect(link.conn)),
            Step::App(App::Edit) => drop(self.edit()),
            Step::App(App::Ask) => self.node.ask(&doc()),
            Step::App(App::Delete) => drop(self.node.delete(&doc())),
            Step::App(App::Recreate) => drop(self.node.recreate(&doc())),
            Step::App(App::Enqueue) => {
                self.ids += 1;
                let _ = self.node.enqueue(NewOperation {
                    request: peer::request(Uuid::from_u64_pair(1, self.ids)),
                    may_repeat: false,
                    remote: None,
                    lane: String::new(),
                    after: Vec::new(),
                });
            }
        }
        if !self.is_gathering && !is_write {
            self.turn();
        }
    }

    fn say(&mut self, is_server: bool, said: &Said<'_>) {
        self.has_trusted_snapshot |= is_server && said.may_hold_snapshot();
        let is_stock = false;
        let peer = Peer {
            is_stock,
            is_server,
        };
        let is_first = self.links.iter().all(|link| link.peer != peer);
        let index = self.connect(peer);
        let link = &mut self.links[index];
        let opening = said.opening(is_server).filter(|_| is_first);
        for said in opening.iter().chain([said]) {
            let bytes = said.encode(&self.authors, &mut link.unanswered);
            if let Ok(frame) = Frame::decode(bytes.into(), LIMIT) {
                self.node.receive(link.conn, frame);
            }
        }
    }

    fn say_stock(&mut self, is_server: bool, said: &StockSaid<'_>) {
        self.has_trusted_snapshot |= is_server && said.may_hold_snapshot();
        let is_stock = true;
        let index = self.connect(Peer {
            is_stock,
            is_server,
        });
        if let Ok(message) = StockMessage::decode(said.encode(&self.authors).into(), LIMIT) {
            self.node.receive_stock(self.links[index].conn, message);
        }
    }

    fn edit(&mut self) -> Option<()> {
        if self.loaded.as_ref().is_none_or(|(it, _)| it.is_lost()) {
            self.loaded = None;
            let opened = self.node.open(&doc()).expect("the store is sound");
            let opened = opened.filter(|opened| !opened.life.is_deleted())?;
            let history = opened.stored.unwrap_or_default().unpack();
            let mut document = Document::default();
            let loaded = document.load(&history.expect("it was packed"), opened.actor);
            loaded.inspect_err(|_| self.node.examine(&doc())).ok()?;
            document.gather_patches(true);
            self.loaded = Some((document, opened.generation));
        }
        let (document, generation) = self.loaded.as_mut()?;
        read(document);
        let saved = self.node.save(&doc(), *generation, &edit(document)?);
        saved.ok().map(drop)
    }

    fn finish_job(&mut self) -> Option<()> {
        let job = self.jobs.pop_front()?;
        let wanted = (self.loaded.as_ref()).filter(|(_, it)| job.wants_copy_of() == Some(*it));
        let copy = wanted.and_then(|(it, _)| Some(it.view().ok()?.automerge().clone()));
        self.node.finish(job.run(copy));
        Some(())
    }

    fn turn(&mut self) {
        self.node.prepare();
        self.node.commit().expect("no peer can fail a commit");
        for link in &self.links {
            self.node.standing(link.conn).expect("the store is sound");
        }
        let events = self.node.take_events();
        self.node.begin(self.now);
        for event in events {
            match event {
                Event::Send {
                    conn,
                    frame,
                    flush_token,
                } => {
                    self.hear(conn, frame);
                    flush_token.inspect(|token| self.node.flushed(conn, *token));
                }
                Event::Close { conn, .. } => self.links.retain(|link| link.conn != conn),
                Event::Run(job) => self.jobs.push_back(*job),
                Event::Stale { generation } => drop(self.loaded.take_if(|it| it.1 == generation)),
                Event::Changed { generation, batch } => {
                    if let Some((document, _)) =
                        self.loaded.as_mut().filter(|it| it.1 == generation)
                    {
                        let _ = document.apply(&[&batch], Effort::Full);
                    }
                }
                _ => {}
            }
        }
    }

    fn hear(&mut self, conn: ConnId, bytes: Bytes) {
        let Some(link) = self.links.iter_mut().find(|link| link.conn == conn) else {
            return;
        };
        if link.peer.is_stock {
            StockMessage::decode(bytes, LIMIT).expect("the node wrote it");
            return;
        }
        let frame = Frame::decode(bytes, LIMIT).expect("the node wrote it");
        for message in frame.messages {
            match message {
                Message::Entry(entry) => link.unanswered.entries.push_back(entry.key),
                Message::Request { lane, request, .. } => {
                    link.unanswered.requests.push_back((lane, request.key));
                }
                _ => {}
            }
        }
    }

    fn settle(&mut self) {
        let is_quiet = |_| {
            self.turn();
            self.finish_job().is_none()
        };
        assert!((0..SETTLING_TURNS_MAX).any(is_quiet), "jobs never end");
    }

    fn check_stored(&self) {
        let stored = Stored::find(self.node.store(), &doc()).expect("the store is sound");
        let history = stored.unwrap_or_default().unpack().expect("it was packed");
        match Document::for_reading(&history) {
            Ok(document) => read(&document),
            Err(_) if self.has_trusted_snapshot && history.graph().is_err() => {}
            Err(error) => panic!("invalid changes cannot be left out: {error}"),
        }
    }
}

fuzz_target!(|steps: Vec<Step<'_>>| run(|| {
    let mut world = World::new();
    steps.into_iter().for_each(|step| world.take(step));
    world.settle();
    world.check_stored();
}));
