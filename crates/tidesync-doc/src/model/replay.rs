//! Applies a remote keystroke in microseconds.
//!
//! `apply_changes` costs the size of the document, however small the change. But a change that
//! was made on exactly this version can be made again, as a local transaction under its actor
//! and time. If the hash comes out the same, so did everything else.

use automerge::{
    Automerge, Change, ObjId, ObjType, Prop, ReadDoc,
    legacy::{ElementId, Key, Op, OpId, OpType},
    transaction::{CommitOptions, Transactable, Transaction},
};

use super::{Action, TextUnit, Value, journal::Journal, ops};

pub(super) enum Replay {
    /// The document now has the change, and the journal its patches.
    Proved(Journal),
    /// The document is untouched.
    Declined,
    /// The document has a change that no one made, and must be thrown away.
    Diverged,
}

pub(super) fn replay(doc: &mut Automerge, change: &Change, mut journal: Journal) -> Replay {
    if !continues(doc, change) {
        return Replay::Declined;
    }
    let own_actor = doc.get_actor().clone();
    doc.set_actor(change.actor_id().clone());
    let outcome = match make_again(doc, change, &mut journal) {
        Some(hash) if hash == change.hash() => Replay::Proved(journal),
        Some(_) => Replay::Diverged,
        None => Replay::Declined,
    };
    doc.set_actor(own_actor);
    outcome
}

/// Whether a transaction begun now would get the change's dependencies and first counter.
fn continues(doc: &Automerge, change: &Change) -> bool {
    let heads = doc.get_heads();
    if !change.extra_bytes().is_empty() || !heads.iter().all(|h| change.deps().contains(h)) {
        return false;
    }
    let mut max_op = 0;
    let mut follows_actor = change.seq() == 1;
    for dep in change.deps() {
        let Some(meta) = doc.get_change_meta_by_hash(dep) else {
            return false;
        };
        let is_previous = *meta.actor == *change.actor_id() && meta.seq + 1 == change.seq();
        if !is_previous && !heads.contains(dep) {
            return false;
        }
        follows_actor |= is_previous;
        max_op = max_op.max(meta.max_op);
    }
    follows_actor && change.start_op().get() == max_op + 1
}

fn make_again(
    doc: &mut Automerge,
    change: &Change,
    journal: &mut Journal,
) -> Option<automerge::ChangeHash> {
    // Dropping the transaction rolls it back.
    let mut tx = doc.transaction();
    for (done, op) in change.decode().operations.into_iter().enumerate() {
        make_op(&mut tx, op, journal)?;
        // Automerge leaves out a write that changes nothing.
        if tx.pending_ops() != done + 1 {
            return None;
        }
    }
    let mut options = CommitOptions::default().with_time(change.timestamp());
    options.message = change.message().map(str::to_owned);
    tx.commit_with(options).0
}

fn make_op(tx: &mut Transaction<'_>, op: Op, journal: &mut Journal) -> Option<()> {
    let obj = ops::public_object(&op.obj);
    let kind = tx.object_type(&obj).ok()?;
    let mut width = 1;
    let prop = match (&op.key, op.insert) {
        (Key::Map(key), false) if kind == ObjType::Map => Prop::Map(key.to_string()),
        (Key::Seq(ElementId::Head), true) => Prop::Seq(0),
        (Key::Seq(ElementId::Id(element)), insert) => {
            let index;
            (index, width) = locate(tx, &obj, kind, element)?;
            Prop::Seq(if insert { index + width } else { index })
        }
        _ => return None,
    };
    // A local write replaces every value there. One that settled a conflict replaced only some.
    if !op.insert {
        let replaced = tx.get_all(&obj, prop.clone()).ok()?;
        let is_named = |id: &ObjId| op.pred.iter().any(|pred| ops::public_id(pred) == *id);
        if replaced.len() != op.pred.len() || !replaced.iter().all(|(_, id)| is_named(id)) {
            return None;
        }
    }
    let action = journal.is_wanted().then(|| op.action.clone());
    match (op.action, prop.clone(), op.insert) {
        (OpType::Put(value), Prop::Seq(index), true) => tx.insert(&obj, index, value).ok(),
        (OpType::Make(made), Prop::Seq(index), true) if kind == ObjType::List => {
            tx.insert_object(&obj, index, made).ok().map(drop)
        }
        (_, _, true) => None,
        (OpType::Delete, prop, _) => tx.delete(&obj, prop).ok(),
        _ if kind == ObjType::Text => None,
        (OpType::Put(value), prop, _) => tx.put(&obj, prop, value).ok(),
        (OpType::Make(made), prop, _) => tx.put_object(&obj, prop, made).ok().map(drop),
        (OpType::Increment(amount), prop, _) => tx.increment(&obj, prop, amount).ok(),
        _ => None,
    }?;
    let place = (&obj, &prop);
    match (action, &prop) {
        (Some(OpType::Put(value)), Prop::Seq(index)) if kind == ObjType::Text => {
            journal.note_text(tx, &obj, *index, value.as_str().unwrap_or("\u{fffc}"));
        }
        (Some(OpType::Put(value)), _) => journal.note_write(tx, place, (&value).into(), op.insert),
        (Some(OpType::Make(made)), _) => {
            let empty = Value::shallow(&automerge::Value::Object(made));
            journal.note_write(tx, place, empty, op.insert);
        }
        (Some(OpType::Increment(amount)), _) => {
            journal.note(tx, (&obj, Some(&prop)), || Action::Increment(amount));
        }
        (Some(OpType::Delete), _) => journal.note_removal(tx, place, width),
        _ => {}
    }
    Some(())
}

/// The index and width of an element that is visible and has never been overwritten.
fn locate(
    tx: &Transaction<'_>,
    sequence: &ObjId,
    kind: ObjType,
    element: &OpId,
) -> Option<(usize, usize)> {
    let index = ops::index_of(tx, sequence, element, None)?;
    let (value, id) = tx.get(sequence, index).ok()??;
    let width = match kind {
        ObjType::Text => TextUnit::of(tx).count(value.as_str()?),
        _ => 1,
    };
    (id == ops::public_id(element)).then_some((index, width))
}

#[cfg(test)]
mod tests {
    use automerge::{ActorId, ROOT};
    use proptest::prelude::*;

    use super::*;

    /// One write of any kind that replay takes on, chosen by three numbers.
    fn write(tx: &mut Transaction<'_>, (kind, a, b): (u8, usize, usize)) {
        let child = |key| tx.get(ROOT, key).unwrap().unwrap().1;
        let (text, list) = (child("text"), child("list"));
        let (chars, items) = (tx.length(&text), tx.length(&list));
        let key = ["x", "y", "z"][a % 3];
        match kind % 9 {
            0..=2 => {
                let at = a % (chars + 1);
                let delete = (b % 3).min(chars - at) as isize;
                let typed = ["", "a", "é😀"][b / 3 % 3];
                tx.splice_text(&text, at, delete, typed).unwrap();
            }
            3 => tx.insert(&list, a % (items + 1), b as i64).unwrap(),
            4 if items > 0 => tx.delete(&list, a % items).unwrap(),
            5 if items > 0 => tx.put(&list, a % items, b as i64).unwrap(),
            6 => tx.put(ROOT, key, b as i64).unwrap(),
            7 => tx.increment(ROOT, "count", b as i64).unwrap(),
            _ => {
                let map = tx.put_object(ROOT, key, ObjType::Map).unwrap();
                tx.put(map, "inner", true).unwrap();
            }
        }
    }

    fn start() -> Automerge {
        let mut doc = Automerge::new().with_actor(ActorId::from([9]));
        let mut tx = doc.transaction();
        tx.put_object(ROOT, "text", ObjType::Text).unwrap();
        tx.put_object(ROOT, "list", ObjType::List).unwrap();
        tx.put(ROOT, "count", automerge::ScalarValue::counter(0))
            .unwrap();
        tx.commit();
        doc
    }

    proptest! {
        #![proptest_config(tidesync_testkit::seeded(500))]

        #[test]
        fn replay_gives_what_apply_changes_gives(
            edits in prop::collection::vec(
                (0..2usize, 0..4u8, prop::collection::vec((any::<u8>(), 0..99usize, 0..99usize), 1..4)),
                1..40,
            ),
        ) {
            let mut writers = [0, 1].map(|id| start().with_actor(ActorId::from([id])));
            let (mut replayed, mut applied) = (start(), start());
            for (who, apart, writes) in edits {
                if apart != 0 {
                    let mut other = writers[1 - who].clone();
                    writers[who].merge(&mut other).unwrap();
                }
                let mut tx = writers[who].transaction();
                writes.into_iter().for_each(|numbers| write(&mut tx, numbers));
                let Some(hash) = tx.commit().0 else { continue };
                let change = writers[who].get_change_by_hash(&hash).unwrap();

                applied.apply_changes([change.clone()]).unwrap();
                match replay(&mut replayed, &change, Journal::default()) {
                    Replay::Proved(_) => {}
                    Replay::Declined => replayed.apply_changes([change]).unwrap(),
                    Replay::Diverged => prop_assert!(false, "an honest change diverged"),
                }
                prop_assert_eq!(replayed.get_heads(), applied.get_heads());
                prop_assert_eq!(replayed.hydrate(None), applied.hydrate(None));
            }
            prop_assert_eq!(replayed.save(), applied.save());
        }
    }

    #[test]
    fn typing_and_deleting_take_the_fast_path() {
        let (mut writer, mut reader) = (start().fork(), start());
        let text = writer.get(ROOT, "text").unwrap().unwrap().1;
        for (at, delete, typed) in [(0, 0, "a😀b"), (2, 0, "x"), (1, 2, ""), (0, 1, "yz")] {
            let mut tx = writer.transaction();
            tx.splice_text(&text, at, delete, typed).unwrap();
            tx.commit_with(CommitOptions::default().with_time(7).with_message("m"));
            let change = writer.get_last_local_change().unwrap();
            let outcome = replay(&mut reader, &change, Journal::default());
            assert!(matches!(outcome, Replay::Proved(_)));
        }
        assert_eq!(reader.text(text).unwrap(), "yzb");
    }
}
