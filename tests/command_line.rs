//! The binary, as a script uses it.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tidesync::Review;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::{
    cli::{Ran, keystroke},
    *,
};

/// A command on the store `a`, with these variables set and empty.
fn with_empty(folder: &Folder, variables: &[&str], args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidesync"));
    command.args(args).arg("--db").arg(folder.db("a"));
    command.envs(variables.iter().map(|name| (name, "")));
    command.stdout(Stdio::piped()).kill_on_drop(true);
    command
}

async fn run(mut command: Command) -> Ran {
    let output = soon(command.output()).await.unwrap();
    Ran {
        code: output.status.code(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Reads one line and closes the pipe, as `head -1` does.
async fn head(child: &mut Child) -> String {
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let line = soon(lines.next_line()).await.unwrap();
    line.expect("the output ended")
}

#[tokio::test]
async fn edit_offline_sync_and_read_elsewhere() {
    let folder = Folder::new();
    let line = r#"[{"op":"add","path":"/title","value":"Groceries"},{"op":"splice","path":"/body","pos":0,"del":0,"text":"milk"}]"#;
    assert!(
        folder
            .run_with("a", &["edit", "groceries"], line)
            .await
            .ok()
            .ends_with("saved 1\n")
    );
    folder.run("a", &["edit", "empty"]).await.ok();
    let status = async || folder.run("a", &["status", "--json"]).await.json();
    assert_eq!(
        status().await,
        json!({"documents": 2, "pending": 1, "dead": 0, "parked": 0, "remotes": []})
    );

    let (_relay, url) = folder.serve("relay").await;
    for store in ["a", "b"] {
        assert_eq!(folder.run(store, &["sync", &url]).await.ok(), "");
    }
    assert_eq!(status().await["pending"], 0);
    for store in ["b", "relay"] {
        assert_eq!(folder.run(store, &["ls"]).await.ok(), "empty\ngroceries\n");
        let whole = folder.run(store, &["get", "groceries"]).await.json();
        assert_eq!(whole, json!({"title": "Groceries", "body": "milk"}));
        assert_eq!(folder.run(store, &["check"]).await.ok(), "ok: 2 checked\n");
    }
    folder
        .run("b", &["get", "other"])
        .await
        .fails(1, "no document other");
    folder
        .run("b", &["get", "groceries", "/none"])
        .await
        .fails(1, "nothing at \"/none\"");
}

#[tokio::test]
async fn edit_and_watch_are_live_through_a_relay() {
    let folder = Folder::new();
    let (_relay, url) = folder.serve("relay").await;
    let mut watcher = folder.start("b", &["watch", "work/notes", "/body", "--remote", &url]);
    assert_eq!(watcher.line().await.unwrap(), "null");
    let mut editor = folder.start("a", &["edit", "work/notes", "--remote", &url]);
    for length in 0..3 {
        editor.write(&keystroke(length)).await;
        editor.skip_to(&format!("delivered {}", length + 1)).await;
        assert_eq!(
            watcher.line().await.unwrap(),
            format!("{:?}", "x".repeat(length + 1))
        );
    }
    // `delivered` speaks of the remote that is named, though the store has an earlier one.
    folder
        .run("d", &["sync", &url, "--space", "work"])
        .await
        .ok();
    let second = [
        "edit",
        "work/other",
        "--remote",
        &url,
        "--remote-name",
        "second",
    ];
    assert!(
        folder
            .run_with("d", &second, keystroke(0))
            .await
            .ok()
            .contains("delivered 1\n")
    );
    // A device that has never seen the document edits it where it ends.
    let late = folder
        .run_with("c", &["edit", "work/notes", "--remote", &url], keystroke(3))
        .await
        .ok();
    assert!(late.contains("saved 1\n") && late.contains("delivered 1\n"));
    assert_eq!(watcher.line().await.unwrap(), "\"xxxx\"");
}

#[tokio::test]
async fn a_bad_line_stops_edit_with_its_number_and_keeps_the_lines_before() {
    let deep = format!(
        r#"[{{"op":"add","path":"/a","value":{}}}]"#,
        "[".repeat(100_000)
    );
    for (bad, cause) in [
        (&b"not json"[..], "not a JSON Patch array"),
        (
            br#"{"op":"add","path":"/a","value":1}"#,
            "in [ ]"),
        (br#"[{"op":"splice","path":"/body","pos":0,"del":1,"value":"y"}]"#, "unknown field `value`"),
        (
            br#"[{"op":"frob\u001b[2J","path":"/a"}]"#,
            "unknown variant",
        ),
        (br#"[{"op":"add","path":"/a"}]"#, "missing field `value`"),
        (br#"[{"op":"splice","path":"/body","pos":-1,"del":0,"text":""}]"#, "-1"),
        (
            br#"[{"op":"add","path":"/a","value":[1]},{"op":"splice","path":"/body","pos":9,"del":0,"text":""}]"#,
            "past the end",
        ),
        (b"\xff\xfe[\0]\0", "UTF-16"),
        (b"[\"caf\xe9\"]", "not UTF-8"),
        (b"[]\r[]\r", "CR alone"),
        (b"```json", "code fence"),
        (b"// edits", "no comments"),
        (b"[\n]", "on one line"),
        (b"[[],[]]", "a line of its own"),
        (br#"[{"op":"add","path":"/a","value":NaN}]"#, "it has \"NaN"),
        (br#"[{"op":"splice","path":"/body","pos":0.0,"del":0,"text":""}]"#, "a whole number"),
        (deep.as_bytes(), "recursion limit"),
    ] {
        let folder = Folder::new();
        let input = [
            keystroke(0).as_bytes(),
            b"\n",
            bad,
            b"\n",
            keystroke(1).as_bytes(),
        ]
        .concat();
        let ran = folder.run_with("a", &["edit", "notes"], input).await;
        ran.fails(1, "line 3: ");
        ran.fails(1, cause);
        assert!(
            ran.out.ends_with("saved 1\n") && !ran.err.contains('\x1b'),
            "{ran:?}"
        );
        assert_eq!(
            folder.run("a", &["get", "notes"]).await.json(),
            json!({"body": "x"})
        );
    }
}

#[tokio::test]
async fn edit_takes_lines_as_editors_save_them() {
    let folder = Folder::new();
    let input =
        format!("\u{feff}{}\n  \n{}", keystroke(0), keystroke(1).trim_end()).replace('\n', "\r\n");
    assert!(
        folder
            .run_with("a", &["edit", "notes"], input)
            .await
            .ok()
            .ends_with("saved 2\n")
    );
    assert_eq!(
        folder.run("a", &["get", "notes", "/body"]).await.json(),
        "xx"
    );
}

#[tokio::test]
async fn commands_that_only_read_create_no_store() {
    let folder = Folder::new();
    for args in [
        &["get", "notes"][..],
        &["ls"],
        &["status"],
        &["check"],
        &["queue", "list"],
        &["queue", "retry", "--all"],
    ] {
        folder.run("none", args).await.fails(1, "there is no store");
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_file_that_is_no_store_is_named_and_left_alone() {
    let folder = Folder::new();
    std::fs::write(folder.db("diary"), "Dear diary").unwrap();
    folder
        .run("diary", &["edit", "notes"])
        .await
        .fails(1, "diary.db\": the file is not a tidesync store");
    assert_eq!(std::fs::read(folder.db("diary")).unwrap(), b"Dear diary");
}

#[tokio::test]
async fn sync_succeeds_only_when_nothing_is_left() {
    let folder = Folder::new();
    folder
        .run_with("a", &["edit", "work/notes"], keystroke(0))
        .await
        .ok();
    let (_port, nowhere) = closed_port();
    folder
        .run("a", &["sync", &nowhere, "--timeout", "0.3"])
        .await
        .fails(75, "refused");
    folder
        .run("typo", &["sync", "localhost"])
        .await
        .fails(1, "ws://host:port");
    assert!(!folder.db("typo").exists());
    let impatient = [
        "edit",
        "work/notes",
        "--remote",
        &nowhere,
        "--timeout",
        "0.1",
    ];
    folder
        .run("a", &impatient)
        .await
        .fails(75, "not all delivered");
    folder
        .run("created", &impatient)
        .await
        .fails(75, "not all delivered");

    let (_relay, url) = folder.serve("relay").await;
    folder
        .run("a", &["sync", &url])
        .await
        .fails(3, "--space work");
    assert_eq!(folder.run("relay", &["ls"]).await.ok(), "");
    folder
        .run("a", &["sync", &url, "--space", "work"])
        .await
        .ok();
    assert_eq!(folder.run("relay", &["ls"]).await.ok(), "work/notes\n");

    folder.run("a", &["sync", &url]).await.ok();
    folder
        .run_with("a", &["edit", "x"], keystroke(0))
        .await
        .ok();
    let (_backup, elsewhere) = folder.serve("backup").await;
    let ran = folder
        .run("a", &["sync", &elsewhere, "--remote-name", "backup"])
        .await;
    ran.fails(3, "1 pending for another remote");
}

#[tokio::test]
async fn edit_tells_of_a_failure_while_its_input_is_open() {
    let (folder, (_port, nowhere)) = (Folder::new(), closed_port());
    let mut edit = with_empty(&folder, &[], &["edit", "x", "--remote", &nowhere]);
    let mut editor = (edit.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()).unwrap();
    let mut notes = BufReader::new(editor.stderr.take().unwrap()).lines();
    let note = soon(notes.next_line()).await.unwrap().unwrap();
    assert!(note.contains("refused"), "{note}");
}

#[tokio::test]
async fn a_signal_ends_a_command_whose_output_no_one_reads() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    let doc = relay.doc("big").await.unwrap();
    doc.edit(|d| d.put("/text", "x".repeat(4 << 20)))
        .await
        .unwrap();
    let mut watch = with_empty(&folder, &[], &["watch", "big", "--remote", &url]);
    let mut watcher = watch.spawn().unwrap();
    let mut output = BufReader::new(watcher.stdout.take().unwrap());
    while soon(output.read_u8()).await.unwrap() != b'x' {}
    let pid = Pid::from_raw(watcher.id().unwrap() as i32).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    assert_eq!(soon(watcher.wait()).await.unwrap().code(), Some(143));
}

#[tokio::test]
async fn signals_stop_every_long_command_cleanly() {
    for (signal, cut_short) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let folder = Folder::new();
        let (mut relay, url) = folder.serve("relay").await;
        let mut editor = folder.start("a", &["edit", "notes", "--remote", &url]);
        editor.write(&keystroke(0)).await;
        editor.skip_to("delivered 1").await;
        let mut watcher = folder.start("b", &["watch", "notes", "--remote", &url]);
        watcher.line().await;
        let mut follower = folder.start("c", &["sync", &url, "--follow"]);
        eventually(async || folder.run("c", &["ls"]).await.out == "notes\n").await;

        assert_eq!(editor.stop(signal).await, Some(cut_short));
        for process in [&mut watcher, &mut follower, &mut relay] {
            assert_eq!(process.stop(signal).await, Some(0));
        }
        let names = std::fs::read_dir(folder.path())
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        assert_eq!(
            names
                .filter(|name| name.to_string_lossy().ends_with("-wal"))
                .count(),
            0
        );
    }
}

#[tokio::test]
async fn edit_needs_attention_after_a_dead_letter_as_sync_does() {
    let folder = Folder::new();
    let listen = any_port().review(|_| Review::Refuse("not today".into()));
    let (_relay, url) = folder.relay_with("relay", listen).await;
    let edit = ["edit", "notes", "--remote", &url];
    let ran = folder.run_with("a", &edit, keystroke(0)).await;
    ran.fails(3, "not today; see `tidesync queue list`");
    assert!(ran.out.ends_with("saved 1\n"), "{ran:?}");
    let ran = folder.run("a", &["sync", &url]).await;
    ran.fails(3, "not today; see `tidesync queue list`");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn watch_ends_when_its_reader_does() {
    let folder = Folder::new();
    let (relay, url) = folder.relay("relay").await;
    push(&relay, "notes", [1]).await;
    for doc in ["notes", "missing"] {
        let mut watch = with_empty(&folder, &[], &["watch", doc, "--remote", &url]);
        let mut watcher = watch.spawn().unwrap();
        head(&mut watcher).await;
        assert_eq!(soon(watcher.wait()).await.unwrap().code(), Some(1));
    }
}

#[tokio::test]
async fn every_empty_variable_counts_as_unset() {
    let folder = Folder::new();
    let mut help = folder.run("a", &["serve", "--help"]).await.ok();
    help += &folder.run("a", &["sync", "--help"]).await.ok();
    let words = help.split([' ', '=', ']']);
    let variables: Vec<_> = words.filter(|word| word.starts_with("TIDESYNC_")).collect();
    assert!(variables.contains(&"TIDESYNC_TLS_CERT") && variables.contains(&"TIDESYNC_TOKEN"));

    let (_relay, url) = folder.relay("relay").await;
    run(with_empty(&folder, &variables, &["sync", &url]))
        .await
        .ok();
    run(with_empty(&folder, &variables, &["queue", "list"]))
        .await
        .ok();
    let mut serve = with_empty(&folder, &variables, &["serve", "--listen", "127.0.0.1:0"]);
    let line = head(&mut serve.spawn().unwrap()).await;
    assert!(line.starts_with("listening on ws://"), "{line}");
}

#[tokio::test]
async fn an_empty_variable_switches_off_neither_tokens_nor_tls_beyond_loopback() {
    let folder = Folder::new();
    // A relay that gets past the checks stops at this file, so nothing is ever bound.
    std::fs::write(folder.db("a"), "Dear diary").unwrap();
    let (tls, passed) = (
        ["TIDESYNC_TLS_CERT", "TIDESYNC_TLS_KEY"],
        "not a tidesync store",
    );
    for (empty, flags, cause) in [
        (&["TIDESYNC_AUTH"][..], &[][..], "not a loopback address"),
        (&["TIDESYNC_NO_AUTH"], &[], "not a loopback address"),
        (&tls, &["--auth"], "TIDESYNC_TLS_CERT is empty"),
        (&tls[1..], &["--no-auth"], "TIDESYNC_TLS_KEY is empty"),
        (&tls, &["--auth", "--no-tls"], passed),
        (&[], &["--auth"], passed),
    ] {
        let args = [&["serve", "--listen", "0.0.0.0:0"], flags].concat();
        run(with_empty(&folder, empty, &args)).await.fails(1, cause);
    }
}

#[tokio::test]
async fn completions_name_commands_and_options_and_need_no_store() {
    let folder = Folder::new();
    for shell in ["bash", "zsh", "fish", "elvish", "PowerShell"] {
        let script = folder.run("none", &["completions", shell]).await.ok();
        for word in ["tidesync", "move-in", "revoke", "tls-cert"] {
            assert!(script.contains(word), "{shell} lacks {word}");
        }
    }
    let ran = folder.run("none", &["completions", "cmd"]).await;
    ran.fails(2, "bash");
    assert!(!folder.db("none").exists());
}
