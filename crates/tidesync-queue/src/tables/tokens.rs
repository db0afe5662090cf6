use crate::Result;

/// The SHA-256 hash of a token.
pub type TokenHash = [u8; 32];

/// A relay's own tokens, of which only hashes are kept.
pub trait Tokens {
    /// What each of these grants, if it is a token.
    fn grants(&self, hashes: &[TokenHash]) -> Result<Vec<Option<String>>>;

    /// Every token, with what it grants.
    fn tokens(&self) -> Result<Vec<(TokenHash, String)>>;

    /// Adds a token, or changes what it grants.
    fn put_token(&mut self, hash: &TokenHash, rights: &str) -> Result<()>;

    /// Removes a token.
    fn remove_token(&mut self, hash: &TokenHash) -> Result<()>;

    /// A number that changes whenever another connection may have changed or removed a token.
    fn outside_version(&self) -> Result<i64>;
}
