//! The whole story, unattended: `cargo run --example story`.
//!
//! Two processes edit one list apart. One is killed and restarted. They connect, with no relay,
//! and converge. This program is the narrator, and runs itself twice more as the two devices.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use tidesync::Replica;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, stdin},
    process::{Child, ChildStdout, Command},
};

#[tokio::main]
async fn main() -> Result<()> {
    match std::env::args().nth(1) {
        Some(store) => be_device(&store).await,
        None => narrate().await,
    }
}

async fn narrate() -> Result<()> {
    let folder = tempfile::tempdir()?;
    println!("Two processes start, each with a store of its own and no connection.");
    let mut laptop = Device::start("laptop", folder.path())?;
    let mut phone = Device::start("phone", folder.path())?;

    println!("\nEach creates the list \"groceries\" and adds to it.");
    laptop.ask("add milk").await?;
    laptop.ask("add bread").await?;
    phone.ask("add apples").await?;
    phone.ask("add tea").await?;

    println!("\nThe phone's process is killed, with no chance to clean up, and started again.");
    phone.process.kill().await?;
    let mut phone = Device::start("phone", folder.path())?;
    phone.ask("show").await?;
    laptop.ask("show").await?;

    println!("\nThe laptop listens, and the phone dials it.");
    let url = laptop.ask("listen").await?;
    phone.ask(&format!("sync {url}")).await?;
    laptop.ask("settle").await?;

    println!();
    let (on_laptop, on_phone) = (laptop.ask("show").await?, phone.ask("show").await?);
    let has_all = ["milk", "bread", "apples", "tea"]
        .iter()
        .all(|item| on_phone.contains(item));
    ensure!(on_laptop == on_phone && has_all, "the devices do not agree");
    println!("\nBoth have one list with all four items, and nothing is pending.");
    Ok(())
}

/// The narrator's end of a device's process.
struct Device {
    name: &'static str,
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Device {
    fn start(name: &'static str, folder: &Path) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .arg(folder.join(format!("{name}.db")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let answers = BufReader::new(process.stdout.take().context("no output")?).lines();
        Ok(Self {
            name,
            process,
            answers,
        })
    }

    async fn ask(&mut self, request: &str) -> Result<String> {
        let input = self.process.stdin.as_mut().context("no input")?;
        input.write_all(format!("{request}\n").as_bytes()).await?;
        let answer = self
            .answers
            .next_line()
            .await?
            .context("the device stopped")?;
        println!("  {:7} {answer}", format!("{}:", self.name));
        Ok(answer)
    }
}

/// A device: it does what each line of input asks, and answers in a line.
async fn be_device(store: &str) -> Result<()> {
    let replica = Replica::open(store).await?;
    let doc = replica.doc("groceries").await?;
    let mut requests = BufReader::new(stdin()).lines();
    while let Some(request) = requests.next_line().await? {
        match request.split_once(' ').unwrap_or((&request, "")) {
            ("add", item) => {
                doc.edit(|d| d.push("/items", item)).await?;
                println!("saved {item}");
            }
            ("show", _) => {
                let items = doc.get("/items").await?.unwrap_or_default().to_json();
                println!("{items}, {} pending", replica.status().await?.pending);
            }
            ("listen", _) => println!("{}", replica.listen("127.0.0.1:0").await?.url()),
            ("sync", url) => {
                replica.connect(url)?.synced().await?;
                println!("my edits are on the other's disk, and its edits on mine");
            }
            ("settle", _) => {
                replica
                    .watch_status()
                    .any(|status| async move { status.synced })
                    .await;
                println!("the other has confirmed my edits");
            }
            _ => bail!("unknown request"),
        }
    }
    Ok(())
}
