//! A TCP proxy that counts the bytes between devices and a relay, in both directions.
//!
//! It adds a hop, so a pass that goes through it reports bytes and no times.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpSocket, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::Runtime,
};

/// Yjs dials once per document, all at once.
const BACKLOG: u32 = 4096;

pub(crate) struct Proxy {
    pub url: String,
    bytes: Arc<AtomicUsize>,
    /// Dropping it closes every connection.
    _runtime: Runtime,
}

impl Proxy {
    pub(crate) fn start(relay_url: &str) -> Result<Self> {
        let relay = relay_url.trim_start_matches("ws://").parse()?;
        let runtime = Runtime::new()?;
        let _context = runtime.enter();
        let socket = TcpSocket::new_v4()?;
        socket.bind("127.0.0.1:0".parse()?)?;
        let listener = socket.listen(BACKLOG)?;
        let url = format!("ws://{}", listener.local_addr()?);
        let bytes = Arc::default();
        runtime.spawn(accept(listener, relay, Arc::clone(&bytes)));
        Ok(Self {
            url,
            bytes,
            _runtime: runtime,
        })
    }

    /// The bytes that have passed since the last call.
    pub(crate) fn take_bytes(&self) -> f64 {
        self.bytes.swap(0, Ordering::Relaxed) as f64
    }
}

async fn accept(listener: TcpListener, relay: SocketAddr, bytes: Arc<AtomicUsize>) {
    while let Ok((device, _)) = listener.accept().await {
        tokio::spawn(link(device, relay, Arc::clone(&bytes)));
    }
}

async fn link(mut device: TcpStream, relay: SocketAddr, bytes: Arc<AtomicUsize>) -> io::Result<()> {
    let mut relay = TcpStream::connect(relay).await?;
    device.set_nodelay(true)?;
    relay.set_nodelay(true)?;
    let (from_device, to_device) = device.split();
    let (from_relay, to_relay) = relay.split();
    let up = forward(from_device, to_relay, &bytes);
    let down = forward(from_relay, to_device, &bytes);
    tokio::try_join!(up, down).map(drop)
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    bytes: &AtomicUsize,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return to.shutdown().await;
        }
        bytes.fetch_add(length, Ordering::Relaxed);
        to.write_all(&buffer[..length]).await?;
    }
}
