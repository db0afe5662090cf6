//! Tests with the real automerge-repo and samod, each as a client and as a server. They need
//! Node, so they are behind a feature:
//!
//! ```text
//! npm ci --prefix tests/interop
//! cargo test --features interop --test interop
//! ```

mod clients;
mod peers;
mod presence;
mod removal;
mod servers;
mod storage;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "the other tests use the rest")]
mod support;

/// Makes a test for each stock peer of each `async fn(Kind)`.
macro_rules! with_each_kind {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::peers::Kind;

            #[tokio::test(flavor = "multi_thread")]
            async fn automerge_repo() {
                super::$test(Kind::AutomergeRepo).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn samod() {
                super::$test(Kind::Samod).await;
            }
        }
    )*};
}
use with_each_kind;
