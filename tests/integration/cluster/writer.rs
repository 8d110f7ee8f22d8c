//! A real idempotent producer that keeps writing while a test breaks things.

use super::replicas::{identical_logs, wait_for_isr};
use crate::harness::{Cluster, Process, Program, Topic, eventually};

/// Acknowledgements of each partition that count as progress.
const STRIDE: usize = 30;
const UNKNOWN_OFFSET: i64 = -1;

pub struct Writer {
    process: Process,
    topic: Topic,
    partitions: i32,
}

impl Writer {
    pub fn start(cluster: &Cluster, topic: &Topic, partitions: i32) -> Self {
        Self::start_with(&cluster.bootstrap(), topic, partitions, &[])
    }

    /// The settings are librdkafka's, as `key=value`.
    pub fn start_with(
        bootstrap: &str,
        topic: &Topic,
        partitions: i32,
        settings: &[String],
    ) -> Self {
        let arguments = [bootstrap, &topic.name, &partitions.to_string()];
        let process = Program::python("steady_writer.py").args(arguments).args(settings).spawn();
        let mut writer = Self { process, topic: topic.clone(), partitions };
        writer.wait_for_progress();
        writer
    }

    /// For each partition, the offset and the number of each acknowledged record.
    fn acknowledged(output: &str, partitions: i32) -> Vec<Vec<(i64, i64)>> {
        let mut acknowledged = vec![Vec::new(); partitions as usize];
        for line in output.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let parse = |field: &str| field.parse().unwrap_or_else(|_| panic!("{line:?}"));
            let fields: Vec<i64> = line.split_whitespace().map(parse).collect();
            acknowledged[fields[0] as usize].push((fields[1], fields[2]));
        }
        acknowledged
    }

    /// Waits until every partition has acknowledged more records.
    #[track_caller]
    pub fn wait_for_progress(&mut self) {
        let counts = |writer: &Self| {
            let acknowledged = Self::acknowledged(&writer.process.stdout(), writer.partitions);
            acknowledged.iter().map(Vec::len).collect::<Vec<_>>()
        };
        let before = counts(self);
        eventually("every partition takes writes", || {
            assert!(self.process.is_running(), "the producer gave up");
            counts(self).iter().zip(&before).all(|(now, before)| *now >= before + STRIDE)
        });
    }

    #[track_caller]
    pub fn wait_for_isr(&self, cluster: &Cluster, expected: &[i32]) {
        for partition in 0..self.partitions {
            wait_for_isr(&cluster.client(), &self.topic, partition, expected);
        }
    }

    /// Stops writing. Each of these replicas must then hold every record once, in order, at the
    /// offset that was acknowledged, and nothing else.
    #[track_caller]
    pub fn verify(mut self, cluster: &Cluster, replicas: &[i32]) {
        self.wait_for_progress();
        assert!(self.process.wait().success(), "the producer failed");
        self.wait_for_isr(cluster, replicas);
        let acknowledged = Self::acknowledged(&self.process.stdout(), self.partitions);
        for (partition, mut acknowledged) in (0..).zip(acknowledged) {
            acknowledged.sort_unstable_by_key(|&(_, number)| number);
            let batches = identical_logs(cluster, &self.topic, partition, replicas);
            let records = batches.iter().flat_map(|batch| &batch.records);
            let stored: Vec<_> =
                records.map(|it| (it.offset, it.text().trim().parse().unwrap())).collect();
            assert_eq!(stored.len(), acknowledged.len(), "the records of partition {partition}");
            for (number, (stored, told)) in (0..).zip(stored.iter().zip(&acknowledged)) {
                assert_eq!(*stored, (number, number), "partition {partition}");
                let is_true = [(number, number), (UNKNOWN_OFFSET, number)].contains(told);
                assert!(
                    is_true,
                    "record {number} of partition {partition} was acknowledged as {told:?}"
                );
            }
            // A new leader shows the last records once its followers have subscribed.
            eventually("consumers see every record", || {
                cluster.client().batches(&self.topic, partition) == batches
            });
        }
    }
}
