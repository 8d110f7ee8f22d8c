//! The report's charts.

use std::collections::BTreeSet;

use kring_chart::{Axis, Band, Chart, Line, Scale, colour_class};
use maud::{Markup, html};

use super::groups::Member;
use crate::measure::distribution::Histogram;
use crate::measure::slot::Traffic;
use crate::results::Outcome;
use crate::results::measured::{Percentiles, Span};
use crate::results::run::Run;
use crate::units;

const POINTS_OVER_TIME: f64 = 240.0;
const MAX_DOTS: usize = 30;
const LATENCY: Axis = Axis { scale: Scale::Logarithmic, label: units::micros };
const TIME: Axis =
    Axis { scale: Scale::Linear(1.0), label: |seconds| format!("{} s", units::count(seconds)) };

struct Series {
    name: String,
    colour: usize,
    dashed: bool,
    points: Vec<(f64, f64)>,
}

struct Figure {
    title: &'static str,
    across: Axis,
    up: Axis,
    series: Vec<Series>,
    bands: Vec<Band>,
}

/// The runs of one workload in the same charts.
pub fn of_workload(group: &[Member]) -> Markup {
    let curves = latency_against_load(group);
    let is_curve = |series: &Series| series.points.windows(2).any(|two| two[1].0 > two[0].0 * 1.01);
    let second = if curves.series.iter().any(is_curve) { curves } else { p99_side_by_side(group) };
    html! { div.charts { (percentile_curves(group).draw()) (second.draw()) } }
}

pub fn of_run(run: &Run) -> Markup {
    html! { div.charts { (p99_over_time(run).draw()) (traffic_over_time(run).draw()) } }
}

impl Figure {
    fn draw(self) -> Markup {
        let Self { title, across, up, mut series, bands } = self;
        series.retain(|one| !one.points.is_empty());
        let legend = html! {
            @for one in &series { span.(colour_class(one.colour)) { i.dashed[one.dashed] {} (one.name) } " " }
        };
        let lines = series.into_iter().map(|Series { colour, dashed, points, .. }| Line {
            colour,
            is_dashed: dashed,
            has_dots: points.len() <= MAX_DOTS,
            points,
        });
        let chart = Chart { title, height: 270.0, across, up, lines: lines.collect(), bands };
        html! { figure { h3 { (title) } (chart.svg()) figcaption { (legend) } } }
    }
}

/// The two series of one run: end-to-end, and produce dashed.
fn pair(
    name: &str,
    colour: usize,
    end_to_end: Vec<(f64, f64)>,
    produce: Vec<(f64, f64)>,
) -> [Series; 2] {
    [
        Series { name: format!("{name} end-to-end"), colour, dashed: false, points: end_to_end },
        Series { name: format!("{name} produce"), colour, dashed: true, points: produce },
    ]
}

fn percentile_curves(group: &[Member]) -> Figure {
    // The axis is 1 / (1 - quantile), as far as there are records to tell.
    let curve = |histogram: Histogram| {
        let places = (0..=60)
            .map(|step| 10f64.powf(f64::from(step) / 10.0))
            .filter(|place| *place <= histogram.len() as f64);
        places.map(|place| (place, histogram.value_at_quantile(1.0 - 1.0 / place) as f64)).collect()
    };
    let series = group.iter().enumerate().flat_map(|(colour, one)| {
        let whole = Span::whole(&one.outcome.run);
        pair(&one.label, colour, curve(whole.end_to_end()), curve(whole.produce()))
    });
    let percent = |place: f64| {
        format!("{:.*}%", (place.log10().round() as usize).saturating_sub(2), 100.0 - 100.0 / place)
    };
    Figure {
        title: "Latency by percentile",
        across: Axis { scale: Scale::Logarithmic, label: percent },
        up: LATENCY,
        series: series.collect(),
        bands: vec![],
    }
}

/// Each rate that was offered, with its end-to-end and produce latency.
fn loads(Outcome { measured, run }: &Outcome) -> Vec<(f64, [Percentiles; 2])> {
    let whole = &measured.whole;
    if run.search.is_empty() {
        let latencies = whole.end_to_end_us.zip(whole.produce_us);
        return Vec::from_iter(latencies.map(|both| (whole.offered_per_sec, both.into())));
    }
    run.search
        .iter()
        .map(|step| (step.offered_per_sec, [step.end_to_end_us, step.produce_us]))
        .collect()
}

/// One curve for each variant, from its search steps and its runs at fixed rates.
fn latency_against_load(group: &[Member]) -> Figure {
    let mut series = Vec::new();
    for (colour, first) in group.iter().enumerate() {
        let is_alike = |other: &&Member| other.is_same_variant(first);
        if group[..colour].iter().any(|earlier| is_alike(&earlier)) {
            continue;
        }
        let mut loads: Vec<_> =
            group.iter().filter(is_alike).flat_map(|one| loads(one.outcome)).collect();
        loads.sort_by(|one, other| one.0.total_cmp(&other.0));
        let points = |kind: usize| {
            let all = loads.iter().map(|(rate, latencies)| (*rate, latencies[kind].p99 as f64));
            all.filter(|point| point.1 > 0.0).collect()
        };
        series.extend(pair(&first.label, colour, points(0), points(1)));
    }
    let across =
        Axis { scale: Scale::Linear(1.0), label: |rate| format!("{}/s", units::count(rate)) };
    Figure { title: "p99 against load", across, up: LATENCY, series, bands: vec![] }
}

fn p99_side_by_side(group: &[Member]) -> Figure {
    let series = group.iter().enumerate().map(|(colour, one)| {
        let slowest = |span: &Span| p99(span.end_to_end()).or_else(|| p99(span.produce()));
        Series {
            name: one.label.clone(),
            colour,
            dashed: false,
            points: over_time(&one.outcome.run, slowest),
        }
    });
    let bands = group.iter().flat_map(|one| {
        bands(&one.outcome.run)
            .into_iter()
            .map(|band| Band { name: format!("{}: {}", one.label, band.name), ..band })
    });
    Figure {
        title: "End-to-end p99 over time",
        across: TIME,
        up: LATENCY,
        series: series.collect(),
        bands: bands.collect(),
    }
}

fn p99(histogram: Histogram) -> Option<f64> {
    (!histogram.is_empty()).then(|| histogram.value_at_quantile(0.99) as f64)
}

fn over_time(run: &Run, value: impl Fn(&Span) -> Option<f64>) -> Vec<(f64, f64)> {
    let pieces = Span::pieces(run, run.seconds / POINTS_OVER_TIME);
    pieces.filter_map(|(start, span)| Some((start + span.seconds() / 2.0, value(&span)?))).collect()
}

fn bands(run: &Run) -> Vec<Band> {
    run.events
        .iter()
        .map(|event| Band { name: event.name.clone(), from: event.start_s, to: event.end_s })
        .collect()
}

fn p99_over_time(run: &Run) -> Figure {
    let mut series = pair(
        "p99",
        0,
        over_time(run, |span| p99(span.end_to_end())),
        over_time(run, |span| p99(span.produce())),
    );
    series[1].colour = 1;
    Figure {
        title: "p99 over time",
        across: TIME,
        up: LATENCY,
        series: series.into(),
        bands: bands(run),
    }
}

fn traffic_over_time(run: &Run) -> Figure {
    let brokers: BTreeSet<i32> =
        run.slots.iter().flat_map(|slot| slot.brokers.keys().copied()).collect();
    let series = brokers.iter().enumerate().flat_map(|(colour, broker)| {
        let line = |kind: &str, dashed, bytes: fn(&Traffic) -> u64| {
            let sum = |span: &Span| {
                span.slots()
                    .filter_map(|slot| slot.brokers.get(broker))
                    .map(bytes)
                    .fold(0, u64::saturating_add)
            };
            Series {
                name: format!("broker {broker} {kind}"),
                colour,
                dashed,
                points: over_time(run, |span| Some(span.per_second(sum(span)))),
            }
        };
        [
            line("in", false, |traffic| traffic.produced),
            line("out", true, |traffic| traffic.fetched),
        ]
    });
    let up = Axis { scale: Scale::Bytes, label: |bytes| format!("{}/s", units::bytes(bytes)) };
    Figure {
        title: "Client traffic per broker",
        across: TIME,
        up,
        series: series.collect(),
        bands: bands(run),
    }
}
