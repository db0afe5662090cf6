//! Many writers, each with one keystroke in flight. They are bare sockets with ready-made changes,
//! so that it is the relay which is measured.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use automerge::{Automerge, ObjType, ROOT, transaction::Transactable};
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use tidesync::{DocRef, Reader, Space, Uuid};
use tidesync_doc::Batch;
use tidesync_sync::wire::{Content, Entry, Frame, FrameWriter, Joiner, Message, Outcome, Unpacked};
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message as Ws;

use crate::bare::{FRAME_BYTES_MAX, subscribe_to_talk};

#[derive(Clone, Copy)]
pub(super) struct Crowd {
    pub writers: usize,
    /// Each writer also reads all of its space.
    pub spaces: usize,
    /// Each writer goes round its own documents.
    pub documents_each: usize,
    pub edits: usize,
}

/// A text that is typed, as a packed batch for each keystroke.
fn keystrokes(count: usize) -> Result<Vec<Bytes>> {
    let (mut doc, mut text, mut batches) = (Automerge::new(), None, Vec::new());
    for length in 0..count {
        let (before, mut edit) = (doc.get_heads(), doc.transaction());
        let body = text.map_or_else(|| edit.put_object(ROOT, "body", ObjType::Text), Ok)?;
        edit.splice_text(&body, length, 0, "x")?;
        edit.commit();
        text = Some(body);
        batches.push(Batch::from_chunks(&doc.save_after(&before))?.pack().into());
    }
    Ok(batches)
}

impl Crowd {
    fn space(self, writer: usize) -> Result<Space> {
        Ok(format!("space-{}", writer % self.spaces).parse()?)
    }

    fn documents(self, writer: usize) -> Result<Vec<DocRef>> {
        let named = |number| {
            Ok(DocRef::named(
                self.space(writer)?,
                &format!("{writer}-{number}"),
            )?)
        };
        (0..self.documents_each).map(named).collect()
    }

    /// The time until every edit is acknowledged. A space's writers are spread over the relays.
    pub(super) async fn write(self, urls: &[&str]) -> Result<Duration> {
        let batches: Arc<[Bytes]> = keystrokes(self.edits / self.documents_each)?.into();
        let (mut writers, mut tasks) = (Vec::new(), JoinSet::new());
        for writer in 0..self.writers {
            let link = subscribe_to_talk(urls[writer % urls.len()], self.space(writer)?).await?;
            writers.push((link, self.documents(writer)?, batches.clone()));
        }
        let began = Instant::now();
        for ((mut socket, mut splitter, mut joiner), docs, batches) in writers {
            tasks.spawn(async move {
                for payload in batches.iter() {
                    for doc in &docs {
                        for piece in splitter.split(&frame(doc, payload)) {
                            socket.send(Ws::binary(piece)).await?;
                        }
                        while !is_answer(
                            &mut joiner,
                            socket.next().await.context("the relay closed")??,
                        )? {}
                    }
                }
                anyhow::Ok(socket)
            });
        }
        let sockets: Result<Vec<_>> = tasks.join_all().await.into_iter().collect();
        sockets.map(|_| began.elapsed())
    }

    pub(super) fn check(self, db: &Path) -> Result<()> {
        let mut reader = Reader::open(db)?;
        for writer in 0..self.writers {
            for doc in self.documents(writer)? {
                let length = reader.read(&doc, |view| view.text("/body"))?.len();
                ensure!(
                    length == self.edits / self.documents_each,
                    "{doc} has lost an edit"
                );
            }
        }
        Ok(())
    }
}

fn frame(doc: &DocRef, payload: &Bytes) -> Vec<u8> {
    let mut frames = FrameWriter::default();
    frames.push(&Message::Entry(Entry {
        channel: 0,
        id: doc.id(),
        life: Default::default(),
        key: Uuid::from_u128(fastrand::u128(..)),
        restart: false,
        suspects: Vec::new(),
        content: Content::Changes,
        payload: payload.clone(),
        unpacked: Unpacked::Nothing,
    }));
    frames.take().concat()
}

fn is_answer(joiner: &mut Joiner, message: Ws) -> Result<bool> {
    let frame = match message {
        Ws::Binary(piece) => joiner.join(&piece)?,
        _ => None,
    };
    let frame = frame
        .map(|frame| Frame::decode(frame, FRAME_BYTES_MAX))
        .transpose()?;
    for message in frame.into_iter().flat_map(|frame| frame.messages) {
        if let Message::Answer { outcome, .. } = message {
            ensure!(outcome == Outcome::Stored, "the relay answered {outcome:?}");
            return Ok(true);
        }
    }
    Ok(false)
}
