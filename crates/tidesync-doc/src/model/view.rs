use automerge::{Automerge, ObjId, ObjType, ReadDoc};

use super::{DEPTH_MAX, DocError, Value, path};

/// A document as it is now. Paths are JSON Pointers, and `""` is the whole document.
#[derive(Debug, Clone, Copy)]
pub struct View<'a>(pub(super) &'a Automerge);

impl<'a> View<'a> {
    /// The value at `path`, or `None` if nothing is there.
    pub fn get(&self, path: &str) -> Result<Option<Value>, DocError> {
        get(self.0, path)
    }

    /// The text or string at `path`.
    pub fn text(&self, path: &str) -> Result<String, DocError> {
        text(self.0, path)
    }

    /// The entries of the map, the items of the list or the code points of the text at `path`.
    pub fn length(&self, path: &str) -> Result<usize, DocError> {
        length(self.0, path)
    }

    /// The hashes that name this version.
    pub fn heads(&self) -> Vec<automerge::ChangeHash> {
        self.0.get_heads()
    }

    /// The Automerge document itself, for reads that paths do not cover.
    pub fn automerge(&self) -> &'a Automerge {
        self.0
    }
}

pub(super) fn get(doc: &impl ReadDoc, path: &str) -> Result<Option<Value>, DocError> {
    let found = path::find(doc, path::parse(path)?)?;
    found
        .map(|(value, id)| read(doc, &value, &|| id.clone(), 0))
        .transpose()
}

pub(super) fn text(doc: &impl ReadDoc, path: &str) -> Result<String, DocError> {
    let path = path::parse(path)?;
    match path::find(doc, path)?.ok_or_else(|| path::missing(path))? {
        (automerge::Value::Object(ObjType::Text), id) => Ok(doc.text(id)?),
        (value, _) => match value.as_str() {
            Some(string) => Ok(string.to_owned()),
            None => Err(path::mismatch(path, "text", &value)),
        },
    }
}

pub(super) fn length(doc: &impl ReadDoc, path: &str) -> Result<usize, DocError> {
    let path = path::parse(path)?;
    match path::find(doc, path)?.ok_or_else(|| path::missing(path))? {
        (automerge::Value::Object(ObjType::List), id) => Ok(path::list_length(doc, &id)),
        (automerge::Value::Object(_), id) => Ok(doc.length(id)),
        (value, _) => match value.as_str() {
            Some(string) => Ok(string.chars().count()),
            None => Err(path::mismatch(path, "a map, a list or text", &value)),
        },
    }
}

fn read(
    doc: &impl ReadDoc,
    value: &automerge::Value<'_>,
    id: &dyn Fn() -> ObjId,
    depth: usize,
) -> Result<Value, DocError> {
    // Other Automerge programs can nest deeply enough to overflow the stack.
    if depth > DEPTH_MAX {
        return Err(DocError::TooDeep);
    }
    let mut result = Value::shallow(value);
    match &mut result {
        Value::Text(text) => *text = doc.text(id())?,
        Value::List(items) => {
            for item in doc.list_range(id(), ..) {
                let value = item.value.clone().into_value();
                items.push(read(doc, &value, &|| item.id(), depth + 1)?);
            }
        }
        Value::Map(map) => {
            for item in doc.map_range(id(), ..) {
                let value = item.value.clone().into_value();
                let value = read(doc, &value, &|| item.id(), depth + 1)?;
                map.insert(item.key.into_owned(), value);
            }
        }
        _ => {}
    }
    Ok(result)
}
