//! What tidesync is meant to reach. Every figure is a cost, so every target is a ceiling.

use crate::{
    limits::Limit,
    system::{AUTOMERGE_REPO, SAMOD, YJS},
};

/// Met when tidesync's median is at most `factor × reference + plus`.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub reference: Reference,
    pub factor: f64,
    pub plus: f64,
    /// An aim beyond the requirement.
    pub stretch: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Reference {
    /// The lowest median among some systems, and what to call it.
    Peers(&'static str, &'static [&'static str]),
    Limit(Limit),
    /// tidesync's own figure for another metric of the row.
    Own(&'static str),
    /// The ceiling is `plus` alone.
    Nothing,
}

pub(crate) const BEST: Reference = Reference::Peers("best", &[SAMOD, AUTOMERGE_REPO]);
pub(crate) const ALL_PEERS: Reference =
    Reference::Peers("best of all", &[SAMOD, AUTOMERGE_REPO, YJS]);
pub(crate) const YJS_ALONE: Reference = Reference::Peers("Yjs", &[YJS]);

impl Target {
    pub(crate) const fn within(factor: f64, reference: Reference) -> Self {
        Self {
            reference,
            factor,
            plus: 0.0,
            stretch: false,
        }
    }

    pub(crate) const fn beats(times: f64, reference: Reference) -> Self {
        Self::within(1.0 / times, reference)
    }

    pub(crate) const fn near(factor: f64, limit: Limit) -> Self {
        Self::within(factor, Reference::Limit(limit))
    }

    pub(crate) const fn at_most(ceiling: f64) -> Self {
        Self::within(0.0, Reference::Nothing).plus(ceiling)
    }

    pub(crate) const fn plus(self, plus: f64) -> Self {
        Self { plus, ..self }
    }

    pub(crate) const fn as_stretch(self) -> Self {
        Self {
            stretch: true,
            ..self
        }
    }
}
