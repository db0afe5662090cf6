use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use tidesync_doc::{Action, DocError, Patch, automerge::ChangeHash};

use crate::{Device, meet, pair, scripts};

#[test]
fn history_lists_each_change_with_its_time_and_reads_as_it_was() {
    let mut a = Device::new(1);
    for (seconds, title) in [(100, "one"), (200, "two")] {
        a.doc.set_time(Duration::from_secs(seconds));
        a.edit(|d| d.put("/title", title)).unwrap();
    }
    let view = a.view();
    let [first, second] = &view.history()[..] else {
        panic!()
    };
    assert_eq!(second.time, Some(UNIX_EPOCH + Duration::from_secs(200)));
    assert_eq!((&second.parents, second.operations), (&vec![first.hash], 1));
    let version = [first.hash];
    let past = view.at(&version).unwrap();
    assert_eq!(past.text("/title").unwrap(), "one");
    assert_eq!(
        (past.heads(), past.history()),
        (vec![first.hash], vec![first.clone()])
    );
    let (path, action) = ("/title".into(), Action::Put("two".into()));
    assert_eq!(
        view.diff(&version, &view.heads()),
        Ok(vec![Patch { path, action }])
    );

    let unknown = [ChangeHash([7; 32])];
    let error = DocError::UnknownVersion(unknown[0].to_string());
    assert_eq!(view.at(&unknown).err(), Some(error.clone()));
    assert_eq!(a.edit(|d| d.revert(&unknown)), Err(error));
}

#[test]
fn a_revert_keeps_what_it_need_not_touch() {
    let (mut a, mut b) = pair(|d| d.splice("/t", 0, 0, "draft"));
    let version = a.view().heads();
    a.edit(|d| d.splice("/t", 0, 1, "C")).unwrap();
    a.edit(|d| d.revert(&version)).unwrap();
    b.edit(|d| d.splice("/t", 5, 0, "s")).unwrap();
    meet(&mut a, &mut b);
    assert_eq!(a.json()["t"], "drafts");
}

proptest! {
    #![proptest_config(tidesync_testkit::seeded(200))]

    #[test]
    fn any_version_can_be_read_and_gone_back_to(
        ours in scripts::edits(1..8),
        theirs in scripts::edits(0..4),
        back in any::<prop::sample::Index>(),
    ) {
        let (mut a, mut b) = pair(scripts::start);
        let mut versions = Vec::new();
        theirs.iter().for_each(|edit| b.run(edit));
        for (done, edit) in ours.iter().enumerate() {
            versions.push((a.view().heads(), a.looks()));
            a.run(edit);
            if done == ours.len() / 2 {
                meet(&mut a, &mut b);
            }
        }
        meet(&mut a, &mut b);
        prop_assert_eq!(a.view().history(), b.view().history());
        let (heads, looks) = back.get(&versions);
        let view = a.view();
        let past = view.at(heads).unwrap();
        let content = past.get("").unwrap().unwrap().to_json();
        prop_assert_eq!(&(content, past.marks("/text").unwrap()), looks);
        a.edit(|d| d.revert(heads)).unwrap();
        prop_assert_eq!(&a.looks(), looks);
    }
}
