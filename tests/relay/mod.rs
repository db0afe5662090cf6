//! A relay for the open internet: tokens, rights, limits, TLS and its upkeep.

mod limits;
mod operating;
mod rights;
mod sign_in;

use tidesync::{Dial, DocRef, Level, Listen, Replica, Rights, Space, Tokens};

use crate::support::*;

/// A relay that demands its own tokens.
struct Guarded {
    replica: Replica,
    url: String,
    tokens: Tokens,
}

impl Guarded {
    async fn open(folder: &Folder, listen: Listen) -> Self {
        let (replica, url) = folder.relay_with("relay", listen.tokens()).await;
        let tokens = Tokens::open(folder.db("relay")).unwrap();
        Self {
            replica,
            url,
            tokens,
        }
    }

    fn dial(&mut self, rights: &Rights) -> Dial {
        Dial::new(&self.url).token(self.tokens.add(rights).unwrap())
    }

    /// A URL with a token in it, as a browser would use.
    fn url_for(&mut self, rights: &Rights) -> String {
        format!("{}/?token={}", self.url, self.tokens.add(rights).unwrap())
    }
}

fn doc(name: &str) -> DocRef {
    name.parse().unwrap()
}

fn batch_of(doc: &tidesync::automerge::Automerge) -> tidesync_doc::Batch {
    tidesync_doc::Batch::from_chunks(&doc.save_after(&[])).unwrap()
}

fn writer(subject: &str) -> Rights {
    Rights::of(subject).grant(Level::Write, Space::default())
}

/// The status and body of a plain HTTP request, such as `GET /health`, with more header lines.
pub(crate) async fn http(url: &str, request: &str, headers: &str) -> (u16, String) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut stream = tokio::net::TcpStream::connect(url.trim_start_matches("ws://"))
        .await
        .unwrap();
    let head = format!("{request} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut answer = String::new();
    soon(stream.read_to_string(&mut answer)).await.unwrap();
    (
        answer[9..12].parse().unwrap(),
        answer.split_once("\r\n\r\n").unwrap().1.into(),
    )
}
