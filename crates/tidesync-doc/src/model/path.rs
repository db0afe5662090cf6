//! Finding values by JSON Pointer (RFC 6901).

use automerge::{ObjId, ObjType, Prop, ReadDoc};
use jsonptr::{Pointer, PointerBuf, Token, index::Index};

use super::{DocError, Value};

/// Builds a JSON Pointer, escaping each key. Use it where a key is a user's text.
///
/// ```
/// assert_eq!(tidesync_doc::pointer(["files", "a/b.txt"]), "/files/a~1b.txt");
/// ```
pub fn pointer(keys: impl IntoIterator<Item = impl ToString>) -> String {
    let tokens = keys.into_iter().map(|key| Token::new(key.to_string()));
    PointerBuf::from_tokens(tokens).to_string()
}

/// Fails unless `path` is a JSON Pointer.
pub fn check_pointer(path: &str) -> Result<(), DocError> {
    parse(path).map(drop)
}

/// A value in a document, with the id of the operation that put it there.
pub(super) type Found<'a> = (automerge::Value<'a>, ObjId);

pub(super) fn parse(path: &str) -> Result<&Pointer, DocError> {
    Pointer::parse(path).map_err(|_| DocError::Pointer(path.to_owned()))
}

/// What a token names in a value, if it can name anything there.
pub(super) fn prop_in(parent: &automerge::Value<'_>, token: &Token<'_>) -> Option<Prop> {
    match (parent, token.to_index()) {
        (automerge::Value::Object(ObjType::Map), _) => Some(token.decoded().into_owned().into()),
        (automerge::Value::Object(ObjType::List), Ok(Index::Num(index))) => Some(index.into()),
        _ => None,
    }
}

/// A list's length by bisection. Automerge's own `length` walks the whole list, which would
/// make appending quadratic.
pub(super) fn list_length(doc: &impl ReadDoc, list: &ObjId) -> usize {
    let holds = |count: usize| matches!(doc.get(list, count - 1), Ok(Some(_)));
    let mut too_many = 1;
    while holds(too_many) {
        too_many *= 2;
    }
    let mut length = too_many / 2;
    while too_many - length > 1 {
        let middle = length.midpoint(too_many);
        *(if holds(middle) {
            &mut length
        } else {
            &mut too_many
        }) = middle;
    }
    length
}

pub(super) fn missing(path: &Pointer) -> DocError {
    DocError::Missing(path.to_string())
}

pub(super) fn mismatch(
    path: &Pointer,
    expected: &'static str,
    found: &automerge::Value<'_>,
) -> DocError {
    Value::shallow(found).mismatch(path, expected)
}

pub(super) fn out_of_range(path: &Pointer, position: usize, length: usize) -> DocError {
    DocError::OutOfRange {
        path: path.to_string(),
        position,
        length,
    }
}
