use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;
use tidesync_doc::{
    Direction::{self, Redo, Undo},
    DocError, Editor, Expand, Mark,
};

use crate::{Device, meet, pair, scripts};

impl Device {
    /// Says whether it wrote anything.
    fn go(&mut self, direction: Direction) -> bool {
        let batch = self.doc.go(direction, usize::MAX).unwrap();
        self.log.push(batch.clone());
        !batch.is_empty()
    }

    fn type_at(&mut self, millis: u64, position: usize, delete: usize, text: &str) {
        self.doc.set_time(Duration::from_millis(millis));
        (self.edit(|d| d.splice("/t", position, delete, text))).unwrap();
    }
}

#[test]
fn typing_is_one_step_until_a_pause_or_another_kind_of_edit() {
    let mut a = Device::new(1);
    a.doc.begin_step();
    a.type_at(0, 0, 0, "a");
    a.type_at(900, 1, 0, "x");
    a.type_at(1800, 1, 1, "b");
    a.type_at(2900, 2, 0, "c");
    a.edit(|d| d.put("/n", 1)).unwrap();
    a.type_at(2901, 3, 0, "d");
    a.doc.begin_step();
    a.type_at(2902, 4, 0, "e");
    let mut seen = Vec::new();
    while a.go(Undo) {
        seen.push(a.view().text("/t").unwrap());
    }
    assert_eq!(seen, ["abcd", "abc", "abc", "ab", ""]);
    assert!(a.go(Redo) && a.doc.can_go(Redo));
    a.type_at(9000, 0, 0, "!");
    assert!(!a.doc.can_go(Redo), "a new edit ends what could be redone");
}

#[test]
fn undoing_a_move_never_doubles_the_item() {
    type Edit = fn(&mut Editor) -> Result<(), DocError>;
    let cases: [(Edit, _); 3] = [
        (
            |d| d.put("/other", 1),
            json!([{"id": 1}, {"id": 2}, {"id": 3}]),
        ),
        (
            |d| d.put("/list/0/n", 1),
            json!([{"id": 3, "n": 1}, {"id": 1}, {"id": 2}]),
        ),
        (|d| d.delete("/list/0"), json!([{"id": 1}, {"id": 2}])),
    ];
    for (meanwhile, expected) in cases {
        let (mut a, mut b) = pair(|d| d.put("/list", json!([{"id": 1}, {"id": 2}, {"id": 3}])));
        a.doc.begin_step();
        a.update("/list", |list: &mut Vec<serde_json::Value>| {
            list.rotate_right(1)
        });
        meet(&mut a, &mut b);
        b.edit(meanwhile).unwrap();
        meet(&mut a, &mut b);
        a.go(Undo);
        assert_eq!(a.json()["list"], expected);
    }
}

#[test]
fn undoing_a_move_ends_the_conflict_with_a_concurrent_edit() {
    let (mut a, mut b) = pair(|d| d.put("/list", json!([{"id": 1}, {"id": 2}, {"id": 3}])));
    a.doc.begin_step();
    a.update("/list", |list: &mut Vec<serde_json::Value>| {
        list.rotate_right(1)
    });
    b.edit(|d| d.put("/list/2/n", 1)).unwrap();
    meet(&mut a, &mut b);
    assert_eq!(a.conflicts().len(), 1);
    a.go(Undo);
    assert_eq!(
        (&a.json()["list"][2], a.conflicts()),
        (&json!({"id": 3, "n": 1}), vec![])
    );
}

#[test]
fn an_item_comes_back_once_whatever_a_step_did_after_moving_it() {
    type List = Vec<serde_json::Value>;
    type Edit = fn(&mut Editor) -> Result<(), DocError>;
    let start = json!([{"id": 1}, {"id": 2}, {"id": 3}]);
    let afterwards: [Edit; 4] = [
        |_| Ok(()),
        |d| d.update("/list", |list: &mut List| list.rotate_left(1)),
        |d| d.delete("/list/0"),
        |d| d.put("/list/0", json!({"id": 4})),
    ];
    for then in afterwards {
        let (mut a, mut b) = pair(|d| d.put("/list", start.clone()));
        a.doc.begin_step();
        let rotate = |list: &mut List| list.rotate_right(1);
        a.edit(|d| d.update("/list", rotate).and(then(d))).unwrap();
        let moved = a.json();
        for (direction, expected) in [(Undo, &start), (Redo, &moved["list"]), (Undo, &start)] {
            assert!(a.go(direction));
            assert_eq!(a.json()["list"], *expected);
        }
        meet(&mut a, &mut b);
        b.edit(|d| d.put("/list/2/n", 1)).unwrap();
        meet(&mut a, &mut b);
        a.go(Redo);
        let list: List = a.view().get_as("/list").unwrap();
        assert_eq!(list.iter().filter(|item| item["id"] == 3).count(), 1);
    }
}

#[test]
fn undo_leaves_what_others_wrote() {
    let (mut a, mut b) = pair(|d| d.put("/title", "old").and(d.push("/items", 0)));
    a.doc.begin_step();
    a.edit(|d| d.put("/mine", 1)).unwrap();
    a.type_at(0, 0, 0, "hello");
    a.edit(|d| d.put("/title", "a")).unwrap();
    a.edit(|d| d.push("/items", json!({"by": "a"}))).unwrap();
    a.edit(|d| d.increment("/count", 2)).unwrap();
    meet(&mut a, &mut b);
    b.type_at(0, 2, 0, "-B-");
    let edit = b.edit(|d| {
        d.put("/title", "b")?;
        d.put("/items/1/seen", true)?;
        d.increment("/count", 5)
    });
    edit.unwrap();
    meet(&mut a, &mut b);

    assert!(a.go(Undo) && a.go(Undo), "overwritten steps are skipped");
    let items = json!([0, {"by": "a", "seen": true}]);
    let expected = json!({"mine": 1, "t": "-B-", "title": "b", "items": items, "count": 5});
    assert_eq!(a.json(), expected);
    assert!(a.go(Redo));
    meet(&mut a, &mut b);
    assert_eq!(b.json()["t"], "he-B-llo");
}

#[test]
fn undoing_a_winning_write_shows_the_concurrent_one() {
    let (mut a, mut b) = pair(|d| d.put("/title", "old"));
    b.doc.begin_step();
    a.edit(|d| d.put("/title", "a")).unwrap();
    b.edit(|d| d.put("/title", "b")).unwrap();
    meet(&mut a, &mut b);
    assert!(b.go(Undo));
    assert_eq!(b.json()["title"], "a");
}

#[test]
fn a_restored_text_has_its_marks() {
    let mut a = Device::new(1);
    let bold = Mark::new(1..3, "bold", true);
    a.edit(|d| d.splice("/m/t", 0, 0, "text")).unwrap();
    (a.edit(|d| d.mark("/m/t", bold.clone(), Expand::After))).unwrap();
    a.doc.begin_step();
    a.edit(|d| d.delete("/m/t")).unwrap();
    assert!(a.go(Undo));
    assert_eq!(a.view().marks("/m/t"), Ok(vec![bold]));
}

#[test]
fn steps_outlast_a_reload_unless_it_lost_their_changes() {
    let mut a = Device::new(1);
    a.doc.begin_step();
    a.edit(|d| d.put("/n", 1)).unwrap();
    a.edit(|d| d.put("/n", 2)).unwrap();
    a.doc.load(&a.history(), [2; 16]).unwrap();
    assert!(a.go(Undo));
    assert_eq!(a.json()["n"], 1);
    a.log.pop();
    a.doc.load(&a.history(), [3; 16]).unwrap();
    assert!(!a.doc.can_go(Undo) && !a.doc.can_go(Redo));
}

proptest! {
    #![proptest_config(tidesync_testkit::seeded(300))]

    #[test]
    fn alone_undo_and_redo_retrace_every_version(edits in scripts::edits(1..10)) {
        let (mut a, _) = pair(scripts::start);
        let mut versions = vec![a.json()];
        for edit in &edits {
            a.doc.begin_step();
            a.run(edit);
            versions.push(a.json());
        }
        versions.dedup();
        for direction in [Undo, Redo, Undo, Redo] {
            versions.reverse();
            let mut seen = vec![a.json()];
            while a.go(direction) {
                seen.push(a.json());
            }
            seen.dedup();
            prop_assert_eq!(&seen, &versions);
        }
        a.assert_sound();
    }

    #[test]
    fn undoing_marks_gives_the_earlier_ones(
        marks in prop::collection::vec((0..99usize, 0..99usize), 1..6),
    ) {
        let (mut a, _) = pair(scripts::start);
        a.doc.begin_step();
        let mut versions = vec![a.looks()];
        for (start, end) in marks {
            a.run(&[(11, start, end)]);
            versions.push(a.looks());
        }
        versions.dedup();
        for direction in [Undo, Redo] {
            versions.reverse();
            let mut seen = vec![a.looks()];
            while a.go(direction) {
                seen.push(a.looks());
            }
            seen.dedup();
            prop_assert_eq!(&seen, &versions);
        }
    }

    /// B writes what A never does: capitals, its own keys, and thousands.
    #[test]
    fn beside_remote_edits_undo_takes_back_all_of_ours_and_none_of_theirs(
        edits in scripts::edits(1..8),
        theirs in prop::collection::vec((0..99usize, any::<bool>()), 8),
    ) {
        let (mut a, mut b) = pair(scripts::start);
        a.doc.begin_step();
        let mut expected = json!({"x": 0});
        for (round, (edit, (at, syncs))) in edits.iter().zip(theirs).enumerate() {
            a.run(edit);
            let capital = char::from(b'A' + round as u8).to_string();
            let edit = b.edit(|d| {
                d.splice("/text", at % (d.length("/text")? + 1), 0, &capital)?;
                d.put(&format!("/map/{capital}"), round)?;
                d.increment("/count", 1000)
            });
            edit.unwrap();
            expected[capital] = round.into();
            if syncs {
                meet(&mut a, &mut b);
            }
        }
        meet(&mut a, &mut b);
        let before = a.json();
        while a.go(Undo) {}
        meet(&mut a, &mut b);
        let text = b.view().text("/text").unwrap();
        let (capitals, rest): (String, String) = text.chars().partition(char::is_ascii_uppercase);
        prop_assert_eq!((capitals.len(), &*rest), (edits.len(), "start"));
        prop_assert_eq!(&b.json()["map"], &expected);
        prop_assert_eq!(&b.json()["count"], &json!(1000 * edits.len()));
        prop_assert_eq!(&b.json()["list"], &json!([{"n": 0, "note": "note", "likes": 1}]));
        while a.go(Redo) {}
        prop_assert_eq!(a.json(), before);
    }

    #[test]
    fn any_mix_of_edits_undos_and_syncs_stays_sound(
        edits in scripts::edits(4..16),
        turns in prop::collection::vec((any::<bool>(), 0..6u8), 16),
    ) {
        let (mut a, mut b) = pair(scripts::start);
        a.doc.begin_step();
        b.doc.begin_step();
        for (edit, (is_a, turn)) in edits.iter().zip(turns) {
            let device = if is_a { &mut a } else { &mut b };
            device.run(edit);
            match turn {
                0 => meet(&mut a, &mut b),
                1 => _ = device.go(Undo) && device.go(Undo),
                2 => _ = device.go(Undo) && device.go(Redo),
                _ => {}
            }
        }
        meet(&mut a, &mut b);
        while a.go(Undo) | b.go(Undo) {}
        meet(&mut a, &mut b);
        while a.go(Redo) {}
        a.assert_sound();
    }
}
