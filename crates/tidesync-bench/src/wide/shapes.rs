//! The documents of the wide run, as edits to `/data` and the value that they leave there.

use serde_json::{Value as Json, json};

pub(super) struct Shape {
    pub name: &'static str,
    pub size: usize,
    pub make: fn(usize) -> (Vec<Json>, Json),
    /// Each edit is made by a new run, and so by a new actor.
    pub restarts: bool,
    /// The library writes bytes. The command line has only JSON, and writes a string.
    pub is_binary: bool,
}

const fn shape(name: &'static str, size: usize, make: fn(usize) -> (Vec<Json>, Json)) -> Shape {
    Shape {
        name,
        size,
        make,
        restarts: false,
        is_binary: false,
    }
}

pub(super) const SHAPES: &[Shape] = &[
    shape("Map of 100,000 keys, an edit each", 100_000, map),
    shape("Map of 100,000 keys, one edit", 100_000, |size| {
        at_once(map(size).1)
    }),
    shape("List of 100,000 records, an edit each", 100_000, list),
    shape("List of 100,000 records, one edit", 100_000, |size| {
        at_once(list(size).1)
    }),
    shape("Non-ASCII text, 100,000 keystrokes", 100_000, text),
    Shape {
        is_binary: true,
        ..shape("10 MB value", 10_000_000, blob)
    },
    Shape {
        restarts: true,
        ..shape("1,000 actors", 1_000, text)
    },
];

fn add(path: &str, value: &Json) -> Json {
    json!([{"op": "add", "path": path, "value": value}])
}

fn at_once(value: Json) -> (Vec<Json>, Json) {
    (vec![add("/data", &value)], value)
}

fn map(size: usize) -> (Vec<Json>, Json) {
    let mut random = fastrand::Rng::with_seed(1);
    let entries: Vec<_> = (0..size)
        .map(|n| (format!("{:016x}", random.u64(..)), json!(n)))
        .collect();
    let edits = entries
        .iter()
        .map(|(key, value)| add(&format!("/data/{key}"), value));
    let edits = [add("/data", &json!({}))]
        .into_iter()
        .chain(edits)
        .collect();
    (edits, Json::Object(entries.into_iter().collect()))
}

fn list(size: usize) -> (Vec<Json>, Json) {
    let record = |n| json!({"id": n, "title": format!("Task {n}"), "done": n % 3 == 0});
    let records: Vec<_> = (0..size).map(record).collect();
    let edits = records.iter().map(|record| add("/data/-", record));
    (
        [add("/data", &json!([]))]
            .into_iter()
            .chain(edits)
            .collect(),
        records.into(),
    )
}

fn text(size: usize) -> (Vec<Json>, Json) {
    let keys: Vec<char> = "潮汐同步 приливы é😀🇳🇿\n".chars().collect();
    let (mut random, mut text, mut at) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
    let keystroke = |_| {
        at = if random.u8(..50) == 0 {
            random.usize(..=text.len())
        } else {
            (at + 1).min(text.len())
        };
        text.insert(at, keys[random.usize(..keys.len())]);
        json!([{"op": "splice", "path": "/data", "pos": at, "text": text[at], "del": 0}])
    };
    (
        (0..size).map(keystroke).collect(),
        String::from_iter(text).into(),
    )
}

fn blob(size: usize) -> (Vec<Json>, Json) {
    let mut random = fastrand::Rng::with_seed(1);
    at_once(
        (0..size)
            .map(|_| random.alphanumeric())
            .collect::<String>()
            .into(),
    )
}

pub(super) fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}
