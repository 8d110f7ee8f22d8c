//! Which broker leads the run's partitions, and which are in sync.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use super::Observer;
use crate::clock::{self, MILLISECOND, seconds};
use crate::input::clients::Network;
use crate::kafka::cluster::{Cluster, Place};
use crate::measure::slot::Grid;
use crate::results::brokers::Roles;

/// After this long another broker is asked.
const PATIENCE: Duration = Duration::from_secs(1);

impl Observer<'_> {
    pub(super) async fn watch_roles(&self, grid: Grid) -> Infallible {
        let plan = &self.trial.plan;
        let network =
            Network { request_timeout: PATIENCE, ..plan.clients.producer.network.clone() };
        let topics = plan.topics.iter().map(|topic| (topic.name.clone(), topic.shapes.len()));
        let cluster = Cluster::new(&self.trial.site.bootstrap, &network, topics);
        // A reply grows with the partitions, and must not become a part of the load.
        let period = grid.width.max(plan.accounts().count() as u64 * 5 * MILLISECOND);
        let mut before = BTreeMap::new();
        loop {
            if cluster.refresh().await.is_ok() {
                let at_s = seconds(clock::now().saturating_sub(grid.origin));
                let now = roles_in(&cluster, before.keys().copied());
                for (id, held) in now.iter().filter(|(id, held)| before.get(*id) != Some(*held)) {
                    let leaders = held.iter().filter(|(_, leads)| *leads).count();
                    self.broker(*id).roles.push(Roles { at_s, leaders, in_sync: held.len() });
                }
                before = now;
            }
            clock::sleep_until(clock::now() + period).await;
        }
    }
}

/// The partitions in whose ISR each broker is, and whether it leads them.
fn roles_in(
    cluster: &Cluster,
    known: impl Iterator<Item = i32>,
) -> BTreeMap<i32, Vec<(Place, bool)>> {
    let view = cluster.view();
    let ids = known.chain(view.brokers.keys().copied());
    let mut roles: BTreeMap<_, Vec<_>> = ids.map(|id| (id, Vec::new())).collect();
    for (place, partition) in view.partitions() {
        for &id in &partition.in_sync {
            roles.entry(id).or_default().push((place, partition.leader == Some(id)));
        }
    }
    roles
}
