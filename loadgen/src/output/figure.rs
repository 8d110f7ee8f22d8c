//! A chart of the report, with its title and its legend.

use kring_chart::{Axis, Band, Chart, HALF_WIDTH, Line, Scale, colour_class};
use maud::{Markup, html};

use crate::measure::distribution::Histogram;
use crate::results::measured::Span;
use crate::results::run::Run;
use crate::units;

const POINTS_OVER_TIME: f64 = 240.0;
const MAX_DOTS: usize = 30;
pub const LATENCY: Axis = Axis { scale: Scale::Logarithmic, label: &units::micros };

pub fn time_axis(seconds: f64) -> Axis<'static> {
    Axis { scale: Scale::Span(seconds), label: &|seconds| format!("{} s", units::count(seconds)) }
}

pub fn line(name: String, colour: usize, is_dashed: bool, points: Vec<(f64, f64)>) -> Line {
    Line { name, colour, is_dashed, has_dots: points.len() <= MAX_DOTS, is_stepped: false, points }
}

/// One that shares its row with another.
pub fn half<'a>(title: &'a str, across: Axis<'a>, up: Axis<'a>, lines: Vec<Line>) -> Chart<'a> {
    Chart { title, width: HALF_WIDTH, height: 270.0, across, up, lines, bands: Vec::new() }
}

/// Nothing, if it has no points.
pub fn draw(mut chart: Chart) -> Markup {
    chart.lines.retain(|line| !line.points.is_empty());
    html! {
        @if !chart.lines.is_empty() {
            figure {
                h3 { (chart.title) }
                (chart.svg())
                figcaption {
                    @for it in &chart.lines { span.(colour_class(it.colour)) { i.dashed[it.is_dashed] {} (it.name) } " " }
                }
            }
        }
    }
}

pub fn p99(histogram: Histogram) -> Option<f64> {
    (!histogram.is_empty()).then(|| histogram.value_at_quantile(0.99) as f64)
}

pub fn over_time(run: &Run, value: impl Fn(&Span) -> Option<f64>) -> Vec<(f64, f64)> {
    let pieces = Span::pieces(run, run.seconds / POINTS_OVER_TIME);
    pieces.filter_map(|(start, span)| Some((start + span.seconds() / 2.0, value(&span)?))).collect()
}

pub fn event_bands(run: &Run) -> impl Iterator<Item = Band> {
    run.events.iter().map(|event| Band {
        name: event.name.clone(),
        from: event.start_s,
        to: event.end_s,
        is_alarming: false,
    })
}
