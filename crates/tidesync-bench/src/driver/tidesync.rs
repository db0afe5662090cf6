//! tidesync, with its default settings.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt, future::try_join_all, stream};
use tidesync::{Change, Doc, DocError, Editor, Listen, Origin, Remote, Replica, Space};
use tidesync_testkit::trace::Patch;

use super::{Driver, orders};
use crate::{
    bare::{Socket, subscribe},
    protocol::{KEY, now_ms},
};

const TEXT: &str = "/text";
pub(crate) const FILE: &str = "store.db";

pub(crate) struct Tidesync {
    replica: Replica,
    remote: Option<Remote>,
    is_relay: bool,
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
            is_relay: false,
            idle: Vec::new(),
        })
    }

    async fn serve(store: &Path) -> Result<(Self, String)> {
        let mut relay = Self::open(store).await?;
        relay.is_relay = true;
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
        match self.is_relay {
            // This includes the deep check, which a relay puts off for a minute.
            true => self.replica.compact_all().await?,
            false => self.replica.compact().await?,
        }
        Ok(())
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
