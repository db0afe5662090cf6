use std::collections::{BTreeMap, BTreeSet, HashSet};

use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidesync_doc::{Batch, Counter, DocError, Text, Value};

use crate::{Device, meet, pair};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Item {
    title: String,
    done: bool,
}

fn items(titles: &[&str]) -> Vec<Item> {
    let item = |title: &&str| Item {
        title: title.to_string(),
        done: false,
    };
    titles.iter().map(item).collect()
}

impl Device {
    pub(crate) fn update<T: Serialize + serde::de::DeserializeOwned>(
        &mut self,
        path: &str,
        change: impl FnOnce(&mut T),
    ) -> u64 {
        self.edit(|d| d.update(path, change)).unwrap();
        self.log.last().unwrap().ops()
    }
}

#[test]
fn only_the_difference_is_written_and_unknown_keys_stay() {
    let mut a = Device::new(1);
    let stored = json!([{"title": "a", "done": false, "due": 1}, {"title": "b", "done": false}]);
    a.edit(|d| d.put("/items", stored)).unwrap();
    assert_eq!(a.update("/items", |_: &mut Vec<Item>| {}), 0);
    assert_eq!(a.update("/items", |l: &mut Vec<Item>| l[0].done = true), 1);
    a.update("/items", |l: &mut Vec<Item>| l.reverse());
    a.update("/items", |l: &mut Vec<Item>| l.reverse());
    a.edit(|d| d.set("/items", &items(&["a", "b"]))).unwrap();
    assert_eq!(
        a.json()["items"],
        json!([{"title": "a", "done": false, "due": 1}, {"title": "b", "done": false}])
    );
}

/// A changes the list while B ticks `milk`. Gives the ticked titles and all of them.
fn beside_a_tick(change: impl FnOnce(&mut Vec<Item>)) -> (Vec<String>, String, Device) {
    let start = items(&["bread", "eggs", "milk", "rice", "tea"]);
    let (mut a, mut b) = pair(|d| d.set("/items", &start));
    a.update("/items", change);
    b.update("/items", |list: &mut Vec<Item>| list[2].done = true);
    meet(&mut a, &mut b);
    let list: Vec<Item> = a.view().get_as("/items").unwrap();
    let ticked = list.iter().filter(|it| it.done).map(|it| it.title.clone());
    let titles: Vec<_> = list.iter().map(|it| it.title.as_str()).collect();
    (ticked.collect(), titles.join(" "), a)
}

#[test]
fn a_concurrent_edit_lands_on_its_item_wherever_that_is_now() {
    type Change = fn(&mut Vec<Item>);
    let cases: [(Change, &str, &str); 6] = [
        (
            |l| l.insert(1, items(&["jam"]).remove(0)),
            "milk",
            "bread jam eggs milk rice tea",
        ),
        (|l| drop(l.remove(1)), "milk", "bread milk rice tea"),
        (|l| l.rotate_left(1), "milk", "eggs milk rice tea bread"),
        (|l| l.swap(0, 4), "milk", "tea eggs milk rice bread"),
        (
            |l| l[2].title = "soy".into(),
            "soy",
            "bread eggs soy rice tea",
        ),
        (
            |l| {
                l[2].title = "oat milk".into();
                l.remove(1);
            },
            "oat milk",
            "bread oat milk rice tea",
        ),
    ];
    for (change, ticked, titles) in cases {
        let (found, all, _) = beside_a_tick(change);
        assert_eq!((found, all.as_str()), (vec![ticked.to_owned()], titles));
    }
}

#[test]
fn an_edit_to_an_item_that_was_itself_moved_is_a_conflict_at_its_new_place() {
    let (ticked, titles, mut a) = beside_a_tick(|list| {
        let milk = list.remove(2);
        list.insert(0, milk);
    });
    assert_eq!((ticked.len(), &*titles), (0, "milk bread eggs rice tea"));
    a.update("/items", |list: &mut Vec<Item>| list.rotate_left(1));
    let [conflict] = &a.conflicts()[..] else {
        panic!("{:?}", a.conflicts())
    };
    assert_eq!(conflict.path, "/items/4");
    let theirs = conflict.losers[0].clone();
    a.edit(|d| d.resolve(conflict, Some(theirs))).unwrap();
    assert_eq!(a.json()["items"][4], json!({"title": "milk", "done": true}));
    assert_eq!(a.conflicts(), []);
}

#[test]
fn set_knows_items_of_any_shape_by_their_content() {
    #[derive(Serialize)]
    enum Shape {
        Dot { x: bool },
        Line(u8, u8),
    }
    fn both_append<T: Serialize>(first: impl Fn() -> Vec<T>, [of_a, of_b]: [T; 2]) {
        let (mut a, mut b) = pair(|d| d.set("/list", &first()));
        for (device, item) in [(&mut a, of_a), (&mut b, of_b)] {
            let list = Vec::from_iter(first().into_iter().chain([item]));
            device.edit(|d| d.set("/list", &list)).unwrap();
        }
        meet(&mut a, &mut b);
        assert_eq!(a.view().length("/list"), Ok(first().len() + 2));
    }
    both_append(|| vec![(1, 2.5f32), (3, 0.1)], [(5, 6.0), (7, 8.0)]);
    let shapes = || vec![Shape::Dot { x: true }, Shape::Line(1, 2)];
    both_append(shapes, [Shape::Line(3, 4), Shape::Dot { x: false }]);
}

#[test]
fn adding_to_a_set_moves_nothing_and_so_undoes_no_removal() {
    let tags = || (0..100).map(|n| format!("tag {n}"));
    let (mut a, mut b) = pair(|d| d.set("/tags", &Vec::from_iter(tags())));
    let add = |set: &mut HashSet<String>| assert!(set.insert("new".into()));
    assert_eq!(a.update("/tags", add), 1);
    let keep_one = |set: &mut BTreeSet<String>| set.retain(|tag| tag == "tag 7");
    assert_eq!(b.update("/tags", keep_one), 99);
    meet(&mut a, &mut b);
    assert_eq!(a.json()["tags"], json!(["tag 7", "new"]));
}

#[test]
fn a_set_changes_the_item_that_is_meant_and_no_other() {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    enum Right {
        Read(String),
        Write(String),
    }
    let (mut a, _) = pair(|d| d.put("/rights", json!([{"Write": "x"}, {"Read": "y"}])));
    a.update("/rights", |set: &mut BTreeSet<Right>| drop(set.pop_first()));
    assert_eq!(a.json()["rights"], json!([{"Write": "x"}]));

    #[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Cell {
        x: u8,
        y: u8,
    }
    let mut cells = vec![
        json!({"x": 2, "y": 2}),
        json!({"x": 1, "y": 1, "note": "unknown"}),
        json!({"x": 1, "y": 2}),
        json!({"x": 2, "y": 1}),
        json!({"x": 2, "y": 2}),
    ];
    a.edit(|d| d.put("/cells", json!(cells))).unwrap();
    a.update("/cells", |set: &mut BTreeSet<Cell>| {
        assert!(set.insert(Cell { x: 0, y: 0 }))
    });
    cells[4] = json!({"x": 0, "y": 0});
    assert_eq!(a.json()["cells"], json!(cells));

    #[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Member {
        id: u8,
        roles: BTreeSet<u8>,
    }
    let members = json!([{"id": 2, "roles": [2, 1]}, {"id": 1, "roles": []}]);
    a.edit(|d| d.put("/members", members)).unwrap();
    let (id, roles) = (3, BTreeSet::new());
    let add = |set: &mut BTreeSet<Member>| assert!(set.insert(Member { id, roles }));
    assert_eq!(a.update("/members", add), 3);
}

#[test]
fn a_list_that_is_tidied_as_it_is_read_is_no_set() {
    #[derive(Serialize, Deserialize)]
    #[serde(from = "Vec<Option<String>>")]
    struct Tidy(Vec<String>);
    impl From<Vec<Option<String>>> for Tidy {
        fn from(items: Vec<Option<String>>) -> Self {
            Self(items.iter().flatten().map(|it| it.to_lowercase()).collect())
        }
    }
    for stored in [json!(["a", null, "b", "a"]), json!(["A", "b", "a"])] {
        let (mut a, _) = pair(|d| d.put("/list", stored));
        a.update("/list", |list: &mut Tidy| list.0.insert(0, "z".into()));
        assert_eq!(a.json()["list"], json!(["z", "a", "b", "a"]));
    }
}

#[test]
fn a_number_is_written_however_little_it_changes() {
    let mut a = Device::new(1);
    for (old, new) in [
        (0.9999999999999999, 1.0),
        (1700000001.0, 1.7e9),
        (1e-50, 0.0),
    ] {
        a.edit(|d| d.put("/x", old)).unwrap();
        assert_eq!(a.update("/x", |_: &mut f32| {}), 0);
        assert_eq!(a.update("/x", |x: &mut f64| *x = new), 1);
        assert_eq!(a.view().get_as("/x"), Ok(new));
    }
    let beyond_floats = (1i64 << 53) + 1;
    a.edit(|d| d.put("/x", beyond_floats as f64)).unwrap();
    a.edit(|d| d.set("/x", &beyond_floats)).unwrap();
    assert_eq!(a.view().get_as("/x"), Ok(beyond_floats));
}

#[test]
fn set_stores_every_kind_of_value_as_that_kind() {
    let kinds = Value::List(vec![
        Value::Bytes(vec![1, 2]),
        Value::Timestamp(3),
        Value::Counter(4),
        Value::Text("five".into()),
    ]);
    let (a, _) = pair(|d| d.set("/kinds", &kinds));
    assert_eq!(a.json()["kinds"], json!([[1, 2], 3, 4, "five"]));
    assert_eq!(a.view().get("/kinds"), Ok(Some(kinds)));
}

#[test]
fn an_id_tells_a_replaced_item_from_an_edited_one() {
    let (mut a, mut b) = pair(|d| d.put("/items", json!([{"id": 1, "n": 0}, {"id": 2, "n": 0}])));
    a.update("/items", |list: &mut serde_json::Value| {
        *list = json!([{"id": 3, "n": 0}, {"id": 2, "n": 5}]);
    });
    b.edit(|d| d.put("/items/0/by", "b").and(d.put("/items/1/by", "b")))
        .unwrap();
    meet(&mut a, &mut b);
    let expected = json!([{"id": 3, "n": 0}, {"id": 2, "n": 5, "by": "b"}]);
    assert_eq!(a.json()["items"], expected);
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    title: String,
    body: Text,
    views: Counter,
}

#[test]
fn text_merges_and_counters_add_up_while_one_string_wins() {
    let (mut a, mut b) = pair(|d| d.update("", |n: &mut Note| n.body = "one two".into()));
    for (device, word) in [(&mut a, "A"), (&mut b, "B")] {
        device.update("", |note: &mut Note| {
            note.title = word.into();
            note.body.insert_str(if word == "A" { 0 } else { 7 }, word);
            note.views += 2;
        });
        device.update("", |note: &mut Note| note.views += 1);
    }
    meet(&mut a, &mut b);
    let expected = json!({"title": "B", "body": "Aone twoB", "views": 6});
    assert_eq!(a.json(), expected);
}

/// The change that Automerge 3.5.0 for JavaScript makes of `js = {name: "n", body: new
/// ImmutableString("b"), whole: 2.0, count: 3, date: new Date(5), bytes: new Uint8Array([6]),
/// views: new Counter(1)}`.
const FROM_JAVASCRIPT: &str = "\
    856f4a83a53ebe8f01730001aa010100000009010402061304152d34024208560a5707700200010800000107017f\
    0600087f0078026a7304626f647905627974657305636f756e740464617465046e616d650576696577730577686f\
    6c65000108017f0004017f040301770016171419001814166206030501026e0900";

#[test]
fn what_javascript_writes_is_read_and_keeps_its_kind() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Js {
        name: String,
        body: Text,
        whole: f64,
        count: u32,
        date: i64,
        bytes: Vec<u8>,
        views: u64,
    }
    let byte = |at| u8::from_str_radix(&FROM_JAVASCRIPT[at..at + 2], 16).unwrap();
    let change: Vec<_> = (0..FROM_JAVASCRIPT.len()).step_by(2).map(byte).collect();
    let mut a = Device::load(1, vec![Batch::from_chunks(&change).unwrap()]);
    let js: Js = a.view().get_as("/js").unwrap();
    assert_eq!(
        json!(js),
        json!({
            "name": "n", "body": "b", "whole": 2.0, "count": 3, "date": 5, "bytes": [6], "views": 1,
        })
    );
    assert_eq!(Value::Float(4.0).to_typed(), Ok(4u8));
    a.edit(|d| d.set("/js", &js)).unwrap();
    assert!(a.log.last().unwrap().is_empty());

    a.update("/js", |js: &mut Js| {
        (js.name, js.date, js.views) = ("m".into(), 7, 3);
        js.body.push('!');
        js.bytes.push(8);
    });
    for (path, value) in [
        ("/js/name", Value::Text("m".into())),
        ("/js/body", Value::Text("b!".into())),
        ("/js/date", Value::Timestamp(7)),
        ("/js/bytes", Value::Bytes(vec![6, 8])),
        ("/js/views", Value::Counter(3)),
    ] {
        assert_eq!(a.view().get(path), Ok(Some(value)));
    }
}

#[test]
fn a_mismatch_names_its_path() {
    let mut a = Device::new(1);
    let stored = json!({"a/b": [{"title": "a", "done": true}, {"title": 7}], "c": [{"title": ""}]});
    a.edit(|d| d.put("/lists", stored)).unwrap();
    let error = a.view().get_as::<BTreeMap<String, Vec<Item>>>("/lists");
    assert_eq!(
        error.unwrap_err().to_string(),
        "the value at \"/lists/a~1b/1/title\" does not fit the type: \
         expected a string, found integer `7`"
    );
    let error = a.view().get_as::<Vec<Item>>("/lists/c").unwrap_err();
    assert!(matches!(error, DocError::Type { path, .. } if path == "/lists/c/0/done"));
    let error = a.edit(|d| d.set("/n", &[("x", u128::MAX)])).unwrap_err();
    assert!(matches!(error, DocError::Type { path, .. } if path == "/n/0/1"));
    assert_eq!(a.view().get_as::<Option<Item>>("/none"), Ok(None));
    let missing = DocError::Missing("/none".into());
    assert_eq!(a.view().get_as::<Item>("/none"), Err(missing));
}

#[test]
fn an_update_that_would_leave_the_type_unreadable_is_refused() {
    #[derive(Serialize, Deserialize)]
    struct Renamed {
        #[serde(alias = "old")]
        new: i64,
    }
    let mut a = Device::new(1);
    a.edit(|d| d.put("/old", 1)).unwrap();
    let refused = a.edit(|d| d.update("", |it: &mut Renamed| it.new = 2));
    assert!(matches!(refused, Err(DocError::Type { .. })));
    assert_eq!(a.json(), json!({"old": 1}));
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
enum Shape {
    #[default]
    Dot,
    Circle(f32),
    Line(i8, i8),
    Label {
        text: Text,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Everything {
    note: Option<Note>,
    items: Vec<Item>,
    shapes: Vec<Shape>,
    shape: Shape,
    tags: BTreeSet<u8>,
    grid: BTreeMap<i8, Vec<Vec<u64>>>,
    point: (u8, u8),
    #[serde(skip_serializing_if = "Option::is_none")]
    letter: Option<char>,
}

fn everything() -> impl Strategy<Value = Everything> {
    use prop::{collection::*, option};
    let word = || "[ab😀]{0,4}";
    let note = (word(), word(), -9..9i64).prop_map(|(title, body, views)| Note {
        title,
        body: body.into(),
        views: Counter(views),
    });
    let item = (word(), any::<bool>()).prop_map(|(title, done)| Item { title, done });
    let shape = prop_oneof![
        Just(Shape::Dot),
        (-1.0..1.0f32).prop_map(Shape::Circle),
        (0..3i8, 0..3i8).prop_map(|(a, b)| Shape::Line(a, b)),
        word().prop_map(|text| Shape::Label { text: text.into() }),
    ];
    let number = prop_oneof![0..3u64, Just(u64::MAX)];
    let fields = (
        (option::of(note), vec(item, 0..6)),
        (vec(shape.clone(), 0..4), shape),
        btree_set(0..6u8, 0..5),
        btree_map(-2..2i8, vec(vec(number, 0..3), 0..3), 0..3),
        ((0..3u8, 0..3u8), option::of(any::<char>())),
    );
    fields.prop_map(
        |((note, items), (shapes, shape), tags, grid, (point, letter))| Everything {
            note,
            items,
            shapes,
            shape,
            tags,
            grid,
            point,
            letter,
        },
    )
}

proptest! {
    #![proptest_config(tidesync_testkit::seeded(200))]

    #[test]
    fn whatever_is_written_is_read_back(
        versions in prop::collection::vec((everything(), any::<bool>()), 1..5),
    ) {
        let mut a = Device::new(1);
        a.edit(|d| d.put("/unknown", 1)).unwrap();
        for (version, by_set) in versions {
            match by_set {
                true => a.edit(|d| d.set("", &version)).unwrap(),
                false => drop(a.update("", |it: &mut Everything| *it = version.clone())),
            }
            prop_assert_eq!(&a.view().get_as::<Everything>("").unwrap(), &version);
            prop_assert_eq!(&a.json()["unknown"], &json!(1));
        }
        prop_assert_eq!(a.conflicts(), []);
        a.assert_sound();
    }

    #[test]
    fn concurrent_updates_merge_to_a_readable_value_that_can_be_updated(
        [start, left, right, last] in prop::array::uniform4(everything()),
    ) {
        let (mut a, mut b) = pair(|d| d.set("", &start));
        a.update("", |it: &mut Everything| *it = left);
        b.update("", |it: &mut Everything| *it = right);
        meet(&mut a, &mut b);
        a.update("", |it: &mut Everything| *it = last.clone());
        prop_assert_eq!(a.view().get_as::<Everything>("").unwrap(), last);
    }
}
