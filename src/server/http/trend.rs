//! A chart of the brokers' last minutes.

use kring_chart::{Axis, Chart, HALF_WIDTH, Line, Scale};
use kring_rules::link::LoadSample;
use kring_wire::ids::BrokerId;
use maud::{Markup, html};

/// A line breaks where a broker has sent no report for this long.
const GAP_SECONDS: f64 = 5.0;

/// Each broker's samples have their ages in seconds, oldest first.
pub fn chart(
    title: &str,
    brokers: &[(BrokerId, &[(f64, LoadSample)])],
    read: fn(&LoadSample) -> f64,
    label: fn(f64) -> String,
) -> Markup {
    let lines = brokers.iter().enumerate().flat_map(|(colour, (id, samples))| {
        samples.chunk_by(|a, b| a.0 - b.0 < GAP_SECONDS).map(move |stretch| {
            let points = stretch.iter().map(|(age, sample)| (age / 60.0, read(sample))).collect();
            Line { name: format!("broker {id}"), colour, points, ..Line::default() }
        })
    });
    let chart = Chart {
        title,
        width: HALF_WIDTH,
        height: 170.0,
        across: Axis { scale: Scale::Age, label: &age },
        up: Axis { scale: Scale::Linear(1000.0), label: &label },
        lines: lines.collect(),
        bands: Vec::new(),
    };
    html! { figure { figcaption { (title) } (chart.svg()) } }
}

fn age(minutes: f64) -> String {
    match minutes {
        0.0 => "now".into(),
        _ if minutes.fract() == 0.0 => format!("−{minutes} min"),
        _ => format!("−{:.0} s", minutes * 60.0),
    }
}
