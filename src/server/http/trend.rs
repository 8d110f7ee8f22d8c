//! A chart of the brokers' last minutes.

use kring_chart::{Axis, Chart, Line, Scale};
use kring_rules::link::LoadSample;
use maud::{Markup, html};

/// A line breaks where a broker has sent no report for this long.
const GAP_SECONDS: f64 = 5.0;
const AGE: Axis = Axis {
    scale: Scale::Age,
    label: |minutes| if minutes == 0.0 { "now".into() } else { format!("−{minutes} min") },
};

/// Each broker's samples have their ages in seconds, oldest first.
pub fn chart(
    title: &str,
    brokers: &[&[(f64, LoadSample)]],
    read: fn(&LoadSample) -> f64,
    label: fn(f64) -> String,
) -> Markup {
    let lines = brokers.iter().enumerate().flat_map(|(colour, samples)| {
        samples.chunk_by(|a, b| a.0 - b.0 < GAP_SECONDS).map(move |stretch| {
            let points = stretch.iter().map(|(age, sample)| (age / 60.0, read(sample))).collect();
            Line { colour, points, ..Line::default() }
        })
    });
    let up = Axis { scale: Scale::Linear(1000.0), label };
    let chart =
        Chart { title, height: 170.0, across: AGE, up, lines: lines.collect(), bands: Vec::new() };
    html! { figure { figcaption { (title) } (chart.svg()) } }
}
