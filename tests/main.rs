//! End-to-end tests, with real stores, sockets and processes.
//!
//! A test that starts with `s` and a number is that acceptance scenario of `docs/guarantees.md`.

mod bad_input;
mod changes;
mod command_line;
mod conflicts;
mod connections;
mod containment;
mod convergence;
mod crashes;
mod dead_letters;
mod documents;
mod following;
mod formats;
mod healing;
mod import;
mod operations;
mod outbox;
mod peers;
mod postgres;
mod presence;
mod relay;
mod removal;
mod size;
mod status;
mod stock;
mod stores;
mod support;
mod traces;
mod typed;
mod versions;
