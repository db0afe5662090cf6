use std::collections::BTreeMap;

use proptest::prelude::*;
use tidesync_doc::{Action, Direction, Patch, Value};

use crate::{Device, meet, pair, scripts};

#[test]
fn a_patch_touches_the_paths_whose_meaning_it_changes() {
    let insert = |index| Action::Insert {
        index,
        values: Vec::new(),
    };
    for (path, action, touches) in [
        ("/items/2/title", Action::Delete, true),
        ("/items/2", Action::Delete, true),
        ("/items/20", Action::Delete, false),
        ("/items", Action::Delete, true),
        ("/items", insert(2), true),
        ("/items", insert(3), false),
        ("/other", insert(0), false),
    ] {
        let path = path.to_owned();
        assert_eq!(Patch { path, action }.touches("/items/2"), touches);
    }
}

/// What an app builds from patches alone: the content, and the mark on each character of `/text`.
#[derive(Debug, PartialEq)]
struct Mirror {
    root: Value,
    marks: Vec<Value>,
}

impl Mirror {
    fn of(device: &Device) -> Self {
        let view = device.view();
        let mut marks = vec![Value::Null; view.length("/text").unwrap()];
        for mark in view.marks("/text").unwrap() {
            marks[mark.range].fill(mark.value);
        }
        let root = view.get("").unwrap().unwrap();
        Self { root, marks }
    }

    fn follow(&mut self, Patch { path, action }: Patch) {
        match (path.as_str(), &action) {
            ("/text", Action::InsertText { index, text }) => {
                (self.marks).splice(index..index, text.chars().map(|_| Value::Null));
            }
            ("/text", Action::Remove { index, length }) => {
                self.marks.drain(*index..index + length);
            }
            (_, Action::Marks(marks)) => {
                (marks.iter()).for_each(|it| self.marks[it.range.clone()].fill(it.value.clone()));
            }
            _ => {}
        }
        let (above, last) = path.rsplit_once('/').unwrap();
        let parent = above.split('/').skip(1).fold(&mut self.root, child);
        if let (Value::Map(map), Action::Delete) = (&mut *parent, &action) {
            map.remove(last).unwrap();
            return;
        }
        match (child(parent, last), action) {
            (value, Action::Put(new)) => *value = new,
            (Value::Counter(count), Action::Increment(amount)) => *count += amount,
            (Value::List(items), Action::Insert { index, values }) => {
                items.splice(index..index, values);
            }
            (Value::List(items), Action::Remove { index, length }) => {
                items.drain(index..index + length);
            }
            (Value::Text(old), Action::InsertText { index, text }) => splice(old, index, 0, &text),
            (Value::Text(old), Action::Remove { index, length }) => splice(old, index, length, ""),
            (_, Action::Conflict | Action::Marks(_)) => {}
            (value, action) => panic!("{action:?} does not fit {value:?}"),
        }
    }
}

fn child<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    match parent {
        Value::Map(map) => BTreeMap::entry(map, key.to_owned()).or_default(),
        Value::List(items) => &mut items[key.parse::<usize>().unwrap()],
        other => panic!("{other:?} has no {key}"),
    }
}

fn splice(text: &mut String, index: usize, length: usize, new: &str) {
    let mut characters: Vec<_> = text.chars().collect();
    characters.splice(index..index + length, new.chars());
    *text = characters.into_iter().collect();
}

proptest! {
    #![proptest_config(tidesync_testkit::seeded(100))]

    /// The document is large enough that a change which follows on directly is replayed.
    #[test]
    fn patches_keep_a_mirror_equal_to_the_document(
        edits in scripts::edits(1..12),
        turns in prop::collection::vec((any::<bool>(), 0..6u8), 12),
    ) {
        let filler = "x".repeat(4000);
        let (mut a, mut b) = pair(|d| scripts::start(d).and(d.splice("/filler", 0, 0, &filler)));
        let mut mirror = Mirror::of(&a);
        a.doc.gather_patches(true);
        a.doc.begin_step();
        for (edit, (is_local, turn)) in edits.iter().zip(turns) {
            if is_local { &mut a } else { &mut b }.run(edit);
            match turn {
                0 => {}
                1 => a.log.push(a.doc.go(Direction::Undo, usize::MAX).unwrap()),
                _ => meet(&mut a, &mut b),
            }
            a.doc.take_patches().into_iter().for_each(|patch| mirror.follow(patch));
            prop_assert_eq!(&mirror, &Mirror::of(&a));
        }
    }
}
