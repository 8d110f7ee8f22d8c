//! The end of a trial: waits for the last records, then settles every account.

use std::time::Duration;

use tokio::time::timeout;

use super::crew::Crew;
use super::monitor::Monitor;
use super::trial::Trial;
use super::until;
use crate::clock::{self, SECOND, nanos};
use crate::kafka::admin::LATEST;
use crate::kafka::cluster::Place;
use crate::measure::ranges::Ranges;
use crate::measure::slot::{Counts, Grid};
use crate::results::run::Run;
use crate::worker::Command;

/// How long each wait may take when the run is cut short.
const HURRY: u64 = 2 * SECOND;
const OFFSETS_PATIENCE: Duration = Duration::from_secs(5);

pub async fn drain(trial: &Trial<'_>, crew: &Crew, cut_short: bool) {
    let (plan, monitor) = (&trial.plan, &crew.monitor);
    let wait = async |done: &dyn Fn() -> bool, progress: &dyn Fn() -> u64| {
        let started = clock::now();
        let (mut seen, mut changed) = (progress(), started);
        until(|| {
            let now = clock::now();
            if std::mem::replace(&mut seen, progress()) != seen {
                changed = now;
            }
            let hurried = (cut_short || trial.site.interrupt.is_raised()) && now > started + HURRY;
            done() || hurried || now > changed + nanos(plan.workload.drain_timeout)
        })
        .await;
    };
    wait(&|| monitor.settled_until() >= plan.end(), &|| {
        monitor.totals().acked + monitor.totals().aborted
    })
    .await;
    crew.tell_all(|| Command::Abandon);
    let read = || monitor.totals().delivered + monitor.totals().redelivered;
    wait(&|| plan.accounts().all(|(_, account)| account.is_read()), &read).await;
}

/// A missing record is lost if the consumer read past it or to the log's end. Otherwise it may
/// still be there, and the run cannot tell.
pub async fn count_lost(trial: &Trial<'_>, monitor: &Monitor, grid: Grid, run: &mut Run) {
    let unfinished =
        trial.plan.accounts().filter(|(_, account)| !account.is_read()).map(|(place, _)| place);
    let log_ends = log_ends(trial, unfinished.collect()).await;
    let (mut unread, mut expired, mut inexact) = (0, 0, false);
    let expires =
        trial.site.job.driver.topic_config.keys().any(|key| key.starts_with("retention."));
    for (place, account) in trial.plan.accounts() {
        let written = account.written();
        run.deleted_records = run.deleted_records.saturating_add_signed(written.start_offset);
        let acked_end = Some(written.end_offset).filter(|end| *end > 0);
        let end = log_ends
            .iter()
            .find(|(other, _)| *other == place)
            .map(|(_, end)| *end)
            .into_iter()
            .chain(acked_end)
            .min();
        for ledger in account.ledgers() {
            inexact |= ledger.overflowed() || written.acked.iter().any(Ranges::overflowed);
            if trial.plan.clients.consumer.read_committed && !written.aborted.is_empty() {
                let read =
                    written.aborted.iter().map(|(producer, it)| ledger.count_read(*producer, it));
                let finding = Counts { aborted_delivered: read.sum(), ..Counts::default() };
                monitor.add_finding(grid.index(written.last_due), finding);
            }
            let finished = end.is_some_and(|end| ledger.next_offset() >= end);
            for gap in ledger.missing(&written.acked) {
                match gap.before.or(finished.then_some(written.last_due)) {
                    _ if expires && account.was_outrun() => expired += gap.count,
                    Some(due) => monitor.add_finding(
                        grid.index(due),
                        Counts { lost: gap.count, ..Counts::default() },
                    ),
                    None => unread += gap.count,
                }
            }
        }
    }
    if unread > 0 {
        run.doubts.push(format!(
            "{unread} acknowledged records were not read in time, so they are not verified"
        ));
    }
    if expired > 0 {
        run.doubts.push(format!("retention deleted {expired} records before they were read"));
    }
    if inexact {
        run.doubts.push("a partition has too many gaps for exact counts".into());
    }
}

/// As many of the ends as the cluster gives in a short time.
async fn log_ends(trial: &Trial<'_>, places: Vec<Place>) -> Vec<(Place, i64)> {
    let mut ends = Vec::new();
    let ask = async {
        if !places.is_empty() && trial.cluster.refresh().await.is_ok() {
            for &(topic, partition) in &places {
                let answer =
                    trial.cluster.offsets(topic, &[partition], LATEST).await.unwrap_or_default();
                ends.extend(answer.get(&partition).map(|end| ((topic, partition), *end)));
            }
        }
    };
    timeout(OFFSETS_PATIENCE, ask).await.ok();
    ends
}
