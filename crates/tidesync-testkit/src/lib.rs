//! What the tests of several tidesync crates share.

pub mod invalid;
#[cfg(unix)]
pub mod postgres;
#[cfg(feature = "samod")]
pub mod samod;
pub mod stock;
pub mod trace;

use proptest::test_runner::{Config, RngSeed};

/// Settings for a property test that tries the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::with_cases(cases)
    }
}
