//! Measured values, and how those of several runs add up.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::statistics::median;

/// Why a workload gave no values.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Failure {
    /// One step, which may be part of the set-up, took more than this many seconds.
    #[error("over {0} s")]
    TimedOut(u64),
    #[error("failed: {0}")]
    Failed(String),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error
            .downcast()
            .unwrap_or_else(|error| Self::Failed(format!("{error:#}")))
    }
}

/// A line of the table.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub row: u8,
    pub metric: String,
    pub trace: Option<String>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.row, self.metric)?;
        self.trace
            .iter()
            .try_for_each(|trace| write!(f, " ({trace})"))
    }
}

/// What one system, or one limit, measured for one line.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Figure {
    #[serde(flatten)]
    pub place: Place,
    /// The name of the system or limit.
    pub source: String,
    /// When the benchmark started, in Unix milliseconds. It tells merged results apart.
    pub started: u64,
    /// One for each run, in milliseconds or bytes.
    pub samples: Vec<f64>,
    pub failure: Option<Failure>,
}

impl Figure {
    /// Nothing if any run failed, since the others would flatter the system.
    pub(crate) fn median(&self) -> Option<f64> {
        self.failure.is_none().then(|| median(&self.samples))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Figures(pub Vec<Figure>);

impl Figures {
    pub(crate) fn get(&self, place: &Place, source: &str) -> Option<&Figure> {
        self.0
            .iter()
            .find(|f| f.place == *place && f.source == source)
    }

    pub(crate) fn median(&self, place: &Place, source: &str) -> Option<f64> {
        self.get(place, source)?.median()
    }

    /// Adds a run's sample. It replaces the figure of an earlier start of the benchmark.
    pub(crate) fn record(
        &mut self,
        place: Place,
        source: &str,
        started: u64,
        outcome: Result<f64, Failure>,
    ) {
        let index = self
            .0
            .iter()
            .position(|f| f.place == place && f.source == source);
        let earlier = index.map(|index| self.0.remove(index));
        let mut figure = earlier.filter(|f| f.started == started).unwrap_or(Figure {
            place,
            source: source.to_owned(),
            started,
            samples: Vec::new(),
            failure: None,
        });
        match outcome {
            Ok(sample) => figure.samples.push(sample),
            Err(failure) => figure.failure = Some(failure),
        }
        self.0.insert(index.unwrap_or(self.0.len()), figure);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_add_up_and_a_rerun_replaces_only_its_own_figure() {
        let place = Place {
            row: 1,
            metric: "time".to_owned(),
            trace: None,
        };
        let mut figures = Figures::default();
        figures.record(place.clone(), "kept", 1, Ok(2.0));
        figures.record(place.clone(), "kept", 1, Ok(4.0));
        figures.record(place.clone(), "rerun", 1, Err(Failure::TimedOut(60)));
        assert_eq!(figures.median(&place, "rerun"), None);

        figures.record(place.clone(), "rerun", 2, Ok(7.0));
        assert_eq!(figures.median(&place, "kept"), Some(3.0));
        assert_eq!(figures.median(&place, "rerun"), Some(7.0));
    }
}
