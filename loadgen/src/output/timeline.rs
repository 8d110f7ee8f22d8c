//! One run over time: its latency, and under that, on the same axis, what each broker did.

use std::collections::BTreeSet;

use kring_chart::{Axis, Band, Chart, HALF_WIDTH, Line, Scale};
use maud::{Markup, html};

use super::figure::{LATENCY, draw, event_bands, line, over_time, p99, time_axis};
use crate::measure::slot::Traffic;
use crate::results::Outcome;
use crate::results::brokers::{Roles, Usage};
use crate::results::measured::Span;
use crate::results::run::Run;
use crate::units;

const BYTES: Axis = Axis { scale: Scale::Bytes, label: &|bytes| units::bytes(bytes) + "/s" };
const PERCENT: Axis = Axis { scale: Scale::Linear(10.0), label: &|share| format!("{share:.0}%") };
const COUNT: Axis = Axis { scale: Scale::Linear(3.0), label: &units::count };

pub fn of(Outcome { measured, run }: &Outcome) -> Markup {
    let spikes = measured.spikes.iter().zip(1..).map(|(spike, number)| Band {
        name: format!("spike {number}"),
        from: spike.at_s,
        to: spike.at_s + spike.duration_s,
        is_alarming: true,
    });
    let bands: Vec<Band> = event_bands(run).chain(spikes).collect();
    let unnamed = || bands.iter().map(|band| Band { name: String::new(), ..*band }).collect();
    let lane = |title, up, lines| Chart {
        title,
        width: 2.0 * HALF_WIDTH,
        height: 125.0,
        across: time_axis(run.seconds),
        up,
        lines,
        bands: unnamed(),
    };
    let latency = lane("Latency over time", LATENCY, latencies(run));
    html! {
        div.timeline {
            (draw(Chart { height: 270.0, bands: bands.clone(), ..latency }))
            ol.spikes {
                @for spike in &measured.spikes { li { (format!("At {:.1} s, {}.", spike.at_s, spike.explanation)) } }
            }
            (draw(lane("CPU", PERCENT, usage(run, |it| it.cpu.map(|cpus| 100.0 * cpus)))))
            (draw(lane("Disk", BYTES, usage(run, |it| it.disk_bytes_per_sec))))
            (draw(lane("Network", BYTES, usage(run, |it| it.network_bytes_per_sec))))
            (draw(lane("Client traffic per broker", BYTES, traffic(run))))
            (draw(lane("Leaders and ISRs", COUNT, roles(run))))
        }
    }
}

fn latencies(run: &Run) -> Vec<Line> {
    let slowest = |span: &Span| {
        let maxima = span.slots().map(|slot| slot.end_to_end.max().max(slot.produce.max()));
        maxima.max().filter(|max| *max > 0).map(|max| max as f64)
    };
    let commits = over_time(run, |span| p99(span.merged(|slot| &slot.commit)));
    vec![
        line("slowest record".into(), 5, true, over_time(run, slowest)),
        line("p99 end-to-end".into(), 0, false, over_time(run, |span| p99(span.end_to_end()))),
        line("p99 produce".into(), 1, true, over_time(run, |span| p99(span.produce()))),
        line("p99 commit".into(), 2, false, commits),
    ]
}

/// Each with its colour, which is the same in every lane.
fn brokers(run: &Run) -> impl Iterator<Item = (usize, i32)> {
    let with_traffic = run.slots.iter().flat_map(|slot| slot.brokers.keys());
    BTreeSet::from_iter(with_traffic.chain(run.brokers.keys()).copied()).into_iter().enumerate()
}

fn usage(run: &Run, read: fn(&Usage) -> Option<f64>) -> Vec<Line> {
    let of = |(colour, id)| {
        let samples = run.brokers.get(&id).into_iter().flat_map(|broker| &broker.usage);
        let points = samples.filter_map(|it| Some((it.at_s, read(it)?))).collect();
        line(format!("broker {id}"), colour, false, points)
    };
    brokers(run).map(of).collect()
}

fn roles(run: &Run) -> Vec<Line> {
    let of = |(colour, id)| {
        let changes = run.brokers.get(&id).map_or(&[][..], |broker| &broker.roles);
        let steps = |kind, is_dashed, read: fn(&Roles) -> usize| {
            let end = changes.last().map(|last| Roles { at_s: run.seconds, ..*last });
            let points = changes.iter().chain(&end).map(|it| (it.at_s, read(it) as f64)).collect();
            Line {
                is_stepped: true,
                ..line(format!("broker {id} {kind}"), colour, is_dashed, points)
            }
        };
        [steps("leads", false, |it| it.leaders), steps("in sync", true, |it| it.in_sync)]
    };
    brokers(run).flat_map(of).collect()
}

fn traffic(run: &Run) -> Vec<Line> {
    let of = |(colour, id)| {
        let one = |kind, is_dashed, bytes: fn(&Traffic) -> u64| {
            let rate = |span: &Span| {
                let own = span.slots().filter_map(|slot| slot.brokers.get(&id));
                Some(span.per_second(own.map(bytes).fold(0, u64::saturating_add)))
            };
            line(format!("broker {id} {kind}"), colour, is_dashed, over_time(run, rate))
        };
        [one("in", false, |it| it.produced), one("out", true, |it| it.fetched)]
    };
    brokers(run).flat_map(of).collect()
}
