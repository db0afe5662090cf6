//! Real editing histories, end to end. `--nocapture` shows the times.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Instant,
};

use futures::StreamExt;
use serde_json::json;
use tidesync::automerge::{ChangeHash, ReadDoc};
use tidesync_sync::wire::{Entry, Message, Unpacked};
use tidesync_testkit::trace::{self, Trace, Transaction};

use crate::support::{
    proxy::{Proxy, Step, Way},
    *,
};

async fn type_sync_and_read_through_the_binary(name: &str) {
    let (trace, folder) = (Trace::load_or_synthetic(name, 5000).unwrap(), Folder::new());
    let line = |transaction: &Transaction| {
        let splices = transaction.patches.iter();
        let splices = splices.map(|(pos, del, text)| json!({"op": "splice", "path": "/body", "pos": pos, "del": del, "text": text}));
        format!("{}\n", json!(Vec::from_iter(splices)))
    };
    let input: String = trace.transactions.iter().map(line).collect();
    let (_relay, url) = folder.serve("relay").await;
    let timed = async |store, args: &[&str], input: &str| {
        let began = Instant::now();
        let output = folder.run_with(store, args, input).await.ok();
        println!(
            "{name}: {} on {store} took {:.0?}",
            args[0],
            began.elapsed()
        );
        output
    };

    let typed = timed("author", &["edit", "text"], &input).await;
    assert!(typed.ends_with(&format!("saved {}\n", trace.transactions.len())));
    timed("author", &["sync", &url], "").await;
    timed("fresh", &["sync", &url], "").await;
    let read = timed("fresh", &["get", "text", "/body"], "").await;
    assert!(serde_json::from_str::<String>(&read).unwrap() == trace.end_content);
}

#[tokio::test]
async fn sveltecomponent_is_typed_offline_synced_and_read_on_a_fresh_device() {
    type_sync_and_read_through_the_binary("sveltecomponent").await;
}

#[tokio::test]
async fn seph_blog1_is_typed_offline_synced_and_read_on_a_fresh_device() {
    type_sync_and_read_through_the_binary("seph-blog1").await;
}

/// Two people typed this a second apart, so each edit was made on a version that lacked the
/// other's latest. A proxy lets the other's changes through only as far as each edit saw them.
#[tokio::test(flavor = "multi_thread")]
async fn two_peers_replay_friendsforever() {
    let trace = match trace::folder() {
        Some(_) => Trace::load_or_synthetic("friendsforever", 0).unwrap(),
        None => taking_turns(Trace::load_or_synthetic("friendsforever", 2000).unwrap()),
    };
    let (all, folder) = (&trace.transactions, Folder::new());
    let (listener, url) = folder.relay("listener").await;
    let proxy = Proxy::to(&url).await;
    let dialler = folder.synced("dialler", &proxy.url).await;
    let docs = [
        listener.doc("text").await.unwrap(),
        dialler.doc("text").await.unwrap(),
    ];
    soon(
        docs[0]
            .edit(|d| d.splice("/body", 0, 0, ""))
            .await
            .unwrap()
            .delivered(),
    )
    .await
    .unwrap();
    soon(dialler.connect(&proxy.url).unwrap().synced())
        .await
        .unwrap();

    // For each agent, the change up to which the other's are let through.
    let gates = Arc::new(Mutex::new([None::<ChangeHash>; 2]));
    let open_gates = gates.clone();
    proxy.set_rule(move |way, message| {
        let Message::Entry(Entry {
            unpacked: Unpacked::Batch(batch),
            ..
        }) = message
        else {
            return Step::Pass;
        };
        let gate = &mut open_gates.lock().unwrap()[usize::from(way == Way::ToDialler)];
        let step = if gate.is_some() {
            Step::Pass
        } else {
            Step::Hold
        };
        gate.take_if(|last| batch.headers().any(|change| *change.hash == last.0));
        step
    });

    let began = Instant::now();
    let foreign = |t: &Transaction| {
        t.parents
            .iter()
            .copied()
            .filter(|p| all[*p].agent != t.agent)
            .max()
    };
    let seen_by_other: BTreeSet<_> = all.iter().filter_map(foreign).collect();
    let mut hashes = Vec::new();
    for (index, transaction) in all.iter().enumerate() {
        let doc = &docs[transaction.agent];
        if let Some(parent) = foreign(transaction) {
            let (needed, mut changes) = (hashes[parent], doc.changes());
            let has_it = async || {
                doc.read(|view| Ok(view.automerge().get_missing_deps(&[needed]).is_empty()))
                    .await
            };
            if !has_it().await.unwrap() {
                gates.lock().unwrap()[transaction.agent] = Some(needed);
                proxy.reconsider();
                while !has_it().await.unwrap() {
                    // A change that alters nothing, such as a second deletion, makes no event.
                    let _ =
                        tokio::time::timeout(std::time::Duration::from_millis(5), changes.next())
                            .await;
                    assert!(
                        began.elapsed().as_secs() < 600,
                        "edit {index} never got its parent"
                    );
                }
            }
        }
        let mut patches = transaction.patches.iter();
        let edit = doc.edit_pipelined(|d| {
            patches.try_for_each(|(at, deleted, text)| d.splice("/body", *at, *deleted, text))
        });
        let receipt = edit.await.unwrap();
        hashes.push(doc.read(|view| Ok(view.heads()[0])).await.unwrap());
        if seen_by_other.contains(&index) {
            receipt.saved().await.unwrap();
        }
    }
    proxy.pass_all();
    for doc in &docs {
        doc_where(doc, |json| json["body"] == *trace.end_content).await;
    }
    assert_converged(&[&listener, &dialler], "text").await;
    println!("{}: replayed in {:.1?}", trace.name, began.elapsed());
}

/// One person's typing, shared between two who take turns.
fn taking_turns(mut trace: Trace) -> Trace {
    for (index, transaction) in trace.transactions.iter_mut().enumerate() {
        transaction.agent = index / 7 % 2;
        transaction.parents = Vec::from_iter(index.checked_sub(1));
    }
    trace
}
