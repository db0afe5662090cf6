//! What the targets share.

mod authors;
mod forgery;

use std::{
    backtrace::Backtrace,
    cell::RefCell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use arbitrary::Arbitrary;
pub use authors::{Authors, Part, Write};
use ciborium::Value as Cbor;
use sha2::{Digest, Sha256};
use tidesync_doc::{Batch, DocError, DocId, Document};

/// The largest change that the targets accept.
pub const LIMIT: usize = 1 << 20;

/// Runs a check, which only a panic that escapes from it fails. libfuzzer-sys would abort on any,
/// also on those of Automerge's that tidesync catches.
pub fn run(check: impl FnOnce()) {
    thread_local!(static LAST: RefCell<Option<(String, Backtrace)>> = const { RefCell::new(None) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        panic::set_hook(Box::new(|info| {
            LAST.set(Some((info.to_string(), Backtrace::capture())));
        }));
    });
    if panic::catch_unwind(AssertUnwindSafe(check)).is_err() {
        if let Some((message, backtrace)) = LAST.take() {
            eprintln!("{message}\n{backtrace}");
        }
        std::process::abort();
    }
}

/// An Automerge chunk with a right checksum, which a fuzzer would never find by itself.
pub fn chunk(kind: u8, body: &[u8]) -> Vec<u8> {
    let mut hashed = vec![kind];
    leb128::write::unsigned(&mut hashed, body.len() as u64).expect("a Vec has room");
    hashed.extend(body);
    let checksum = &Sha256::digest(&hashed)[..4];
    [&[0x85, 0x6f, 0x4a, 0x83], checksum, &hashed].concat()
}

/// Bytes to overwrite, each counted from the end, where the columns are.
#[derive(Debug, Arbitrary)]
pub struct Damage(Vec<(u16, u8)>);

impl Damage {
    pub fn is_none(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_bytes(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for (distance, byte) in &self.0 {
            if let Some(distance) = usize::from(*distance).checked_rem(bytes.len()) {
                let index = bytes.len() - 1 - distance;
                bytes[index] = *byte;
            }
        }
        bytes
    }

    /// Damages a chunk's body, and puts its checksum right.
    pub fn to_chunk(&self, whole: &[u8]) -> Vec<u8> {
        let mut body = &whole[9..];
        leb128::read::unsigned(&mut body).expect("a chunk has a length");
        chunk(whole[8], &self.to_bytes(body.to_vec()))
    }
}

/// A message of automerge-repo's protocol.
pub fn stock_message(kind: &str, id: DocId, count: u64, data: &[u8]) -> Vec<u8> {
    let fields: [(&str, Cbor); 6] = [
        ("type", kind.into()),
        ("senderId", "peer".into()),
        ("sessionId", "session".into()),
        ("documentId", id.bare().into()),
        ("count", count.into()),
        ("data", data.into()),
    ];
    let map = Cbor::Map(fields.map(|(key, value)| (key.into(), value)).into());
    let mut bytes = Vec::new();
    ciborium::into_writer(&map, &mut bytes).expect("a Vec has room");
    bytes
}

/// Reads a loaded document as an app would.
pub fn read(document: &Document) {
    let view = document.view().expect("it is loaded");
    let content = view.get("");
    assert!(matches!(content, Ok(Some(_)) | Err(DocError::TooDeep)));
    let _ = view.conflicts("");
    let _ = view.marks("/body");
}

/// Edits what the authors write to. That may fail, since a forger can put anything there.
pub fn edit(document: &mut Document) -> Option<Batch> {
    let edited = document.edit(LIMIT, |d| {
        d.push("/items", 1)?;
        d.splice("/body", 1, 1, "x")?;
        d.increment("/count", 1)?;
        d.put("/key", true)
    });
    edited.ok().map(|((), batch)| batch)
}
