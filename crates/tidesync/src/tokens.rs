use std::path::Path;

use tidesync_queue::{Store, StoreError, TokenHash};
use tidesync_sync::Rights;
use uuid::Uuid;

use crate::{
    Error, Result,
    location::{self, Purpose},
};

const PREFIX: &str = "tide_";
const ID_BYTES: usize = 6;

/// A store's own tokens, which a listener asks for with [`Listen::tokens`](crate::Listen::tokens).
///
/// This works beside the process that has the store open, whose connections feel a change at once.
/// Its calls block. Only hashes of the tokens are stored.
#[derive(Debug)]
pub struct Tokens {
    store: Store,
}

/// A token, without its secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// A name by which to change or revoke it, which is safe to show.
    pub id: String,
    /// What it grants.
    pub rights: Rights,
}

impl Tokens {
    /// Opens a store's tokens, creating the store if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let store = location::open(path.as_ref(), Purpose::Tokens)?.store;
        Ok(Self { store })
    }

    /// Makes a token. This is the only time that it can be read.
    pub fn add(&mut self, rights: &Rights) -> Result<String> {
        let token = format!("{PREFIX}{}", Uuid::new_v4().simple());
        self.put(Rights::hash_of(&token), Some(rights))
            .map(|()| token)
    }

    /// Every token, by subject.
    pub fn list(&mut self) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        for (hash, json) in self.rows()? {
            let rights = serde_json::from_str(&json).map_err(|_| StoreError::Damaged)?;
            tokens.push(Token {
                id: id_of(&hash),
                rights,
            });
        }
        tokens.sort_by(|a, b| a.rights.subject().cmp(b.rights.subject()));
        Ok(tokens)
    }

    /// Replaces what a token grants. It is given by its id, or as itself.
    pub fn change(&mut self, token: &str, rights: &Rights) -> Result<()> {
        let hash = self.find(token)?;
        self.put(hash, Some(rights))
    }

    /// Ends a token. It is given by its id, or as itself.
    pub fn revoke(&mut self, token: &str) -> Result<()> {
        let hash = self.find(token)?;
        self.put(hash, None)
    }

    fn rows(&mut self) -> Result<Vec<(TokenHash, String)>> {
        Ok(self.store.consistently(|store| store.tokens())??)
    }

    fn find(&mut self, token: &str) -> Result<TokenHash> {
        let (hash, id) = (
            Rights::hash_of(token.trim()),
            token.trim().to_ascii_lowercase(),
        );
        let mut hashes = self.rows()?.into_iter().map(|(hash, _)| hash);
        hashes
            .find(|other| *other == hash || id_of(other) == id)
            .ok_or(Error::NoSuchToken)
    }

    fn put(&mut self, hash: TokenHash, rights: Option<&Rights>) -> Result<()> {
        let written = match rights.map(serde_json::to_string) {
            Some(json) => self
                .store
                .put_token(&hash, &json.map_err(|e| Error::Payload(e.to_string()))?),
            None => self.store.remove_token(&hash),
        };
        let committed = written.and_then(|()| self.store.commit());
        Ok(committed.inspect_err(|_| self.store.rollback())?)
    }
}

fn id_of(hash: &TokenHash) -> String {
    hash[..ID_BYTES]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
