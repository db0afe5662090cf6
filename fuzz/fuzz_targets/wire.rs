//! Any bytes from a peer give messages or an error, and what is written in return can be read.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use tidesync_doc::{Budget, DocId, SyncMessage};
use tidesync_fuzz::{LIMIT, run, stock_message};
use tidesync_sync::wire::{
    Frame, FrameWriter, Joiner, Splitter, StockMessage,
    handshake::{self, Hello},
};

fn encode(frame: &Frame) -> Vec<u8> {
    let mut writer = FrameWriter::default();
    (frame.messages.iter()).for_each(|message| writer.push(message));
    writer.take().concat()
}

fn check_frame(frame: Bytes) {
    if let Ok(decoded) = Frame::decode(frame, LIMIT) {
        let encoded = encode(&decoded);
        let again = Frame::decode(encoded.clone().into(), LIMIT).expect("it was just encoded");
        assert_eq!(encode(&again), encoded);
    }
}

fn check_handshake(greeting: &[u8]) {
    let _ = handshake::read_answer(greeting, "dialler");
    if let Ok((_, reply)) = handshake::answer(greeting, "listener", Hello::new(LIMIT), None) {
        handshake::read_answer(&reply, "dialler").expect("it was just written");
    }
}

fn check_stock(bytes: &[u8]) {
    let _ = StockMessage::decode(Bytes::copy_from_slice(bytes), LIMIT);
    let ephemeral = stock_message("ephemeral", DocId([1; 16]), 1, bytes);
    StockMessage::decode(ephemeral.into(), LIMIT).expect("a bad one is only ignored");

    let decode = |bytes: &[u8]| SyncMessage::decode(bytes, &mut Budget::new(LIMIT));
    if let Ok((message, _)) = decode(bytes) {
        let encoded = message.encode(Vec::new());
        let (again, _) = decode(&encoded).expect("it was just encoded");
        assert_eq!(again.encode(Vec::new()), encoded);
    }
}

fn check(inputs: &[&[u8]]) {
    let mut joiner = Joiner::new(LIMIT);
    let (mut sender, mut receiver) = (Splitter::default(), Joiner::new(LIMIT));
    for input in inputs {
        check_handshake(input);
        check_stock(input);
        if let Ok(Some(frame)) = joiner.join(input) {
            check_frame(frame);
        }
        let joined = sender.split(input).map(|piece| receiver.join(&piece));
        assert_eq!(joined.last(), Some(Ok(Some(input.to_vec().into()))));
    }
}

fuzz_target!(|inputs: Vec<&[u8]>| run(|| check(&inputs)));
