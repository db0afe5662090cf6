//! Reading, from a document or an open transaction, now or at a past version.

use automerge::{ChangeHash, ObjId, ObjType, Prop, ROOT, ReadDoc, ValueRef};
use jsonptr::{Pointer, PointerBuf};

use super::{
    DEPTH_MAX, DocError, Policies, TextUnit, Value,
    path::{self, Found},
};

#[derive(Debug)]
pub(super) struct Source<'a, D> {
    pub(super) doc: &'a D,
    /// The version, or `None` for the latest.
    pub(super) heads: Option<&'a [ChangeHash]>,
    pub(super) policies: &'a Policies,
}

impl<D> Copy for Source<'_, D> {}

impl<D> Clone for Source<'_, D> {
    fn clone(&self) -> Self {
        *self
    }
}

/// A value in a map or a list.
pub(super) struct Child<'a> {
    pub(super) prop: Prop,
    pub(super) found: Found<'a>,
    pub(super) is_contested: bool,
}

impl<'a, D: ReadDoc> Source<'a, D> {
    /// The latest version as it is stored, with no merge function applied.
    pub(super) fn plain(doc: &'a D) -> Self {
        let (heads, policies) = (None, Policies::none());
        Self {
            doc,
            heads,
            policies,
        }
    }

    pub(super) fn at(self, heads: &'a [ChangeHash]) -> Self {
        let heads = Some(heads);
        Self { heads, ..self }
    }

    pub(super) fn unit(self) -> TextUnit {
        TextUnit::of(self.doc)
    }

    pub(super) fn child(self, parent: &ObjId, prop: Prop) -> Result<Option<Found<'a>>, DocError> {
        Ok(match self.heads {
            Some(heads) => self.doc.get_at(parent, prop, heads)?,
            None => self.doc.get(parent, prop)?,
        })
    }

    /// The concurrent values of a key or item, in an order that all replicas share: the last wins.
    pub(super) fn rivals(self, parent: &ObjId, prop: Prop) -> Result<Vec<Found<'a>>, DocError> {
        Ok(match self.heads {
            Some(heads) => self.doc.get_all_at(parent, prop, heads)?,
            None => self.doc.get_all(parent, prop)?,
        })
    }

    /// Visits what a map or a sequence holds, in order.
    pub(super) fn each_child(
        self,
        (kind, id): (ObjType, &ObjId),
        mut visit: impl FnMut(Child<'a>) -> Result<(), DocError>,
    ) -> Result<(), DocError> {
        let mut visit = |prop, id, value: ValueRef<'a>, is_contested| {
            visit(Child {
                prop,
                found: (value.into_value(), id),
                is_contested,
            })
        };
        if kind.is_sequence() {
            let mut items = match self.heads {
                Some(heads) => self.doc.list_range_at(id, .., heads),
                None => self.doc.list_range(id, ..),
            };
            return items.try_for_each(|it| visit(it.index.into(), it.id(), it.value, it.conflict));
        }
        let mut entries = match self.heads {
            Some(heads) => self.doc.map_range_at(id, .., heads),
            None => self.doc.map_range(id, ..),
        };
        entries.try_for_each(|it| visit((*it.key).into(), it.id(), it.value, it.conflict))
    }

    pub(super) fn find(self, path: &Pointer) -> Result<Option<Found<'a>>, DocError> {
        let mut found = (automerge::Value::Object(ObjType::Map), ROOT);
        for token in path.tokens() {
            let Some(prop) = path::prop_in(&found.0, &token) else {
                return Ok(None);
            };
            match self.child(&found.1, prop)? {
                Some(child) => found = child,
                None => return Ok(None),
            }
        }
        Ok(Some(found))
    }

    pub(super) fn require(self, path: &Pointer) -> Result<Found<'a>, DocError> {
        self.find(path)?.ok_or_else(|| path::missing(path))
    }

    /// Where an object is or was, and whether that path still leads to it.
    pub(super) fn locate(self, id: &ObjId) -> Result<(PointerBuf, bool), DocError> {
        let parents: Vec<_> = match self.heads {
            Some(heads) => self.doc.parents_at(id, heads)?.collect(),
            None => self.doc.parents(id)?.collect(),
        };
        let path = PointerBuf::from_tokens(parents.iter().rev().map(|up| up.prop.to_string()));
        Ok((path, parents.iter().all(|up| up.visible)))
    }

    pub(super) fn get(self, path: &Pointer) -> Result<Option<Value>, DocError> {
        if let Some((above, merged)) = self.merged_on(path)? {
            return Ok(merged.descend(path.tokens().skip(above.count())));
        }
        let found = self.find(path)?;
        found.map(|found| self.read(&found, 0)).transpose()
    }

    pub(super) fn text(self, path: &Pointer) -> Result<String, DocError> {
        if self.merged_on(path)?.is_none()
            && let (found @ automerge::Value::Object(ObjType::Map | ObjType::List), _) =
                self.require(path)?
        {
            return Err(path::mismatch(path, "text", &found));
        }
        match self.get(path)?.ok_or_else(|| path::missing(path))? {
            Value::Str(text) | Value::Text(text) => Ok(text),
            other => Err(other.mismatch(path, "text")),
        }
    }

    pub(super) fn length(self, path: &Pointer) -> Result<usize, DocError> {
        if self.merged_on(path)?.is_none()
            && let (automerge::Value::Object(kind), id) = self.require(path)?
        {
            return Ok(match self.heads {
                Some(heads) => self.doc.length_at(id, heads),
                None if kind == ObjType::List => path::list_length(self.doc, &id),
                None => self.doc.length(id),
            });
        }
        match self.get(path)?.ok_or_else(|| path::missing(path))? {
            Value::Str(text) | Value::Text(text) => Ok(self.unit().count(&text)),
            Value::List(items) => Ok(items.len()),
            Value::Map(map) => Ok(map.len()),
            other => Err(other.mismatch(path, "a map, a list or text")),
        }
    }

    /// A value with all that it holds. It lies `depth` levels below where the read began.
    pub(super) fn read(self, (value, id): &Found<'_>, depth: usize) -> Result<Value, DocError> {
        // Other Automerge programs can nest deeply enough to overflow the stack.
        if depth > DEPTH_MAX {
            return Err(DocError::TooDeep);
        }
        let read_child = |child: &Child<'_>| {
            if child.is_contested
                && let Some(merged) = self.merged(id, &child.prop, depth + 1)?
            {
                return Ok(merged);
            }
            self.read(&child.found, depth + 1)
        };
        let mut result = Value::shallow(value);
        match &mut result {
            Value::Text(text) => {
                *text = match self.heads {
                    Some(heads) => self.doc.text_at(id, heads)?,
                    None => self.doc.text(id)?,
                }
            }
            Value::List(items) => self.each_child((ObjType::List, id), |child| {
                items.push(read_child(&child)?);
                Ok(())
            })?,
            Value::Map(map) => self.each_child((ObjType::Map, id), |child| {
                let value = read_child(&child)?;
                if let Prop::Map(key) = child.prop {
                    map.insert(key, value);
                }
                Ok(())
            })?,
            _ => {}
        }
        Ok(result)
    }
}
