//! The end of a trial: waits for the last records, then settles every account.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout;

use super::crew::Crew;
use super::monitor::Monitor;
use super::trial::Trial;
use super::{share_groups, until};
use crate::clock::{self, Nanos, SECOND, nanos};
use crate::kafka::admin::{EARLIEST, LATEST};
use crate::kafka::cluster::Place;
use crate::measure::ranges::Ranges;
use crate::measure::share::Absence;
use crate::measure::slot::{Counts, Grid};
use crate::plan::Plan;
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
            let patience = nanos(plan.workload.drain_timeout);
            done()
                || hurried
                || (now > changed + patience && now > changed + patience + lock_duration(plan))
        })
        .await;
    };
    wait(&|| monitor.settled_until() >= plan.end(), &|| {
        monitor.totals().acked + monitor.totals().aborted
    })
    .await;
    crew.tell_all(|| Command::Abandon);
    let read = || monitor.totals().delivered + monitor.totals().redelivered;
    wait(&|| plan.accounts().all(|(_, account)| plan.is_read(account)), &read).await;
}

/// For this long a share group's records may be locked by a fetch whose reply never arrived.
fn lock_duration(plan: &Plan) -> Nanos {
    let accounts = plan.accounts().filter(|_| plan.has_share_groups());
    let ledgers = accounts.flat_map(|(_, account)| account.ledgers());
    ledgers.map(|mut ledger| ledger.share().lock_duration()).max().unwrap_or(0)
}

/// Acknowledged records that were never delivered, and cannot be called lost.
#[derive(Default)]
struct Unverified {
    unread: u64,
    expired: u64,
    past_delivery_limit: u64,
}

/// A missing record is lost if the consumer read past it or to the log's end, or if the broker has
/// nothing left for a share group. Otherwise it may still be there, and the run cannot tell.
pub async fn count_lost(trial: &Trial<'_>, monitor: &Monitor, grid: Grid, run: &mut Run) {
    let (plan, delivery_limit) = (&trial.plan, share_groups::delivery_limit(run));
    let unfinished = plan.accounts().filter(|(_, it)| !plan.is_read(it)).map(|(place, _)| place);
    // No error tells a share group that retention has overtaken it, so the log's start must.
    let which = if plan.has_share_groups() { EARLIEST } else { LATEST };
    let offsets = log_offsets(trial, unfinished.collect(), which).await;
    let (mut unverified, mut inexact) = (Unverified::default(), false);
    let expires =
        trial.site.job.driver.topic_config.keys().any(|key| key.starts_with("retention."));
    for (place, account) in plan.accounts() {
        let (written, offset) = (account.written(), offsets.get(&place).copied());
        run.deleted_records = run.deleted_records.saturating_add_signed(written.start_offset);
        for mut ledger in account.ledgers() {
            inexact |= ledger.overflowed() || written.acked.iter().any(Ranges::overflowed);
            if plan.clients.consumer.read_committed && !written.aborted.is_empty() {
                let read =
                    written.aborted.iter().map(|(producer, it)| ledger.count_read(*producer, it));
                let finding = Counts { aborted_delivered: read.sum(), ..Counts::default() };
                monitor.add_finding(grid.index(written.last_due), finding);
            }
            let (absence, was_outrun) = if plan.has_share_groups() {
                let start = offset.unwrap_or(written.start_offset).max(0) as u64;
                let share = ledger.share();
                (share.absence(plan.end(), delivery_limit), share.lacks_any_below(start))
            } else {
                let acked_end = Some(written.end_offset).filter(|end| *end > 0);
                let end = offset.into_iter().chain(acked_end).min();
                let finished = end.is_some_and(|end| ledger.next_offset() >= end);
                (if finished { Absence::Dropped } else { Absence::Pending }, account.was_outrun())
            };
            for gap in ledger.missing(&written.acked) {
                let is_passed = gap.before.is_some() && !plan.has_share_groups();
                match absence {
                    _ if expires && was_outrun => unverified.expired += gap.count,
                    Absence::Pending if !is_passed => unverified.unread += gap.count,
                    Absence::Excusable => unverified.past_delivery_limit += gap.count,
                    Absence::Pending | Absence::Dropped => monitor.add_finding(
                        grid.index(gap.before.unwrap_or(written.last_due)),
                        Counts { lost: gap.count, ..Counts::default() },
                    ),
                }
            }
        }
    }
    let Unverified { unread, expired, past_delivery_limit } = unverified;
    if past_delivery_limit > 0 {
        run.doubts.push(format!(
            "{past_delivery_limit} acknowledged records were never delivered, but may have reached \
             their delivery limit of {delivery_limit} in replies that did not arrive"
        ));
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

/// As many of the `EARLIEST` or `LATEST` offsets as the cluster gives in a short time.
async fn log_offsets(trial: &Trial<'_>, places: Vec<Place>, which: i64) -> BTreeMap<Place, i64> {
    let mut offsets = BTreeMap::new();
    let ask = async {
        if !places.is_empty() && trial.cluster.refresh().await.is_ok() {
            for &(topic, partition) in &places {
                let answer =
                    trial.cluster.offsets(topic, &[partition], which).await.unwrap_or_default();
                offsets.extend(answer.get(&partition).map(|it| ((topic, partition), *it)));
            }
        }
    };
    timeout(OFFSETS_PATIENCE, ask).await.ok();
    offsets
}
