//! Both ends are killed again and again. Each is this test program, run as a child.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::*;
use crate::support::proxy::Proxy;

const TEST: &str = "operations::crashes::ten_thousand_operations_run_once_each_and_in_order";
const OPERATIONS: u64 = 10_000;

/// Set in a child: its folder, and for the sender the URL that it dials.
const FOLDER: &str = "TIDESYNC_TEST_FOLDER";
const REMOTE: &str = "TIDESYNC_TEST_REMOTE";

struct Role {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Role {
    fn start(folder: &Folder, remote: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([TEST, "--exact", "--nocapture"])
            .env(FOLDER, folder.path())
            .env(REMOTE, remote);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines }
    }

    async fn said(&mut self) -> String {
        loop {
            let line = soon(self.lines.next_line()).await.unwrap().unwrap();
            if let Some((_, said)) = line.split_once("says ") {
                return said.to_owned();
            }
        }
    }
}

async fn be_shop(folder: &std::path::Path) {
    let shop = Replica::open(folder.join("shop.db")).await.unwrap();
    let table = "CREATE TABLE IF NOT EXISTS orders (number)";
    shop.sql(move |sql| sql.execute(table, [])).await.unwrap();
    let handlers = Handlers::default().on("orders", |request, sql| {
        sql.execute("INSERT INTO orders VALUES (?)", [request.json::<u64>()?])?;
        Ok(Reply::default())
    });
    println!(
        "says {}",
        shop.listen(any_port().handlers(handlers))
            .await
            .unwrap()
            .url()
    );
    std::future::pending().await
}

/// Queues the numbers in each range that it is given. After a kill no one knows which of a range
/// were saved, so all of it is given again, under the same keys.
async fn be_sender(folder: &std::path::Path, url: &str) {
    let replica = Replica::open_with(folder.join("a.db"), quick())
        .await
        .unwrap();
    let remote = replica.connect(url).unwrap();
    let mut ranges = BufReader::new(tokio::io::stdin()).lines();
    while let Some(range) = ranges.next_line().await.unwrap() {
        let (first, end): (u64, u64) = serde_json::from_str(&range).unwrap();
        for number in first..end {
            replica
                .send_pipelined(order(number).key(number))
                .await
                .unwrap();
        }
        replica.flush().await.unwrap();
        if end == OPERATIONS {
            remote.synced().await.unwrap();
        }
        println!("says saved");
    }
}

#[tokio::test]
async fn ten_thousand_operations_run_once_each_and_in_order() {
    if let (Some(folder), Ok(remote)) = (std::env::var_os(FOLDER), std::env::var(REMOTE)) {
        return match &*remote {
            "" => be_shop(folder.as_ref()).await,
            url => be_sender(folder.as_ref(), url).await,
        };
    }
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(1));
    let mut shop = Role::start(&folder, "");
    let proxy = Proxy::to(&shop.said().await).await;
    let mut sender = Role::start(&folder, &proxy.url);
    let ran = || folder.count("shop", "SELECT count(*) FROM orders");
    for first in (0..OPERATIONS).step_by(250) {
        let range = format!("[{first}, {}]\n", first + 250);
        let give = async |sender: &mut Role| {
            let input = sender.child.stdin.as_mut().unwrap();
            input.write_all(range.as_bytes()).await.unwrap();
        };
        give(&mut sender).await;
        let moment = first + random.u64(..125);
        eventually(async || ran() > moment).await;
        let victims = random.u8(1..=3);
        if victims & 1 == 1 {
            shop.child.kill().await.unwrap();
            shop = Role::start(&folder, "");
            proxy.redirect(&shop.said().await);
        }
        if victims & 2 == 2 {
            sender.child.kill().await.unwrap();
            sender = Role::start(&folder, &proxy.url);
            give(&mut sender).await;
        }
        sender.said().await;
    }
    assert_eq!(ran(), OPERATIONS);
    assert_eq!(
        folder.count(
            "shop",
            "SELECT count(*) FROM orders WHERE number != rowid - 1"
        ),
        0
    );
}
