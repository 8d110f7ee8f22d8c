//! Tells a client that came to the wrong broker where to go (KIP-951).

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use kring_wire::ids::PartitionId;

use crate::shard::{Shard, Timers};

/// Half of the time for which clients back off after a refusal.
const CATCH_UP_MS: u64 = 50;

pub struct LeaderHint {
    pub leader: BrokerId,
    pub epoch: i32,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

pub fn leader_hint(
    shard: &Shard,
    listener: &str,
    id: PartitionId,
    error: ResponseError,
) -> Option<LeaderHint> {
    if !matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch) {
        return None;
    }
    let view = shard.view();
    let state = view.image.partition(id)?;
    let leader = state.leader?;
    let broker = view.image.brokers.get(&leader)?;
    let endpoint = broker.endpoint(listener)?;
    Some(LeaderHint {
        leader: leader.0.into(),
        epoch: state.leader_epoch.0,
        host: endpoint.host.clone().into(),
        port: endpoint.port.into(),
        rack: broker.rack.clone().map(StrBytes::from),
    })
}

/// A client that follows a former leader's hint can be here before the image that makes this broker
/// the leader. Refusing it would cost it a back-off, so the broker first catches up.
pub async fn await_promotion(shard: &Shard) {
    let caught_up = shard.control().catch_up(Duration::from_millis(CATCH_UP_MS));
    shard.timers.before(Timers::deadline_in(CATCH_UP_MS), caught_up).await;
}
