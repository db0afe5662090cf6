use serde_json::json;
use tidesync_doc::{Action, DEPTH_MAX, DocError, OPS_MAX, Value};

use crate::Device;

fn patch(device: &mut Device, patch: serde_json::Value) -> Result<(), DocError> {
    device.edit(|d| d.apply(patch.to_string().parse().unwrap()))
}

#[test]
fn maps_lists_text_and_counters_are_edited_by_path() {
    let mut a = Device::new(1);
    a.edit(|d| {
        d.put("/title", "Groceries")?;
        d.put("/settings/theme/name", "dark")?;
        d.push("/items", json!({"name": "milk", "tags": ["cold"]}))?;
        d.insert("/items/0", "first")?;
        d.put("/items/-", 3)?;
        d.put("/items/1/tags/0", "fresh")?;
        d.delete("/items/0")?;
        d.splice("/body", 0, 0, "a😀z")?;
        d.splice("/body", 2, 1, "é")?;
        d.splice("/title", 9, 0, "!")?;
        d.increment("/stats/views", 2)?;
        d.increment("/stats/views", 3)
    })
    .unwrap();
    let expected = json!({
        "title": "Groceries!", "settings": {"theme": {"name": "dark"}}, "body": "a😀é",
        "items": [{"name": "milk", "tags": ["fresh"]}, 3], "stats": {"views": 5},
    });
    assert_eq!(a.json(), expected);
    assert_eq!(Device::load(2, a.log).json(), expected);
}

#[test]
fn a_splice_follows_its_path_when_the_text_there_is_replaced() {
    let (mut a, mut b) = (Device::new(1), Device::new(2));
    let text = |content: &str| Value::Text(content.into());
    a.edit(|d| {
        d.push("/notes", text("one"))
            .and_then(|()| d.splice("/notes/0", 0, 0, "1"))
    })
    .unwrap();
    a.edit(|d| {
        d.insert("/notes/0", text("two"))
            .and_then(|()| d.splice("/notes/0", 0, 0, "2"))
    })
    .unwrap();
    b.receive(&a.log);
    b.edit(|d| d.insert("/notes/0", text("three"))).unwrap();
    a.receive(&b.log);
    a.edit(|d| d.splice("/notes/0", 0, 0, "3")).unwrap();
    assert_eq!(a.json(), json!({"notes": ["3three", "2two", "1one"]}));
}

#[test]
fn list_lengths_are_exact() {
    let mut a = Device::new(1);
    for length in 1..40 {
        a.edit(|d| d.push("/items", length)).unwrap();
        assert_eq!(a.doc.view().unwrap().length("/items"), Ok(length));
    }
}

#[test]
fn containers_created_apart_are_one() {
    let mut devices = [Device::new(1), Device::new(2)];
    for (device, name) in devices.iter_mut().zip(["a", "b"]) {
        let edit = device.edit(|d| {
            d.put(&format!("/{name}"), true)?;
            d.splice("/body", 0, 0, name)?;
            d.put("/items", json!([name]))?;
            d.put(&format!("/seen/{name}"), 1)?;
            d.increment("/count", 2)
        });
        edit.unwrap();
    }
    let [mut a, mut b] = devices;
    a.receive(&b.log);
    b.receive(&a.log);
    let expected = json!({
        "a": true, "b": true, "body": "ba", "items": ["b", "a"], "seen": {"a": 1, "b": 1}, "count": 4,
    });
    assert_eq!((a.json(), b.json()), (expected.clone(), expected));
}

#[test]
fn a_container_made_again_starts_empty() {
    let mut a = Device::new(1);
    a.edit(|d| d.push("/items", 1)).unwrap();
    a.edit(|d| d.delete("/items")).unwrap();
    a.edit(|d| d.push("/items", 2)).unwrap();
    assert_eq!(a.json(), json!({"items": [2]}));
}

#[test]
fn a_wide_root_does_not_cost_an_actor_per_key() {
    let mut a = Device::new(1);
    a.edit(|d| (0..1000).try_for_each(|i| d.put(&format!("/k{i}"), json!({"n": i}))))
        .unwrap();
    assert_eq!(a.log[0].clock().actors(), 129);
    assert_eq!(a.json()["k999"], json!({"n": 999}));
}

#[test]
fn a_bad_edit_names_its_cause_and_leaves_no_trace() {
    let mut a = Device::new(1);
    a.edit(|d| d.put("", json!({"list": [1], "n": 1}))).unwrap();
    a.edit(|d| d.splice("/body", 0, 0, "a😀")).unwrap();
    let before = a.json();
    let deep = (0..=DEPTH_MAX).fold(json!(1), |inner, _| json!([inner]));
    for (bad, cause) in [
        (
            json!({"op": "splice", "path": "/body", "pos": 3, "del": 0, "text": ""}),
            "position 3, past the end",
        ),
        (
            json!({"op": "splice", "path": "/body", "pos": 1, "del": 2, "text": ""}),
            "length is 2",
        ),
        (
            json!({"op": "splice", "path": "/new", "pos": 1, "text": "x", "del": 0}),
            "length is 0",
        ),
        (
            json!({"op": "splice", "path": "/n", "pos": 0, "del": 0, "text": ""}),
            "expected text",
        ),
        (
            json!({"op": "add", "path": "/list/2", "value": 0}),
            "position 2",
        ),
        (
            json!({"op": "add", "path": "/list/x", "value": 0}),
            "found a list",
        ),
        (
            json!({"op": "add", "path": "/no/key", "value": 0}),
            "nothing at \"/no\"",
        ),
        (
            json!({"op": "add", "path": "title", "value": 0}),
            "not a JSON Pointer",
        ),
        (
            json!({"op": "add", "path": "", "value": 0}),
            "expected a map",
        ),
        (
            json!({"op": "add", "path": "/deep", "value": deep}),
            "nest more than",
        ),
        (json!({"op": "remove", "path": "/gone"}), "nothing at"),
        (
            json!({"op": "replace", "path": "/list/1", "value": 0}),
            "nothing at",
        ),
        (
            json!({"op": "move", "from": "/list", "path": "/list/0"}),
            "into itself",
        ),
        (
            json!({"op": "test", "path": "/n", "value": 2}),
            "not the one tested",
        ),
        (
            json!({"op": "increment", "path": "/n", "value": 2}),
            "expected a counter",
        ),
    ] {
        let good = json!({"op": "add", "path": "/list/-", "value": {"a": [1]}});
        let undo = json!({"op": "remove", "path": "/list/1"});
        let error = patch(&mut a, json!([good, undo, bad])).unwrap_err();
        assert!(error.to_string().contains(cause), "{bad}: {error}");
        assert_eq!(a.json(), before);
    }
}

#[test]
fn a_failure_after_a_commit_loses_the_document() {
    let mut a = Device::new(1);
    let failed = a.edit(|d| d.push("/items", 1).and_then(|()| d.delete("/gone")));
    assert!(failed.is_err() && a.doc.is_lost());

    let mut a = Device::new(1);
    let large = a.doc.edit(100, |d| d.put("/blob", vec![0u8; 100]));
    assert!(matches!(large, Err(DocError::TooLarge { limit: 100, .. })));
    assert!(a.doc.is_lost());
}

#[test]
fn copies_that_double_the_document_stop_at_the_size_limit() {
    let copies = (0..40).map(|n| json!({"op": "copy", "from": "", "path": format!("/k{n}")}));
    let patch = json!(Vec::from_iter(copies)).to_string().parse().unwrap();
    let doubled = Device::new(1).doc.edit(1 << 20, |d| {
        d.put("/s", "x".repeat(100_000))
            .and_then(|()| d.apply(patch))
    });
    assert!(matches!(
        doubled,
        Err(DocError::TooLarge {
            size: ..3_000_000,
            ..
        })
    ));
}

#[test]
fn too_many_operations_are_refused_before_any_is_made() {
    let text = "x".repeat(OPS_MAX as usize + 1);
    let refused = Device::new(1).edit(|d| d.splice("/body", 0, 0, &text));
    assert_eq!(refused, Err(DocError::TooManyOps));
}

#[test]
fn json_patch_moves_copies_and_tests() {
    let mut a = Device::new(1);
    let operations = json!([
        {"op": "add", "path": "/a~1b", "value": [1, 2, 3]},
        {"op": "move", "from": "/a~1b/0", "path": "/a~1b/-"},
        {"op": "splice", "path": "/text", "pos": 0, "del": 0, "text": "hi"},
        {"op": "copy", "from": "/text", "path": "/copy"},
        {"op": "replace", "path": "/a~1b/0", "value": null},
        {"op": "test", "path": "/a~1b", "value": [null, 3.0, 1]},
    ]);
    patch(&mut a, operations).unwrap();
    let copy = a.doc.view().unwrap().get("/copy");
    assert_eq!(copy, Ok(Some(Value::Text("hi".into()))));
}

#[test]
fn patches_say_what_changed() {
    let (mut a, mut b) = (Device::new(1), Device::new(2));
    a.doc.gather_patches(true);
    b.doc.gather_patches(true);
    a.edit(|d| d.splice("/a~1b", 0, 0, "hi")).unwrap();
    b.receive(&a.log);
    for mut device in [a, b] {
        let patches = device.doc.take_patches();
        assert!(patches.iter().all(|patch| patch.path == "/a~1b"));
        let actions: Vec<_> = patches.into_iter().map(|patch| patch.action).collect();
        let (index, text) = (0, "hi".into());
        let created = Action::Put(Value::Text(String::new()));
        assert_eq!(actions, [created, Action::InsertText { index, text }]);
    }
}

#[test]
fn appending_to_a_missing_list_makes_the_list() {
    let mut a = Device::new(1);
    for item in [1, 2] {
        a.edit(|d| d.put("/put/-", item).and(d.set("/in/set/-", &item)))
            .unwrap();
    }
    assert_eq!(a.json(), json!({"put": [1, 2], "in": {"set": [1, 2]}}));
    let missing = DocError::Missing("/put/-".into());
    assert_eq!(a.edit(|d| d.increment("/put/-", 1)), Err(missing));
}
