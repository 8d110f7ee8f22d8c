//! One row for each of several runs, for the terminal and the page alike.

use std::collections::BTreeSet;

use super::summary::{self, Table};
use crate::results::Outcome;
use crate::results::measured::Percentiles;
use crate::units;

type Column = (&'static str, fn(&Outcome) -> Option<String>);

/// One in which no run has a figure is left out.
const COLUMNS: [Column; 9] = [
    ("acked/s", |it| Some(format!("{:.0}", it.measured.whole.achieved_per_sec))),
    ("produce p99", |it| p99(it.measured.whole.produce_us)),
    ("end-to-end p99", |it| p99(it.measured.whole.end_to_end_us)),
    ("commit p99", |it| p99(Some(it.measured.whole.transactions?.commit_us))),
    ("before", |it| phase(it, "before")),
    ("during", |it| phase(it, "during")),
    ("after", |it| phase(it, "after")),
    ("CPU a record", cpu_for_a_record),
    ("result", |it| Some(verdict(it).into())),
];

pub fn swept_keys<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> BTreeSet<&'a str> {
    outcomes.into_iter().flat_map(|it| it.run.varied.keys()).map(String::as_str).collect()
}

pub fn table(outcomes: &[Outcome]) -> Table {
    let keys = swept_keys(outcomes);
    let columns = COLUMNS.iter().filter(|(_, read)| outcomes.iter().any(|it| read(it).is_some()));
    let names = columns.clone().map(|(name, _)| *name);
    let heading: Vec<&str> = ["run"].into_iter().chain(keys.iter().copied()).chain(names).collect();
    let row = |(outcome, number): (&Outcome, usize)| {
        let varied = keys.iter().map(|key| outcome.run.varied.get(*key).cloned());
        let cells = varied.chain(columns.clone().map(|(_, read)| read(outcome)));
        let name = format!("{number}. {}", summary::name(&outcome.run));
        [name].into_iter().chain(cells.map(|cell| cell.unwrap_or("-".into()))).collect()
    };
    Table::new(&heading, outcomes.iter().zip(1..).map(row))
}

fn p99(all: Option<Percentiles>) -> Option<String> {
    all.filter(|all| all.max > 0).map(|all| units::micros(all.p99 as f64))
}

fn phase(Outcome { measured, run }: &Outcome, name: &str) -> Option<String> {
    let mut phases = measured.phases.iter().filter(|_| !run.events.is_empty());
    p99(phases.find(|phase| phase.name == name)?.figures.end_to_end_us)
}

fn cpu_for_a_record(Outcome { measured, run }: &Outcome) -> Option<String> {
    let seconds: f64 = run.launched.as_ref()?.processes.iter().map(|it| it.cpu_seconds).sum();
    let records = measured.whole.achieved_per_sec * measured.whole.seconds;
    (records > 0.0).then(|| units::micros(1e6 * seconds / records))
}

fn verdict(Outcome { measured, run }: &Outcome) -> &'static str {
    match (run.failure.as_deref().or(measured.whole.fault()), measured.valid) {
        (Some(_), _) => "FAILED",
        (None, false) => "NOT VALID",
        (None, true) => "valid",
    }
}
