//! A member of a group under the consumer protocol, in which the coordinator assigns the partitions.

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kring_runtime::{control, simulation};
use uuid::Uuid;

use super::offsets::{Member, group_id};
use crate::workload::client::{Client, Coordinator, Outcome, is_retriable};
use crate::workload::topics::Topic;
use crate::workload::{milliseconds, one_in, paths};

const GROUP: &str = "consumer";
const JOINING: i32 = 0;
const LEAVING: i32 = -1;
const REBALANCE_TIMEOUT_MS: i32 = 1500;

pub async fn run(mut client: Client) {
    let mut member = Member { group: GROUP, id: Uuid::new_v4().to_string().into(), epoch: JOINING };
    let mut owned = Vec::new();
    loop {
        control::sleep(milliseconds(200..600)).await;
        if member.epoch != JOINING && one_in(25) {
            member.epoch = LEAVING;
        }
        let result = heartbeat(&mut client, &mut member, &mut owned).await;
        if member.epoch == LEAVING || result.is_err_and(|error| !is_retriable(error)) {
            (member.epoch, owned) = (JOINING, Vec::new());
        } else if let Some(topic) = owned.first()
            && let Some(&index) = fastrand::choice(&topic.partitions)
            && one_in(2)
            // If the member has been fenced, its next heartbeat says so.
            && member.commit(&mut client, index).await.is_ok()
        {
            simulation::reached(paths::CONSUMER_COMMIT);
        }
    }
}

/// Says everything each time, as a member does after a failure.
async fn heartbeat(
    client: &mut Client,
    member: &mut Member,
    owned: &mut Vec<TopicPartitions>,
) -> Outcome<()> {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_member_epoch(member.epoch)
        .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
        .with_subscribed_topic_names(Some(vec![Topic::Plain.wire_name()]))
        .with_topic_partitions(Some(owned.clone()));
    let response =
        client.coordinate(Coordinator::Group(GROUP), 1, &request, |it| it.error_code).await?;
    if member.epoch != response.member_epoch {
        member.epoch = response.member_epoch;
        simulation::trace(format_args!("a member of group {GROUP} is in epoch {}", member.epoch));
    }
    if let Some(assignment) = response.assignment {
        let topics = assignment.topic_partitions.into_iter().map(|topic| {
            TopicPartitions::default()
                .with_topic_id(topic.topic_id)
                .with_partitions(topic.partitions)
        });
        *owned = topics.collect();
    }
    Ok(())
}
