//! What an app wants done with conflicts, and the view that merge functions give.

use std::{fmt, sync::Arc};

use automerge::{ObjId, Prop, ROOT, ReadDoc};
use jsonptr::{Pointer, PointerBuf};

use super::is_untouched_seed;
use crate::model::{Conflict, DocError, Editor, Value, View, path, source::Source};

/// Gives one value for conflicting ones. Their order is the same on all replicas, and the winner
/// comes last.
type MergeFn = dyn Fn(&[Value]) -> Value + Send + Sync;

/// What happens when devices write to one place without having seen each other's write.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Policy {
    /// The write that is latest on the logical clock wins. The others stay readable.
    #[default]
    LastWriteWins,
    /// Reads give what a function makes of the values. See [`merge`](Self::merge).
    Merge(Arc<MergeFn>),
    /// The last write shows until the user chooses, and the app is told that a choice is due.
    Ask,
    /// The last write wins, and the device that lost keeps its version as a new document.
    ConflictedCopy,
}

impl Policy {
    /// Reads give what `merge` makes of the values. They come in the same order on all replicas,
    /// with the winner last, so a pure function gives the same result everywhere. Nothing is
    /// written until someone edits the merged value.
    pub fn merge(merge: impl Fn(&[Value]) -> Value + Send + Sync + 'static) -> Self {
        Self::Merge(Arc::new(merge))
    }

    /// Merges strings and texts by joining the distinct ones. Of other values the last write wins.
    pub fn join(separator: &str) -> Self {
        let separator = separator.to_owned();
        Self::merge(move |values| {
            let mut distinct = Vec::new();
            for value in values {
                match value.as_str() {
                    Some(text) if distinct.contains(&text) => {}
                    Some(text) => distinct.push(text),
                    None => return values.last().cloned().unwrap_or_default(),
                }
            }
            match values.last() {
                Some(Value::Text(_)) => Value::Text(distinct.join(&separator)),
                _ => Value::Str(distinct.join(&separator)),
            }
        })
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LastWriteWins => "LastWriteWins",
            Self::Merge(_) => "Merge",
            Self::Ask => "Ask",
            Self::ConflictedCopy => "ConflictedCopy",
        })
    }
}

/// The policies of one document, by path.
#[derive(Debug, Clone, Default)]
pub struct Policies(Option<Arc<[(PointerBuf, Policy)]>>);

impl Policies {
    pub(in crate::model) fn none() -> &'static Self {
        static NONE: Policies = Policies(None);
        &NONE
    }

    /// These, and a policy for all at and below `pattern`: a path in which `*` is any key or
    /// index. The longest pattern that fits decides, and of equally long ones the later.
    pub fn with(&self, pattern: &str, policy: Policy) -> Result<Self, DocError> {
        let rule = (path::parse(pattern)?.to_buf(), policy);
        Ok(Self(Some(self.rules().cloned().chain([rule]).collect())))
    }

    /// The view with these policies' merge functions applied.
    pub fn view<'a>(&'a self, mut view: View<'a>) -> View<'a> {
        view.source.policies = self;
        view
    }

    /// Has an editor see what [`view`](Self::view) shows.
    pub fn govern(&self, editor: &mut Editor) {
        editor.policies = self.clone();
    }

    /// The conflicts whose policy is [`Policy::Ask`].
    pub fn questions(&self, view: View<'_>) -> Result<Vec<Conflict>, DocError> {
        self.conflicts(view, |policy| matches!(policy, Policy::Ask))
    }

    /// The conflicts under one kind of policy. It looks only where such a policy can apply.
    pub(super) fn conflicts(
        &self,
        view: View<'_>,
        is_wanted: impl Fn(&Policy) -> bool,
    ) -> Result<Vec<Conflict>, DocError> {
        let patterns = self.rules().filter(|(_, policy)| is_wanted(policy));
        let fixed = patterns.map(|(pattern, _)| {
            PointerBuf::from_tokens(pattern.tokens().take_while(|token| token.encoded() != "*"))
        });
        let Some(scope) = fixed.reduce(|a, b| a.intersection(&b).to_buf()) else {
            return Ok(Vec::new());
        };
        let mut conflicts = view.conflicts(scope.as_str())?;
        conflicts.retain(|conflict| {
            let path = path::parse(&conflict.path).ok();
            path.and_then(|path| self.at(path)).is_some_and(&is_wanted)
        });
        Ok(conflicts)
    }

    fn rules(&self) -> impl Iterator<Item = &(PointerBuf, Policy)> {
        self.0.as_deref().unwrap_or_default().iter()
    }

    fn merges(&self) -> bool {
        (self.rules()).any(|(_, policy)| matches!(policy, Policy::Merge(_)))
    }

    fn at(&self, path: &Pointer) -> Option<&Policy> {
        let fits = |pattern: &Pointer| {
            let mut pairs = pattern.tokens().zip(path.tokens());
            pattern.count() <= path.count() && pairs.all(|(a, b)| a == b || a.encoded() == "*")
        };
        let fitting = self.rules().filter(|(pattern, _)| fits(pattern));
        let (_, policy) = fitting.max_by_key(|(pattern, _)| pattern.count())?;
        Some(policy)
    }
}

impl<D: ReadDoc> Source<'_, D> {
    pub(super) fn unmerged(self) -> Self {
        let policies = Policies::none();
        Self { policies, ..self }
    }

    pub(super) fn path_of(self, parent: &ObjId, prop: &Prop) -> Result<PointerBuf, DocError> {
        Ok(self.locate(parent)?.0.with_trailing_token(prop.to_string()))
    }

    /// What a merge function makes of a key or item, if it has one and holds a conflict.
    pub(in crate::model) fn merged(
        self,
        parent: &ObjId,
        prop: &Prop,
        depth: usize,
    ) -> Result<Option<Value>, DocError> {
        if !self.policies.merges() {
            return Ok(None);
        }
        let rivals = self.rivals(parent, prop.clone())?;
        let [losers @ .., winner] = &rivals[..] else {
            return Ok(None);
        };
        if losers.is_empty() {
            return Ok(None);
        }
        let Some(Policy::Merge(merge)) = self.policies.at(&self.path_of(parent, prop)?) else {
            return Ok(None);
        };
        let mut values = Vec::new();
        for found in losers {
            let value = self.read(found, depth)?;
            values.extend((!is_untouched_seed(&found.1, &value)).then_some(value));
        }
        if values.is_empty() {
            return Ok(None);
        }
        values.push(self.read(winner, depth)?);
        Ok(Some(merge(&values)))
    }

    /// The first merged value on the way to `path`, and where it is.
    pub(in crate::model) fn merged_on(
        self,
        path: &Pointer,
    ) -> Result<Option<(PointerBuf, Value)>, DocError> {
        if !self.policies.merges() {
            return Ok(None);
        }
        let mut found = (automerge::Value::map(), ROOT);
        for token in path.tokens() {
            let Some(prop) = path::prop_in(&found.0, &token) else {
                break;
            };
            if let Some(merged) = self.merged(&found.1, &prop, 0)? {
                return Ok(Some((self.path_of(&found.1, &prop)?, merged)));
            }
            match self.child(&found.1, prop)? {
                Some(child) => found = child,
                None => break,
            }
        }
        Ok(None)
    }
}
