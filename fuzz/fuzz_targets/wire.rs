//! Any bytes from a peer give messages or an error, and messages encode to what decodes alike.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use tidesync_doc::{Budget, Chunks, SyncMessage};
use tidesync_sync::wire::{
    Frame, FrameWriter, Joiner, StockMessage,
    handshake::{self, Hello},
};

const LIMIT: usize = 1 << 20;

fn encode(frame: &Frame) -> Vec<u8> {
    let mut writer = FrameWriter::default();
    frame
        .messages
        .iter()
        .for_each(|message| writer.push(message));
    writer.take().concat()
}

fn check(frame: Bytes) {
    if let Ok(decoded) = Frame::decode(frame, LIMIT) {
        let encoded = encode(&decoded);
        let again = Frame::decode(encoded.clone().into(), LIMIT).expect("it was just encoded");
        assert_eq!(encode(&again), encoded);
    }
}

fuzz_target!(|pieces: Vec<&[u8]>| {
    let mut joiner = Joiner::new(LIMIT);
    for piece in pieces {
        let _ = handshake::answer(piece, "fuzz", Hello::new(LIMIT), None);
        let _ = handshake::read_answer(piece, "fuzz");
        let _ = StockMessage::decode(Bytes::copy_from_slice(piece), LIMIT);
        let _ = SyncMessage::decode(piece, &mut Budget::new(LIMIT));
        let _ = Chunks::of_file(piece);
        if let Ok(Some(frame)) = joiner.join(piece) {
            check(frame);
        }
    }
});
