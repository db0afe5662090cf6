//! Orders placed offline, each made once: `cargo run --example orders`.
//!
//! This process is the phone. It runs itself again as the shop, and talks to that through a bad
//! line, which loses the shop's first reply.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use tidesync::{Handlers, Listen, Operation, Replica, Reply};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
};

#[tokio::main]
async fn main() -> Result<()> {
    match std::env::args().nth(1) {
        Some(store) => be_shop(&store).await,
        None => be_phone(tempfile::tempdir()?.path()).await,
    }
}

async fn be_shop(store: &str) -> Result<()> {
    let shop = Replica::open(store).await?;
    shop.sql(|sql| sql.execute("CREATE TABLE IF NOT EXISTS orders (item TEXT)", []))
        .await?;
    let handlers = Handlers::default().on("orders", |request, sql| {
        let item: String = request.json()?;
        sql.execute("INSERT INTO orders VALUES (?)", [&item])?;
        eprintln!("  shop:  making {item}");
        Reply::json(&format!("{item} is order {}", sql.last_insert_rowid()))
    });
    let listener = shop
        .listen(Listen::new("127.0.0.1:0").handlers(handlers))
        .await?;
    println!("{}", listener.address());
    std::future::pending().await
}

async fn be_phone(folder: &Path) -> Result<()> {
    println!("The phone has no signal, and takes three orders. The last is tapped twice.");
    let phone = Replica::open(folder.join("phone.db")).await?;
    let mut receipts = Vec::new();
    for (cart, item) in [(1, "tea"), (2, "toast"), (3, "jam"), (3, "jam")] {
        let order = Operation::create("orders")
            .json(item)
            .key(format!("cart {cart}"));
        receipts.push(phone.send(order).await?);
        println!(
            "  phone: saved {item}, {} pending",
            phone.status().await?.pending
        );
    }

    println!("\nThe signal is back, but it is bad.");
    let mut shop = Command::new(std::env::current_exe()?)
        .arg(folder.join("shop.db"))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(shop.stdout.take().context("no output")?).lines();
    let address = lines.next_line().await?.context("the shop did not open")?;
    let line = TcpListener::bind("127.0.0.1:0").await?;
    phone.connect(format!("ws://{}", line.local_addr()?))?;
    tokio::spawn(bad_line(line, address));

    let mut last = String::new();
    for receipt in receipts {
        last = receipt.reply().await?;
        println!("  phone: {last}");
    }
    ensure!(last == "jam is order 3", "something was made twice");
    println!("\nThe orders were sent again, and each was made once.");
    Ok(())
}

/// Passes bytes on, but drops the first connection just as the shop's first reply comes.
async fn bad_line(line: TcpListener, shop: String) -> Result<()> {
    let (mut near, mut far) = (line.accept().await?.0, TcpStream::connect(&shop).await?);
    let ((mut from_phone, mut to_phone), (mut from_shop, mut to_shop)) =
        (near.split(), far.split());
    let until_a_reply = async {
        let mut buffer = [0; 4096];
        loop {
            let length = from_shop.read(&mut buffer).await?;
            if length == 0 || buffer[..length].windows(3).any(|bytes| bytes == b"tea") {
                return anyhow::Ok(());
            }
            to_phone.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        _ = copy(&mut from_phone, &mut to_shop) => {}
        _ = until_a_reply => println!("  line:  the shop's reply is lost"),
    }
    drop((near, far));
    let (mut near, mut far) = (line.accept().await?.0, TcpStream::connect(&shop).await?);
    copy_bidirectional(&mut near, &mut far).await?;
    Ok(())
}
