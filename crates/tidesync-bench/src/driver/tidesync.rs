//! tidesync, with its default settings.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use futures::{SinkExt, Stream, StreamExt, TryStreamExt, future::try_join_all, stream};
use tidesync::{Change, Doc, DocError, Editor, Listen, Origin, Remote, Replica, Space};
use tidesync_sync::wire::{
    FrameWriter, Joiner, Message, Splitter,
    handshake::{self, Hello},
};
use tidesync_testkit::trace::Patch;
use tokio::net::TcpStream;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, tungstenite};

use super::{Driver, orders};
use crate::protocol::{KEY, now_ms};

pub(crate) const FRAME_BYTES_MAX: usize = 1 << 20;

const TEXT: &str = "/text";
pub(crate) const FILE: &str = "store.db";

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub(crate) struct Tidesync {
    replica: Replica,
    remote: Option<Remote>,
    idle: Vec<Socket>,
}

fn splice(editor: &mut Editor, patches: &[Patch]) -> Result<(), DocError> {
    (patches.iter()).try_for_each(|(at, deleted, text)| editor.splice(TEXT, *at, *deleted, text))
}

impl Driver for Tidesync {
    type Doc = Doc;

    async fn open(store: &Path) -> Result<Self> {
        std::fs::create_dir_all(store)?;
        Ok(Self {
            replica: Replica::open(store.join(FILE)).await?,
            remote: None,
            idle: Vec::new(),
        })
    }

    async fn serve(store: &Path) -> Result<(Self, String)> {
        let relay = Self::open(store).await?;
        let listen = Listen::new("127.0.0.1:0")
            .all_spaces()
            .handlers(orders::handlers());
        let url = relay.replica.listen(listen).await?.url();
        Ok((relay, url))
    }

    async fn close(self) -> Result<()> {
        self.remote.iter().for_each(Remote::disconnect);
        self.replica.close(Duration::from_secs(60)).await?;
        Ok(())
    }

    async fn connect(&mut self, url: &str) -> Result<()> {
        self.remote = Some(self.replica.connect(url)?);
        Ok(())
    }

    async fn disconnect(&mut self) -> Result<()> {
        self.remote.take().context("not connected")?.disconnect();
        self.flush().await
    }

    async fn create(&self, text: &str) -> Result<(String, Doc)> {
        let doc = self.replica.create(Space::default()).await?;
        doc.edit_pipelined(|d| d.splice(TEXT, 0, 0, text)).await?;
        Ok((doc.id().to_string(), doc))
    }

    async fn find(&self, id: &str) -> Result<Doc> {
        Ok(self.replica.find(id).await?)
    }

    async fn edit(&self, doc: &Doc, patches: &[Patch]) -> Result<()> {
        doc.edit_pipelined(|d| splice(d, patches)).await?;
        Ok(())
    }

    async fn read(&self, doc: &Doc) -> Result<String> {
        Ok(doc.text(TEXT).await?)
    }

    async fn length(&self, doc: &Doc) -> Result<usize> {
        Ok(doc.read(|view| view.length(TEXT)).await?)
    }

    fn changes(&self, doc: &Doc) -> impl Stream<Item = ()> {
        let is_local = |change| {
            matches!(
                change,
                Change::Patched {
                    origin: Origin::Local,
                    ..
                }
            )
        };
        (doc.changes()).filter_map(move |change| async move { (!is_local(change)).then_some(()) })
    }

    async fn flush(&self) -> Result<()> {
        Ok(self.replica.flush().await?)
    }

    async fn sync(&self) -> Result<()> {
        Ok(self
            .remote
            .as_ref()
            .context("not connected")?
            .synced()
            .await?)
    }

    async fn settle(&self) -> Result<()> {
        Ok(self.replica.compact().await?)
    }

    async fn download(&self, _ids: &[String]) -> Result<()> {
        self.sync().await
    }

    async fn save_each(&self, docs: Vec<Doc>, edits: usize) -> Result<Vec<(f64, f64)>> {
        let write = |doc: Doc| async move {
            let mut spans = Vec::new();
            for _ in 0..edits {
                let sent_ms = now_ms();
                doc.edit(|d| d.splice(TEXT, 0, 0, KEY)).await?;
                spans.push((sent_ms, now_ms()));
            }
            anyhow::Ok(spans)
        };
        let writers = try_join_all(docs.into_iter().map(|doc| tokio::spawn(write(doc)))).await?;
        Ok(writers.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    fn replica(&self) -> Result<&Replica> {
        Ok(&self.replica)
    }

    async fn hold_idle(&mut self, url: &str, connections: usize) -> Result<()> {
        let joining = stream::iter(0..connections).map(|_| subscribe(url, Space::default()));
        self.idle = joining.buffer_unordered(64).try_collect().await?;
        Ok(())
    }
}

/// A bare connection that has subscribed to a space, since a replica needs a store.
pub(crate) async fn subscribe(url: &str, space: Space) -> Result<Socket> {
    Ok(subscribe_to_talk(url, space).await?.0)
}

/// Also gives what further frames must pass through, since earlier ones help to compress them.
pub(crate) async fn subscribe_to_talk(
    url: &str,
    space: Space,
) -> Result<(Socket, Splitter, Joiner)> {
    let config = tungstenite::protocol::WebSocketConfig::default().read_buffer_size(1024);
    let (mut socket, _) =
        tokio_tungstenite::connect_async_with_config(url, Some(config), true).await?;
    let mut frames = FrameWriter::default();
    frames.push(&Message::Subscribe {
        space,
        peer: Default::default(),
        pulled: Default::default(),
        is_chosen: false,
        view: 0,
    });
    let (mut splitter, mut joiner) = (Splitter::default(), Joiner::new(FRAME_BYTES_MAX));
    let subscribe = Vec::from_iter(splitter.split(&frames.take().concat())).concat();
    let mut ask = async |request: Vec<u8>| {
        socket.send(tungstenite::Message::binary(request)).await?;
        anyhow::Ok(
            socket
                .next()
                .await
                .context("the relay closed")??
                .into_data(),
        )
    };
    ask(handshake::join("idle", Hello::new(FRAME_BYTES_MAX))).await?;
    joiner.join(&ask(subscribe).await?)?;
    Ok((socket, splitter, joiner))
}
