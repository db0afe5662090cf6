//! Any edits on three replicas, under any order of connections, repeats and restarts, converge to
//! what plain Automerge makes of the same changes.

use proptest::prelude::*;
use serde_json::json;
use tidesync::{
    Dial, DocError, Editor, Replica, SyncLimits, SyncOutcome,
    automerge::{AutoSerde, Automerge, ReadDoc},
};
use tidesync_sync::wire::Message;

use crate::support::{
    proxy::{Proxy, Step},
    *,
};

const DOCS: [&str; 2] = ["one", "two"];

#[derive(Debug, Clone)]
enum Event {
    Edit {
        who: usize,
        doc: usize,
        writes: Vec<(u8, usize)>,
    },
    /// With a cut, the connection breaks once before that many answers, so entries are repeated.
    Sync {
        from: usize,
        to: usize,
        cut: Option<usize>,
    },
    Restart(usize),
}

fn event() -> impl Strategy<Value = Event> {
    let writes = prop::collection::vec((0..7u8, 0..50usize), 1..4);
    prop_oneof![
        6 => (0..3usize, 0..2usize, writes).prop_map(|(who, doc, writes)| Event::Edit { who, doc, writes }),
        3 => (0..3usize, 1..3usize, prop::option::of(0..3usize))
            .prop_map(|(from, step, cut)| Event::Sync { from, to: (from + step) % 3, cut }),
        1 => (0..3usize).prop_map(Event::Restart),
    ]
}

fn write(d: &mut Editor, (kind, n): (u8, usize)) -> Result<(), DocError> {
    let (chars, items) = (
        d.length("/text").unwrap_or(0),
        d.length("/list").unwrap_or(0),
    );
    match kind {
        0 | 1 => d.splice("/text", n % (chars + 1), 0, ["a", "é😀"][n % 2]),
        2 if chars > 0 => d.splice("/text", n % chars, 1, ""),
        3 if items > 0 => d.delete(&format!("/list/{}", n % items)),
        4 => d.increment("/count", n as i64),
        5 => d.put(&format!("/map/{}", n % 3), json!({"n": [n]})),
        _ => d.push("/list", n),
    }
}

async fn sync_through_proxy(from: &Replica, to: &Replica, name: usize, mut cut: Option<usize>) {
    let listener = to.listen(any_port()).await.unwrap();
    let proxy = Proxy::to(&listener.url()).await;
    proxy.set_rule(move |_, message| match (message, cut) {
        (Message::Answer { .. }, Some(left)) => {
            cut = left.checked_sub(1);
            if left == 0 { Step::Cut } else { Step::Pass }
        }
        _ => Step::Pass,
    });
    let dial = Dial::new(&proxy.url).name(name.to_string());
    assert_eq!(
        from.sync_once(dial, SyncLimits::default()).await,
        Ok(SyncOutcome::Done)
    );
    listener.close().await;
}

async fn play(events: Vec<Event>) {
    let folder = Folder::new();
    let mut replicas = [
        folder.open("0").await,
        folder.open("1").await,
        folder.open("2").await,
    ];
    let mut plain = [Automerge::new(), Automerge::new()];
    let last_syncs = [(1, 0), (2, 0), (1, 0)].map(|(from, to)| Event::Sync {
        from,
        to,
        cut: None,
    });
    for event in events.into_iter().chain(last_syncs) {
        match event {
            Event::Edit {
                who,
                doc: index,
                writes,
            } => {
                let doc = replicas[who].doc(DOCS[index]).await.unwrap();
                doc.edit(|d| writes.into_iter().try_for_each(|w| write(d, w)))
                    .await
                    .unwrap();
                let changes = doc.read(|view| Ok(view.automerge().get_changes(&[]))).await;
                plain[index].apply_changes(changes.unwrap()).unwrap();
            }
            Event::Sync { from, to, cut } => {
                sync_through_proxy(&replicas[from], &replicas[to], to, cut).await
            }
            Event::Restart(who) => {
                close(replicas[who].clone()).await;
                replicas[who] = folder.open(&who.to_string()).await;
            }
        }
    }
    for (name, plain) in DOCS
        .iter()
        .zip(&plain)
        .filter(|(_, plain)| !plain.is_empty())
    {
        for replica in &replicas {
            let doc = replica.doc(name).await.unwrap();
            let read =
                doc.read(|view| Ok((view.heads(), json!(AutoSerde::from(view.automerge())))));
            assert_eq!(
                read.await.unwrap(),
                (plain.get_heads(), json!(AutoSerde::from(plain)))
            );
            assert!(plain.get_missing_deps(&[]).is_empty());
        }
    }
}

proptest! {
    #![proptest_config(tidesync_testkit::seeded(64))]

    #[test]
    fn three_replicas_converge_to_what_automerge_gives(events in prop::collection::vec(event(), 1..40)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(play(events));
    }
}
