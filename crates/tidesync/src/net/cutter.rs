//! Cuts a stock peer's messages into pieces as they arrive, underneath the WebSocket library.
//!
//! Such a peer sends a message of any size as one frame. The library would reserve room for all
//! of it, keep that room for the life of the connection, and show no sign of life until the last
//! byte. As pieces, it passes through the same small buffers and limits as a tidesync frame.

use std::{
    io::{self, Cursor},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tidesync_sync::wire::{PIECE_BYTES_MAX, piece_flag};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Data, OpCode},
};

/// A multiple of four, so that every piece begins at the same place in the frame's mask.
const PART_BYTES: u64 = PIECE_BYTES_MAX as u64 - 4;

/// Room for a keystroke, which then takes one read. Larger reads pass it by.
const BUFFER_BYTES: usize = 512;

#[derive(Debug)]
pub(super) struct Cutter<S> {
    stream: BufReader<S>,
    /// Only ever switched between frames.
    pub(super) is_on: bool,
    /// The part of a frame's header that has arrived.
    header: Vec<u8>,
    /// The frame that is being cut, and how much of it is in no piece yet.
    frame: Option<(FrameHeader, u64)>,
    /// What is left to give of the current piece: its made-up start, then bytes of the stream.
    start: Vec<u8>,
    part_left: u64,
}

impl<S: AsyncRead + Unpin> Cutter<S> {
    /// It starts switched off, for the HTTP upgrade.
    pub(super) fn new(stream: S) -> Self {
        Self {
            stream: BufReader::with_capacity(BUFFER_BYTES, stream),
            is_on: false,
            header: Vec::new(),
            frame: None,
            start: Vec::new(),
            part_left: 0,
        }
    }

    /// Reads a frame's header. Gives `false` at the end of the stream.
    fn poll_header(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        while self.frame.is_none() {
            let mut stream = Pin::new(&mut self.stream);
            let Some(&byte) = ready!(stream.as_mut().poll_fill_buf(context))?.first() else {
                return Poll::Ready(Ok(false));
            };
            stream.consume(1);
            self.header.push(byte);
            self.frame = FrameHeader::parse(&mut Cursor::new(&self.header)).map_err(invalid)?;
        }
        self.header.clear();
        Poll::Ready(Ok(true))
    }

    /// Makes a message of a binary frame's next part. Any other frame passes as it is.
    fn begin_piece(&mut self, mut header: FrameHeader, left: u64) -> io::Result<()> {
        if !matches!(header.opcode, OpCode::Data(Data::Binary | Data::Continue)) {
            self.part_left = left;
            return header.format(left, &mut self.start).map_err(invalid);
        }
        self.part_left = left.min(PART_BYTES);
        self.frame = (left > PART_BYTES).then(|| (header.clone(), left - PART_BYTES));
        let flag = piece_flag(header.is_final && self.frame.is_none());
        (header.opcode, header.is_final) = (OpCode::Data(Data::Binary), true);
        // The flag moves the payload along by a byte, so the mask has to move with it.
        header.mask.iter_mut().for_each(|mask| mask.rotate_right(1));
        (header.format(self.part_left + 1, &mut self.start)).map_err(invalid)?;
        self.start
            .push(flag ^ header.mask.map_or(0, |mask| mask[0]));
        Ok(())
    }
}

fn invalid(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}

impl<S: AsyncRead + Unpin> AsyncRead for Cutter<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.is_on {
            return Pin::new(&mut this.stream).poll_read(context, out);
        }
        if this.start.is_empty()
            && this.part_left == 0
            && ready!(this.poll_header(context))?
            && let Some((header, left)) = this.frame.take()
        {
            this.begin_piece(header, left)?;
        }
        if !this.start.is_empty() {
            let count = this.start.len().min(out.remaining());
            out.put_slice(this.start.drain(..count).as_slice());
        } else if this.part_left > 0 {
            let room = this.part_left.min(out.remaining() as u64) as usize;
            let mut part = ReadBuf::new(out.initialize_unfilled_to(room));
            ready!(Pin::new(&mut this.stream).poll_read(context, &mut part))?;
            let count = part.filled().len();
            out.advance(count);
            this.part_left -= count as u64;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Cutter<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, executor::block_on};
    use proptest::{collection::vec, prelude::*};
    use tidesync_sync::wire::Joiner;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_tungstenite::{
        WebSocketStream,
        tungstenite::protocol::{Role, frame::Frame},
    };

    use super::*;

    /// All that the cutter gives for bytes that arrive so many at a time.
    fn cut(bytes: &[u8], at_a_time: usize) -> Vec<u8> {
        let (mut near, far) = tokio::io::duplex(at_a_time);
        let (mut cutter, mut cut) = (Cutter::new(far), Vec::new());
        cutter.is_on = true;
        let write = async move { near.write_all(bytes).await };
        let read = async {
            let _ = cutter.read_to_end(&mut cut).await;
            drop(cutter);
        };
        let _ = block_on(futures::future::join(write, read));
        cut
    }

    proptest! {
        #![proptest_config(tidesync_testkit::seeded(200))]

        #[test]
        fn the_pieces_of_any_frames_join_to_their_messages(
            messages in vec(vec(prop_oneof![0..200usize, 65_520..65_545usize, 131_060..131_070usize], 1..3), 1..3),
            mask: [u8; 4],
            at_a_time in prop_oneof![7..20usize, 500..70_000usize],
        ) {
            let (mut bytes, mut sent) = (Vec::new(), Vec::new());
            for lengths in &messages {
                let mut message = Vec::new();
                for (index, length) in lengths.iter().enumerate() {
                    let part = Vec::from_iter((0..*length).map(|at| (at % 251) as u8));
                    message.extend(&part);
                    let kind = if index == 0 { Data::Binary } else { Data::Continue };
                    let part = Frame::message(part, OpCode::Data(kind), index + 1 == lengths.len());
                    for mut frame in [Frame::pong(vec![1]), part] {
                        frame.header_mut().mask = Some(mask);
                        frame.format(&mut bytes).unwrap();
                    }
                }
                sent.push(message);
            }
            let (cut, config) = (Cursor::new(cut(&bytes, at_a_time)), crate::net::socket::config());
            let socket = block_on(WebSocketStream::from_raw_socket(cut, Role::Server, Some(config)));
            let pieces = futures::executor::block_on_stream(socket.fuse()).map_while(Result::ok);
            let mut joiner = Joiner::new(0);
            let pieces = pieces.filter(|piece| piece.is_binary());
            let joined = pieces.filter_map(|piece| joiner.join(&piece.into_data()).unwrap());
            prop_assert!(joined.eq(sent));
        }

        #[test]
        fn any_bytes_end_and_hardly_grow(bytes in vec(prop_oneof![any::<u8>(), 0..3u8, 0x7e..0x83u8], 0..300), at_a_time in 1..20usize) {
            prop_assert!(cut(&bytes, at_a_time).len() <= 2 * bytes.len());
        }
    }
}
