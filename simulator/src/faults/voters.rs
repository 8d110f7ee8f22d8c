//! Faults of a voter's store, and changes of the voters.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::{self as response, ReplicaState};
use kafka_protocol::messages::{
    AddRaftVoterRequest, DescribeQuorumRequest, RemoveRaftVoterRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};
use kring::link::Frames;
use kring_client::Connection;
use kring_runtime::control;
use kring_runtime::simulation::{self, Health};
use uuid::Uuid;

use super::{disks, last, processes};
use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::node::Node;
use crate::one_in;
use crate::store::{Quorum, volume_of};

pub async fn strike(cluster: &Cluster, quorum: &Quorum, victim: &Rc<Node>) {
    let any = || fastrand::choice(&quorum.voters).expect("a quorum has voters");
    let voter = if victim.metadata.is_some() { victim } else { any() };
    let volume = volume_of(voter);
    // With fewer, the others could not do without it.
    let may_change = quorum.voters.len() > 2 && !quorum.is_changing.get();
    match fastrand::u8(..if may_change { 8 } else { 4 }) {
        0 => {
            let spares_logs = !voter.is_broker() || cluster.settings.is_synced;
            let crash = if spares_logs { Node::cut_power } else { Node::kill };
            last(processes::crash_in_disk_call(voter, volume, crash).await).await;
        }
        1 => disks::stall(volume).await,
        2 => disks::sicken(voter, volume, Health::Small(volume.used_bytes())).await,
        3 => disks::sicken(voter, volume, Health::Failing(fastrand::u32(1..30))).await,
        choice => {
            quorum.is_changing.set(true);
            match choice {
                4 => leave(cluster, voter).await,
                _ => wipe(cluster, voter).await,
            }
            quorum.is_changing.set(false);
        }
    }
}

/// The voter is removed while it runs, and added again.
async fn leave(cluster: &Cluster, voter: &Node) {
    remove(cluster, voter, directory_of_voter(cluster, voter).await).await;
    last(()).await;
    restore_vote(cluster, voter, None).await;
}

async fn wipe(cluster: &Cluster, voter: &Rc<Node>) {
    let lost = directory_of_voter(cluster, voter).await;
    let hold = if one_in(3) { voter.stop().await } else { voter.kill() };
    simulation::trace(format_args!("wiping the store of voter {}", voter.id));
    volume_of(voter).wipe();
    last(hold).await;
    restore_vote(cluster, voter, Some(lost)).await;
}

/// Waits until the node votes with another directory than `lost`, and that is committed. Where the
/// quorum does not see to it, and sometimes where it does, the operator replaces the voter.
pub async fn restore_vote(cluster: &Cluster, voter: &Node, lost: Option<Uuid>) {
    let asks = |it: &String| it.contains(".voters=") || it.ends_with("auto.join.enable=true");
    let is_left_alone =
        lost.is_some() && cluster.settings.properties.iter().any(asks) && !one_in(3);
    let has_vote = async || {
        let Some(status) = describe(cluster).await else { return false };
        let (voters, observers) = (&status.current_voters, &status.observers);
        match (directory_of(voters, voter), directory_of(observers, voter)) {
            (Some(directory), _) if Some(directory) != lost => {
                let is_committed = |it: &ReplicaState| it.log_end_offset == status.high_watermark;
                return voters.len() == cluster.settings.voters.len()
                    && voters.iter().all(is_committed);
            }
            _ if is_left_alone => {}
            (Some(directory), _) => remove(cluster, voter, directory).await,
            (None, Some(directory)) => add(cluster, voter, directory).await,
            (None, None) => {}
        }
        false
    };
    demand(format!("the vote of node {}", voter.id), has_vote).await;
}

pub async fn directory_of_voter(cluster: &Cluster, voter: &Node) -> Uuid {
    let mut found = None;
    demand("a description of the quorum", async || {
        found = describe(cluster).await.and_then(|it| directory_of(&it.current_voters, voter));
        found.is_some()
    })
    .await;
    found.expect("it was demanded")
}

fn directory_of(replicas: &[ReplicaState], node: &Node) -> Option<Uuid> {
    replicas.iter().find(|it| it.replica_id == node.id).map(|it| it.replica_directory_id)
}

async fn describe(cluster: &Cluster) -> Option<response::PartitionData> {
    let topic = TopicData::default()
        .with_topic_name(StrBytes::from_static_str("__cluster_metadata").into())
        .with_partitions(vec![PartitionData::default()]);
    let mut response =
        call(cluster, 2, &DescribeQuorumRequest::default().with_topics(vec![topic])).await?;
    response.topics.pop()?.partitions.pop().filter(|status| status.error_code == 0)
}

async fn add(cluster: &Cluster, node: &Node, directory: Uuid) {
    let request = AddRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_voter_id(node.id)
        .with_voter_directory_id(directory)
        .with_timeout_ms(1000);
    let outcome = call(cluster, 0, &request).await.map(|it| it.error_message);
    simulation::trace(format_args!("operator: add-controller {}: {outcome:?}", node.id));
}

async fn remove(cluster: &Cluster, node: &Node, directory: Uuid) {
    let request = RemoveRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_voter_id(node.id)
        .with_voter_directory_id(directory);
    let outcome = call(cluster, 0, &request).await.map(|it| it.error_message);
    simulation::trace(format_args!("operator: remove-controller {}: {outcome:?}", node.id));
}

async fn call<R: Request>(cluster: &Cluster, version: i16, request: &R) -> Option<R::Response> {
    let call = async {
        let stream = Frames::new(control::connect(cluster.any_broker().address()).await.ok()?);
        Connection::new(stream, "operator").call(version, request).await.ok()
    };
    control::timeout(Duration::from_millis(1500), call).await.ok()?
}
