//! Bytes sent: to consumers, and from the leader to each follower.

use super::{Goal, Load, Partition, Rates, Unit};

pub const GOAL: Goal = Goal {
    name: "egress",
    unit: Unit::BytesPerSecond,
    load,
    capacity: |broker| broker.bandwidth(broker.network_out_bytes_per_sec),
};

fn load(partition: &Partition, rates: Rates) -> Load {
    let followers = (partition.replicas.len() - 1) as f64;
    let share = partition.follower_bytes_out_per_sec / partition.bytes_out_per_sec;
    let served = followers > 0.0 && share > 0.0;
    let by_followers = if served { rates.bytes_out_per_sec * share.min(1.0) } else { 0.0 };
    Load {
        leader: rates.bytes_out_per_sec - by_followers + rates.bytes_in_per_sec * followers,
        follower: by_followers / followers.max(1.0),
    }
}
