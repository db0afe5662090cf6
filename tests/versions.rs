//! History on the command line.

use serde_json::{Value as Json, json};

use crate::support::*;

#[tokio::test]
async fn log_names_the_versions_that_get_reads() {
    let folder = Folder::new();
    let lines = ["one", "two"].map(|it| json!([{"op": "add", "path": "/title", "value": it}]));
    let input = format!("{}\n{}\n", lines[0], lines[1]);
    folder.run_with("a", &["edit", "d"], input).await.ok();

    let log = folder.run("a", &["log", "d"]).await.ok();
    let hashes: Vec<_> = log.lines().filter_map(|it| it.split(' ').next()).collect();
    for (hash, content) in
        hashes
            .iter()
            .zip([json!({"title": "two"}), json!({"title": "one"}), json!({})])
    {
        assert_eq!(
            folder.run("a", &["get", "d", "--at", hash]).await.json(),
            content
        );
    }
    assert_eq!(hashes.len(), 3, "{log}");

    let newest: Json = folder.run("a", &["log", "d", "-n1", "--json"]).await.json();
    assert!(
        newest["parents"][0]
            .as_str()
            .unwrap()
            .starts_with(hashes[1])
    );
    let time: jiff::Timestamp = newest["time"].as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(time).as_secs() < 600);

    let get_at = async |version| {
        folder
            .run("a", &["get", "d", "/title", "--at", version])
            .await
    };
    get_at("xyz").await.fails(1, "no version xyz");
    get_at("").await.fails(1, "several versions");
    get_at(hashes[2]).await.fails(1, "nothing at \"/title\"");
    folder
        .run("a", &["log", "none"])
        .await
        .fails(1, "no document");
    assert_eq!(folder.run("a", &["conflicts", "d"]).await.ok(), "");
}
