//! samod with its file store. The relay announces nothing, as a sync server should.

mod storage;

use std::{cell::RefCell, path::Path, sync::Arc};

use anyhow::{Context, Result};
use automerge::{Automerge, ObjId, ReadDoc};
use futures::{Stream, StreamExt};
use tidesync_testkit::{
    samod::{BackoffConfig, DialerHandle, DocHandle, Repo, ShareConfig, SocketDialer, accept},
    trace::Patch,
};
use tokio::net::TcpListener;

use self::storage::WatchedStorage;
use super::Driver;
use crate::text;

pub(crate) struct Samod {
    repo: Repo,
    storage: WatchedStorage,
    dialer: Option<DialerHandle>,
    /// samod reports a peer's progress per document.
    handles: RefCell<Vec<DocHandle>>,
}

impl Samod {
    async fn start(store: &Path, announce: bool) -> Self {
        let storage = WatchedStorage::new(store);
        let sharing = ShareConfig {
            announce,
            ..ShareConfig::read_write()
        };
        let builder = Repo::build_tokio().with_storage(storage.clone());
        Self {
            repo: builder.with_share_policy(sharing).load().await,
            storage,
            dialer: None,
            handles: RefCell::default(),
        }
    }

    fn splice(&self, doc: &mut Automerge, body: &ObjId, patches: &[Patch]) -> Result<()> {
        if text::splice(doc, body, patches)?.is_some() {
            self.storage.expect_write();
        }
        Ok(())
    }
}

impl Driver for Samod {
    type Doc = (DocHandle, ObjId);

    async fn open(store: &Path) -> Result<Self> {
        Ok(Self::start(store, true).await)
    }

    async fn serve(store: &Path) -> Result<(Self, String)> {
        let relay = Self::start(store, false).await;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("ws://{}", listener.local_addr()?);
        let acceptor = relay.repo.make_acceptor(url.parse()?)?;
        tokio::spawn(accept(listener, acceptor));
        Ok((relay, url))
    }

    async fn close(self) -> Result<()> {
        self.repo.stop().await;
        Ok(())
    }

    async fn connect(&mut self, url: &str) -> Result<()> {
        let dialer = Arc::new(SocketDialer(url.parse()?));
        let dialer = self.repo.dial(BackoffConfig::default(), dialer)?;
        self.dialer.insert(dialer).established().await?;
        Ok(())
    }

    async fn disconnect(&mut self) -> Result<()> {
        self.dialer.take().context("not connected")?.close();
        Ok(())
    }

    async fn create(&self, content: &str) -> Result<(String, Self::Doc)> {
        let (doc, body) = text::create(content)?;
        self.storage.expect_write();
        let handle = self.repo.create(doc).await?;
        self.handles.borrow_mut().push(handle.clone());
        Ok((handle.document_id().to_string(), (handle, body)))
    }

    async fn find(&self, id: &str) -> Result<Self::Doc> {
        let handle = self.repo.find(id.parse()?).await?;
        let handle = handle.context("the document is unavailable")?;
        let body = handle.with_document(|doc| text::body(doc))?;
        self.handles.borrow_mut().push(handle.clone());
        Ok((handle, body))
    }

    async fn edit(&self, (handle, body): &Self::Doc, patches: &[Patch]) -> Result<()> {
        handle.with_document(|doc| self.splice(doc, body, patches))
    }

    /// One call makes samod write one snapshot, where a call per edit makes it write a file each.
    async fn edit_in_burst(&self, (handle, body): &Self::Doc, edits: &[Vec<Patch>]) -> Result<()> {
        handle.with_document(|doc| edits.iter().try_for_each(|e| self.splice(doc, body, e)))
    }

    async fn read(&self, (handle, body): &Self::Doc) -> Result<String> {
        Ok(handle.with_document(|doc| doc.text(body))?)
    }

    async fn length(&self, (handle, body): &Self::Doc) -> Result<usize> {
        Ok(handle.with_document(|doc| doc.length(body)))
    }

    fn changes(&self, (handle, _): &Self::Doc) -> impl Stream<Item = ()> {
        handle.changes().map(drop)
    }

    async fn flush(&self) -> Result<()> {
        self.storage.idle().await
    }

    async fn sync(&self) -> Result<()> {
        let connection = self.dialer.as_ref().and_then(DialerHandle::connection_id);
        let connection = connection.context("not connected")?;
        let handles = self.handles.borrow().clone();
        for handle in handles {
            handle.they_have_our_changes(connection).await;
        }
        Ok(())
    }

    /// samod compacts as part of saving.
    async fn settle(&self) -> Result<()> {
        self.flush().await
    }
}
