use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::json;
use tidesync_doc::{Action, ConflictedCopy, Direction, DocError, DocRef, Policies, Policy, Value};

use crate::{Device, meet, pair, scripts};

fn policy(pattern: &str, policy: Policy) -> Policies {
    Policies::default().with(pattern, policy).unwrap()
}

/// Two devices that wrote these values to one path apart. The second wins.
fn clash(path: &str, [left, right]: [Value; 2]) -> (Device, Device) {
    let (mut a, mut b) = pair(|d| d.put("/list", json!([{}])).and(d.put("/map", json!({}))));
    a.edit(|d| d.put(path, left)).unwrap();
    b.edit(|d| d.put(path, right)).unwrap();
    meet(&mut a, &mut b);
    (a, b)
}

#[test]
fn the_loser_stays_readable_and_equal_values_are_no_conflict() {
    let (a, _) = clash("/list/0/title", ["A".into(), "B".into()]);
    let listed = json!([{"path": "/list/0/title", "winner": "B", "losers": ["A"]}]);
    for (path, expected) in [
        ("", &listed),
        ("/list/0/title", &listed),
        ("/map", &json!([])),
    ] {
        assert_eq!(json!(a.view().conflicts(path).unwrap()), *expected);
    }
    assert_eq!(clash("/n", [1.into(), 1.into()]).0.conflicts(), []);
}

#[test]
fn a_choice_follows_its_item_and_is_refused_once_outdated() {
    let (mut a, mut b) = clash("/list/0", ["A".into(), "B".into()]);
    let conflict = a.conflicts().remove(0);
    a.edit(|d| d.insert("/list/0", "first")).unwrap();
    a.edit(|d| d.resolve(&conflict, Some("A".into()))).unwrap();
    meet(&mut a, &mut b);
    assert_eq!(b.json()["list"], json!(["first", "A"]));
    assert_eq!(b.conflicts(), []);
    let late = b.edit(|d| d.resolve(&conflict, None));
    assert_eq!(late, Err(DocError::Outdated("/list/0".into())));
}

#[test]
fn keeping_the_winner_keeps_edits_that_are_under_way_in_it() {
    let (mut a, mut b) = clash("/map/t", ["A", "B"].map(|text| Value::Text(text.into())));
    let conflict = a.conflicts().remove(0);
    a.edit(|d| d.splice("/map/t", 0, 0, "<")).unwrap();
    let dropping_it = a.edit(|d| d.resolve(&conflict, None));
    assert_eq!(dropping_it, Err(DocError::Outdated("/map/t".into())));
    (a.edit(|d| d.resolve(&conflict, conflict.winner.clone()))).unwrap();
    b.edit(|d| d.splice("/map/t", 1, 0, ">")).unwrap();
    meet(&mut a, &mut b);
    assert_eq!(
        (&a.json()["map"]["t"], a.conflicts()),
        (&json!("<B>"), vec![])
    );
    a.assert_sound();
}

#[test]
fn a_merge_function_is_a_view_until_someone_edits_its_result() {
    let (mut a, _) = clash("/list/0/title", ["A".into(), "B".into()]);
    let joined = policy("/list/*/title", Policy::join(" / "));
    let view = joined.view(a.view());
    assert_eq!(view.text("/list/0/title").unwrap(), "A / B");
    assert_eq!(view.length("/list/0/title"), Ok(5));
    assert_eq!(
        json!(view.get("/list").unwrap()),
        json!([{"title": "A / B"}])
    );
    assert_eq!(a.json()["list"][0]["title"], "B");
    let overruled = (joined.with("/list/0/title", Policy::LastWriteWins)).unwrap();
    assert_eq!(overruled.view(a.view()).text("/list/0/title").unwrap(), "B");

    let edit = a.edit(|d| {
        joined.govern(d);
        d.splice("/list/0/title", 5, 0, "!")
    });
    edit.unwrap();
    assert_eq!(a.json()["list"][0]["title"], "A / B!");
    assert_eq!(a.conflicts(), []);
}

#[test]
fn merged_containers_are_read_and_updated_as_merged() {
    let (mut a, _) = clash("/map/tags", [json!([1]).into(), json!([2]).into()]);
    let concatenate = |lists: &[Value]| {
        let lists = lists
            .iter()
            .flat_map(|list| list.to_typed::<Vec<i64>>().unwrap());
        Value::List(lists.map(Value::Int).collect())
    };
    let union = policy("", Policy::merge(concatenate));
    assert_eq!(union.view(a.view()).get("/map/tags/1"), Ok(Some(2.into())));
    let replace = json!([{"op": "replace", "path": "/map/tags/1", "value": 7}]);
    let mut patched = Device::load(3, a.log.clone());
    let edit = patched.edit(|d| {
        union.govern(d);
        d.apply(replace.to_string().parse().unwrap())
    });
    edit.unwrap();
    assert_eq!(patched.json()["map"]["tags"], json!([1, 7]));

    let edit = a.edit(|d| {
        union.govern(d);
        d.update("/map/tags", |tags: &mut Vec<i64>| tags.rotate_left(1))?;
        d.update("/map/tags", |tags: &mut Vec<i64>| tags.push(3))
    });
    edit.unwrap();
    assert_eq!(a.json()["map"]["tags"], json!([2, 1, 3]));
}

#[test]
fn storing_a_merged_container_keeps_an_edit_that_is_under_way_in_the_winner() {
    let values = [json!({"a": 1}).into(), json!({"b": 2}).into()];
    let (mut a, mut b) = clash("/map/inner", values);
    let edit = a.edit(|d| {
        policy("", Policy::join(" / ")).govern(d);
        d.put("/map/inner/x", 3)
    });
    edit.unwrap();
    b.edit(|d| d.put("/map/inner/y", 4)).unwrap();
    meet(&mut a, &mut b);
    assert_eq!(a.json()["map"]["inner"], json!({"b": 2, "x": 3, "y": 4}));
    assert_eq!(a.conflicts(), []);
    a.assert_sound();
}

#[test]
fn a_merged_list_doubles_nothing_and_hides_no_edit() {
    let union = policy(
        "",
        Policy::merge(|lists| {
            let items = lists
                .iter()
                .flat_map(|list| list.to_typed::<Vec<i64>>().unwrap());
            json!(BTreeSet::from_iter(items)).into()
        }),
    );
    let push = |device: &mut Device, policies: &Policies, item: i64| {
        let edit = device.edit(|d| {
            policies.govern(d);
            d.push("/map/tags", item)
        });
        edit.unwrap();
    };
    let start = || clash("/map/tags", [json!([1]).into(), json!([2]).into()]);
    let (mut a, mut b) = start();
    push(&mut a, &union, 3);
    push(&mut b, &union, 4);
    meet(&mut a, &mut b);
    assert_eq!(
        json!(union.view(a.view()).get("/map/tags").unwrap()),
        json!([1, 2, 3, 4])
    );

    let (mut a, mut b) = start();
    push(&mut a, &union, 3);
    push(&mut b, &Policies::default(), 4);
    meet(&mut a, &mut b);
    let listed = json!([{"path": "/map/tags", "winner": [1, 2, 3], "losers": [[2, 4]]}]);
    assert_eq!(json!(a.conflicts()), listed);
}

#[test]
fn undo_brings_back_a_merged_container_that_was_overwritten() {
    let (mut a, _) = clash(
        "/map/inner",
        [json!({"a": 1}).into(), json!({"b": 2}).into()],
    );
    a.doc.begin_step();
    let edit = a.edit(|d| {
        policy("", Policy::join(" / ")).govern(d);
        d.put("/map/inner", 3)
    });
    edit.unwrap();
    a.doc.go(Direction::Undo, usize::MAX).unwrap();
    assert_eq!(a.json()["map"], json!({"inner": {"b": 2}}));
}

#[test]
fn patches_tell_of_a_conflict_on_both_sides() {
    let (mut a, mut b) = pair(|d| d.put("/n", 0));
    for (device, n) in [(&mut a, 1), (&mut b, 2)] {
        device.edit(|d| d.put("/n", n)).unwrap();
        device.doc.gather_patches(true);
    }
    meet(&mut a, &mut b);
    for mut device in [a, b] {
        let last = device.doc.take_patches().pop().unwrap();
        assert_eq!((&*last.path, last.action), ("/n", Action::Conflict));
    }
}

#[test]
fn writing_in_a_shared_container_that_another_removes_or_replaces_is_a_conflict() {
    for replacement in [None, Some(json!(["new"]))] {
        let (mut a, mut b) = pair(|d| d.push("/items", "old"));
        assert_eq!(a.conflicts(), []);
        let removal = a.edit(|d| match replacement.clone() {
            Some(list) => d.put("/items", list),
            None => d.delete("/items"),
        });
        removal.unwrap();
        assert_eq!(a.conflicts(), [], "a removal alone is no conflict");
        b.edit(|d| d.push("/items", "b")).unwrap();
        meet(&mut a, &mut b);
        let expected = json!([{"path": "/items", "winner": replacement, "losers": [["old", "b"]]}]);
        for device in [&a, &b, &Device::load(3, a.log.clone())] {
            assert_eq!(json!(device.conflicts()), expected);
        }

        let conflict = b.conflicts().remove(0);
        let choice = replacement.is_none().then(|| conflict.losers[0].clone());
        b.edit(|d| d.resolve(&conflict, choice.clone())).unwrap();
        meet(&mut a, &mut b);
        assert_eq!(
            (a.view().get("/items").unwrap(), a.conflicts()),
            (choice, vec![])
        );
    }
}

#[test]
fn writes_that_any_remover_had_seen_are_no_conflict() {
    let (mut a, mut b) = pair(|d| d.template(&json!({"nested": {"items": []}})));
    a.edit(|d| d.delete("/nested/items")).unwrap();
    b.edit(|d| d.push("/nested/items", "b")).unwrap();
    let c = Device::load(3, [a.log.clone(), b.log.clone()].concat());
    assert_eq!(c.conflicts()[0].path, "/nested/items");
    b.edit(|d| d.delete("/nested/items")).unwrap();
    meet(&mut a, &mut b);
    assert_eq!((a.conflicts(), b.conflicts()), (vec![], vec![]));
}

/// Each copy that is due, as its name, its author and the document that it becomes.
fn copies(device: &Device) -> Vec<(String, u8, serde_json::Value, Vec<u8>)> {
    let original: DocRef = "work/notes".parse().unwrap();
    let due = ConflictedCopy::due(
        &original,
        device.view(),
        &policy("", Policy::ConflictedCopy),
    );
    let make = |copy: ConflictedCopy| {
        let (name, author) = (copy.doc.to_string(), copy.author.to_bytes()[0]);
        let mut made = Device::new(9);
        made.edit(copy.prepare(device.view()).unwrap()).unwrap();
        made.assert_sound();
        let first = made.log[0].headers().next().unwrap().chunk.to_vec();
        (name, author, made.json(), first)
    };
    due.unwrap().into_iter().map(make).collect()
}

#[test]
fn a_conflicted_copy_is_the_document_as_the_loser_had_it() {
    let (mut a, mut b) = pair(|d| d.put("/map/kept", 1));
    a.edit(|d| d.splice("/map/t", 0, 0, "mine")).unwrap();
    a.edit(|d| d.splice("/map/t", 4, 0, " still")).unwrap();
    (b.edit(|d| d.put("/other", 2).and(d.put("/map/t", "theirs")))).unwrap();
    meet(&mut a, &mut b);
    let [(name, author, content, _)] = &copies(&a)[..] else {
        panic!()
    };
    assert!(name.starts_with("work/notes (Conflicted Copy "), "{name}");
    assert_eq!(*author, 1);
    assert_eq!(*content, json!({"map": {"kept": 1, "t": "mine still"}}));
}

proptest! {
    #![proptest_config(tidesync_testkit::seeded(100))]

    /// Each device hears of the others in another order.
    #[test]
    fn replicas_agree_under_each_policy(
        scripts in prop::array::uniform3(scripts::edits(1..6)),
        removes in prop::array::uniform3(prop::bool::weighted(0.2)),
        choices in prop::array::uniform3(0..3usize),
    ) {
        let (first, _) = pair(scripts::start);
        let mut devices = [4, 5, 6].map(|actor| Device::load(actor, first.log.clone()));
        let exchange = |devices: &mut [Device; 3]| {
            let logs = devices.each_ref().map(|device| device.log.clone());
            for (at, device) in devices.iter_mut().enumerate() {
                for other in [at + 1, at + 2] {
                    device.receive(&logs[other % 3]);
                    device.conflicts();
                }
            }
        };
        for ((device, script), removes) in devices.iter_mut().zip(&scripts).zip(removes) {
            script.iter().for_each(|edit| device.run(edit));
            if removes {
                device.edit(|d| d.delete("/list")).unwrap();
            }
        }
        exchange(&mut devices);

        let in_order = Policy::merge(|values| Value::List(values.to_vec()));
        let policies = [Policy::LastWriteWins, in_order, Policy::join("+"), Policy::Ask];
        let outcome = |device: &Device| {
            let views = policies.clone().map(|it| {
                let policies = policy("", it);
                (policies.view(device.view()).get(""), policies.questions(device.view()))
            });
            (views, copies(device))
        };
        prop_assert_eq!(outcome(&devices[0]), outcome(&devices[1]));
        prop_assert_eq!(outcome(&devices[0]), outcome(&devices[2]));

        // All three choose at once, each in its own way. Then one has the last word.
        for (device, choice) in devices.iter_mut().zip(choices) {
            while let Some(conflict) = device.conflicts().pop() {
                let loser = Some(conflict.losers[0].clone());
                let choice = [conflict.winner.clone(), loser, None][choice].clone();
                device.edit(|d| d.resolve(&conflict, choice)).unwrap();
            }
        }
        exchange(&mut devices);
        prop_assert_eq!(outcome(&devices[0]), outcome(&devices[1]));
        while let Some(conflict) = devices[0].conflicts().pop() {
            devices[0].edit(|d| d.resolve(&conflict, conflict.winner.clone())).unwrap();
        }
        exchange(&mut devices);
        for device in &devices {
            prop_assert_eq!((device.json(), device.conflicts()), (devices[0].json(), vec![]));
        }
        devices[1].assert_sound();
    }
}
