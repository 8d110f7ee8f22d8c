//! What launched brokers use, and when they stand still, from `/proc`.

use std::collections::BTreeMap;

use super::{Counters, Observer, period};
use crate::clock::{self, Nanos, SECOND};
use crate::launch::sockets::Sockets;
use crate::measure::observation::{Cause, Observation};
use crate::measure::slot::Grid;

const LOOK_EVERY: Nanos = SECOND / 4;
/// This thread shares a CPU with a worker, and takes at most one part in this many for a sample.
const SAMPLE_SHARE: Nanos = 500;

impl Observer<'_> {
    pub(super) async fn watch_processes(&self, grid: Grid) {
        let Some(launched) = self.trial.site.launched else { return };
        let (mut sockets, mut last) = (Sockets::default(), BTreeMap::<i32, Counters>::new());
        let (mut next_sample, mut last_cost) = (0, 0);
        loop {
            let (now, cpu, statuses) = (clock::now(), clock::thread_cpu(), launched.statuses());
            for (id, _) in statuses.iter().filter(|(_, status)| status.is_stopped) {
                let (from, to) = (now - LOOK_EVERY / 2, now + LOOK_EVERY * 6 / 10);
                self.trial.plan.observe(Observation::new(Cause::Stopped, Some(*id), from, to));
            }
            if now >= next_sample {
                let ids: Vec<u32> = statuses.iter().map(|(_, status)| status.id).collect();
                let traffic = sockets.take_traffic(&ids).unwrap_or_default();
                for (id, status) in statuses {
                    let before = last.get(&id).copied();
                    let counted = before.and_then(|it| it.network_bytes).unwrap_or(0.0);
                    let counters = Counters {
                        at: now,
                        cpu_seconds: Some(status.cpu_seconds),
                        disk_bytes: status.disk_bytes.map(|bytes| bytes as f64),
                        network_bytes: traffic.get(&status.id).map(|bytes| counted + *bytes as f64),
                    };
                    before.inspect(|before| self.record_usage(id, *before, counters, grid));
                    last.insert(id, counters);
                }
                // One that has had to find the owners of new sockets says little of the next.
                let cost = clock::thread_cpu() - cpu;
                let usual_cost = cost.min(std::mem::replace(&mut last_cost, cost));
                next_sample = now + period(grid).max(SAMPLE_SHARE * usual_cost);
            }
            clock::sleep_until(now + LOOK_EVERY).await;
        }
    }
}
