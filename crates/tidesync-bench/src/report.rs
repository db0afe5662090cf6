//! Turns figures into lines of ratios and verdicts, which the table, the chart and the JSON share.

pub(crate) mod chart;
pub(crate) mod json;
pub(crate) mod table;

use serde::Serialize;

use crate::{
    figures::{Failure, Figure, Figures, Place},
    rows::{Metric, Unit, WORKLOADS},
    statistics::spread,
    system::{AUTOMERGE_REPO, SAMOD, TIDESYNC, YJS},
    target::{Reference, Target},
};

/// Not the systems of this build, since merged results may hold others.
const COLUMNS: [&str; 4] = [TIDESYNC, SAMOD, AUTOMERGE_REPO, YJS];

#[derive(Serialize)]
pub(crate) struct Line {
    #[serde(flatten)]
    place: Place,
    unit: Unit,
    cells: Vec<Cell>,
    verdicts: Vec<Verdict>,
}

#[derive(Serialize)]
struct Cell {
    system: &'static str,
    median: Option<f64>,
    spread: Option<f64>,
    /// A peer's median over tidesync's: above one, tidesync is ahead.
    ratio: Option<f64>,
    failure: Option<Failure>,
}

#[derive(Serialize)]
struct Verdict {
    target: String,
    reference: Option<f64>,
    /// tidesync's median over the reference, if the target is only a multiple of that.
    ratio: Option<f64>,
    /// Nothing if tidesync or the reference was not measured.
    met: Option<bool>,
}

pub(crate) fn lines(figures: &Figures) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for workload in WORKLOADS {
        for metric in workload.metrics {
            for Figure { place, source, .. } in &figures.0 {
                let belongs = place.row == workload.row && place.metric == metric.name;
                let is_new = || lines.iter().all(|line| line.place != *place);
                if belongs && COLUMNS.contains(&source.as_str()) && is_new() {
                    lines.push(line(figures, place, metric));
                }
            }
        }
    }
    lines
}

fn line(figures: &Figures, place: &Place, metric: &Metric) -> Line {
    // A figure that should be about zero has no telling ratio.
    let is_relative = |target: &Target| target.factor > 0.0;
    let has_ratios = metric.targets.is_empty() || metric.targets.iter().any(is_relative);
    let own = figures.median(place, TIDESYNC).filter(|_| has_ratios);
    let cell = |system| {
        let figure = figures.get(place, system)?;
        let median = figure.median();
        let repeated = median.is_some_and(|median| median > 0.0) && figure.samples.len() > 1;
        Some(Cell {
            system,
            median,
            spread: repeated.then(|| spread(&figure.samples)),
            ratio: ratio(median, own).filter(|_| system != TIDESYNC),
            failure: figure.failure.clone(),
        })
    };
    let judge = |target| verdict(figures, place, target, metric.unit);
    Line {
        place: place.clone(),
        unit: metric.unit,
        cells: COLUMNS.into_iter().filter_map(cell).collect(),
        verdicts: metric.targets.iter().map(judge).collect(),
    }
}

fn verdict(figures: &Figures, place: &Place, target: &Target, unit: Unit) -> Verdict {
    let reference = match target.reference {
        Reference::Peers(_, systems) => lowest(figures, place, systems),
        Reference::Limit(limit) => figures.median(place, limit.name()),
        Reference::Own(metric) => {
            let metric = metric.to_owned();
            figures.median(
                &Place {
                    metric,
                    ..place.clone()
                },
                TIDESYNC,
            )
        }
        Reference::Nothing => None,
    };
    let ceiling = match target.reference {
        Reference::Nothing => Some(target.plus),
        _ => reference.map(|reference| target.factor * reference + target.plus),
    };
    let own = figures.get(place, TIDESYNC).map(Figure::median);
    Verdict {
        target: describe(target, unit),
        reference,
        ratio: ratio(own.flatten(), reference).filter(|_| target.plus == 0.0),
        met: match own {
            Some(Some(own)) => ceiling.map(|ceiling| own <= ceiling),
            Some(None) => Some(false),
            None => None,
        },
    }
}

/// A peer that timed out is not the best, but one that was left out or broke might have been.
fn lowest(figures: &Figures, place: &Place, systems: &[&str]) -> Option<f64> {
    let mut medians = Vec::new();
    for system in systems {
        let figure = figures.get(place, system)?;
        if !matches!(figure.failure, Some(Failure::TimedOut(_))) {
            medians.push(figure.median()?);
        }
    }
    medians.into_iter().reduce(f64::min)
}

fn ratio(above: Option<f64>, below: Option<f64>) -> Option<f64> {
    Some(above? / below?).filter(|ratio| ratio.is_finite() && *ratio > 0.0)
}

fn describe(target: &Target, unit: Unit) -> String {
    let plus = quantity(target.plus, unit);
    let name = match target.reference {
        Reference::Peers(name, _) => name.to_owned(),
        Reference::Limit(limit) => limit.name().to_owned(),
        Reference::Own(metric) => format!("“{metric}”"),
        Reference::Nothing => return format!("≤ {plus}"),
    };
    let mut text = format!("≤ {} {name}", multiple(target.factor));
    if target.plus > 0.0 {
        text += &format!(" + {plus}");
    }
    if target.stretch {
        text += " (stretch)";
    }
    text
}

/// `2.5×`, or `1/30 of` for a small fraction.
fn multiple(factor: f64) -> String {
    if factor < 0.5 {
        format!("1/{} of", rounded(1.0 / factor))
    } else {
        format!("{}×", rounded(factor))
    }
}

fn quantity(value: f64, unit: Unit) -> String {
    let (smallest, larger) = match unit {
        Unit::Milliseconds => ((1e-3, "µs"), [(1e3, "s"), (1.0, "ms")]),
        Unit::Bytes => ((1.0, "B"), [(1e6, "MB"), (1e3, "KB")]),
    };
    let fitting = larger.into_iter().find(|(scale, _)| value >= *scale);
    let (scale, symbol) = fitting.unwrap_or(smallest);
    format!("{} {symbol}", rounded(value / scale))
}

/// About three significant digits, without trailing zeros.
fn rounded(value: f64) -> f64 {
    let scale = match value {
        100.0.. => 1.0,
        10.0.. => 10.0,
        _ => 100.0,
    };
    (value * scale).round() / scale
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::BEST;

    fn five_times_best(outcomes: &[(&str, Result<f64, Failure>)]) -> Option<bool> {
        let place = Place {
            row: 4,
            metric: "time".to_owned(),
            trace: None,
        };
        let mut figures = Figures::default();
        for (system, outcome) in outcomes {
            figures.record(place.clone(), system, 0, outcome.clone());
        }
        verdict(
            &figures,
            &place,
            &Target::beats(5.0, BEST),
            Unit::Milliseconds,
        )
        .met
    }

    #[test]
    fn best_is_the_faster_peer_that_finished() {
        let against = |js| {
            [
                (TIDESYNC, Ok(10.0)),
                (SAMOD, Ok(60.0)),
                (AUTOMERGE_REPO, js),
            ]
        };
        assert_eq!(five_times_best(&against(Ok(90.0))), Some(true));
        assert_eq!(five_times_best(&against(Ok(40.0))), Some(false));
        assert_eq!(
            five_times_best(&against(Err(Failure::TimedOut(1)))),
            Some(true)
        );
    }

    #[test]
    fn a_missing_peer_gives_no_verdict_and_an_own_failure_is_a_miss() {
        assert_eq!(
            five_times_best(&[(TIDESYNC, Ok(1.0)), (SAMOD, Ok(60.0))]),
            None
        );
        assert_eq!(
            five_times_best(&[(TIDESYNC, Err(Failure::TimedOut(1)))]),
            Some(false)
        );
    }
}
