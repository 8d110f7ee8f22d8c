//! What a voter shows in its node's metrics.

use kring_wire::ids::BrokerId;
use openraft::ServerState;

use super::raft::Metrics;

#[derive(Clone, Debug, Default)]
pub struct QuorumFigures {
    pub voters: usize,
    pub term: u64,
    pub is_leader: bool,
    /// The entries that each voter lacks, which only the leader knows.
    pub lags: Vec<(BrokerId, u64)>,
}

impl QuorumFigures {
    pub(super) fn of(metrics: &Metrics) -> Self {
        let voters = || metrics.membership_config.voter_ids();
        let end = |index: Option<u64>| index.map_or(0, |index| index + 1);
        let lags = voters().filter_map(|key| {
            let matched = metrics.replication.as_ref()?.get(&key).copied().flatten();
            let matched = end(matched.map(|it| it.index));
            Some((key.id, end(metrics.last_log_index).saturating_sub(matched)))
        });
        let mut lags: Vec<_> = lags.collect();
        // While a voter is being replaced, two have its id.
        lags.dedup_by_key(|(id, _)| *id);
        let (term, is_leader) = (metrics.current_term, metrics.state == ServerState::Leader);
        Self { voters: voters().count(), term, is_leader, lags }
    }
}
