//! Plain Automerge documents and files, in and out.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use tidesync::{
    DocId, Error,
    automerge::{ActorId, Automerge, ObjType, ROOT, transaction::Transactable},
};
use tidesync_testkit::invalid::{self, Flaw};

use crate::support::*;

/// Makes a change, and gives its bytes.
fn put(doc: &mut Automerge, key: &str) -> Vec<u8> {
    let mut edit = doc.transaction();
    edit.put(ROOT, key, 1).unwrap();
    edit.commit();
    doc.get_last_local_change().unwrap().raw_bytes().into()
}

fn write(folder: &Path, id: DocId, file: &str, content: &[u8]) -> PathBuf {
    let id = id.bare();
    let path = folder
        .join(id[..2].to_lowercase())
        .join(&id[2..])
        .join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

#[tokio::test]
async fn plain_documents_go_in_and_out_with_their_history() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let a = folder.synced("a", &url).await;
    for (name, changes) in [("short", 2), ("long", 600)] {
        let mut plain = Automerge::new();
        (0..changes).for_each(|n| drop(put(&mut plain, &n.to_string())));
        assert!(a.import(name, &plain).await.unwrap().is_new);
        assert!(!a.import(name, &plain).await.unwrap().is_new);
        let doc = a.find(name).await.unwrap();
        let mut copy = doc.to_automerge().await.unwrap();
        assert_eq!(copy.get_heads(), plain.get_heads());

        put(&mut copy, "outside");
        doc.edit(|d| d.put("/inside", 1)).await.unwrap();
        assert!(a.import(name, &copy).await.unwrap().is_new);
        let merged = json(&doc).await;
        assert!(merged["outside"] == 1 && merged["inside"] == 1);
        assert_converged(&[&a, &relay], name).await;
    }
    assert!(
        !a.import("empty", &Automerge::new())
            .await
            .unwrap()
            .has_content
    );
    assert!(!a.contains("empty").await.unwrap());
}

#[tokio::test]
async fn an_import_that_forks_an_actor_is_refused() {
    let folder = Folder::new();
    let replica = folder.open("a").await;
    let [one, other] = ["one", "other"].map(|key| {
        let mut doc = Automerge::new().with_actor(ActorId::from([1; 16]));
        put(&mut doc, key);
        doc
    });
    replica.import("notes", &one).await.unwrap();
    let refused = replica.import("notes", &other).await;
    assert!(
        matches!(refused, Err(Error::NotImported { .. })),
        "{refused:?}"
    );
    assert_eq!(
        json(&replica.find("notes").await.unwrap()).await,
        json!({"one": 1})
    );
}

#[tokio::test]
async fn import_names_each_damaged_file_and_saves_the_rest() {
    let folder = Folder::new();
    let source = folder.path().join("source");
    let ids = [1, 2, 3, 4].map(|n| DocId([n * 50; 16]));
    let mut damaged = Vec::new();

    // Two snapshots that overlap, a repeat, a bundle, and files in no order.
    let mut doc = Automerge::new();
    let a = put(&mut doc, "a");
    let mut fork = doc.fork();
    put(&mut doc, "b");
    put(&mut fork, "c");
    write(&source, ids[0], "snapshot/1", &doc.save());
    write(&source, ids[0], "snapshot/2", &fork.save());
    let (d, e) = (put(&mut fork, "d"), put(&mut fork, "e"));
    write(&source, ids[0], "incremental/1", &[e, a].concat());
    write(&source, ids[0], "incremental/2", &d);
    put(&mut fork, "f");
    let bundle = fork.bundle(fork.get_heads()).unwrap();
    write(&source, ids[0], "incremental/3", bundle.bytes());
    write(&source, ids[0], "sync-state/1", b"not a change");

    // A good change on each side of a bad one, a cut file, an orphan and an empty file.
    let mut doc = Automerge::new();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|key| put(&mut doc, key));
    let mixed = [&a, &c[..20], &b].concat();
    for (name, content) in [("1", &mixed[..]), ("2", &c[..30]), ("3", &d), ("4", &[])] {
        damaged.push(write(
            &source,
            ids[1],
            &format!("incremental/{name}"),
            content,
        ));
    }

    let mut doc = Automerge::new();
    let mut edit = doc.transaction();
    let items = edit.put_object(ROOT, "items", ObjType::List).unwrap();
    edit.insert(items, 0, 1).unwrap();
    let body = edit.put_object(ROOT, "body", ObjType::Text).unwrap();
    edit.splice_text(body, 0, 0, "hi").unwrap();
    edit.commit();
    write(&source, ids[2], "snapshot/1", &doc.save());
    let invalid = invalid::change(&doc, Flaw::UnknownObject);
    damaged.push(write(&source, ids[2], "incremental/1", invalid.raw_bytes()));
    damaged.push(write(&source, ids[3], "snapshot/1", &doc.save()[..50]));
    fs::create_dir_all(source.join("st")).unwrap();
    fs::write(source.join("st/orage-adapter-id"), "an id").unwrap();

    for new in [3, 0] {
        let ran = folder.run("a", &["import", source.to_str().unwrap()]).await;
        ran.fails(1, &format!("problems: {}", damaged.len()));
        assert_eq!(ran.out, format!("imported 3; with new changes: {new}\n"));
        for path in &damaged {
            assert!(ran.err.contains(&format!("{path:?} is damaged")), "{ran:?}");
        }
    }
    let expected = [
        json!({"a": 1, "b": 1, "c": 1, "d": 1, "e": 1, "f": 1}),
        json!({"a": 1, "b": 1}),
        json!({"items": [1], "body": "hi"}),
    ];
    for (id, expected) in ids.iter().zip(expected) {
        assert_eq!(
            folder.run("a", &["get", &id.to_string()]).await.json(),
            expected
        );
    }
    assert_eq!(fs::read(&damaged[0]).unwrap(), mixed);
    let status = folder.run("a", &["status", "--json"]).await.json();
    assert!(status["documents"] == 3 && status["pending"] == 0);

    folder
        .run("b", &["import", "nowhere"])
        .await
        .fails(1, "nowhere");
    let empty = source.join("st");
    (folder.run("b", &["import", empty.to_str().unwrap()]).await).fails(1, "no documents");
    assert!(!folder.db("b").exists());
}

#[tokio::test]
async fn exported_files_load_and_import_as_the_same_documents() {
    let folder = Folder::new();
    let a = folder.open("a").await;
    let unnamed = a.create("default").await.unwrap().id().to_string();
    let names = ["notes", "Notes", "..", "a:b", "v1.2 🦀", &unnamed];
    for (count, name) in (1..).zip(names) {
        push(&a, name, 0..if name == "a:b" { 600 } else { count }).await;
    }
    push(&a, "work/plans", 0..1).await;

    let out = folder.path().join("out");
    let path = out.to_str().unwrap();
    for _ in 0..2 {
        assert_eq!(
            folder.run("a", &["export", path]).await.ok(),
            "exported 6\n"
        );
    }
    assert_eq!(fs::read_dir(&out).unwrap().count(), names.len());
    let loaded = Automerge::load(&fs::read(out.join("v1.2 🦀.automerge")).unwrap()).unwrap();
    let original = a.find("v1.2 🦀").await.unwrap().to_automerge().await;
    assert_eq!(loaded.get_heads(), original.unwrap().get_heads());

    folder.run("b", &["import", path]).await.ok();
    let b = folder.open("b").await;
    let list =
        async |replica: &tidesync::Replica| format!("{:?}", replica.list("default").await.unwrap());
    assert_eq!(list(&a).await, list(&b).await);
    for name in names {
        assert_converged(&[&a, &b], name).await;
    }
    let ran = folder
        .run("a", &["export", path, "work/plans", "nothing"])
        .await;
    ran.fails(1, "there is no document nothing");
    assert!(out.join("plans.automerge").exists());
}

#[tokio::test]
async fn an_import_cannot_be_forgotten_until_a_peer_has_it() {
    let (folder, mut plain) = (Folder::new(), Automerge::new());
    put(&mut plain, "x");
    let (a, url) = folder.relay("a").await;
    a.import("notes", &plain).await.unwrap();
    assert!(matches!(
        a.forget("notes").await,
        Err(Error::Undelivered(_))
    ));
    let picky = any_port().review(|_| tidesync::Review::Refuse("no".into()));
    let ((_picky, picky_url), c) = (
        folder.relay_with("picky", picky).await,
        folder.open("c").await,
    );
    for name in ["notes", "~local/notes"] {
        c.import(name, &plain).await.unwrap();
    }
    assert!(soon(c.connect(picky_url).unwrap().synced()).await.is_err());
    assert!(matches!(
        c.forget("notes").await,
        Err(Error::Undelivered(_))
    ));
    c.forget("~local/notes").await.unwrap();

    let b = folder.synced("b", &url).await;
    eventually(async || a.forget("notes").await.is_ok()).await;
    assert!(b.contains("notes").await.unwrap());
}
