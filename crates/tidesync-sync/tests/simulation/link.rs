//! A connection as two streams of bytes, which arrive in any amounts and may stop at any byte.

use std::collections::VecDeque;

use bytes::Bytes;
use tidesync_sync::{
    ConnId,
    wire::{Joiner, Splitter},
};

pub(crate) const CHANGE_BYTES_MAX: usize = 1 << 20;

pub(crate) struct Link {
    /// The dialler, and then the listener.
    pub(crate) ends: [End; 2],
    pub(crate) conn: ConnId,
    /// Nothing more can be sent. What was sent may still arrive, until its receiver finds out.
    pub(crate) is_cut: bool,
    /// The dialler follows only some documents.
    pub(crate) is_choosy: bool,
}

pub(crate) struct End {
    pub(crate) device: usize,
    pub(crate) is_attached: bool,
    splitter: Splitter,
    joiner: Joiner,
    /// Pieces on their way to the other end, each with how many of its bytes have yet to arrive,
    /// and the flush token that follows it.
    outgoing: VecDeque<(Vec<u8>, usize, Option<u64>)>,
}

impl Link {
    pub(crate) fn new(conn: ConnId, dialler: usize, listener: usize) -> Self {
        let end = |device| End {
            device,
            is_attached: true,
            splitter: Splitter::default(),
            joiner: Joiner::new(CHANGE_BYTES_MAX),
            outgoing: VecDeque::new(),
        };
        Self {
            ends: [end(dialler), end(listener)],
            conn,
            is_cut: false,
            is_choosy: false,
        }
    }

    pub(crate) fn send(&mut self, from: usize, frame: &[u8], flush_token: Option<u64>) {
        if self.is_cut {
            return;
        }
        let end = &mut self.ends[from];
        for piece in end.splitter.split(frame) {
            let length = piece.len();
            end.outgoing.push_back((piece, length, None));
        }
        end.outgoing.back_mut().unwrap().2 = flush_token;
    }

    /// Moves so many bytes, and gives the frames that this completes and the last flush token.
    pub(crate) fn carry(&mut self, from: usize, mut bytes: usize) -> (Vec<Bytes>, Option<u64>) {
        let (mut frames, mut flushed) = (Vec::new(), None);
        while let Some((piece, left, token)) = self.ends[from].outgoing.pop_front() {
            if left > bytes {
                self.ends[from]
                    .outgoing
                    .push_front((piece, left - bytes, token));
                break;
            }
            bytes -= left;
            flushed = token.or(flushed);
            frames.extend(self.ends[1 - from].joiner.join(&piece).unwrap());
        }
        (frames, flushed)
    }

    pub(crate) fn is_quiet(&self) -> bool {
        !self.is_cut && self.ends.iter().all(|end| end.outgoing.is_empty())
    }
}
