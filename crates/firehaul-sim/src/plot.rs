//! Draws goodput over time, as SVG.

use std::fmt::{self, Write};

use crate::{Contender, Scenario, Score};

const LEFT: f64 = 56.0;
const WIDTH: f64 = 780.0;
const HEIGHT: f64 = 130.0;
const PANEL: f64 = HEIGHT + 62.0;
const LEGEND: f64 = 34.0;
/// Each point is the mean of this many seconds.
const STEP: usize = 5;
/// The top of a panel, as a share of the capacity.
const TOP: f64 = 1.5;
const ATTAINABLE: &str = r##"stroke="#222" stroke-dasharray="4 3""##;

fn stroke(contender: Contender) -> &'static str {
    match contender {
        Contender::Firehaul => r##"stroke="#0b62c4" stroke-width="2""##,
        Contender::Beam => r##"stroke="#e07b00""##,
        Contender::BeamPerRequest => r##"stroke="#999""##,
    }
}

/// One panel for each scenario, with a line for each contender.
pub fn plot(panels: &[(Scenario, Vec<(Contender, Score)>)]) -> Result<String, fmt::Error> {
    let (width, height) = (LEFT + WIDTH + 24.0, LEGEND + PANEL * panels.len() as f64);
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
    writeln!(svg, r#"<text x="{LEFT}" y="22">Writes applied a second (simulated)</text>"#)?;
    let contenders = panels.iter().take(1).flat_map(|(_, scores)| scores);
    let keys = contenders.map(|(contender, _)| (contender.name(), stroke(*contender)));
    for (index, (name, stroke)) in [("attainable", ATTAINABLE)].into_iter().chain(keys).enumerate()
    {
        let x = 340 + 120 * index;
        writeln!(
            svg,
            r#"<path d="M{x} 18h22" {stroke}/><text x="{}" y="22">{name}</text>"#,
            x + 28
        )?;
    }
    for (index, (scenario, scores)) in panels.iter().enumerate() {
        writeln!(
            svg,
            r#"<g transform="translate({LEFT} {})">"#,
            LEGEND + 26.0 + PANEL * index as f64
        )?;
        panel(&mut svg, scenario, scores)?;
        writeln!(svg, "</g>")?;
    }
    writeln!(svg, "</svg>")?;
    Ok(svg)
}

fn panel(svg: &mut String, scenario: &Scenario, scores: &[(Contender, Score)]) -> fmt::Result {
    let x = |second: usize| WIDTH * second as f64 / scenario.seconds as f64;
    let y = |rate: f64| HEIGHT * (1.0 - (rate / scenario.capacity / TOP).min(1.0));
    let name = scenario.name.replace('&', "&amp;").replace('<', "&lt;");
    writeln!(svg, r#"<text y="-8" font-weight="bold">{name}</text>"#)?;
    for rate in [0.0, 0.5, 1.0, TOP].map(|share| share * scenario.capacity) {
        let y = y(rate);
        writeln!(svg, r##"<path d="M0 {y:.1}h{WIDTH}" stroke="#e4e4e4"/>"##)?;
        writeln!(svg, r#"<text x="-8" y="{:.1}" text-anchor="end">{rate}</text>"#, y + 4.0)?;
    }
    for second in (0..=6).map(|tick| scenario.seconds * tick / 6) {
        writeln!(
            svg,
            r#"<text x="{:.1}" y="{}" text-anchor="middle">{second} s</text>"#,
            x(second),
            HEIGHT + 17.0
        )?;
    }
    let mut line = |stroke: &str, rates: Vec<f64>| {
        let point = |(index, rate)| format!("{:.0},{:.1}", x(index * STEP + STEP / 2), y(rate));
        let points: Vec<_> = rates.into_iter().enumerate().map(point).collect();
        writeln!(svg, r#"<polyline fill="none" {stroke} points="{}"/>"#, points.join(" "))
    };
    for (contender, score) in scores.iter().rev() {
        let mean = |span: &[u64]| span.iter().sum::<u64>() as f64 / span.len() as f64;
        line(stroke(*contender), score.by_second.chunks(STEP).map(mean).collect())?;
    }
    let seconds = (0..scenario.seconds).step_by(STEP);
    line(ATTAINABLE, seconds.map(|second| scenario.attainable_at(second as f64)).collect())
}
