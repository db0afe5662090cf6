//! The peers' ratios to tidesync as an SVG dot plot on a logarithmic axis.

use super::{COLUMNS, Line, rounded};

const WIDTH: f64 = 900.0;
const PLOT_LEFT: f64 = 400.0;
const PLOT_WIDTH: f64 = 460.0;
const PLOT_TOP: f64 = 70.0;
const LINE_HEIGHT: f64 = 20.0;
/// One for each peer, told apart also by the colour-blind.
const COLOURS: [&str; 3] = ["#d55e00", "#0072b2", "#009e73"];

pub(crate) fn render(lines: &[Line]) -> String {
    // A figure with no target, such as a compaction that a peer does not do, has no telling ratio.
    let shown = |line: &&Line| !line.verdicts.is_empty() && dots(line).next().is_some();
    let lines: Vec<_> = lines.iter().filter(shown).collect();
    let powers = || {
        lines
            .iter()
            .flat_map(|line| dots(line))
            .map(|(ratio, _)| ratio.log10())
    };
    let lowest = powers().fold(0.0, f64::min).floor();
    let highest = powers().fold(1.0, f64::max).ceil();
    let x_of = |power: f64| PLOT_LEFT + PLOT_WIDTH * (power - lowest) / (highest - lowest);
    let bottom = PLOT_TOP + LINE_HEIGHT * lines.len() as f64;

    let title = "Each peer's cost over tidesync's: right of 1×, tidesync is ahead";
    let mut shapes = vec![label(10.0, 20.0, "start", title)];
    for (index, (peer, colour)) in peers().enumerate() {
        let x = 16.0 + 130.0 * index as f64;
        shapes.extend([dot(x, 40.0, colour), label(x + 10.0, 40.0, "start", peer)]);
    }
    for power in lowest as i32..=highest as i32 {
        let (x, stroke) = (x_of(power.into()), if power == 0 { "#000" } else { "#ddd" });
        shapes.push(format!(
            r#"<path d="M{x:.1} {PLOT_TOP}V{bottom}" stroke="{stroke}"/>"#
        ));
        let tick = format!("{}×", rounded(10f64.powi(power)));
        shapes.push(label(x, PLOT_TOP - 10.0, "middle", &tick));
    }
    for (index, line) in lines.iter().enumerate() {
        let y = PLOT_TOP + LINE_HEIGHT * (index as f64 + 0.5);
        shapes.push(label(10.0, y, "start", &line.place.to_string()));
        shapes.push(format!(
            r##"<path d="M{PLOT_LEFT} {y}h{PLOT_WIDTH}" stroke="#eee"/>"##
        ));
        shapes.extend(dots(line).map(|(ratio, colour)| dot(x_of(ratio.log10()), y, colour)));
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        bottom + 10.0,
        shapes.join("\n")
    )
}

fn peers() -> impl Iterator<Item = (&'static str, &'static str)> {
    COLUMNS.into_iter().skip(1).zip(COLOURS)
}

fn dots(line: &Line) -> impl Iterator<Item = (f64, &'static str)> {
    peers().filter_map(|(peer, colour)| {
        let cell = line.cells.iter().find(|cell| cell.system == peer)?;
        Some((cell.ratio?, colour))
    })
}

fn dot(x: f64, y: f64, colour: &str) -> String {
    format!(r#"<circle cx="{x:.1}" cy="{y}" r="5" fill="{colour}" fill-opacity="0.85"/>"#)
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" dy="4" text-anchor="{anchor}">{text}</text>"#)
}
