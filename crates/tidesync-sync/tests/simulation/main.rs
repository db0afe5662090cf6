//! Drives the real node and store, for several replicas, on a virtual clock and a virtual network.
//!
//! A seed decides everything: the topology, the edits, and every fault. After the faults stop,
//! the replicas must converge with nothing lost. `SEEDS=17` replays one seed and tells its story, and `SEEDS=0..20000`
//! runs many.

mod checks;
mod device;
mod faults;
mod link;
mod operations;
mod power;
mod removal;
mod story;
mod world;

use std::{
    ops::Range,
    panic::{catch_unwind, set_hook, take_hook},
    sync::Once,
};

use world::World;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| text.parse().expect("SEEDS is N or N..M");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

/// Runs one seed, and gives a digest of every byte that was sent.
fn simulate(seed: u64) -> u64 {
    // Automerge panics on the invalid changes that are fed to it, which is expected and caught.
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let usual = take_hook();
        set_hook(Box::new(move |panic| {
            if !panic
                .location()
                .is_some_and(|at| at.file().contains("automerge"))
            {
                usual(panic);
            }
        }));
    });
    let mut world = World::new(seed);
    world.suffer();
    world.recover();
    world.check_convergence();
    world.check_operations();
    world.digest()
}

#[test]
fn replicas_converge_and_lose_nothing_whatever_goes_wrong() {
    let fails = |seed: &u64| catch_unwind(|| simulate(*seed)).is_err();
    let seeds = chosen_seeds().unwrap_or(0..300);
    let failed: Vec<_> = seeds.filter(fails).take(5).collect();
    assert!(failed.is_empty(), "replay with SEEDS= one of {failed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(simulate(seed), simulate(seed), "seed {seed}");
    }
    assert_ne!(simulate(0), simulate(1));
}
