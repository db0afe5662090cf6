//! Plain Automerge documents and files, in and out.

use std::{collections::BTreeMap, fmt::Display};

use tidesync_doc::{DocRef, Salvaged, automerge::Automerge};
use tidesync_sync::{Import, wire::Outcome};
use uuid::Uuid;

use crate::{Doc, Error, Replica, Result, blocking};

/// What [`Replica::import`] or [`Replica::import_files`] came to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// Whether there was any sound change. If not, no document was created.
    pub has_content: bool,
    /// Whether any of the changes was new to this replica.
    pub is_new: bool,
    /// What is wrong with each damaged file, by its index.
    pub damage: BTreeMap<usize, String>,
}

impl Replica {
    /// Merges a plain Automerge document into one of this replica's, which is created if need
    /// be. Its history and heads are kept, so doing it again changes nothing.
    ///
    /// The changes are on disk when this returns. Remotes are owed them as they are owed changes
    /// from a peer: they have no receipt, and do not count as pending.
    ///
    /// A deleted document stays deleted. One that was [created again](Self::recreate) takes only
    /// copies of its new generation.
    pub async fn import(&self, doc: impl Display, plain: &Automerge) -> Result<Imported> {
        let (doc, plain): (DocRef, _) = (doc.to_string().parse()?, plain.clone());
        let saved = blocking(move || plain.save()).await?;
        self.import_files(doc, vec![saved]).await
    }

    /// Like [`import`](Self::import), from the contents of the files that hold one document:
    /// saves and incremental saves, in any order. All that is sound in them is kept.
    pub async fn import_files(&self, doc: impl Display, files: Vec<Vec<u8>>) -> Result<Imported> {
        let doc: DocRef = doc.to_string().parse()?;
        let named = doc.clone();
        let salvage = move || {
            let damaged = |error: &dyn Display| Error::damaged(&named, error);
            let salvaged = Salvaged::from_files(&files).map_err(|error| damaged(&error))?;
            let doc = named.clone().with_claimed_name(salvaged.name.as_deref());
            let import = (salvaged.saved)
                .map(|saved| Import::new(doc, Uuid::new_v4(), saved, salvaged.origins));
            let import = import.transpose().map_err(|error| damaged(&error))?;
            Ok::<_, Error>((import, salvaged.damage))
        };
        let (import, damage) = blocking(salvage).await??;
        Ok(Imported {
            has_content: import.is_some(),
            is_new: match import {
                Some(import) => self.admit(&doc, import).await?,
                None => false,
            },
            damage,
        })
    }

    async fn admit(&self, doc: &DocRef, import: Import) -> Result<bool> {
        let (engine, mut was_new) = (&self.shared.engine, false);
        loop {
            let (import, named) = (import.clone(), doc.clone());
            let offered = engine
                .write(move |node| node.import(&import).map_err(|e| Error::reading(&named, e)));
            let (outcome, is_new) = offered.await?;
            was_new |= is_new;
            let doc = doc.clone();
            let reason = match outcome {
                Outcome::Stored => return Ok(was_new),
                Outcome::Superseded(_) => return Err(Error::Deleted(doc)),
                Outcome::Busy => {
                    (engine.wait(move |e| Ok((!e.node.has_job(&doc)).then_some(())))).await?;
                    continue;
                }
                Outcome::Refused(reason) | Outcome::Retry(reason, _) => reason,
                _ => "it builds on a change that was set aside".into(),
            };
            return Err(Error::NotImported { doc, reason });
        }
    }
}

impl Doc {
    /// A copy as a plain Automerge document, with all of its history and an actor of its own.
    /// [`Replica::import`] brings back what is done to it.
    pub async fn to_automerge(&self) -> Result<Automerge> {
        self.read(|view| Ok(view.automerge().fork())).await
    }
}
