//! One suite for the tables that SQLite and PostgreSQL both have.

use std::{collections::BTreeMap, time::Duration};

use tidesync::Uuid;
use tidesync_postgres::Postgres;
use tidesync_queue::{
    DocKey, Life, Mark, Origin, Pos, RECORD_OVERHEAD, Record, SnapshotRow, SpaceKey, Store,
    StoreError,
};
use tidesync_testkit::postgres::Server;

use crate::support::{Folder, random_bytes};

enum Database {
    Sqlite(Folder),
    Postgres(Server),
}

impl Database {
    fn open(&self) -> Store {
        let epoch = fastrand::u64(1..);
        match self {
            Self::Sqlite(folder) => Store::open(&folder.db("store"), epoch),
            Self::Postgres(server) => {
                Store::on_shared(Box::new(Postgres::open(&server.url()).unwrap()), epoch)
            }
        }
        .unwrap()
    }

    fn open_beside(&self) -> Store {
        match self {
            Self::Sqlite(folder) => Store::open_beside(&folder.db("store")).unwrap(),
            Self::Postgres(_) => self.open(),
        }
    }

    fn sql(&self, sql: &str) {
        match self {
            Self::Sqlite(folder) => folder.sql("store").execute_batch(sql).unwrap(),
            Self::Postgres(server) => drop(
                server
                    .sql(&format!("SET search_path = tidesync_store; {sql}"))
                    .unwrap(),
            ),
        }
    }
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                super::$test(&super::Database::Sqlite(super::Folder::new()));
            })*
        }

        mod postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $test() {
                super::$test(&super::Database::Postgres(super::Server::new().unwrap()));
            })*
        }
    };
}

on_both!(
    marks_outlast_a_run_and_not_a_rollback,
    the_catalogue_lists_what_is_present,
    any_writes_read_back_as_in_a_model,
    a_question_asked_again_sees_each_write_and_rollback,
    a_space_counts_its_bytes,
    damage_concerns_one_record,
    keys_are_kept_in_ranges_and_outlast_their_replies,
    a_changed_token_is_noticed,
);

pub(crate) fn record(pos: Pos, doc: DocKey) -> Record {
    Record {
        pos,
        doc,
        key: Uuid::new_v4(),
        origin: Origin::connection(pos),
        edits: 0,
        edits_through: 0,
        work: 3,
        size: 7,
        stored_size: None,
    }
}

fn append(store: &mut Store, (space, doc): (SpaceKey, DocKey), body: &[u8]) -> Mark {
    let record = record(store.next_pos(space).unwrap(), doc);
    store.put(space, &record, b"summary", Some(body)).unwrap();
    store.end(space).unwrap()
}

fn add(store: &mut Store, space: &str, id: u8, name: Option<&str>) -> (SpaceKey, DocKey) {
    let space = store.ensure_space(space).unwrap();
    (space, store.add_document(space, &[id; 16], name).unwrap())
}

fn marks_outlast_a_run_and_not_a_rollback(database: &Database) {
    let mut store = database.open();
    let doc @ (space, _) = add(&mut store, "s", 1, None);
    let first = append(&mut store, doc, b"1");
    store.commit().unwrap();
    let lost = append(&mut store, doc, b"lost");
    store.rollback();
    assert_eq!(store.end(space), Ok(first));
    drop(store);

    let mut store = database.open();
    let second = append(&mut store, doc, b"2");
    assert_eq!((first.pos, lost.pos, second.pos), (1, 2, 2));
    let known = [
        Mark::default(),
        first,
        second,
        lost,
        Mark { pos: 3, ..second },
        Mark::STOCK,
    ];
    assert_eq!(
        known.map(|mark| store.knows(space, mark).unwrap()),
        [true, true, true, false, false, false]
    );
}

fn a_question_asked_again_sees_each_write_and_rollback(database: &Database) {
    let mut store = database.open();
    assert_eq!(store.space("s"), Ok(None));
    let space = store.ensure_space("s").unwrap();
    assert_eq!(store.space("s"), Ok(Some(space)));
    assert_eq!(store.find_document(space, &[1; 16]), Ok(None));
    let (_, doc) = add(&mut store, "s", 1, None);
    assert_eq!(store.find_document(space, &[1; 16]), Ok(Some(doc)));
    append(&mut store, (space, doc), b"1");
    store.commit().unwrap();

    let row = store.document(doc).unwrap();
    store.name_document(doc, "x").unwrap();
    assert_eq!(store.document(doc).unwrap().name.as_deref(), Some("x"));
    store.rollback();
    assert_eq!(store.document(doc), Ok(row));

    let after = |store: &Store, pos| store.records(space, pos, 9).unwrap().len();
    append(&mut store, (space, doc), b"2");
    assert_eq!(
        (after(&store, 1), store.body(space, 2)),
        (1, Ok(b"2".into()))
    );
    store.remove(space, doc, 1, 1).unwrap();
    store
        .put(space, &record(1, doc), b"", Some(b"folded"))
        .unwrap();
    assert_eq!(after(&store, 0), 2);
    append(&mut store, (space, doc), b"3");
    store.remove(space, doc, 3, 3).unwrap();
    assert_eq!(after(&store, 2), 0);
    append(&mut store, (space, doc), b"4");
    store.clear_document(space, doc).unwrap();
    assert_eq!(after(&store, 3), 0);
}

fn the_catalogue_lists_what_is_present(database: &Database) {
    let mut store = database.open();
    let names = [
        Some("b"),
        None,
        Some("é'; --"),
        Some("B"),
        None,
        Some("gone"),
    ];
    let docs = Vec::from_iter(
        (0..)
            .zip(names)
            .map(|(id, name)| add(&mut store, "s", id, name)),
    );
    let ((space, first), other) = (docs[0], add(&mut store, "other", 0, Some("x")));
    store.name_document(first, "ignored").unwrap();
    store.name_document(docs[1].1, "a").unwrap();
    store.set_life(docs[5].1, Life(1), false).unwrap();
    store.set_suspects(first, b"hashes").unwrap();
    store.commit().unwrap();
    drop(store);

    let store = database.open();
    let ids =
        |rows: Vec<tidesync_queue::DocumentRow>| Vec::from_iter(rows.iter().map(|row| row.id[0]));
    assert_eq!(ids(store.documents(Some(space)).unwrap()), [3, 1, 0, 2, 4]);
    assert_eq!(ids(store.documents(None).unwrap()), [0, 3, 1, 0, 2, 4]);
    assert_eq!(ids(store.documents_after(space, None, 2).unwrap()), [0, 1]);
    assert_eq!(
        ids(store.documents_after(space, Some([3; 16]), 9).unwrap()),
        [4, 5]
    );
    assert_eq!(store.count_documents(), Ok(6));
    assert_eq!(
        store.spaces(),
        Ok(vec![(other.0, "other".into()), (space, "s".into())])
    );
    assert_eq!(store.space("none"), Ok(None));
    assert_eq!(store.find_document(other.0, &[0; 16]), Ok(Some(other.1)));
    assert_eq!(store.find_document(other.0, &[1; 16]), Ok(None));
    let row = store.document(first).unwrap();
    assert_eq!(
        (row.name.as_deref(), &*row.suspects, &*row.space_name),
        (Some("b"), &b"hashes"[..], "s")
    );
}

/// What a document should read as.
#[derive(Clone, Default)]
struct Model {
    records: BTreeMap<Pos, Vec<u8>>,
    snapshot: Option<Vec<u8>>,
    set_aside: Vec<Vec<u8>>,
    life: Life,
}

type Models = BTreeMap<(SpaceKey, DocKey), Model>;

fn write_any(
    store: &mut Store,
    place @ (space, doc): (SpaceKey, DocKey),
    model: &mut Model,
    random: &mut fastrand::Rng,
) {
    let bytes = random_bytes(
        random.u64(..),
        [1, 200, 4092, 4093, 20_000][random.usize(..5)],
    );
    match random.u8(..12) {
        0 if model.records.len() > 2 => {
            let merged = Vec::from_iter(model.records.keys().copied().skip(1).take(3));
            let last = merged[merged.len() - 1];
            store.remove(space, doc, merged[0], last).unwrap();
            store
                .put(space, &record(last, doc), b"summary", Some(&bytes))
                .unwrap();
            model.records.retain(|pos, _| !merged.contains(pos));
            model.records.insert(last, bytes);
        }
        1 => {
            let row = SnapshotRow {
                key: Uuid::new_v4(),
                covers: 1,
                proved: true,
                size: 0,
            };
            store
                .put_snapshot(place, &row, &bytes[..1], &bytes)
                .unwrap();
            model.snapshot = Some(bytes);
        }
        2 => {
            store.set_aside(space, doc, &bytes).unwrap();
            model.set_aside.push(bytes);
        }
        kind => {
            if kind == 3 {
                *model = Model {
                    life: model.life.next(),
                    ..Model::default()
                };
                store.clear_document(space, doc).unwrap();
                store.clear_set_aside(space, doc).unwrap();
                store.set_life(doc, model.life, false).unwrap();
            }
            model
                .records
                .insert(append(store, place, &bytes).pos, bytes);
        }
    }
}

fn check_document(store: &Store, (space, doc): (SpaceKey, DocKey), model: &Model) {
    let records = store.records_of(space, doc, 0, u32::MAX).unwrap();
    let read = records
        .iter()
        .map(|record| (record.pos, store.body(space, record.pos).unwrap()));
    assert!(BTreeMap::from_iter(read) == model.records);
    assert_eq!(store.last_record(doc).unwrap().as_ref(), records.last());
    let snapshot = store
        .snapshot(doc)
        .unwrap()
        .map(|_| store.snapshot_body(doc).unwrap());
    assert!(snapshot == model.snapshot && store.set_aside_of(doc).unwrap() == model.set_aside);
    assert_eq!(store.document(doc).unwrap().life, model.life);
    let blobs = model
        .records
        .values()
        .chain(&model.snapshot)
        .chain(&model.set_aside);
    let bytes = blobs.map(|blob| blob.len() as u64 + 4).sum::<u64>()
        + records.len() as u64 * RECORD_OVERHEAD;
    assert_eq!(store.document_bytes(space, doc), Ok(bytes));
}

/// On PostgreSQL two connections take turns, so that each finds what it remembers out of date.
fn any_writes_read_back_as_in_a_model(database: &Database) {
    let mut stores = vec![database.open()];
    stores.extend(stores[0].shared().is_some().then(|| database.open()));
    let places = (0..6).map(|id| add(&mut stores[0], ["s", "t"][usize::from(id % 2)], id, None));
    let mut committed: Models = places.map(|place| (place, Model::default())).collect();
    stores[0].commit().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..150 {
        let (store, mut models) = (random.choice(&mut stores).unwrap(), committed.clone());
        for _ in 0..random.u8(1..12) {
            let (&place @ (space, _), model) = random.choice(&mut models).unwrap();
            match random.u8(..4) {
                0 => check_document(store, place, model),
                1 => {
                    let (after, limit) = (
                        random.u64(..=store.end(space).unwrap().pos),
                        random.u32(1..9),
                    );
                    let all = models.iter().filter(|((other, _), _)| *other == space);
                    let mut expected =
                        Vec::from_iter(all.flat_map(|(_, it)| it.records.keys().copied()));
                    expected.sort_unstable();
                    let expected = expected
                        .into_iter()
                        .filter(|pos| *pos > after)
                        .take(limit as usize);
                    let records = store.records(space, after, limit).unwrap();
                    assert_eq!(
                        Vec::from_iter(records.iter().map(|it| it.pos)),
                        Vec::from_iter(expected)
                    );
                }
                _ => write_any(store, place, model, &mut random),
            }
        }
        if random.u8(..8) == 0 {
            store.rollback();
        } else {
            store.commit().unwrap();
            committed = models;
        }
    }
    drop(stores);
    let store = database.open();
    committed
        .iter()
        .for_each(|(place, model)| check_document(&store, *place, model));
}

fn a_space_counts_its_bytes(database: &Database) {
    let mut store = database.open();
    let places = [1, 2].map(|id| add(&mut store, "s", id, None));
    let (mut models, mut random) = (
        [(); 2].map(|()| Model::default()),
        fastrand::Rng::with_seed(2),
    );
    for step in 0..200 {
        write_any(
            &mut store,
            places[step % 2],
            &mut models[step % 2],
            &mut random,
        );
        let sum = places
            .iter()
            .map(|(space, doc)| store.document_bytes(*space, *doc))
            .sum();
        assert_eq!(store.space_bytes(places[0].0), sum);
        store.commit().unwrap();
    }
    assert!(store.file_bytes().unwrap() > store.space_bytes(places[0].0).unwrap());
}

fn damage_concerns_one_record(database: &Database) {
    let mut store = database.open();
    let doc @ (space, _) = add(&mut store, "s", 1, None);
    append(&mut store, doc, b"short");
    append(&mut store, doc, b"the longer one");
    store.commit().unwrap();
    database.sql("UPDATE log SET body = substr(body, 2) WHERE length(body) < 10");
    assert_eq!(store.body(space, 1), Err(StoreError::Damaged));
    assert_eq!(store.body(space, 2).unwrap(), b"the longer one");
    assert_eq!(store.commit(), Ok(()));
}

fn keys_are_kept_in_ranges_and_outlast_their_replies(database: &Database) {
    let (mut store, subject) = (database.open(), "any\0text");
    let key = |number: u128| Uuid::from_u128(7 << 100 | number);
    let order = [3, 5, 1, 4, 4, 8, 2, 7, 1, 6];
    for (done, number) in order.into_iter().enumerate() {
        store.add_seen(subject, key(number)).unwrap();
        for other in 0..10 {
            assert_eq!(
                store.has_seen(subject, key(other)),
                Ok(order[..=done].contains(&other))
            );
        }
    }
    assert_eq!(
        store.range_at(subject, key(0).as_bytes(), 99),
        Ok(Some((1, 8)))
    );
    assert_eq!(store.has_seen("someone else", key(3)), Ok(false));

    for number in [1, 2] {
        let at = Duration::from_secs(number);
        store
            .add_reply(subject, (key(number.into()), [9; 16]), at, b"reply")
            .unwrap();
    }
    assert_eq!(store.expire_replies(Duration::from_secs(2)), Ok(false));
    store.commit().unwrap();
    assert_eq!(store.stored_reply(subject, key(1)), Ok(None));
    assert_eq!(
        store.stored_reply(subject, key(2)),
        Ok(Some(([9; 16], b"reply".into())))
    );
    assert_eq!(store.has_seen(subject, key(1)), Ok(true));
}

fn a_changed_token_is_noticed(database: &Database) {
    let (store, mut beside) = (database.open(), database.open_beside());
    let hashes = [[1; 32], [2; 32]];
    beside
        .put_token(&hashes[0], "old")
        .and_then(|()| beside.commit())
        .unwrap();
    let before = store.outside_version().unwrap();
    beside
        .put_token(&hashes[0], "new")
        .and_then(|()| beside.commit())
        .unwrap();
    let changed = store.outside_version().unwrap();
    assert_eq!(store.grants(&hashes), Ok(vec![Some("new".into()), None]));
    assert_eq!(store.tokens(), Ok(vec![(hashes[0], "new".into())]));
    beside
        .remove_token(&hashes[0])
        .and_then(|()| beside.commit())
        .unwrap();
    assert!(before != changed && changed != store.outside_version().unwrap());
    assert_eq!(store.tokens(), Ok(vec![]));
}
