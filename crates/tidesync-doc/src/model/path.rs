//! Finding values by JSON Pointer (RFC 6901).

use automerge::{ObjId, ObjType, Prop, ROOT, ReadDoc, ScalarValue};
use jsonptr::{Pointer, PointerBuf, Token, index::Index};

use super::DocError;

/// Builds a JSON Pointer, escaping each key. Use it where a key is a user's text.
///
/// ```
/// assert_eq!(tidesync_doc::pointer(["files", "a/b.txt"]), "/files/a~1b.txt");
/// ```
pub fn pointer(keys: impl IntoIterator<Item = impl ToString>) -> String {
    let tokens = keys.into_iter().map(|key| Token::new(key.to_string()));
    PointerBuf::from_tokens(tokens).to_string()
}

/// A value in a document, with the id of the operation that put it there.
pub(super) type Found<'a> = (automerge::Value<'a>, ObjId);

pub(super) fn parse(path: &str) -> Result<&Pointer, DocError> {
    Pointer::parse(path).map_err(|_| DocError::Pointer(path.to_owned()))
}

pub(super) fn find<'a>(
    doc: &'a impl ReadDoc,
    path: &Pointer,
) -> Result<Option<Found<'a>>, DocError> {
    let mut found = (automerge::Value::Object(ObjType::Map), ROOT);
    for token in path.tokens() {
        let prop = match (&found.0, token.to_index()) {
            (automerge::Value::Object(ObjType::Map), _) => Prop::Map(token.decoded().into_owned()),
            (automerge::Value::Object(ObjType::List), Ok(Index::Num(i))) => Prop::Seq(i),
            _ => return Ok(None),
        };
        match doc.get(&found.1, prop)? {
            Some(child) => found = child,
            None => return Ok(None),
        }
    }
    Ok(Some(found))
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
    let found = match found {
        automerge::Value::Object(ObjType::Map) => "a map",
        automerge::Value::Object(ObjType::Table) => "a table",
        automerge::Value::Object(ObjType::List) => "a list",
        automerge::Value::Object(ObjType::Text) => "text",
        automerge::Value::Scalar(scalar) => match scalar.as_ref() {
            ScalarValue::Null => "null",
            ScalarValue::Boolean(_) => "a boolean",
            ScalarValue::Int(_) | ScalarValue::Uint(_) | ScalarValue::F64(_) => "a number",
            ScalarValue::Str(_) => "a string",
            ScalarValue::Counter(_) => "a counter",
            ScalarValue::Timestamp(_) => "a timestamp",
            ScalarValue::Bytes(_) | ScalarValue::Unknown { .. } => "bytes",
        },
    };
    DocError::Mismatch {
        path: path.to_string(),
        expected,
        found,
    }
}
