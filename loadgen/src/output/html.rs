//! One self-contained page about any number of runs. It has no script and loads nothing.

use std::path::Path;

use anyhow::{Context, Result};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts;
use super::groups::by_workload;
use super::summary::{self, Table, cpu_list};
use crate::results::Outcome;
use crate::results::measured::Percentiles;
use crate::results::run::Run;
use crate::units;

const TITLE: &str = "kring-loadgen report";

pub fn write(outcomes: &[Outcome], path: &Path) -> Result<()> {
    std::fs::write(path, page(outcomes).into_string())
        .with_context(|| format!("cannot write {}", path.display()))
}

fn page(outcomes: &[Outcome]) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width,initial-scale=1";
                title { (TITLE) }
                link rel="icon" href="data:,";
                style { (PreEscaped(kring_chart::STYLE)) (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { (TITLE) }
                p {
                    "Latency counts from the time at which a record was due. "
                    "Failed and unsent records rank above every success."
                }
                (table(&overview(outcomes)))
                @for group in by_workload(outcomes) {
                    h2 { (group[0].outcome.run.workload) }
                    (charts::of_workload(&group))
                }
                @for (index, outcome) in outcomes.iter().enumerate() { (section(index, outcome)) }
            }
        }
    }
}

fn table(Table(rows): &Table) -> Markup {
    html! {
        div.table {
            table {
                @for (index, cells) in rows.iter().enumerate() {
                    tr { @for cell in cells { @if index == 0 { th { (cell) } } @else { td { (cell) } } } }
                }
            }
        }
    }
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

fn section(index: usize, outcome: &Outcome) -> Markup {
    let run = &outcome.run;
    html! {
        h2 { (index + 1) ". " (summary::title(run)) }
        @for alarm in summary::alarms(outcome) { p.alarm { (alarm) } }
        (charts::of_run(run))
        div.tables { @for one in summary::tables(outcome) { (table(&one)) } }
        div.remarks { @for line in summary::remarks(outcome).into_iter().chain(machines(run)) { p { (line) } } }
        details { summary { "Settings" } (table(&settings(run))) }
    }
}

fn settings(run: &Run) -> Table {
    let clients = run.settings.iter().map(|(key, value)| vec![key.clone(), value.clone()]);
    let brokers = run.launched.iter().flat_map(|cluster| &cluster.settings);
    let brokers = brokers.map(|(key, value)| vec![format!("broker.{key}"), value.clone()]);
    let jvm = run.launched.iter().flat_map(|cluster| &cluster.jvm_options);
    let jvm = jvm.map(|options| vec!["JVM options".into(), options.clone()]);
    Table::new(&["setting", "value"], clients.chain(brokers).chain(jvm))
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
