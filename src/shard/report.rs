//! What a shard hands over for the metrics and the status page.

use std::collections::BTreeMap;
use std::rc::Rc;

use kring_rules::replication::FollowerLag;
use kring_runtime::{self as runtime, FileOperation, SendPath};
use kring_wire::ids::{BrokerId, Offset, PartitionId};

use super::{Partition, Shard};
use crate::metrics::ShardReport;

#[derive(Clone, Copy)]
pub struct LogReport {
    pub id: PartitionId,
    pub size_bytes: u64,
    pub start: Offset,
    pub end: Offset,
}

impl Shard {
    pub fn report(&self) -> ShardReport {
        let partitions = self.partitions();
        let count = |test: fn(&Partition) -> bool| partitions.iter().filter(|it| test(it)).count();
        let (topics, all_topics) = self.meter.topic_totals();
        ShardReport {
            counters: self.counters.clone(),
            apis: self.requests.report(),
            fetched_bytes: SendPath::ALL
                .map(|path| (path.name(), self.sender.sent_bytes(path)))
                .into(),
            listeners: self.meter.listener_totals(),
            topics,
            all_topics,
            followers: follower_lags(&partitions),
            writes: runtime::file_latencies(FileOperation::Write),
            syncs: runtime::file_latencies(FileOperation::Sync),
            cpu_time: runtime::thread_cpu_time(),
            stalls: runtime::stalls(),
            submissions: runtime::submissions(),
            partitions: partitions.len(),
            leaders: count(|partition| partition.leader_epoch().is_some()),
            under_replicated: count(Partition::is_under_replicated),
            under_min_isr: count(Partition::is_under_min_isr),
            damaged: count(Partition::is_damaged),
            log_bytes: partitions.iter().map(|it| it.log().size_bytes()).sum(),
            fetch_sessions: self.sessions.borrow().len(),
            share_sessions: self.share_session_count(),
            timers: self.timers.len(),
            request_bytes: self.budget.used(),
            held_bytes: self.held_bytes.total(),
        }
    }

    pub fn report_logs(&self) -> Vec<LogReport> {
        let report = |partition: &Rc<Partition>| {
            let log = partition.log();
            let (start, end) = (log.start(), log.readable_end());
            LogReport { id: log.id(), size_bytes: log.size_bytes(), start, end }
        };
        self.partitions.borrow().values().map(report).collect()
    }
}

fn follower_lags(partitions: &[Rc<Partition>]) -> BTreeMap<BrokerId, FollowerLag> {
    let mut lags = BTreeMap::<_, FollowerLag>::new();
    for partition in partitions {
        partition.visit_lags(|follower, lag| *lags.entry(follower).or_default() += lag);
    }
    lags
}
