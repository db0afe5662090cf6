//! Conflicts between real replicas, under each policy.

use futures::StreamExt;
use serde_json::json;
use tidesync::{Connection, Doc, Policy, Replica};

use crate::support::*;

#[tokio::test]
async fn s23_one_name_on_two_devices_is_one_document() {
    let folder = Folder::new();
    let (_relay, url) = folder.relay("relay").await;
    let (a, b) = (folder.open("a").await, folder.open("b").await);
    let start = json!({"items": [], "settings": {}});
    for (replica, first) in [(&a, 1), (&b, 3)] {
        let doc = replica.doc("shopping").await.unwrap();
        doc.edit(|d| d.template(&start)).await.unwrap();
        push(replica, "shopping", [first, first + 1]).await;
        let extra = json!({"from": first});
        doc.edit(|d| d.put("/settings/extra", extra)).await.unwrap();
    }
    sync(&a, &url).await;
    sync(&b, &url).await;
    assert_converged(&[&a, &b], "shopping").await;
    assert_eq!(a.list("default").await.unwrap().len(), 1);
    assert_eq!(sorted(items(&a, "shopping").await), [1, 2, 3, 4]);
    let doc = a.doc("shopping").await.unwrap();
    let shown = json(&doc).await["settings"]["extra"].clone();
    let other = json!({"from": 4 - shown["from"].as_i64().unwrap()});
    let expected = json!({"path": "/settings/extra", "winner": shown, "losers": [other]});
    for store in ["a", "b"] {
        let listed = folder.run(store, &["conflicts", "shopping"]).await;
        assert_eq!(listed.json(), expected);
    }

    let c = folder.open("c").await;
    push(&c, "shopping", [5, 6]).await;
    doc.edit(|d| d.delete("/items")).await.unwrap();
    sync(&c, &url).await;
    assert_converged(&[&a, &b, &c], "shopping").await;
    for replica in [&a, &b, &c] {
        let doc = replica.doc("shopping").await.unwrap();
        let conflict = doc.conflicts().await.unwrap().remove(0);
        assert_eq!((&*conflict.path, &conflict.winner), ("/items", &None));
        let hidden: Vec<i64> = conflict.losers[0].to_typed().unwrap();
        assert_eq!(sorted(hidden), [1, 2, 3, 4, 5, 6]);
    }
}

/// Two replicas that have set `/title` apart, to `a` and to `b`, and then met. `b` has won.
async fn clash(folder: &Folder, policy: Policy) -> [(Replica, Doc); 2] {
    let (a, url) = folder.relay("a").await;
    let b = folder.open("b").await;
    let write = async |replica: Replica, titles: &[&str]| {
        let doc = replica.doc("notes").await.unwrap();
        let doc = doc.with_policy("/title", policy.clone()).unwrap();
        for title in titles {
            doc.edit(|d| d.put("/title", *title)).await.unwrap();
        }
        (replica, doc)
    };
    let sides = [write(a, &["a"]).await, write(b, &["draft", "b"]).await];
    sync(&sides[1].0, &url).await;
    sides
}

#[tokio::test]
async fn a_merge_function_shows_the_same_everywhere_and_writes_nothing() {
    let folder = Folder::new();
    for (_, doc) in &clash(&folder, Policy::join(" | ")).await {
        assert_eq!(doc.text("/title").await.unwrap(), "a | b");
        let history = doc.read(|view| Ok(view.history())).await.unwrap();
        assert_eq!(history.iter().map(|it| it.operations).sum::<u64>(), 3);
    }
}

#[tokio::test]
async fn both_sides_are_asked_until_one_chooses() {
    let folder = Folder::new();
    let [(_, a), (_, b)] = &clash(&folder, Policy::Ask).await;
    let (mut asked_a, mut asked_b) = (a.watch_conflicts(), b.watch_conflicts());
    let questions = soon(asked_a.next()).await.unwrap().unwrap();
    assert_eq!(soon(asked_b.next()).await.unwrap().unwrap(), questions);
    let choice = Some(questions[0].losers[0].clone());
    a.edit(|d| d.resolve(&questions[0], choice)).await.unwrap();
    assert_eq!(soon(asked_a.next()).await.unwrap().unwrap(), []);
    assert_eq!(soon(asked_b.next()).await.unwrap().unwrap(), []);
    assert_eq!(b.text("/title").await.unwrap(), "a");
}

#[tokio::test]
async fn the_loser_makes_one_conflicted_copy_which_syncs() {
    let folder = Folder::new();
    let [(a, _), (b, _of_b)] = clash(&folder, Policy::ConflictedCopy).await;
    // The handle that made copies is gone, so a later one must take over.
    let doc = a.doc("notes").await.unwrap();
    let _doc = doc.with_policy("", Policy::ConflictedCopy).unwrap();
    eventually(async || b.list("default").await.unwrap().len() == 2).await;
    let name = b.list("default").await.unwrap().remove(1);
    assert!(name.to_string().starts_with("notes (Conflicted Copy "));
    let copy = b.find(name).await.unwrap();
    doc_where(&copy, |json| *json == json!({"title": "a"})).await;
    assert_eq!(copy.read(|view| Ok(view.history().len())).await, Ok(2));
}

#[tokio::test]
async fn no_one_but_its_author_makes_a_copy() {
    let folder = Folder::new();
    let [(a, of_a), (b, of_b)] = clash(&folder, Policy::LastWriteWins).await;
    let of_b = of_b.with_policy("/*", Policy::ConflictedCopy).unwrap();
    let copies = async || {
        let mut contents = Vec::new();
        for name in b.list("default").await.unwrap().split_off(1) {
            contents.push(json(&b.find(name).await.unwrap()).await);
        }
        contents
    };
    // Once `b` has made a second copy of its own, it has been through all conflicts before it.
    for key in ["y", "z"] {
        let path = format!("/{key}");
        go_offline(&b).await;
        of_b.edit(|d| d.put(&path, "b")).await.unwrap();
        (of_a
            .edit(|d| d.put("/pad", key).and(d.put(&path, "a")))
            .await)
            .unwrap();
        b.resume();
        eventually(async || copies().await.iter().any(|copy| copy[key] == "b")).await;
        assert_converged(&[&a, &b], "notes").await;
    }
    assert_eq!(copies().await.len(), 2);
}

#[tokio::test]
async fn a_copy_that_was_deleted_is_not_made_again() {
    let folder = Folder::new();
    let [(a, of_a), (b, of_b)] = clash(&folder, Policy::ConflictedCopy).await;
    let copies = async || a.list("default").await.unwrap().split_off(1);
    eventually(async || copies().await.len() == 1).await;
    let first = copies().await.remove(0);
    doc_where(&a.find(&first).await.unwrap(), |json| json["title"] == "a").await;
    a.delete(&first).await.unwrap();

    // A new handle knows nothing of the first copy. Its second one shows that it got past it.
    let of_a = of_a.with_policy("", Policy::ConflictedCopy).unwrap();
    go_offline(&b).await;
    of_a.edit(|d| d.put("/z", "a")).await.unwrap();
    (of_b.edit(|d| d.put("/pad", 1).and(d.put("/z", "b"))).await).unwrap();
    b.resume();
    eventually(async || !copies().await.is_empty()).await;
    assert!(!copies().await.contains(&first));
    assert_eq!(a.status().await.unwrap().last_error, None);
}

async fn go_offline(replica: &Replica) {
    replica.pause();
    status_where(replica, |it| it.remotes[0].connection == Connection::Paused).await;
}
