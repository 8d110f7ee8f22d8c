//! One self-contained page about any number of runs. It has no script and loads nothing.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::groups::by_workload;
use super::summary::{self, Table, cpu_list};
use super::{comparisons, overview, timeline};
use crate::results::Outcome;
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
                (table(&overview::table(outcomes)))
                @for group in by_workload(outcomes) {
                    h2 { (group[0].outcome.run.workload) }
                    (comparisons::of(&group))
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

fn section(index: usize, outcome: &Outcome) -> Markup {
    let run = &outcome.run;
    html! {
        h2 { (index + 1) ". " (summary::title(run)) }
        @for alarm in summary::alarms(outcome) { p.alarm { (alarm) } }
        (timeline::of(outcome))
        div.tables { @for one in summary::tables(outcome) { (table(&one)) } }
        div.remarks { @for line in summary::remarks(outcome).into_iter().chain(machines(run)) { p { (line) } } }
        details { summary { "Settings" } (table(&settings(run))) }
        @if run.brokers.values().any(|broker| !broker.settings.is_empty()) {
            details { summary { "What the brokers say of their settings" } (table(&described(run))) }
        }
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

/// Where the brokers differ, each value has its broker's id.
fn described(run: &Run) -> Table {
    let keys: BTreeSet<_> = run.brokers.values().flat_map(|it| it.settings.keys()).collect();
    let row = |key: &String| {
        let values = run.brokers.iter().filter_map(|(id, it)| Some((id, it.settings.get(key)?)));
        let distinct: BTreeSet<_> = values.clone().map(|(_, value)| value).collect();
        let value = match distinct.first() {
            Some(only) if distinct.len() == 1 => (*only).clone(),
            _ => Vec::from_iter(values.map(|(id, value)| format!("{id}: {value}"))).join("; "),
        };
        vec![key.clone(), value]
    };
    Table::new(&["setting", "value"], keys.into_iter().map(row))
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
