//! Each kind of write that an edit makes, by ids, together with its patch.

use automerge::{
    ObjId, Prop, ReadDoc, hydrate,
    transaction::{OwnedTransaction, Transactable},
};

use super::{Action, DocError, Expand, Mark, Value, journal::Journal};

pub(super) struct Pen<'a> {
    pub(super) tx: &'a mut OwnedTransaction,
    pub(super) journal: &'a mut Journal,
}

impl Pen<'_> {
    /// Sets a key or an item, or inserts before an item.
    pub(super) fn write(
        self,
        (obj, prop): (&ObjId, Prop),
        value: Value,
        is_insertion: bool,
    ) -> Result<(), DocError> {
        let noted = (self.journal.is_wanted()).then(|| (prop.clone(), value.clone()));
        let ops_before = self.tx.pending_ops();
        let is_insertion = is_insertion && matches!(prop, Prop::Seq(_));
        match (value.into_hydrated(self.tx.text_encoding()), prop) {
            (hydrate::Value::Scalar(scalar), Prop::Seq(index)) if is_insertion => {
                self.tx.insert(obj, index, scalar)?;
            }
            (hydrate::Value::Scalar(scalar), prop) => self.tx.put(obj, prop, scalar)?,
            (object, prop) => {
                drop(
                    self.tx
                        .batch_create_object(obj, prop, &object, is_insertion)?,
                )
            }
        }
        // Automerge leaves out a write that changes nothing.
        if let Some((prop, value)) = noted.filter(|_| self.tx.pending_ops() > ops_before) {
            (self.journal).note_write(self.tx, (obj, &prop), value, is_insertion);
        }
        Ok(())
    }

    pub(super) fn insert_all(
        self,
        list: &ObjId,
        index: usize,
        values: Vec<Value>,
    ) -> Result<(), DocError> {
        if !values.is_empty() {
            self.journal.note(self.tx, (list, None), || Action::Insert {
                index,
                values: values.clone(),
            });
        }
        let encoding = self.tx.text_encoding();
        let items = values.into_iter().map(|item| item.into_hydrated(encoding));
        Ok(self.tx.splice(list, index, 0, items)?)
    }

    /// Removes a key or an item, which must be there.
    pub(super) fn delete(self, obj: &ObjId, prop: Prop) -> Result<(), DocError> {
        self.journal.note_removal(self.tx, (obj, &prop), 1);
        Ok(self.tx.delete(obj, prop)?)
    }

    /// Removes a range of a list or a text.
    pub(super) fn remove(self, obj: &ObjId, index: usize, length: usize) -> Result<(), DocError> {
        (self.journal).note_removal(self.tx, (obj, &index.into()), length);
        let nothing = Vec::<hydrate::Value>::new();
        Ok(self.tx.splice(obj, index, length as isize, nothing)?)
    }

    pub(super) fn increment(self, obj: &ObjId, prop: Prop, amount: i64) -> Result<(), DocError> {
        (self.journal).note(self.tx, (obj, Some(&prop)), || Action::Increment(amount));
        Ok(self.tx.increment(obj, prop, amount)?)
    }

    pub(super) fn splice(
        self,
        obj: &ObjId,
        index: usize,
        delete: usize,
        text: &str,
    ) -> Result<(), DocError> {
        self.tx.splice_text(obj, index, delete as isize, text)?;
        (self.journal).note_removal(self.tx, (obj, &index.into()), delete);
        self.journal.note_text(self.tx, obj, index, text);
        Ok(())
    }

    pub(super) fn mark(self, text: &ObjId, mark: Mark, expand: Expand) -> Result<(), DocError> {
        // A mark that ends before its start would make the document unloadable.
        let Some(value) = mark.value.to_scalar().filter(|_| !mark.range.is_empty()) else {
            return Ok(());
        };
        let (start, end) = (mark.range.start, mark.range.end);
        let stored = automerge::marks::Mark::new(mark.name.clone(), value, start, end);
        (self.journal).note(self.tx, (text, None), || Action::Marks(vec![mark]));
        Ok(self.tx.mark(text, stored, expand)?)
    }
}
