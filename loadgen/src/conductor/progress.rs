//! The live line on standard error. A closed terminal must not end a run, so errors are ignored.

use std::io::{IsTerminal, Write, stderr};
use std::time::Duration;

use super::monitor::Monitor;
use crate::clock::{self, seconds};
use crate::measure::slot::{Grid, Slot};
use crate::units;

const CLEAR_LINE: &str = "\r\x1b[K";

pub fn say(text: &str) {
    clear();
    writeln!(stderr(), "{}", units::printable(text)).ok();
}

pub fn clear() {
    if stderr().is_terminal() {
        write!(stderr(), "{CLEAR_LINE}").ok();
    }
}

/// A terminal gets one line that is rewritten; a log gets a new one now and then.
pub async fn show(monitor: &Monitor, grid: Grid) -> std::convert::Infallible {
    let terminal = stderr().is_terminal();
    let every = Duration::from_secs(if terminal { 1 } else { 10 });
    loop {
        tokio::time::sleep(every).await;
        let line = line(&monitor.take_recent(), monitor.backlog(), grid, every.as_secs_f64());
        if terminal {
            write!(stderr(), "{CLEAR_LINE}{line}").ok();
        } else {
            say(&line);
        }
    }
}

fn line(recent: &Slot, backlog: u64, grid: Grid, period: f64) -> String {
    let time = clock::now()
        .checked_sub(grid.origin)
        .map_or("warm-up".into(), |since| format!("{:.0} s", seconds(since)));
    let [produce, end_to_end] =
        [&recent.produce, &recent.end_to_end].map(|latencies| match latencies.to_histogram() {
            none if none.is_empty() => "-".into(),
            some => units::micros(some.value_at_quantile(0.99) as f64),
        });
    let (rate, backlog) =
        (units::count(recent.counts.acked as f64 / period), units::count(backlog as f64));
    format!(
        "{time:>7}  {rate}/s  p99 produce {produce}, end-to-end {end_to_end}  backlog {backlog}"
    )
}
