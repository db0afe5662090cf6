//! The document, and its edits.

use serde::{Deserialize, Serialize};
use tidesync::{Cursor, Doc, DocError, Editor, Policy, Replica, Result, Text, Uuid};

#[derive(Serialize, Deserialize)]
pub(crate) struct List {
    pub(crate) items: Vec<Item>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) id: Uuid,
    /// One value, so two offline renames are a conflict.
    pub(crate) title: String,
    pub(crate) done: bool,
    /// Text, so both people can type in it at once.
    pub(crate) note: Text,
}

pub(crate) async fn open(replica: &Replica) -> Result<Doc> {
    let doc = replica.doc("todo").await?;
    let items = vec![Item {
        id: Uuid::nil(),
        title: "Try this list".into(),
        done: false,
        note: "Both of you can type here at once.\n\n\
               For a conflict: go offline, rename this\nitem on both sides, and come back."
            .into(),
    }];
    doc.edit(|d| d.template(&List { items })).await?;
    doc.with_policy("/items/*/title", Policy::Ask)
}

pub(crate) async fn add(doc: &Doc, title: String) -> Result<Uuid> {
    let id = Uuid::new_v4();
    let item = Item {
        id,
        title,
        done: false,
        note: Text::default(),
    };
    doc.edit(|d| d.set("/items/-", &item)).await.map(|_| id)
}

/// Items are named by id, since the other side may shift them between a key and its edit.
pub(crate) async fn change(doc: &Doc, id: Uuid, change: impl FnOnce(&mut Item)) -> Result<()> {
    doc.edit(|d| d.update(&path_of(d, id)?, change))
        .await
        .map(drop)
}

pub(crate) async fn remove(doc: &Doc, id: Uuid) -> Result<()> {
    let remove = |list: &mut List| list.items.retain(|item| item.id != id);
    doc.update("", remove).await.map(drop)
}

/// Erases so many characters before the caret, and types there. A missing caret is at the end.
pub(crate) async fn type_in_note(
    doc: &Doc,
    (id, caret): (Uuid, Option<&Cursor>),
    erase: usize,
    text: &str,
) -> Result<()> {
    let typing = doc.edit_pipelined(|d| {
        let note = format!("{}/note", path_of(d, id)?);
        let at = caret.map(|caret| d.position(&note, caret)).transpose()?;
        let at = at.flatten().unwrap_or(d.length(&note)?);
        let erase = erase.min(at);
        d.splice(&note, at - erase, erase, text)
    });
    typing.await.map(drop)
}

fn path_of(d: &Editor, id: Uuid) -> Result<String, DocError> {
    let list: List = d.get_as("")?;
    let index = list.items.iter().position(|item| item.id == id);
    let gone = || DocError::Aborted("that item has been deleted".into());
    Ok(format!("/items/{}", index.ok_or_else(gone)?))
}
