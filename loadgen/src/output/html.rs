//! One self-contained page about any number of runs. It has no script and loads nothing.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};

use super::chart::{Axis, Band, Chart, Scale, Series, escape};
use super::groups::{Member, by_workload};
use super::summary::{self, Table, cpu_list};
use crate::measure::distribution::Histogram;
use crate::measure::slot::Traffic;
use crate::results::Outcome;
use crate::results::measured::{Percentiles, Span};
use crate::results::run::Run;
use crate::units;

const POINTS_OVER_TIME: f64 = 240.0;
const LATENCY: Axis = Axis(Scale::Logarithmic, units::micros);
const TIME: Axis = Axis(Scale::Linear, |seconds| format!("{} s", units::count(seconds)));

pub fn write(outcomes: &[Outcome], path: &Path) -> Result<()> {
    std::fs::write(path, page(outcomes)).with_context(|| format!("cannot write {}", path.display()))
}

fn page(outcomes: &[Outcome]) -> String {
    let (style, overview) = (include_str!("report.css"), table(&overview(outcomes)));
    let charts: String = by_workload(outcomes).iter().map(|group| comparison(group)).collect();
    let sections: String =
        outcomes.iter().enumerate().map(|(index, outcome)| section(index, outcome)).collect();
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<title>kring-loadgen report</title><link rel="icon" href="data:,"><style>{style}</style></head>
<body><h1>kring-loadgen report</h1>
<p>Latency counts from the time at which a record was due. Failed and unsent records rank above every success.</p>
{overview}{charts}
{sections}</body></html>
"#
    )
}

/// The runs of one workload in the same charts.
fn comparison(group: &[Member]) -> String {
    let curves = latency_against_load(group);
    let is_curve = |series: &Series| series.points.windows(2).any(|two| two[1].0 > two[0].0 * 1.01);
    let second = if curves.series.iter().any(is_curve) { curves } else { p99_side_by_side(group) };
    format!(
        "<h2>{}</h2><div class=\"charts\">{}{}</div>\n",
        escape(&group[0].outcome.run.workload),
        percentile_curves(group).render(),
        second.render()
    )
}

fn table(Table(rows): &Table) -> String {
    let row = |(index, cells): (usize, &Vec<String>)| {
        let tag = if index == 0 { "th" } else { "td" };
        format!(
            "<tr>{}</tr>",
            cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))).collect::<String>()
        )
    };
    format!(
        "<div class=\"table\"><table>{}</table></div>\n",
        rows.iter().enumerate().map(row).collect::<String>()
    )
}

fn overview(outcomes: &[Outcome]) -> Table {
    let row = |(index, Outcome { measured, run }): (usize, &Outcome)| {
        let phase = |name| {
            measured
                .phases
                .iter()
                .find(|phase| phase.name == name && !run.events.is_empty())
                .and_then(|phase| phase.figures.end_to_end_us)
        };
        let latencies = [
            measured.whole.produce_us,
            measured.whole.end_to_end_us,
            phase("before"),
            phase("during"),
            phase("after"),
        ];
        let cell = |all: Option<Percentiles>| {
            all.filter(|all| all.max > 0).map_or("-".into(), |all| units::micros(all.p99 as f64))
        };
        let verdict = match (measured.whole.is_intact(), measured.valid) {
            (false, _) => "FAILED",
            (true, false) => "NOT VALID",
            (true, true) => "valid",
        };
        let start = [
            format!("{}. {}", index + 1, summary::title(run)),
            format!("{:.0}", measured.whole.achieved_per_sec),
        ];
        start.into_iter().chain(latencies.map(cell)).chain([verdict.into()]).collect()
    };
    let heading =
        ["run", "acked/s", "produce p99", "end-to-end p99", "before", "during", "after", "result"];
    Table::new(&heading, outcomes.iter().enumerate().map(row))
}

fn section(index: usize, outcome: &Outcome) -> String {
    let lines = |class: &str, lines: Vec<String>| -> String {
        lines.iter().map(|line| format!("<p{class}>{}</p>\n", escape(line))).collect()
    };
    let run = &outcome.run;
    let brokers = run
        .launched
        .iter()
        .flat_map(|cluster| &cluster.settings)
        .map(|(key, value)| vec![format!("broker.{key}"), value.clone()]);
    let jvm = run.launched.iter().flat_map(|cluster| &cluster.jvm_options);
    let brokers = brokers.chain(jvm.map(|options| vec!["JVM options".into(), options.clone()]));
    let settings =
        run.settings.iter().map(|(key, value)| vec![key.clone(), value.clone()]).chain(brokers);
    format!(
        "<h2>{}. {}</h2>\n{}<div class=\"charts\">{}{}</div>\n\
         <div class=\"tables\">{}</div><div class=\"remarks\">{}{}</div>\
         <details><summary>Settings</summary>{}</details>\n",
        index + 1,
        escape(&summary::title(run)),
        lines(" class=\"alarm\"", summary::alarms(outcome)),
        p99_over_time(run).render(),
        traffic_over_time(run).render(),
        summary::tables(outcome).iter().map(table).collect::<String>(),
        lines("", summary::remarks(outcome)),
        lines("", machines(run)),
        table(&Table::new(&["setting", "value"], settings)),
    )
}

fn machines(run: &Run) -> Vec<String> {
    let lines = run.hosts.iter().map(|host| {
        let (machine, cpus) = (&host.machine, cpu_list(&host.cpus));
        let memory = units::bytes(machine.memory_bytes as f64);
        format!(
            "Machine: {}, {} × {}, {memory}, Linux {}; generator on CPUs {cpus}.",
            machine.name, machine.cpus, machine.processor, machine.kernel
        )
    });
    lines.collect()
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

fn percentile_curves(group: &[Member]) -> Chart {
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
    Chart {
        title: "Latency by percentile",
        across: Axis(Scale::Logarithmic, percent),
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
fn latency_against_load(group: &[Member]) -> Chart {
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
    let across = Axis(Scale::Linear, |rate| format!("{}/s", units::count(rate)));
    Chart { title: "p99 against load", across, up: LATENCY, series, bands: vec![] }
}

fn p99_side_by_side(group: &[Member]) -> Chart {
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
    Chart {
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

fn p99_over_time(run: &Run) -> Chart {
    let mut series = pair(
        "p99",
        0,
        over_time(run, |span| p99(span.end_to_end())),
        over_time(run, |span| p99(span.produce())),
    );
    series[1].colour = 1;
    Chart {
        title: "p99 over time",
        across: TIME,
        up: LATENCY,
        series: series.into(),
        bands: bands(run),
    }
}

fn traffic_over_time(run: &Run) -> Chart {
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
    let up = Axis(Scale::Bytes, |bytes| format!("{}/s", units::bytes(bytes)));
    Chart {
        title: "Client traffic per broker",
        across: TIME,
        up,
        series: series.collect(),
        bands: bands(run),
    }
}
