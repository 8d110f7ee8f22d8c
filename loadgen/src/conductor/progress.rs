//! The live line on standard error. A closed terminal must not end a run, so errors are ignored.

use std::io::{Write, stderr};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::monitor::Monitor;
use crate::clock::{self, seconds};
use crate::measure::slot::{Grid, Slot};
use crate::units;

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn say(text: &str) {
    SCREEN.suspend(|| writeln!(stderr(), "{}", units::printable(text))).ok();
}

/// A terminal gets one line that is rewritten, until this is dropped; a log gets a new one now and then.
pub async fn show(monitor: &Monitor, grid: Grid) -> std::convert::Infallible {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is sound");
    let live = SCREEN.add(ProgressBar::no_length().with_style(style));
    let every = Duration::from_secs(if SCREEN.is_hidden() { 10 } else { 1 });
    loop {
        tokio::time::sleep(every).await;
        let line = line(&monitor.take_recent(), monitor.backlog(), grid, every.as_secs_f64());
        if SCREEN.is_hidden() { say(&line) } else { live.set_message(line) }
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
