//! Writes the difference between two serializations of a type.

use std::collections::BTreeMap;

use automerge::ObjId;
use jsonptr::{Pointer, PointerBuf, Token};

use super::{
    align::{self, Fate},
    node::{self, Node},
};
use crate::{DocError, Editor, Value};

pub(super) struct Writer<'a> {
    editor: &'a mut Editor,
    path: PointerBuf,
    /// Whether it wrote a key that the type had a value for, and the document did not.
    pub(super) has_added_known_key: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(editor: &'a mut Editor, path: &Pointer) -> Self {
        Self {
            editor,
            path: path.to_buf(),
            has_added_known_key: false,
        }
    }

    /// Turns `stored`, which was read as `old`, into `new`.
    pub(super) fn write(
        &mut self,
        stored: Option<&Value>,
        old: &Node,
        new: &Node,
    ) -> Result<(), DocError> {
        if old == new {
            return Ok(());
        }
        match (stored, new) {
            (None, Node::Absent) => Ok(()),
            (None, _) => {
                self.has_added_known_key |= *old != Node::Absent;
                self.editor.put(self.path.as_str(), new)
            }
            (Some(_), Node::Absent) => self.editor.delete(self.path.as_str()),
            (Some(Value::Map(map)), Node::Map(_) | Node::Struct(_)) => self.entries(map, old, new),
            (Some(Value::Map(map)), Node::Variant(variant))
                if variant.iter().map(|(name, _)| &**name).eq(map.keys()) =>
            {
                self.entries(map, old, new)
            }
            (Some(Value::List(items)), Node::Tuple(new)) if items.len() == new.len() => {
                (items.iter().zip(new).enumerate()).try_for_each(|(index, (item, new))| {
                    let old = old.items().get(index).unwrap_or(&Node::Absent);
                    self.child(index.into(), Some(item), old, new)
                })
            }
            (Some(Value::List(items)), Node::List(new)) => self.list(items, old.items(), new),
            (Some(stored), _) => self.replace(stored, new),
        }
    }

    fn child(
        &mut self,
        key: Token<'_>,
        stored: Option<&Value>,
        old: &Node,
        new: &Node,
    ) -> Result<(), DocError> {
        if old != new {
            self.path.push_back(key);
            self.write(stored, old, new)?;
            self.path.pop_back();
        }
        Ok(())
    }

    fn entries(
        &mut self,
        stored: &BTreeMap<String, Value>,
        old: &Node,
        new: &Node,
    ) -> Result<(), DocError> {
        // Where `old` is the stored value itself, it also has keys that the struct never knew.
        let keeps_others = matches!((old, new), (Node::Map(_), Node::Struct(_)));
        let gone =
            (old.entries().iter()).filter(|(key, _)| !keeps_others && new.get(key).is_none());
        for (key, _) in gone.chain(new.entries()) {
            let [old, new] = [old, new].map(|node| node.get(key).unwrap_or(&Node::Absent));
            self.child(Token::new(&**key), stored.get(&**key), old, new)?;
        }
        Ok(())
    }

    /// Writes a value whole. It keeps the stored kind where it can, since another program may
    /// depend on that.
    fn replace(&mut self, stored: &Value, new: &Node) -> Result<(), DocError> {
        let path = self.path.as_str();
        match (stored, new) {
            (Value::Map(_) | Value::List(_), _) => self.editor.put(path, new),
            _ if new.reads_from(stored) => Ok(()),
            (Value::Text(_), Node::Text(text)) => self.editor.update_text(path, text),
            (Value::Text(_), Node::Str(text)) => self.editor.put(path, Value::Text(text.clone())),
            (Value::Counter(count), Node::Counter(n) | Node::Int(n)) => {
                let overflow = || DocError::Overflow(path.to_owned());
                (self.editor).increment(path, n.checked_sub(*count).ok_or_else(overflow)?)
            }
            (Value::Timestamp(_), Node::Int(n)) => self.editor.put(path, Value::Timestamp(*n)),
            (Value::Bytes(_), Node::List(_) | Node::Tuple(_)) => {
                let value = new.to_bytes().map_or_else(|| new.into(), Value::Bytes);
                self.editor.put(path, value)
            }
            _ => self.editor.put(path, new),
        }
    }

    fn list(&mut self, stored: &[Value], old: &[Node], new: &[Node]) -> Result<(), DocError> {
        let is_in_order = node::all_read_from(old, stored);
        if is_in_order && (old.iter().zip(stored)).any(|(node, value)| *node != value.into()) {
            return self.rearrange(stored, old, align::fates(old, new).into_iter().zip(new));
        }
        if !is_in_order && let Some(places) = align::places(stored, old) {
            return self.set(stored, places.into_iter().zip(old), new);
        }
        // What is stored has no types, so it is compared with the new items without theirs.
        let as_stored = Vec::from_iter(stored.iter().map(Node::from));
        let fates = align::fates(&as_stored, &Vec::from_iter(new.iter().map(Node::untyped)));
        self.rearrange(stored, &as_stored, fates.into_iter().zip(new))
    }

    /// A set reads its items in an order of its own. They stay as stored, and new ones follow.
    fn set<'n>(
        &mut self,
        stored: &[Value],
        read: impl Iterator<Item = (usize, &'n Node)>,
        new: &[Node],
    ) -> Result<(), DocError> {
        let mut old = vec![Node::Absent; stored.len()];
        read.for_each(|(place, node)| old[place] = node.clone());
        let mut items = Vec::from_iter(align::fates_in_set(&old, new).into_iter().zip(new));
        items.sort_by_key(|(fate, _)| *fate);
        self.rearrange(stored, &old, items.into_iter())
    }

    /// Makes a list of these items, each of which comes from an old one or is new.
    fn rearrange<'n>(
        &mut self,
        stored: &[Value],
        old: &[Node],
        items: impl Iterator<Item = (Fate, &'n Node)>,
    ) -> Result<(), DocError> {
        let (fates, new): (Vec<_>, Vec<_>) = items.unzip();
        let originals = self.remove_all_but(&fates, old.len())?;
        let mut index = 0;
        for run in fates.chunk_by(|a, b| a.stays() == b.stays()) {
            // Automerge cannot move an item. A copy of what is stored keeps its unknown keys.
            let inserted = (run.iter().zip(&new[index..])).filter_map(|(fate, &new)| match *fate {
                Fate::Stays(_) => None,
                Fate::Moves(from) => Some(stored[from].clone()),
                Fate::New => Some(new.into()),
            });
            let inserted: Vec<_> = inserted.collect();
            if !inserted.is_empty() {
                self.editor
                    .insert_all(self.path.as_str(), index, inserted)?;
            }
            index += run.len();
        }
        for (index, (fate, new)) in fates.into_iter().zip(new).enumerate() {
            let (Fate::Stays(from) | Fate::Moves(from)) = fate else {
                continue;
            };
            if let Some(original) = originals.get(&from) {
                self.editor.note_move(original, &self.item(index))?;
            }
            if old[from] != *new {
                self.child(index.into(), Some(&stored[from]), &old[from], new)?;
            }
        }
        Ok(())
    }

    /// Removes the items that do not stay. Gives the ids of the objects that move, by old index.
    fn remove_all_but(
        &mut self,
        fates: &[Fate],
        length: usize,
    ) -> Result<BTreeMap<usize, ObjId>, DocError> {
        let (mut stays, mut originals) = (vec![false; length], BTreeMap::new());
        for fate in fates {
            match *fate {
                Fate::Stays(from) => stays[from] = true,
                Fate::Moves(from) => {
                    let id = self.editor.object_at(&self.item(from))?;
                    originals.extend(id.map(|id| (from, id)));
                }
                Fate::New => {}
            }
        }
        for index in (0..length).rev().filter(|index| !stays[*index]) {
            self.editor.delete(self.item(index).as_str())?;
        }
        Ok(originals)
    }

    fn item(&self, index: usize) -> PointerBuf {
        self.path.with_trailing_token(index)
    }
}
