//! What only a quorum has. Most tests of a cluster run on one too.

#![cfg(feature = "peers")]

mod failover;
mod founding;
mod kafkas_files;
mod security;
mod stores;
mod voters;

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::PartitionData as Status;

use crate::harness::{Client, Cluster, eventually_ok, text};

const ALL: [i32; 3] = [0, 1, 2];
const STORE: &str = "metadata.quorum";

/// Waits until the quorum has a leader, and its description is as `wanted`.
#[track_caller]
fn describe_where(client: &Client, wanted: impl Fn(&Status) -> bool) -> Status {
    let topic = TopicData::default()
        .with_topic_name(text("__cluster_metadata").into())
        .with_partitions(vec![PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
    eventually_ok("the quorum is as expected", || {
        let status = client.connect().call(2, &request).topics.remove(0).partitions.remove(0);
        if status.error_code == 0 && wanted(&status) { Ok(status) } else { Err(Box::new(status)) }
    })
}

/// Waits until these are the voters, and each has everything.
#[track_caller]
fn wait_for_voters(client: &Client, ids: &[i32]) -> Status {
    describe_where(client, |status| {
        let voters = &status.current_voters;
        voters.iter().map(|it| it.replica_id.0).eq(ids.iter().copied())
            && voters.iter().all(|it| it.log_end_offset == status.high_watermark)
    })
}

/// The quorum's leader, and then the two other nodes.
#[track_caller]
fn roles(cluster: &Cluster) -> [i32; 3] {
    let leader = wait_for_voters(&cluster.client(), &ALL).leader_id.0;
    ALL.map(|step| (leader + step) % 3)
}
