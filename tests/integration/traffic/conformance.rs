//! A snapshot is counted on kring and estimated on Apache Kafka, and shows the same on both.

use std::thread;
use std::time::Duration;

use kring_rules::balancer::Snapshot;

use super::snapshots::snapshot_of;
use crate::harness::{Batch, eventually_ok, target};

#[test]
fn a_snapshot_shows_which_partition_is_written_to() {
    let (client, batch) = (target(), Batch::of([[0; 1000]]));
    let topic = client.new_topic(2, &[]);
    // Other cases create and delete topics meanwhile.
    eventually_ok("a snapshot shows the writes", || {
        let mut process = snapshot_of(client.bootstrap()).args(["--sample", "500ms"]).spawn();
        while process.is_running() {
            client.produce(&topic, 1, &batch);
            thread::sleep(Duration::from_millis(20));
        }
        let snapshot = Snapshot::parse(&process.stdout_bytes()).or(Err(process.stderr()))?;
        assert_eq!(snapshot.estimated, process.stderr().contains("is an estimate"));
        assert!(snapshot.brokers[0].disk_bytes.is_some());
        let own: Vec<_> = snapshot.partitions.iter().filter(|it| it.topic == topic.name).collect();
        assert_eq!((own[0].size_bytes, own[0].bytes_in_per_sec), (0, 0.0));
        assert_eq!(own[1].replicas, [snapshot.brokers[0].id]);
        let is_shown = own[1].size_bytes > 0 && own[1].bytes_in_per_sec > 0.0;
        is_shown.then_some(()).ok_or(format!("{own:?}"))
    });
}
