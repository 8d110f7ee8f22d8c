//! A member of a group under the classic protocol, in which one member assigns the partitions.

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kring_runtime::{control, simulation};

use super::offsets::{Member, group_id};
use crate::workload::client::{Client, Coordinator, Outcome, back_off, is_retriable};
use crate::workload::topics::Topic;
use crate::workload::{milliseconds, one_in, paths};

const GROUP: &str = "classic";
const COORDINATOR: Coordinator = Coordinator::Group(GROUP);
const SESSION_TIMEOUT_MS: i32 = 2000;
const REBALANCE_TIMEOUT_MS: i32 = 1000;

pub async fn run(mut client: Client) {
    let mut member = Member::outside(GROUP);
    loop {
        back_off().await;
        if let Ok(()) | Err(UnknownMemberId) = take_part(&mut client, &mut member).await {
            member = Member::outside(GROUP);
        }
    }
}

/// Lasts for one generation, and succeeds if the member has left of its own accord.
async fn take_part(client: &mut Client, member: &mut Member) -> Outcome<()> {
    let joined = join(client, member).await?;
    let assignment = sync(client, member, &joined).await?;
    simulation::trace(format_args!("group {GROUP} assigns {assignment:?} in {}", member.epoch));
    while !one_in(25) {
        control::sleep(milliseconds(200..600)).await;
        let result = match fastrand::choice(&assignment) {
            Some(&index) if one_in(2) => member
                .commit(client, index.into())
                .await
                .map(|()| simulation::reached(paths::CLASSIC_COMMIT)),
            _ => heartbeat(client, member).await,
        };
        if result.is_err_and(|error| !is_retriable(error)) {
            return result;
        }
    }
    let request = LeaveGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone());
    client.coordinate(COORDINATOR, 2, &request, |it| it.error_code).await.map(drop)
}

async fn join(client: &mut Client, member: &mut Member) -> Outcome<JoinGroupResponse> {
    // Brokers look into the subscriptions and assignments only of the protocol type `consumer`.
    let request = JoinGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_session_timeout_ms(SESSION_TIMEOUT_MS)
        .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
        .with_protocol_type("simulator".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("in-turn".into())]);
    let is_id_offered = |it: &JoinGroupResponse| it.error_code == MemberIdRequired.code();
    let error_code = |it: &JoinGroupResponse| if is_id_offered(it) { 0 } else { it.error_code };
    let response = client.coordinate(COORDINATOR, 9, &request, error_code).await?;
    (member.id, member.epoch) = (response.member_id.clone(), response.generation_id);
    if is_id_offered(&response) { Err(MemberIdRequired) } else { Ok(response) }
}

/// Returns the member's partitions, one to a byte. Only the leader is told of the members.
async fn sync(
    client: &mut Client,
    member: &Member,
    joined: &JoinGroupResponse,
) -> Outcome<Vec<u8>> {
    let assignments = joined.members.iter().zip(0..).map(|(assignee, first)| {
        let partitions = first..Topic::Plain.initial_partitions() as u8;
        SyncGroupRequestAssignment::default()
            .with_member_id(assignee.member_id.clone())
            .with_assignment(partitions.step_by(joined.members.len()).collect::<Bytes>())
    });
    let request = SyncGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_generation_id(member.epoch)
        .with_assignments(assignments.collect());
    Ok(client.coordinate(COORDINATOR, 4, &request, |it| it.error_code).await?.assignment.into())
}

async fn heartbeat(client: &mut Client, member: &Member) -> Outcome<()> {
    let request = HeartbeatRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_generation_id(member.epoch);
    client.coordinate(COORDINATOR, 4, &request, |it| it.error_code).await.map(drop)
}
