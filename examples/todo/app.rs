//! What the user is doing, and what each key means.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde::{Deserialize, Serialize};
use tidesync::{Conflict, Cursor, Doc, DocError, Presence, Replica, Result, Undo, Uuid, View};

use crate::{
    link::Link,
    list::{self, Item, List},
};

/// What each person shows the others.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Whereabouts {
    name: String,
    item: Option<Uuid>,
    caret: Option<Cursor>,
}

pub(crate) enum Mode {
    Browsing,
    /// Typing the title of this item, or of a new one.
    Naming(Option<Uuid>, String),
    Noting,
}

pub(crate) struct App {
    pub(crate) doc: Doc,
    pub(crate) presence: Presence,
    pub(crate) link: Link,
    pub(crate) mode: Mode,
    pub(crate) conflicts: Vec<Conflict>,
    pub(crate) notice: Option<String>,
    pub(crate) is_done: bool,
    undo: Undo,
    me: Whereabouts,
    /// What the others were last told.
    shown: Option<Whereabouts>,
    /// The row to go to if the selected item is deleted.
    row: usize,
}

/// The list at one moment, with everyone's place in it.
pub(crate) struct Scene {
    pub(crate) items: Vec<Item>,
    pub(crate) me: Person,
    pub(crate) others: Vec<Person>,
}

pub(crate) struct Person {
    pub(crate) name: String,
    pub(crate) row: Option<usize>,
    pub(crate) caret: Option<usize>,
}

impl Whereabouts {
    fn locate(&self, view: View<'_>, items: &[Item]) -> Result<Person, DocError> {
        let row = items.iter().position(|item| Some(item.id) == self.item);
        let caret = match row.zip(self.caret.as_ref()) {
            Some((row, caret)) => view.position(&format!("/items/{row}/note"), caret)?,
            None => None,
        };
        let name = self.name.clone();
        Ok(Person { name, row, caret })
    }
}

impl App {
    pub(crate) async fn new(name: &str, replica: &Replica, link: Link) -> Result<Self> {
        let doc = list::open(replica).await?;
        Ok(Self {
            presence: doc.presence(),
            undo: doc.track_undo().await?,
            doc,
            link,
            mode: Mode::Browsing,
            conflicts: Vec::new(),
            notice: None,
            is_done: false,
            me: Whereabouts {
                name: name.to_owned(),
                item: None,
                caret: None,
            },
            shown: None,
            row: 0,
        })
    }

    pub(crate) async fn scene(&mut self) -> Result<Scene> {
        let others = self.presence.peers::<Whereabouts>();
        let scene = self.doc.read(|view| {
            let List { items } = view.get_as("")?;
            if !items.iter().any(|item| Some(item.id) == self.me.item) {
                self.me.item = items.get(self.row).or(items.last()).map(|item| item.id);
                if self.me.caret.take().is_some() {
                    self.mode = Mode::Browsing;
                }
            }
            let others = others.values().map(|other| other.locate(view, &items));
            Ok(Scene {
                me: self.me.locate(view, &items)?,
                others: others.collect::<Result<_, _>>()?,
                items,
            })
        });
        let scene = scene.await?;
        self.row = scene.me.row.unwrap_or(0);
        if self.shown.as_ref() != Some(&self.me) {
            self.presence.set(self.shown.insert(self.me.clone()))?;
        }
        Ok(scene)
    }

    pub(crate) async fn press(&mut self, key: KeyEvent, scene: &Scene) {
        self.notice = None;
        let outcome = match (&self.mode, key.code) {
            (_, code) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.is_done = code == KeyCode::Char('c');
                Ok(())
            }
            (Mode::Browsing, code) => self.browse(code, scene).await,
            (Mode::Naming(..), code) => self.name(code).await,
            (Mode::Noting, code) => self.note(code, scene).await,
        };
        if let Err(error) = outcome {
            self.notice = Some(error.to_string());
        }
    }

    async fn browse(&mut self, key: KeyCode, scene: &Scene) -> Result<()> {
        let id_at = |row: usize| scene.items.get(row).map(|item| item.id);
        match (key, scene.items.get(self.row)) {
            (KeyCode::Up, _) => self.me.item = id_at(self.row.saturating_sub(1)),
            (KeyCode::Down, _) => self.me.item = id_at(self.row + 1).or(self.me.item),
            (KeyCode::Char('a'), _) => self.mode = Mode::Naming(None, String::new()),
            (KeyCode::Char('e'), Some(item)) => {
                self.mode = Mode::Naming(Some(item.id), item.title.clone());
            }
            (KeyCode::Char(' '), Some(item)) => {
                list::change(&self.doc, item.id, |item| item.done ^= true).await?;
            }
            (KeyCode::Char('d'), Some(item)) => list::remove(&self.doc, item.id).await?,
            (KeyCode::Tab | KeyCode::Enter, Some(_)) => {
                self.move_caret(usize::MAX).await?;
                self.mode = Mode::Noting;
            }
            (KeyCode::Char('u'), _) if !self.undo.undo().await? => {
                self.notice = Some("nothing of yours to undo".into());
            }
            (KeyCode::Char('r'), _) if !self.undo.redo().await? => {
                self.notice = Some("nothing to redo".into());
            }
            (KeyCode::Char('o'), _) => self.link.toggle().await?,
            (KeyCode::Char(digit @ '1'..='9'), _) => {
                self.settle(digit as usize - '1' as usize).await?
            }
            (KeyCode::Char('q'), _) => self.is_done = true,
            _ => {}
        }
        Ok(())
    }

    async fn name(&mut self, key: KeyCode) -> Result<()> {
        let Mode::Naming(item, mut title) = std::mem::replace(&mut self.mode, Mode::Browsing)
        else {
            return Ok(());
        };
        match (key, item) {
            (KeyCode::Esc, _) => return Ok(()),
            (KeyCode::Enter, _) if title.trim().is_empty() => return Ok(()),
            (KeyCode::Enter, Some(id)) => {
                return list::change(&self.doc, id, |item| item.title = title).await;
            }
            (KeyCode::Enter, None) => {
                self.me.item = Some(list::add(&self.doc, title).await?);
                return Ok(());
            }
            (KeyCode::Backspace, _) => _ = title.pop(),
            (KeyCode::Char(character), _) => title.push(character),
            _ => {}
        }
        self.mode = Mode::Naming(item, title);
        Ok(())
    }

    async fn note(&mut self, key: KeyCode, scene: &Scene) -> Result<()> {
        let at = scene.me.caret.unwrap_or(usize::MAX);
        let (erase, text) = match key {
            KeyCode::Char(character) => (0, character.to_string()),
            KeyCode::Enter => (0, "\n".into()),
            KeyCode::Backspace => (1, String::new()),
            KeyCode::Left => return self.move_caret(at.saturating_sub(1)).await,
            KeyCode::Right => return self.move_caret(at.saturating_add(1)).await,
            KeyCode::Home => return self.move_caret(0).await,
            KeyCode::End => return self.move_caret(usize::MAX).await,
            KeyCode::Tab | KeyCode::Esc => {
                (self.mode, self.me.caret) = (Mode::Browsing, None);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let place = (self.me.item.unwrap_or_default(), self.me.caret.as_ref());
        list::type_in_note(&self.doc, place, erase, &text).await
    }

    async fn move_caret(&mut self, to: usize) -> Result<()> {
        let note = format!("/items/{}/note", self.row);
        let caret = (self.doc).read(|view| view.cursor(&note, to.min(view.length(&note)?)));
        self.me.caret = Some(caret.await?);
        self.undo.end_step().await
    }

    /// Keeps one version of the first conflict: the winner, or one of the losers after it.
    async fn settle(&mut self, version: usize) -> Result<()> {
        if let Some(conflict) = self.conflicts.first()
            && let Some(choice) = conflict.winner.iter().chain(&conflict.losers).nth(version)
        {
            (self.doc.edit(|d| d.resolve(conflict, Some(choice.clone())))).await?;
        }
        Ok(())
    }
}
