//! Bytes of record batches, by why they entered or left a broker.

use std::ops::{AddAssign, Index};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Produce,
    /// Copied by a replica in the ISR, and by one outside it.
    Replication,
    CatchUp,
    /// Sent to a consumer by the leader, and by a follower.
    Consume,
    ConsumeFromFollower,
    /// Sent to a replica in the ISR, and to one outside it.
    FollowerFetch,
    CatchUpFetch,
}

impl Flow {
    pub const ALL: [Self; 7] = [
        Self::Produce,
        Self::Replication,
        Self::CatchUp,
        Self::Consume,
        Self::ConsumeFromFollower,
        Self::FollowerFetch,
        Self::CatchUpFetch,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "produce",
            Self::Replication => "replication",
            Self::CatchUp => "catch_up",
            Self::Consume => "consume",
            Self::ConsumeFromFollower => "consume_from_follower",
            Self::FollowerFetch => "follower_fetch",
            Self::CatchUpFetch => "catch_up_fetch",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic([u64; Flow::ALL.len()]);

impl Traffic {
    pub fn of(flow: Flow, bytes: u64) -> Self {
        let mut traffic = Self::default();
        traffic.0[flow as usize] = bytes;
        traffic
    }

    pub fn add(&mut self, flow: Flow, bytes: u64) {
        self.0[flow as usize] += bytes;
    }

    pub fn total(&self) -> u64 {
        self.0.iter().fold(0, |sum, &bytes| sum.saturating_add(bytes))
    }
}

impl Index<Flow> for Traffic {
    type Output = u64;

    fn index(&self, flow: Flow) -> &u64 {
        &self.0[flow as usize]
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, bytes)| *sum += bytes);
    }
}
