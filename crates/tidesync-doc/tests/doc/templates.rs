use serde::Serialize;
use serde_json::json;
use tidesync_doc::{Counter, DocError, Text};

use crate::{Device, meet};

#[derive(Serialize)]
struct Board {
    title: &'static str,
    columns: Columns,
    stock: Counter,
}

#[derive(Serialize)]
struct Columns {
    open: [&'static str; 1],
    note: Text,
}

fn board() -> Board {
    Board {
        title: "Untitled",
        columns: Columns {
            open: ["welcome"],
            note: "hi".into(),
        },
        stock: Counter(10),
    }
}

#[test]
fn devices_that_start_apart_share_every_container_and_its_first_content() {
    let (mut a, mut b) = (Device::new(1), Device::new(2));
    for (device, name) in [(&mut a, "a"), (&mut b, "b")] {
        device.edit(|d| d.template(&board())).unwrap();
        let edit = device.edit(|d| {
            d.push("/columns/open", name)?;
            d.splice("/columns/note", 2, 0, name)?;
            d.increment("/stock", -1)
        });
        edit.unwrap();
    }
    meet(&mut a, &mut b);
    let columns = json!({"open": ["welcome", "b", "a"], "note": "hiba"});
    let expected = json!({"title": "Untitled", "columns": columns, "stock": 8});
    assert_eq!(a.json(), expected);
    assert_eq!(a.conflicts(), []);
    a.assert_sound();
}

#[test]
fn running_it_again_writes_nothing_and_brings_nothing_back() {
    let mut a = Device::new(1);
    a.edit(|d| d.template(&board())).unwrap();
    a.edit(|d| d.delete("/columns/open").and(d.put("/title", "Mine")))
        .unwrap();
    a.edit(|d| d.template(&board())).unwrap();
    assert!(a.log.last().unwrap().is_empty());
}

#[test]
fn two_offline_devices_can_both_evolve_it() {
    let (mut a, mut b) = (Device::new(1), Device::new(2));
    // This map is no seed: a newer template must grow in it all the same.
    a.edit(|d| d.put("/settings/sync", json!({"on": true})))
        .unwrap();
    meet(&mut a, &mut b);
    let newer = json!({"settings": {"sync": {"on": false, "hosts": ["home"]}}});
    for (device, name) in [(&mut a, "a"), (&mut b, "b")] {
        device.edit(|d| d.put(&format!("/{name}"), 1)).unwrap();
        device.edit(|d| d.template(&newer)).unwrap();
        (device.edit(|d| d.push("/settings/sync/hosts", name))).unwrap();
    }
    meet(&mut a, &mut b);
    let expected = json!({"on": true, "hosts": ["home", "b", "a"]});
    assert_eq!(a.json()["settings"]["sync"], expected);
    a.assert_sound();
}

#[test]
fn a_default_never_beats_a_written_value_and_is_no_conflict() {
    for actor in [1, 0xff] {
        let (mut a, mut b) = (Device::new(actor), Device::new(2));
        a.edit(|d| d.put("/title", "Mine")).unwrap();
        b.edit(|d| d.template(&board())).unwrap();
        meet(&mut a, &mut b);
        assert_eq!(b.json()["title"], "Mine");
        assert_eq!(b.conflicts(), []);
    }
}

#[test]
fn a_template_is_a_map_of_bounded_size() {
    let mut a = Device::new(1);
    let wide: std::collections::BTreeMap<_, _> = (0..257).map(|n| (n, n)).collect();
    assert_eq!(
        a.edit(|d| d.template(&wide)),
        Err(DocError::TemplateTooLarge)
    );
    let refused = a.edit(|d| d.template(&[1]));
    assert!(matches!(refused, Err(DocError::Mismatch { .. })));
}

/// A release whose seeds differed would share no containers with the ones before it.
#[test]
fn seeds_keep_their_hashes() {
    let mut a = Device::new(1);
    a.edit(|d| d.template(&board())).unwrap();
    let heads = a
        .view()
        .heads()
        .into_iter()
        .map(|head| format!("{:.8}", head.to_string()));
    assert_eq!(
        Vec::from_iter(heads),
        ["371c0e41", "3c70d1ed", "536d90a2", "bc8e9e78"]
    );
}
