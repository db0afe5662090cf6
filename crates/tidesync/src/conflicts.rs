//! Conflict policies on a document's handle, and the task that makes conflicted copies.

use std::sync::Arc;

use foldhash::HashSet;
use futures::{Stream, StreamExt, future::ready};
use tidesync_doc::{Conflict, ConflictedCopy, DocRef, Policy};
use tokio::task::AbortHandle;

use crate::{Doc, Error, Result, blocking, changes::Versions};

/// Makes a document's conflicted copies for as long as a handle holds it.
#[derive(Debug)]
pub(crate) struct Copier(AbortHandle);

impl Drop for Copier {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Doc {
    /// This handle, with a policy for conflicts at and below `pattern`: a path in which `*` is any
    /// key or index. `""` is the whole document. The longest pattern that fits decides.
    ///
    /// Policies belong to the handle and its clones, and are not stored. Give every device the
    /// same ones.
    pub fn with_policy(mut self, pattern: &str, policy: Policy) -> Result<Self> {
        let makes_copies = self.copier.is_some() || matches!(policy, Policy::ConflictedCopy);
        self.policies = self.policies.with(pattern, policy)?;
        if makes_copies {
            let runtime = self.replica.shared.engine.runtime();
            let task = runtime.spawn(self.detached().make_copies());
            self.copier = Some(Arc::new(Copier(task.abort_handle())));
        }
        Ok(self)
    }

    /// Every conflict in the document, whatever its policy. [`Editor::resolve`](crate::Editor::resolve)
    /// settles one.
    pub async fn conflicts(&self) -> Result<Vec<Conflict>> {
        self.read(|view| view.conflicts("")).await
    }

    /// The conflicts that wait for the user's choice under [`Policy::Ask`], now and whenever they
    /// change, until the replica stops.
    pub fn watch_conflicts(
        &self,
    ) -> impl Stream<Item = Result<Vec<Conflict>>> + Send + Unpin + use<> {
        let (policies, mut last) = (self.policies.clone(), None);
        let lists = self.follow(Versions::All, move |view| policies.questions(view));
        lists.filter(move |list| ready(last.replace(list.clone()).as_ref() != Some(list)))
    }

    async fn make_copies(self) {
        let (name, policies) = (self.name.clone(), self.policies.clone());
        let mut lists = self.follow(Versions::Remote, move |view| {
            ConflictedCopy::due(&name, view, &policies)
        });
        let mut done = HashSet::default();
        while let Some(due) = lists.next().await {
            if matches!(due, Err(Error::Deleted(_))) {
                continue;
            }
            if let Err(error) = self.make_new_copies(due, &mut done).await {
                let reason = format!("{}: no conflicted copy could be made: {error}", self.name);
                tracing::warn!(reason);
                (self.replica.shared.engine).tell(|engine| engine.last_error = Some(reason));
            }
        }
    }

    async fn make_new_copies(
        &self,
        due: Result<Vec<ConflictedCopy>>,
        done: &mut HashSet<DocRef>,
    ) -> Result<()> {
        let earlier = std::mem::take(done);
        for copy in due? {
            let doc = copy.doc.clone();
            if !earlier.contains(&doc) {
                self.make_copy(copy).await?;
            }
            done.insert(doc);
        }
        Ok(())
    }

    async fn make_copy(&self, copy: ConflictedCopy) -> Result<()> {
        let author = copy.author.clone();
        let engine = &self.replica.shared.engine;
        let is_own = engine.wait(move |engine| Ok(Some(engine.node.is_own(author.to_bytes())?)));
        if !is_own.await? {
            return Ok(());
        }
        let (name, this, state) = (copy.doc.clone(), self.clone(), self.open.current().await?);
        let write = blocking(move || this.read_locked(&state, |view| copy.prepare(view))).await??;
        match async { self.replica.doc(name).await?.edit(write).await }.await {
            // The user has seen the copy and is done with it.
            Err(Error::Deleted(_)) => Ok(()),
            other => other.map(drop),
        }
    }
}
