//! Tells a client that came to the wrong broker where to go (KIP-951).

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use kring_wire::ids::PartitionId;

use crate::shard::Shard;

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
    let image = shard.newest_image();
    let state = image.partition(id)?;
    let leader = state.leader?;
    let broker = image.brokers.get(&leader)?;
    let endpoint = broker.endpoint(listener)?;
    Some(LeaderHint {
        leader: leader.0.into(),
        epoch: state.leader_epoch.0,
        host: endpoint.host.clone().into(),
        port: endpoint.port.into(),
        rack: broker.rack.clone().map(StrBytes::from),
    })
}
