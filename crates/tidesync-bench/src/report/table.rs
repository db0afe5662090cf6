//! The results as a Markdown table.

use super::{COLUMNS, Cell, Line, Verdict, multiple, quantity, rounded};
use crate::{figures::Failure, rows::Unit};

const LEGEND: &str = "A cell is the median of the runs, ± half their range. In brackets is a peer's \
figure over tidesync's, so above 1× tidesync is ahead. “Best” is the lower of samod and \
automerge-repo; “best of all” includes Yjs.";

pub(crate) fn render(lines: &[Line]) -> String {
    let mut systems = COLUMNS.to_vec();
    systems.retain(|system| lines.iter().any(|line| cell_of(line, system).is_some()));
    let header = [&["Row"], &systems[..], &["Target", "Result"]].concat();
    let mut rows = vec![header.join(" | "), vec!["---"; header.len()].join(" | ")];
    for line in lines {
        let mut columns = vec![line.place.to_string()];
        for system in &systems {
            columns.push(cell_of(line, system).map_or("–".to_owned(), |c| cell(c, line.unit)));
        }
        let verdicts = || line.verdicts.iter();
        columns.push(Vec::from_iter(verdicts().map(|v| target(v, line.unit))).join("; "));
        columns.push(Vec::from_iter(verdicts().map(result)).join("; "));
        rows.push(columns.join(" | "));
    }
    format!("| {} |\n\n{LEGEND}", rows.join(" |\n| "))
}

fn cell_of<'a>(line: &'a Line, system: &str) -> Option<&'a Cell> {
    line.cells.iter().find(|cell| cell.system == system)
}

fn cell(cell: &Cell, unit: Unit) -> String {
    let mut text = match (cell.median, &cell.failure) {
        (Some(median), _) => quantity(median, unit),
        (_, Some(timeout @ Failure::TimedOut(_))) => timeout.to_string(),
        _ => "failed".to_owned(),
    };
    if let Some(spread) = cell.spread {
        text += &format!(" ±{:.0}%", spread * 100.0);
    }
    if let Some(ratio) = cell.ratio.filter(|ratio| rounded(*ratio) > 0.0) {
        text += &format!(" ({}×)", rounded(ratio));
    }
    text
}

fn target(verdict: &Verdict, unit: Unit) -> String {
    match verdict.reference {
        Some(reference) => format!("{} [{}]", verdict.target, quantity(reference, unit)),
        None => verdict.target.clone(),
    }
}

fn result(verdict: &Verdict) -> String {
    let word = match verdict.met {
        Some(true) => "met",
        Some(false) => "**missed**",
        None => "–",
    };
    match verdict.ratio {
        Some(ratio) => format!("{word} at {}", multiple(ratio).trim_end_matches(" of")),
        None => word.to_owned(),
    }
}
