//! Words between relays, by `NOTIFY` on a connection of their own.
//!
//! PostgreSQL commits one notifying transaction at a time, flush and all. So none that writes
//! notifies, and a word follows its commit in a transaction that needs no flush.

use std::time::{Duration, Instant};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use tokio::{runtime::Handle, sync::mpsc};
use tokio_postgres::AsyncMessage;

use crate::{Address, connection::explain};

/// A notification holds less than 8,000 bytes of text.
const PIECE_BYTES: usize = 5400;
const WORDS_QUEUED_MAX: usize = 1024;
const RECONNECT_WAIT: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

type Hear = Box<dyn Fn(Vec<u8>) + Send + Sync>;

pub(crate) struct Herald(mpsc::Sender<Vec<u8>>);

impl Herald {
    pub(crate) fn start(driver: &Handle, address: Address, hear: Hear) -> Self {
        let (sender, mut words) = mpsc::channel(WORDS_QUEUED_MAX);
        driver.spawn(async move {
            let mut warned_at: Option<Instant> = None;
            while !words.is_closed() {
                if let Err(error) = attend(&address, &mut words, &hear).await
                    && warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL)
                {
                    tracing::warn!(error = explain(&error), "cannot hear other relays");
                    warned_at = Some(Instant::now());
                }
                tokio::time::sleep(RECONNECT_WAIT).await;
            }
        });
        Self(sender)
    }

    /// With too many waiting, the word is dropped.
    pub(crate) fn say(&self, word: Vec<u8>) {
        let _ = self.0.try_send(word);
    }
}

async fn attend(
    address: &Address,
    words: &mut mpsc::Receiver<Vec<u8>>,
    hear: &Hear,
) -> Result<(), tokio_postgres::Error> {
    let (client, mut connection) = address.config.connect(address.tls.clone()).await?;
    let speaker = fastrand::u64(..).to_string();
    let listen = async {
        let mut word = Vec::new();
        while let Some(message) = std::future::poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message? {
                join(&mut word, notification.payload(), &speaker).map(hear);
            }
        }
        Ok(())
    };
    let speak = async {
        client.batch_execute("LISTEN tidesync").await?;
        let notify = client
            .prepare("SELECT count(pg_notify('tidesync', piece)) FROM unnest($1::text[]) AS piece")
            .await?;
        let mut batch = Vec::new();
        while words.recv_many(&mut batch, WORDS_QUEUED_MAX).await > 0 {
            client.execute(&notify, &[&split(&batch, &speaker)]).await?;
            batch.clear();
        }
        Ok(())
    };
    tokio::select! {
        ended = listen => ended,
        ended = speak => ended,
    }
}

/// One transaction's notifications arrive together and in order. They are numbered, since equal
/// ones would be merged.
fn split(words: &[Vec<u8>], speaker: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    for word in words {
        for (left, piece) in (0..word.len().div_ceil(PIECE_BYTES))
            .rev()
            .zip(word.chunks(PIECE_BYTES))
        {
            pieces.push(format!(
                "{speaker} {} {left} {}",
                pieces.len(),
                BASE64.encode(piece)
            ));
        }
    }
    pieces
}

/// Adds another speaker's piece to a word, and gives the word once it is whole.
fn join(word: &mut Vec<u8>, piece: &str, own: &str) -> Option<Vec<u8>> {
    let [speaker, _, left, text] = Vec::from_iter(piece.split(' ')).try_into().ok()?;
    (speaker != own)
        .then(|| BASE64.decode_vec(text, word))?
        .ok()?;
    (left == "0").then(|| std::mem::take(word))
}
