//! Asking a remote what it has, over a connection of its own that syncs nothing.

use futures::SinkExt;
use tidesync_doc::{DocRef, Space};
use tidesync_sync::wire::{Frame, FrameWriter, Joiner, Message, Splitter, handshake::Protocol};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite;

use super::{
    dial::Way,
    endpoint::Opened,
    socket::{self, Socket},
};
use crate::{Config, Dial, Error, Result};

impl Dial {
    /// The documents that the remote has in this dial's spaces, by name. It downloads none of
    /// them, and needs no replica.
    pub async fn list(&self) -> Result<Vec<DocRef>> {
        let (target, config) = (self.clone().check()?, Config::default());
        let Way::Socket(endpoint) = &target.way else {
            return Err(Error::NotListed("this remote takes only operations".into()));
        };
        let opened = endpoint.open(&config).await;
        let Opened {
            mut socket, peer, ..
        } = opened.map_err(|ending| Error::NotListed(ending.reason))?;
        let listed = match peer {
            Protocol::Tidesync(_) => list(&mut socket, &target.spaces, &config).await,
            Protocol::Stock(_) => Err("a stock server lists nothing".into()),
        };
        socket::goodbye(socket, None, "done").await;
        let mut docs = listed.map_err(Error::NotListed)?;
        docs.sort_by_cached_key(|doc| (doc.space().clone(), doc.name().is_none(), doc.to_string()));
        Ok(docs)
    }
}

async fn list(
    socket: &mut Socket,
    spaces: &[Space],
    config: &Config,
) -> Result<Vec<DocRef>, String> {
    socket.get_mut().is_on = false;
    let (mut splitter, mut joiner) = (Splitter::default(), Joiner::new(0));
    let mut docs = Vec::new();
    for space in spaces {
        let mut request = FrameWriter::default();
        request.push(&Message::List(space.clone()));
        for piece in splitter.split(&request.take().concat()) {
            let sent = socket.send(tungstenite::Message::binary(piece)).await;
            sent.map_err(|error| error.to_string())?;
        }
        let mut is_complete = false;
        while !is_complete {
            for message in next_frame(socket, &mut joiner, config).await?.messages {
                let Message::Listed(Some(page)) = message else {
                    return Err(format!("the remote does not serve the space {space}"));
                };
                is_complete = page.is_empty();
                let named = |(id, name): (_, Option<String>)| {
                    DocRef::new(space.clone(), id).with_claimed_name(name.as_deref())
                };
                docs.extend(page.into_iter().map(named));
            }
        }
    }
    Ok(docs)
}

async fn next_frame(
    socket: &mut Socket,
    joiner: &mut Joiner,
    config: &Config,
) -> Result<Frame, String> {
    loop {
        let piece = timeout(config.heartbeat_timeout, socket::next_message(socket)).await;
        if let Some(piece) = piece.map_err(|_| "the peer went silent")??
            && let Some(bytes) = joiner.join(&piece).map_err(|error| error.to_string())?
        {
            return Frame::decode(bytes, 0).map_err(|error| error.to_string());
        }
    }
}
