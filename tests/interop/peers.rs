//! automerge-repo and samod behind one face. Every document holds one text, `body`.

use std::{path::Path, process::Stdio, sync::Arc};

use serde_json::{Value as Json, json};
use tidesync::{
    Doc,
    automerge::{Automerge, ObjType, ROOT, ReadDoc, transaction::Transactable},
};
use tidesync_testkit::samod::{
    BackoffConfig, DialerHandle, DocHandle, Repo, ShareConfig, SocketDialer, accept,
    storage::TokioFilesystemStorage,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::TcpListener,
    process::{Child, ChildStdout, Command},
};

use crate::support::{doc_where, eventually, soon};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    AutomergeRepo,
    Samod,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Server,
    /// A server that takes no changes: automerge-repo denies access, and samod is read-only.
    GuardedServer,
}

pub(crate) enum Peer {
    /// The process is killed when this is dropped.
    Node(Box<(Child, Lines<BufReader<ChildStdout>>)>),
    Samod(Repo, Option<DialerHandle>),
}

impl Peer {
    pub(crate) async fn start(kind: Kind, role: Role, folder: &Path) -> Self {
        if kind == Kind::Samod {
            let sharing = match role {
                Role::GuardedServer => ShareConfig::read_only(),
                _ => ShareConfig::read_write(),
            };
            let repo = Repo::build_tokio()
                .with_storage(TokioFilesystemStorage::new(folder))
                .with_share_policy(sharing.with_announce(role == Role::Client));
            return Self::Samod(repo.load().await, None);
        }
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/interop/peer.js");
        let role = match role {
            Role::Client => "client",
            Role::Server => "server",
            Role::GuardedServer => "guarded server",
        };
        let mut node = Command::new("node");
        node.arg(script).arg(folder).arg(role).kill_on_drop(true);
        let child = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.expect("these tests need Node");
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self::Node(Box::new((child, lines)))
    }

    pub(crate) async fn client(kind: Kind, folder: &Path, url: &str) -> Self {
        let mut client = Self::start(kind, Role::Client, folder).await;
        client.connect(url).await;
        client
    }

    /// A server on a free port, and its URL.
    pub(crate) async fn server(kind: Kind, role: Role, folder: &Path) -> (Self, String) {
        let mut server = Self::start(kind, role, folder).await;
        let Self::Samod(repo, _) = &server else {
            let url = server.ask(json!(["serve"])).await;
            return (server, url.as_str().unwrap().into());
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("ws://{}", listener.local_addr().unwrap());
        let acceptor = repo.make_acceptor(url.parse().unwrap()).unwrap();
        tokio::spawn(accept(listener, acceptor));
        (server, url)
    }

    /// Has automerge-repo run a command of `peer.js`.
    pub(crate) async fn ask(&mut self, command: Json) -> Json {
        let Self::Node(node) = self else {
            panic!("samod takes no commands");
        };
        let (line, input) = (format!("{command}\n"), node.0.stdin.as_mut().unwrap());
        input.write_all(line.as_bytes()).await.unwrap();
        let answer = soon(node.1.next_line()).await.unwrap();
        serde_json::from_str(&answer.expect("Node failed; has `npm ci` been run?")).unwrap()
    }

    pub(crate) async fn connect(&mut self, url: &str) {
        let Self::Samod(repo, dialer) = self else {
            return drop(self.ask(json!(["connect", url])).await);
        };
        let socket = Arc::new(SocketDialer(url.parse().unwrap()));
        let dialer = dialer.insert(repo.dial(BackoffConfig::default(), socket).unwrap());
        soon(dialer.established()).await.unwrap();
    }

    pub(crate) async fn disconnect(&mut self) {
        match self {
            Self::Samod(_, dialer) => dialer.take().unwrap().close(),
            Self::Node(_) => drop(self.ask(json!(["disconnect"])).await),
        }
    }

    /// Saves what it has, and stops.
    pub(crate) async fn stop(mut self) {
        match &self {
            Self::Samod(repo, _) => soon(repo.stop()).await,
            Self::Node(_) => drop(self.ask(json!(["flush"])).await),
        }
    }

    /// Gives the new document's URL.
    pub(crate) async fn create(&mut self, text: &str) -> String {
        let Self::Samod(repo, _) = self else {
            return self
                .ask(json!(["create", text]))
                .await
                .as_str()
                .unwrap()
                .into();
        };
        let mut doc = Automerge::new();
        let mut edit = doc.transaction();
        let body = edit.put_object(ROOT, "body", ObjType::Text).unwrap();
        edit.splice_text(body, 0, 0, text).unwrap();
        edit.commit();
        repo.create(doc).await.unwrap().url().to_string()
    }

    /// The text, or `None` if the document is unavailable.
    pub(crate) async fn text(&mut self, url: &str) -> Option<String> {
        let Self::Samod(repo, _) = self else {
            return serde_json::from_value(self.ask(json!(["text", url])).await).unwrap();
        };
        Some(find(repo, url).await?.with_document(|doc| {
            let body = doc.get(ROOT, "body").unwrap();
            body.map_or(String::new(), |(_, body)| doc.text(body).unwrap())
        }))
    }

    pub(crate) async fn shows(&mut self, url: &str, text: &str) {
        eventually(async || self.text(url).await.as_deref() == Some(text)).await;
    }

    /// Inserts text after the first place where a marker stands.
    pub(crate) async fn insert(&mut self, url: &str, marker: &str, text: &str) {
        let Self::Samod(repo, _) = self else {
            return drop(self.ask(json!(["insert", url, marker, text])).await);
        };
        find(repo, url).await.unwrap().with_document(|doc| {
            let body = doc.get(ROOT, "body").unwrap().unwrap().1;
            let position = after(&doc.text(&body).unwrap(), marker);
            let mut edit = doc.transaction();
            edit.splice_text(body, position, 0, text).unwrap();
            edit.commit();
        });
    }
}

pub(crate) async fn find(repo: &Repo, url: &str) -> Option<DocHandle> {
    let id = url.strip_prefix("automerge:").unwrap().parse().unwrap();
    soon(repo.find(id)).await.unwrap()
}

/// The position after a marker, in code points.
fn after(text: &str, marker: &str) -> usize {
    text[..text.find(marker).unwrap() + marker.len()]
        .chars()
        .count()
}

/// [`Peer::insert`] for a tidesync document.
pub(crate) async fn insert(doc: &Doc, marker: &str, text: &str) -> tidesync::Receipt {
    let edit = doc.edit(|d| d.splice("/body", after(&d.text("/body")?, marker), 0, text));
    edit.await.unwrap()
}

/// [`Peer::shows`] for a tidesync document.
pub(crate) async fn shows(doc: &Doc, text: &str) {
    doc_where(doc, |json| json["body"] == text).await;
}
