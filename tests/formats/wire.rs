//! Recorded WebSocket messages. A line of the fixture is a label and a message in hexadecimal.

use std::{any::type_name, collections::BTreeSet, fmt::Debug};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tidesync_sync::wire::{
    Entry, Frame, FrameWriter, Joiner, Message, Splitter, Unpacked, WireError,
    handshake::{self, Hello, Protocol},
    piece_flag,
};

use super::{fixture, messages, write_new_fixture};
use crate::support::raw::{LIMIT, frame};

const FIXTURE: &str = "wire-1.txt";

fn recorded(label: &str) -> Vec<Vec<u8>> {
    let text = std::fs::read_to_string(fixture(FIXTURE)).unwrap();
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    let bytes = |hex: &str| {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    let labelled = lines.filter(|(found, _)| *found == label);
    labelled.map(|(_, hex)| bytes(hex)).collect()
}

fn frames(label: &str) -> Vec<Bytes> {
    let (mut joiner, pieces) = (Joiner::new(LIMIT), recorded(label));
    let frames = pieces.iter().map(|piece| joiner.join(piece).unwrap());
    frames.flatten().collect()
}

fn decoded(label: &str) -> Vec<Message> {
    let decode = |frame| Frame::decode(frame, LIMIT).unwrap().messages;
    frames(label).into_iter().flat_map(decode).collect()
}

/// Changes count by their hashes, since a later release may compress them otherwise.
fn meaning(message: &Message) -> String {
    let Message::Entry(entry) = message else {
        return format!("{message:?}");
    };
    let hashes = match &entry.unpacked {
        Unpacked::Batch(batch) => batch.headers().map(|header| *header.hash).collect(),
        Unpacked::Snapshot(snapshot) => snapshot.heads.clone(),
        Unpacked::Nothing => Vec::new(),
    };
    let bare = Entry {
        payload: Bytes::new(),
        unpacked: Unpacked::Nothing,
        ..entry.clone()
    };
    format!("{bare:?} {hashes:?}")
}

#[test]
fn recorded_frames_decode_to_the_same_messages() {
    let expected = messages::all();
    for label in ["alone", "together"] {
        let found = decoded(label);
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(meaning(found), meaning(expected));
        }
    }
}

#[test]
fn messages_are_still_written_as_they_were_recorded() {
    let written: Vec<_> = decoded("alone").iter().map(frame).collect();
    assert_eq!(written, frames("alone"));
}

#[test]
fn the_recorded_handshake_is_understood() {
    let [join, peer, error, sign_in] =
        ["join", "peer", "error", "sign-in"].map(|label| recorded(label).remove(0));
    let speaks = |limit| Protocol::Tidesync(Hello::new(limit));
    let (dialler, _) = handshake::answer(&join, "relay", Hello::new(2000), None).unwrap();
    assert_eq!(dialler, speaks(1000));

    let read = |reply| handshake::read_answer(reply, "device");
    assert_eq!(read(&peer), Ok((speaks(2000), Some("sam".into()))));
    assert_eq!(read(&error), Err(WireError::Handshake("full".into())));
    assert_eq!(read(&sign_in), Err(WireError::SignIn("expired".into())));
}

/// Serde names all of an enum's variants when it is given an unknown one.
fn assert_every_variant<'a, T: DeserializeOwned + Debug + 'a>(found: impl Iterator<Item = &'a T>) {
    let error = serde_json::from_str::<T>(r#""?""#).unwrap_err().to_string();
    let quoted = error.split('`').skip(3).step_by(2);
    let all: BTreeSet<_> = quoted.map(str::to_lowercase).collect();
    let name = |value| {
        let debug = format!("{value:?}").to_lowercase();
        debug
            .chars()
            .take_while(char::is_ascii_alphabetic)
            .collect()
    };
    let found: BTreeSet<String> = found.map(name).collect();
    assert_eq!(found, all, "the recorded kinds of {}", type_name::<T>());
}

#[test]
fn every_kind_of_message_is_recorded() {
    let messages = decoded("alone");
    macro_rules! parts {
        ($message:pat => $part:expr) => {
            messages.iter().filter_map(|message| match message {
                $message => Some($part),
                _ => None,
            })
        };
    }
    assert_every_variant(messages.iter());
    assert_every_variant(parts!(Message::Entry(entry) => &entry.content));
    assert_every_variant(parts!(Message::Answer { outcome, .. } => outcome));
    assert_every_variant(parts!(Message::Request { request, .. } => &request.kind));
    assert_every_variant(parts!(Message::Verdict { verdict, .. } => verdict));
    assert_every_variant(parts!(Message::Presence { notice, .. } => &notice.signal));

    let pieces = [recorded("alone"), recorded("together")].concat();
    let flags: BTreeSet<_> = pieces.iter().map(|piece| piece[0]).collect();
    let is_a_flag = |flag: &u8| Joiner::new(LIMIT).join(&[*flag, 0]).is_ok();
    assert_eq!(flags, (0..=u8::MAX).filter(is_a_flag).collect());
}

#[test]
#[ignore = "writes a fixture"]
fn record() {
    let join = handshake::join("device", Hello::new(1000));
    let (_, peer) = handshake::answer(&join, "relay", Hello::new(2000), Some("sam")).unwrap();
    let mut lines = vec![
        ("join", join),
        ("peer", peer),
        ("error", handshake::refusal("full", false)),
        ("sign-in", handshake::refusal("expired", true)),
    ];
    let (mut splitter, mut together) = (Splitter::default(), FrameWriter::default());
    for message in messages::all() {
        lines.extend(
            splitter
                .split(&frame(&message))
                .map(|piece| ("alone", piece)),
        );
        together.push(&message);
    }
    // A splitter cuts only frames of over 64 KiB, but pieces of any size are allowed.
    let together = together.take().concat();
    let (first, last) = together.split_at(together.len() / 2);
    for (part, is_last) in [(first, false), (last, true)] {
        lines.push(("together", [&[piece_flag(is_last)], part].concat()));
    }

    let line = |(label, bytes): (&str, Vec<u8>)| {
        let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{label} {}\n", hex.concat())
    };
    let text: String = lines.into_iter().map(line).collect();
    write_new_fixture(FIXTURE, text.as_bytes());
}
