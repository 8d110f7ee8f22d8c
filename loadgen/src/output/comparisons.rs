//! The runs of one workload in the same charts.

use std::collections::BTreeMap;

use kring_chart::{Axis, Band, Chart, Line, Scale};
use maud::{Markup, html};

use super::figure::{LATENCY, draw, event_bands, half, line, over_time, p99, time_axis};
use super::groups::Member;
use super::overview::swept_keys;
use crate::input::sweep::canonical;
use crate::input::values;
use crate::measure::distribution::Histogram;
use crate::results::Outcome;
use crate::results::measured::{Figures, Percentiles, Span};
use crate::units;

const RATE: Axis = Axis { scale: Scale::Linear(1.0), label: &|rate| units::count(rate) + "/s" };
/// With more runs, each has one curve of percentiles.
const MAX_RUNS_WITH_BOTH_CURVES: usize = 4;

pub fn of(group: &[Member]) -> Markup {
    let curves = latency_against_load(group);
    let is_curve = |line: &Line| line.points.windows(2).any(|two| two[1].0 > two[0].0 * 1.01);
    let has_curves = curves.lines.iter().any(is_curve);
    let keys = swept_keys(group.iter().map(|one| one.outcome));
    html! {
        div.charts {
            @for key in keys.iter().filter(|key| canonical(key) != canonical("rate")) { (against_key(group, key)) }
            (draw(percentile_curves(group)))
            @if has_curves { (draw(curves)) } @else if group.len() > 1 { (draw(p99_side_by_side(group))) }
        }
    }
}

/// End-to-end, and produce dashed.
fn pair(name: &str, colour: usize, [end_to_end, produce]: [Vec<(f64, f64)>; 2]) -> [Line; 2] {
    [
        line(format!("{name} end-to-end"), colour, false, end_to_end),
        line(format!("{name} produce"), colour, true, produce),
    ]
}

/// One curve for each combination of the target and the other keys. Repeats give their median.
fn against_key(group: &[Member], key: &str) -> Markup {
    let (mut places, mut series) = (Vec::<&str>::new(), Vec::<(String, Vec<&Outcome>)>::new());
    for &Member { outcome, .. } in group {
        let Some(value) = outcome.run.varied.get(key) else { continue };
        places.extend((!places.contains(&&**value)).then_some(&**value));
        let others = outcome.run.varied.iter().filter(|(other, _)| *other != key);
        let others: String = others.map(|(key, value)| format!(", {key}={value}")).collect();
        let name = super::summary::subject(&outcome.run) + &others;
        match series.iter_mut().find(|(known, _)| *known == name) {
            Some((_, outcomes)) => outcomes.push(outcome),
            None => series.push((name, vec![outcome])),
        }
    }
    if places.len() < 2 {
        return Markup::default();
    }
    if places.iter().all(|value| values::number(value).is_some()) {
        places.sort_by(|one, other| {
            values::number(one).unwrap_or(0.0).total_cmp(&values::number(other).unwrap_or(0.0))
        });
    }
    let points = |outcomes: &[&Outcome], read: fn(&Figures) -> Option<f64>| {
        let mut all = BTreeMap::<usize, Vec<f64>>::new();
        for Outcome { measured, run } in outcomes {
            let place = places.iter().position(|value| *value == run.varied[key]);
            if let Some((place, figure)) = place.zip(read(&measured.whole).filter(|it| *it > 0.0)) {
                all.entry(place).or_default().push(figure);
            }
        }
        all.into_iter().map(|(place, figures)| (place as f64, median(figures))).collect()
    };
    let latencies = series.iter().enumerate().flat_map(|(colour, (name, outcomes))| {
        let end_to_end = points(outcomes, |it| Some(it.end_to_end_us?.p99 as f64));
        pair(name, colour, [end_to_end, points(outcomes, |it| Some(it.produce_us?.p99 as f64))])
    });
    let lines = |read| {
        let one = |(colour, (name, outcomes)): (usize, &(String, Vec<&Outcome>))| {
            line(name.clone(), colour, false, points(outcomes, read))
        };
        series.iter().enumerate().map(one).collect()
    };
    let label = |place: f64| places[place as usize].to_owned();
    let across = Axis { scale: Scale::Categories(places.len()), label: &label };
    let finds_rate =
        group.iter().any(|it| it.outcome.run.flat_out || !it.outcome.run.search.is_empty());
    let [latency, rate, commit] =
        ["p99", "Records a second", "Commit p99"].map(|it| format!("{it} against {key}"));
    html! {
        (draw(half(&latency, across, LATENCY, latencies.collect())))
        @if finds_rate { (draw(half(&rate, across, RATE, lines(|it| Some(it.achieved_per_sec))))) }
        (draw(half(&commit, across, LATENCY, lines(|it| Some(it.transactions?.commit_us.p99 as f64)))))
    }
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

fn percentile_curves(group: &[Member]) -> Chart<'static> {
    // The axis is 1 / (1 - quantile), as far as there are records to tell.
    let curve = |histogram: Histogram| -> Vec<_> {
        let places = (0..=60)
            .map(|step| 10f64.powf(f64::from(step) / 10.0))
            .filter(|place| *place <= histogram.len() as f64);
        places.map(|place| (place, histogram.value_at_quantile(1.0 - 1.0 / place) as f64)).collect()
    };
    let lines = group.iter().enumerate().flat_map(|(colour, one)| {
        let whole = Span::whole(&one.outcome.run);
        let both = pair(&one.label, colour, [curve(whole.end_to_end()), curve(whole.produce())]);
        let shown = if group.len() > MAX_RUNS_WITH_BOTH_CURVES { 1 } else { 2 };
        both.into_iter().filter(|line| !line.points.is_empty()).take(shown)
    });
    let across = Axis { scale: Scale::Logarithmic, label: &percentile };
    let lines = lines.map(|line| Line { has_dots: false, ..line });
    half("Latency by percentile", across, LATENCY, lines.collect())
}

fn percentile(place: f64) -> String {
    let digits = ((place.log10() - 1e-9).ceil() as usize).saturating_sub(2);
    format!("{:.digits$}%", 100.0 - 100.0 / place)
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
fn latency_against_load(group: &[Member]) -> Chart<'static> {
    let mut lines = Vec::new();
    for (number, first) in group.iter().enumerate() {
        let is_alike = |other: &&Member| other.is_same_variant(first);
        if group[..number].iter().any(|earlier| is_alike(&earlier)) {
            continue;
        }
        let mut loads: Vec<_> =
            group.iter().filter(is_alike).flat_map(|one| loads(one.outcome)).collect();
        loads.sort_by(|one, other| one.0.total_cmp(&other.0));
        let points = |kind: usize| {
            let all = loads.iter().map(|(rate, latencies)| (*rate, latencies[kind].p99 as f64));
            all.filter(|point| point.1 > 0.0).collect()
        };
        lines.extend(pair(&first.variant, lines.len() / 2, [0, 1].map(points)));
    }
    half("p99 against load", RATE, LATENCY, lines)
}

fn p99_side_by_side(group: &[Member]) -> Chart<'static> {
    let lines = group.iter().enumerate().map(|(colour, one)| {
        let slowest = |span: &Span| p99(span.end_to_end()).or_else(|| p99(span.produce()));
        line(one.label.clone(), colour, false, over_time(&one.outcome.run, slowest))
    });
    let bands = group.iter().flat_map(|one| {
        let named = |band: Band| Band { name: format!("{}: {}", one.label, band.name), ..band };
        event_bands(&one.outcome.run).map(named)
    });
    let across = time_axis(group.iter().map(|one| one.outcome.run.seconds).fold(0.0, f64::max));
    let chart = half("End-to-end p99 over time", across, LATENCY, lines.collect());
    Chart { bands: bands.collect(), ..chart }
}
