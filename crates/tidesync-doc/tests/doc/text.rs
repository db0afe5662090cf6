use proptest::prelude::*;
use serde_json::json;
use tidesync_doc::{Action, Cursor, DocError, Expand, Mark, TextUnit, Value};

use crate::{Device, meet, pair};

const UNITS: [TextUnit; 3] = [TextUnit::CodePoint, TextUnit::Utf8, TextUnit::Utf16];

#[test]
fn edits_lengths_and_patches_count_the_chosen_unit() {
    for unit in UNITS {
        let (mut a, mut b) = (Device::counting(1, unit), Device::new(2));
        // A long text, so that the remote keystroke is replayed.
        let tail = "z".repeat(1000);
        (b.edit(|d| d.splice("/t", 0, 0, &format!("é😀{tail}")))).unwrap();
        meet(&mut a, &mut b);
        a.doc.gather_patches(true);
        b.edit(|d| d.splice("/t", 2, 0, "!")).unwrap();
        meet(&mut a, &mut b);
        let (index, text) = (unit.count("é😀"), "!".to_owned());
        let patches = a.doc.take_patches();
        assert_eq!(patches[0].action, Action::InsertText { index, text });

        let edit = a.edit(|d| d.splice("/t", unit.count("é"), unit.count("😀"), "ß"));
        edit.unwrap();
        meet(&mut a, &mut b);
        assert_eq!(b.view().text("/t").unwrap(), format!("éß!{tail}"));
        assert_eq!(a.view().length("/t"), Ok(unit.count("éß!") + 1000));
    }
}

#[test]
fn a_position_inside_a_character_is_refused() {
    for unit in [TextUnit::Utf8, TextUnit::Utf16] {
        let mut a = Device::counting(1, unit);
        a.edit(|d| d.splice("/t", 0, 0, "a😀b")).unwrap();
        let (path, position) = ("/t".into(), 2);
        let inside = DocError::InsideCharacter { path, position };
        assert_eq!(a.edit(|d| d.splice("/t", 2, 0, "x")), Err(inside.clone()));
        assert_eq!(a.edit(|d| d.splice("/t", 0, 2, "")), Err(inside.clone()));
        assert_eq!(a.view().cursor("/t", 2), Err(inside));
    }
}

#[test]
fn a_json_patch_counts_code_points_whatever_the_unit() {
    let splice = |pos, del, text: &str| {
        let patch = json!([{"op": "splice", "path": "/t", "pos": pos, "del": del, "text": text}]);
        patch.to_string().parse().unwrap()
    };
    for unit in UNITS {
        let mut a = Device::counting(1, unit);
        a.edit(|d| d.apply(splice(0, 0, "😀é😀b"))).unwrap();
        a.edit(|d| d.apply(splice(2, 1, "x"))).unwrap();
        assert_eq!(a.json()["t"], "😀éxb");
        let beyond = a.edit(|d| d.apply(splice(4, 1, "")));
        assert!(matches!(
            beyond,
            Err(DocError::OutOfRange { length: 4, .. })
        ));
    }
}

#[test]
fn updates_from_whole_strings_merge() {
    let (mut a, mut b) = pair(|d| d.update_text("/t", "the cat sat on the mat"));
    (a.edit(|d| d.update_text("/t", "a cat sat on the mat!"))).unwrap();
    (b.edit(|d| d.update_text("/t", "the cat sat down on the mat"))).unwrap();
    meet(&mut a, &mut b);
    assert_eq!(a.json()["t"], "a cat sat down on the mat!");
}

#[test]
fn marks_follow_their_text_and_grow_as_told() {
    let (mut a, mut b) = pair(|d| d.splice("/t", 0, 0, "bold link"));
    let marking = a.edit(|d| {
        d.mark("/t", Mark::new(0..4, "bold", true), Expand::After)?;
        d.mark("/t", Mark::new(5..9, "link", "x"), Expand::None)
    });
    marking.unwrap();
    b.edit(|d| d.splice("/t", 0, 0, ">")).unwrap();
    meet(&mut a, &mut b);
    b.doc.gather_patches(true);
    (b.edit(|d| d.splice("/t", 10, 0, "s").and(d.splice("/t", 5, 0, "er")))).unwrap();
    let link = Mark::new(8..12, "link", "x");
    let marks = vec![Mark::new(1..7, "bold", true), link.clone()];
    assert_eq!(b.view().marks("/t"), Ok(marks));
    let typed = Action::Marks(vec![Mark::new(5..7, "bold", true)]);
    assert_eq!(b.doc.take_patches().pop().unwrap().action, typed);

    (b.edit(|d| d.mark("/t", Mark::new(0..8, "bold", Value::Null), Expand::After))).unwrap();
    assert_eq!(b.view().marks("/t"), Ok(vec![link]));
    let beyond = b.edit(|d| d.mark("/t", Mark::new(0..99, "bold", true), Expand::After));
    assert!(matches!(beyond, Err(DocError::OutOfRange { .. })));
    let backwards = std::ops::Range { start: 4, end: 2 };
    (b.edit(|d| d.mark("/t", Mark::new(backwards, "bold", true), Expand::Both))).unwrap();
    b.assert_sound();
}

#[test]
fn a_cursor_keeps_its_place_on_another_replica() {
    let (mut a, mut b) = pair(|d| d.splice("/t", 0, 0, "hello").and(d.splice("/u", 0, 0, "u")));
    let [at_l, at_end] = [2, 5].map(|at| a.view().cursor("/t", at).unwrap());
    b.edit(|d| d.splice("/t", 0, 1, "oh, H")).unwrap();
    assert_eq!(b.view().position("/t", &at_l), Ok(Some(6)));
    assert_eq!(b.view().position("/t", &at_end), Ok(Some(9)));
    b.edit(|d| d.splice("/t", 5, 2, "")).unwrap();
    assert_eq!(b.view().position("/t", &at_l), Ok(Some(5)));
    assert_eq!(b.view().position("/u", &at_l), Ok(None));

    a.edit(|d| d.splice("/t", 0, 0, "new")).unwrap();
    let unseen = a.view().cursor("/t", 1).unwrap();
    assert_eq!(b.view().position("/t", &unseen), Ok(None));
    let of_u = serde_json::to_value(a.view().cursor("/u", 0).unwrap()).unwrap();
    for at in [
        json!(""),
        json!("é"),
        json!("99999999999@01"),
        of_u["at"].clone(),
    ] {
        let mut malformed = serde_json::to_value(&at_l).unwrap();
        malformed["at"] = at;
        let cursor: Cursor = serde_json::from_value(malformed).unwrap();
        assert_eq!(b.view().position("/t", &cursor), Ok(None));
    }
}

proptest! {
    #![proptest_config(tidesync_testkit::seeded(100))]

    #[test]
    fn update_text_gives_the_text_in_each_unit(
        texts in prop::collection::vec("[ab é😀]{0,12}", 1..5),
    ) {
        for unit in UNITS {
            let mut a = Device::counting(1, unit);
            for text in &texts {
                a.edit(|d| d.update_text("/t", text)).unwrap();
                prop_assert_eq!(&a.view().text("/t").unwrap(), text);
            }
        }
    }
}
