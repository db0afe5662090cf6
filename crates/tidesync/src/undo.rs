use tidesync_doc::Direction;

use crate::{Doc, Result};

/// Undoes and redoes this replica's own edits to one document, and leaves other people's alone.
///
/// An edit is one step, but typing in one text is grouped until a pause of a second. The last
/// 1,000 steps are kept, while the document stays in memory.
#[derive(Debug, Clone)]
pub struct Undo(Doc);

impl Doc {
    /// Records this replica's edits to the document from now on, through whichever handle, so
    /// that they can be undone.
    pub async fn track_undo(&self) -> Result<Undo> {
        let undo = Undo(self.detached());
        undo.end_step().await?;
        Ok(undo)
    }
}

impl Undo {
    /// Takes back the last step, by a new edit, and waits until that is on disk. What others have
    /// overwritten since stays, and a step with nothing left is skipped. Gives `false` if there was
    /// nothing to undo.
    pub async fn undo(&self) -> Result<bool> {
        self.go(Direction::Undo).await
    }

    /// Takes back the last undo, unless an edit has been made since.
    pub async fn redo(&self) -> Result<bool> {
        self.go(Direction::Redo).await
    }

    /// Whether there is a step to undo, though others may have overwritten all of it.
    pub async fn can_undo(&self) -> Result<bool> {
        Ok(self
            .0
            .open
            .current()
            .await?
            .document
            .can_go(Direction::Undo))
    }

    /// Whether there is a step to redo.
    pub async fn can_redo(&self) -> Result<bool> {
        Ok(self
            .0
            .open
            .current()
            .await?
            .document
            .can_go(Direction::Redo))
    }

    /// Makes the next keystroke begin a step, as an editor does when the caret is moved.
    pub async fn end_step(&self) -> Result<()> {
        self.0.open.current().await?.document.begin_step();
        Ok(())
    }

    async fn go(&self, direction: Direction) -> Result<bool> {
        let mut has_written = false;
        let go = |document: &mut tidesync_doc::Document, bytes_max| {
            (document.go(direction, bytes_max)).inspect(|batch| has_written = !batch.is_empty())
        };
        self.0
            .submit_changes(go, false, None)
            .await?
            .saved()
            .await?;
        Ok(has_written)
    }
}
