//! Joins a message's fragments into one write, underneath the WebSocket library.
//!
//! The library keeps room for the largest frame that it has sent or received, for the life of the
//! connection. So it is given small fragments, and this buffer lasts only until they are flushed.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use tidesync_sync::wire::PIECE_BYTES_MAX;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) const FRAGMENT_BYTES: usize = 2 << 10;

/// A whole piece fits, with the headers of its fragments.
const HELD_BYTES_MAX: usize = PIECE_BYTES_MAX + FRAGMENT_BYTES;

#[derive(Debug)]
pub(super) struct Gatherer<S> {
    stream: S,
    held: BytesMut,
}

impl<S: AsyncWrite + Unpin> Gatherer<S> {
    pub(super) fn new(stream: S) -> Self {
        let held = BytesMut::new();
        Self { stream, held }
    }

    fn poll_release(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.held))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.held.advance(written),
            }
        }
        self.held = BytesMut::new();
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Gatherer<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.held.len() >= HELD_BYTES_MAX {
            ready!(self.poll_release(context))?;
        }
        // Only a full fragment is worth holding. The library does not flush its reply to a close.
        if self.held.is_empty() && !(FRAGMENT_BYTES..2 * FRAGMENT_BYTES).contains(&bytes.len()) {
            return Pin::new(&mut self.stream).poll_write(context, bytes);
        }
        self.held.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_release(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_release(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Gatherer<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, out)
    }
}
