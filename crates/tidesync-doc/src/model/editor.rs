use automerge::{ObjId, ObjType, Prop, ROOT, ReadDoc, transaction::OwnedTransaction};
use jsonptr::{Pointer, index::Index};

use super::{DocError, Policies, Value, draft::Draft, path, pen::Pen, source::Source};
use crate::OPS_MAX;

/// Edits a document inside one transaction: all of it is saved, or none.
///
/// Paths are JSON Pointers, such as `/items/0/title`. Maps on the way to a path are created if
/// they are missing. Text positions count the replica's [`TextUnit`](crate::TextUnit).
#[derive(Debug)]
pub struct Editor {
    pub(super) draft: Draft,
    pub(super) last_text: LastText,
    /// Whether it has done nothing but splice text.
    pub(super) is_typing: bool,
    pub(super) policies: Policies,
    /// At least how large the edit is so far, and how large it may get.
    pub(super) bytes: usize,
    pub(super) bytes_max: usize,
}

/// The text that was last spliced, with its path, as long as nothing else has been written.
/// Looking it up again would add a tenth to every keystroke.
pub(super) type LastText = Option<(String, ObjId)>;

/// A key of a map or an index of a list, which may not hold anything yet.
struct Place {
    parent: ObjId,
    prop: Prop,
}

impl Editor {
    /// The value at `path`, with this transaction's writes.
    pub fn get(&self, path: &str) -> Result<Option<Value>, DocError> {
        self.source()?.get(path::parse(path)?)
    }

    /// The text or string at `path`.
    pub fn text(&self, path: &str) -> Result<String, DocError> {
        self.source()?.text(path::parse(path)?)
    }

    /// The entries of the map, the items of the list or the units of the text at `path`.
    pub fn length(&self, path: &str) -> Result<usize, DocError> {
        self.source()?.length(path::parse(path)?)
    }

    /// Sets a map's key or replaces a list's item. The index `-` appends, as [`push`](Self::push) does.
    pub fn put(&mut self, path: &str, value: impl Into<Value>) -> Result<(), DocError> {
        let (appends, path) = (path.ends_with("/-"), self.path_to_write(path)?);
        self.write(path, value.into(), appends)
    }

    /// Inserts before a list's item, or at its end. In a map it is [`put`](Self::put).
    pub fn insert(&mut self, path: &str, value: impl Into<Value>) -> Result<(), DocError> {
        let path = path::parse(path)?;
        if let Some(parent) = path.parent() {
            self.path_to_write(parent.as_str())?;
        }
        self.write(path, value.into(), true)
    }

    /// Appends to the list at `path`, creating the list if it is missing.
    pub fn push(&mut self, path: &str, value: impl Into<Value>) -> Result<(), DocError> {
        let (path, value) = (self.path_to_write(path)?, value.into());
        self.take_room(value.ops(path.count() + 1)?, value.bytes())?;
        match self.find_or_create(path, Value::List(Vec::new()))? {
            (automerge::Value::Object(ObjType::List), parent) => {
                let prop = path::list_length(self.draft.reading()?, &parent).into();
                self.write_at(Place { parent, prop }, value, true)
            }
            (other, _) => Err(path::mismatch(path, "a list", &other)),
        }
    }

    /// Removes a map's key or a list's item, which must be there.
    pub fn delete(&mut self, path: &str) -> Result<(), DocError> {
        let path = self.path_to_write(path)?;
        if path.is_root() {
            return self.replace_root(Value::Map(Default::default()));
        }
        self.source()?.require(path)?;
        let place = self.place(path, false)?;
        self.with_pen(|pen| pen.delete(&place.parent, place.prop))
    }

    /// Inserts a run of items at once. One by one, each would pass all the deleted ones after it.
    pub(super) fn insert_all(
        &mut self,
        list: &str,
        index: usize,
        values: Vec<Value>,
    ) -> Result<(), DocError> {
        let list = self.path_to_write(list)?;
        for value in &values {
            self.take_room(value.ops(list.count() + 1)?, value.bytes())?;
        }
        let (_, id) = self.find_or_create(list, Value::List(Vec::new()))?;
        self.with_pen(|pen| pen.insert_all(&id, index, values))
    }

    /// Adds to the counter at `path`, which starts at zero if it is missing.
    pub fn increment(&mut self, path: &str, amount: i64) -> Result<(), DocError> {
        let path = self.path_to_write(path)?;
        let (found, _) = self.find_or_create(path, Value::Counter(0))?;
        let Value::Counter(count) = Value::shallow(&found) else {
            return Err(path::mismatch(path, "a counter", &found));
        };
        if count.checked_add(amount).is_none() {
            return Err(DocError::Overflow(path.to_string()));
        }
        let place = self.place(path, false)?;
        self.with_pen(|pen| pen.increment(&place.parent, place.prop, amount))
    }

    pub(super) fn source(&self) -> Result<Source<'_, OwnedTransaction>, DocError> {
        let source = Source::plain(self.draft.reading()?);
        let policies = &self.policies;
        Ok(Source { policies, ..source })
    }

    /// Before a write at or inside a value that a merge function gives, stores that value, since
    /// it is what the writer has seen.
    pub(super) fn path_to_write<'p>(&mut self, path: &'p str) -> Result<&'p Pointer, DocError> {
        let path = path::parse(path)?;
        if let Some((above, merged)) = self.source()?.merged_on(path)? {
            self.store_merged(&above, merged)?;
        }
        Ok(path)
    }

    /// The id of the map, list or text at `path`.
    pub(super) fn object_at(&self, path: &Pointer) -> Result<Option<ObjId>, DocError> {
        let found = self.source()?.find(path)?;
        Ok(found.and_then(|(value, id)| value.is_object().then_some(id)))
    }

    /// Makes any write but a splice.
    pub(super) fn with_pen(
        &mut self,
        write: impl FnOnce(Pen<'_>) -> Result<(), DocError>,
    ) -> Result<(), DocError> {
        self.end_typing();
        self.draft.write(write)
    }

    pub(super) fn end_typing(&mut self) {
        (self.last_text, self.is_typing) = (None, false);
    }

    /// Refuses a write before it is made, since a few copies can ask for any amount of memory.
    pub(super) fn take_room(&mut self, ops: usize, bytes: usize) -> Result<(), DocError> {
        let (size, limit) = (self.bytes.saturating_add(bytes), self.bytes_max);
        if size > limit {
            return Err(DocError::TooLarge { size, limit });
        }
        if self.draft.ops().saturating_add(ops as u64) > OPS_MAX {
            return Err(DocError::TooManyOps);
        }
        self.bytes = size;
        Ok(())
    }

    fn find(&self, path: &Pointer) -> Result<Option<path::Found<'static>>, DocError> {
        let found = self.source()?.find(path)?;
        Ok(found.map(|(value, id)| (value.into_owned(), id)))
    }

    fn find_or_create(
        &mut self,
        path: &Pointer,
        empty: Value,
    ) -> Result<path::Found<'static>, DocError> {
        let found = match self.find(path)? {
            Some(found) => found,
            None => self.create(path, empty)?,
        };
        self.draft.journal.expect(&found.1, path);
        Ok(found)
    }

    pub(super) fn create(
        &mut self,
        path: &Pointer,
        value: Value,
    ) -> Result<path::Found<'static>, DocError> {
        self.write(path, value, false)?;
        self.find(path)?.ok_or_else(|| path::missing(path))
    }

    fn place(&mut self, path: &Pointer, inserting: bool) -> Result<Place, DocError> {
        let (above, token) = path.split_back().ok_or_else(|| path::missing(path))?;
        let missing_parent = match token.to_index() {
            Ok(Index::Next) if inserting => Value::List(Vec::new()),
            _ => Value::Map(Default::default()),
        };
        let (kind, parent) = self.find_or_create(above, missing_parent)?;
        let doc = self.draft.reading()?;
        let prop = match (&kind, token.to_index()) {
            (automerge::Value::Object(ObjType::Map), _) => token.decoded().into_owned().into(),
            (automerge::Value::Object(ObjType::List), Ok(Index::Next)) if inserting => {
                path::list_length(doc, &parent).into()
            }
            (automerge::Value::Object(ObjType::List), Ok(Index::Next)) => {
                return Err(path::missing(path));
            }
            (automerge::Value::Object(ObjType::List), Ok(Index::Num(index))) => {
                let must_exist = index.checked_sub(usize::from(inserting));
                if must_exist.is_some_and(|i| !matches!(doc.get(&parent, i), Ok(Some(_)))) {
                    return Err(path::out_of_range(above, index, doc.length(&parent)));
                }
                index.into()
            }
            (_, Ok(_)) => return Err(path::mismatch(above, "a map or a list", &kind)),
            (_, Err(_)) => return Err(path::mismatch(above, "a map", &kind)),
        };
        Ok(Place { parent, prop })
    }

    pub(super) fn write(
        &mut self,
        path: &Pointer,
        value: Value,
        inserting: bool,
    ) -> Result<(), DocError> {
        self.take_room(value.ops(path.count())?, value.bytes())?;
        if path.is_root() {
            return self.replace_root(value);
        }
        let place = self.place(path, inserting)?;
        self.write_at(place, value, inserting)
    }

    fn replace_root(&mut self, value: Value) -> Result<(), DocError> {
        let Value::Map(map) = value else {
            return Err(DocError::Mismatch {
                path: String::new(),
                expected: "a map",
                found: "another value",
            });
        };
        let keys: Vec<_> = self.draft.reading()?.keys(ROOT).collect();
        for key in keys.into_iter().filter(|key| !map.contains_key(key)) {
            self.with_pen(|pen| pen.delete(&ROOT, key.into()))?;
        }
        self.fill_map(&ROOT, map)
    }

    fn fill_map(
        &mut self,
        map: &ObjId,
        entries: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<(), DocError> {
        entries.into_iter().try_for_each(|(key, value)| {
            let (parent, prop) = (map.clone(), key.into());
            self.write_at(Place { parent, prop }, value, false)
        })
    }

    fn write_at(&mut self, place: Place, value: Value, inserting: bool) -> Result<(), DocError> {
        let Place { parent, prop } = place;
        if let (ObjId::Root, Prop::Map(key)) = (&parent, &prop)
            && is_shared(&value)
            && let Some(id) = self.draft.shared_container(key, &value)?
        {
            return self.fill_container(&id, key, value);
        }
        self.with_pen(|pen| pen.write((&parent, prop), value, inserting))
    }

    fn fill_container(&mut self, id: &ObjId, key: &str, value: Value) -> Result<(), DocError> {
        self.end_typing();
        match value {
            Value::Map(map) => self.fill_map(id, map),
            Value::Text(text) => self.with_pen(|pen| pen.splice(id, 0, 0, &text)),
            Value::Counter(count) if count != 0 => {
                self.with_pen(|pen| pen.increment(&ROOT, key.into(), count))
            }
            Value::List(items) => self.with_pen(|pen| pen.insert_all(id, 0, items)),
            _ => Ok(()),
        }
    }
}

/// Whether a value at a top-level key goes into a container that all devices share.
fn is_shared(value: &Value) -> bool {
    matches!(
        value,
        Value::Map(_) | Value::List(_) | Value::Text(_) | Value::Counter(_)
    )
}
