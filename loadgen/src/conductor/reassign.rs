//! Moves replicas and leaders of the run's own partitions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::events::Stage;
use super::recovery::OBSERVE_EVERY;
use crate::kafka::cluster::{Cluster, Place};

const RATE_KEYS: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const REPLICA_KEYS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

type Placement = BTreeMap<Place, Vec<i32>>;

/// The throttles that this run has set. A broker's own rate is put back afterwards.
#[derive(Default)]
pub struct Throttles {
    /// Throttled reassignments under way.
    users: Cell<usize>,
    former_rates: RefCell<BTreeMap<(i32, &'static str), Option<String>>>,
    /// For each topic and key, a list of `partition:broker`.
    replicas: RefCell<BTreeMap<(usize, &'static str), BTreeSet<String>>>,
}

impl Throttles {
    async fn limit_brokers(&self, cluster: &Cluster, brokers: &[i32], rate: u64) -> Result<()> {
        for (broker, key) in brokers.iter().flat_map(|broker| RATE_KEYS.map(|key| (*broker, key))) {
            let former =
                cluster.persist(async || cluster.broker_setting(broker, key).await).await?;
            self.former_rates.borrow_mut().entry((broker, key)).or_insert(former);
            cluster
                .persist(async || {
                    cluster.set_for_broker(broker, key, Some(&rate.to_string())).await
                })
                .await?;
        }
        Ok(())
    }

    /// As Kafka's tool does: every old replica as a leader, and every new one as a follower.
    async fn limit_replicas(
        &self,
        cluster: &Cluster,
        from: &Placement,
        to: &Placement,
    ) -> Result<()> {
        for (&(topic, partition), new) in to {
            let old = &from[&(topic, partition)];
            let added: Vec<i32> =
                new.iter().copied().filter(|broker| !old.contains(broker)).collect();
            for (key, brokers) in REPLICA_KEYS.into_iter().zip([old, &added]) {
                let entries = brokers.iter().map(|broker| format!("{partition}:{broker}"));
                self.replicas.borrow_mut().entry((topic, key)).or_default().extend(entries);
            }
        }
        let lists = self.replicas.borrow().clone();
        for ((topic, key), entries) in lists {
            let list = Vec::from_iter(entries).join(",");
            cluster.persist(async || cluster.set_for_topic(topic, key, Some(&list)).await).await?;
        }
        Ok(())
    }

    async fn lift(&self, cluster: &Cluster) -> Result<()> {
        for (topic, key) in self.replicas.take().into_keys() {
            cluster.persist(async || cluster.set_for_topic(topic, key, None).await).await?;
        }
        self.restore(cluster).await
    }

    pub async fn restore(&self, cluster: &Cluster) -> Result<()> {
        let former_rates = self.former_rates.borrow().clone();
        // Brokers that are down come last, so that they do not keep the others throttled.
        let mut rates = Vec::from_iter(former_rates);
        rates.sort_by_key(|((broker, _), _)| cluster.address_of(*broker).is_err());
        for ((broker, key), former) in rates {
            cluster
                .persist(async || cluster.set_for_broker(broker, key, former.as_deref()).await)
                .await?;
            self.former_rates.borrow_mut().remove(&(broker, key));
        }
        Ok(())
    }
}

impl Stage<'_> {
    pub async fn reassign(&self, share: f64, leaders: f64, throttle: Option<u64>) -> Result<()> {
        let (cluster, down) = (&self.trial.cluster, self.down());
        let brokers: Vec<i32> = cluster
            .view()
            .brokers
            .keys()
            .copied()
            .filter(|broker| !down.contains(broker))
            .collect();
        let all = self.placement();
        let to = destinations(&all, &choose(&all, share), leaders, &brokers)?;
        // A replica that has nowhere else to go is dropped, and then copied back.
        let stays = |(place, new): &(&Place, &Vec<i32>)| {
            new.iter().all(|broker| all[*place].contains(broker))
        };
        let shrunk: Placement = to
            .iter()
            .filter(stays)
            .map(|(place, new)| (*place, new[..new.len() - 1].to_vec()))
            .collect();
        if !shrunk.is_empty() {
            let note = "every broker held the reassigned partitions, so one replica of each was \
                dropped and copied back";
            self.notes.borrow_mut().insert(note.into());
            self.move_to(&shrunk).await?;
        }
        let Some(rate) = throttle else { return self.move_to(&to).await };
        self.throttles.users.update(|users| users + 1);
        if self.trial.plan.part.is_first() {
            self.throttles.limit_brokers(cluster, &brokers, rate).await?;
        }
        self.throttles.limit_replicas(cluster, &self.placement(), &to).await?;
        self.move_to(&to).await?;
        self.throttles.users.update(|users| users - 1);
        if self.throttles.users.get() == 0 {
            self.throttles.lift(cluster).await?;
        }
        Ok(())
    }

    pub async fn elect(&self, share: f64) -> Result<()> {
        let (cluster, all) = (&self.trial.cluster, self.placement());
        if share > 0.0 {
            let rotated = |place: Place| {
                (
                    place,
                    all[&place].iter().cycle().skip(1).take(all[&place].len()).copied().collect(),
                )
            };
            self.move_to(&choose(&all, share).into_iter().map(rotated).collect()).await?;
        }
        loop {
            self.observe().await;
            let places = self.led_by_others();
            if places.is_empty() {
                return Ok(());
            }
            cluster.persist(async || cluster.elect_preferred(&places).await).await?;
            sleep(OBSERVE_EVERY).await;
        }
    }

    /// The partitions whose preferred leader is in service and does not lead.
    fn led_by_others(&self) -> Vec<Place> {
        let (view, down) = (self.trial.cluster.view(), self.down());
        let serves = |broker: &&i32| view.brokers.contains_key(broker) && !down.contains(broker);
        let others = view.partitions().filter(|(_, one)| {
            one.replicas.first().filter(serves).is_some_and(|first| one.leader != Some(*first))
        });
        others.map(|(place, _)| place).collect()
    }

    fn placement(&self) -> Placement {
        self.trial
            .cluster
            .view()
            .partitions()
            .map(|(place, one)| (place, one.replicas.clone()))
            .collect()
    }

    /// Returns when the moves of all parts of the run are done.
    async fn move_to(&self, to: &Placement) -> Result<()> {
        let (cluster, prefix) = (&self.trial.cluster, format!("{}-", self.trial.plan.prefix));
        cluster
            .persist(async || cluster.reassign(to).await)
            .await
            .context("the cluster refused the reassignment")?;
        loop {
            let moving = cluster.persist(async || cluster.topics_in_motion().await).await?;
            self.observe().await;
            let arrived = to
                .iter()
                .all(|(place, replicas)| cluster.view().partition(*place).replicas == *replicas);
            if arrived && !moving.iter().any(|topic| topic.starts_with(&prefix)) {
                return Ok(());
            }
            sleep(OBSERVE_EVERY).await;
        }
    }
}

/// The same partitions in every run, without a pattern that could match the placement's.
fn choose(all: &Placement, share: f64) -> Vec<Place> {
    let mut places: Vec<Place> = all.keys().copied().collect();
    fastrand::Rng::with_seed(0).shuffle(&mut places);
    places.truncate(((all.len() as f64 * share).round() as usize).max(1));
    places
}

/// Replaces a replica of each chosen partition by the emptiest broker that lacks it: the first
/// replica for the share `leaders` of them, and otherwise the last.
fn destinations(
    all: &Placement,
    chosen: &[Place],
    leaders: f64,
    brokers: &[i32],
) -> Result<Placement> {
    let mut loads: BTreeMap<i32, usize> = brokers.iter().map(|broker| (*broker, 0)).collect();
    for broker in all.values().flatten() {
        loads.entry(*broker).and_modify(|load| *load += 1);
    }
    let mut moves = Placement::new();
    for (turn, place) in chosen.iter().enumerate() {
        let mut replicas = all[place].clone();
        let leads = (turn as f64) < leaders * chosen.len() as f64;
        let replaced = if leads { 0 } else { replicas.len().saturating_sub(1) };
        match loads
            .iter_mut()
            .filter(|(broker, _)| !replicas.contains(broker))
            .min_by_key(|(_, load)| **load)
        {
            Some((broker, load)) if !replicas.is_empty() => {
                (replicas[replaced], *load) = (*broker, *load + 1)
            }
            _ => {
                ensure!(replicas.len() > 1, "there is no other broker to move a partition to");
                replicas[replaced..].rotate_left(1);
            }
        }
        moves.insert(*place, replicas);
    }
    Ok(moves)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_go_to_the_emptiest_broker_that_lacks_them() {
        let all =
            Placement::from([((0, 0), vec![1, 2]), ((0, 1), vec![2, 3]), ((0, 2), vec![3, 1])]);
        assert_eq!(choose(&all, 0.33).len(), 1);
        assert_eq!(destinations(&all, &[(0, 0)], 1.0, &[1, 2, 3, 4]).unwrap()[&(0, 0)], [4, 2]);
        assert_eq!(destinations(&all, &[(0, 0)], 0.0, &[1, 2, 3, 4]).unwrap()[&(0, 0)], [1, 4]);
        assert_eq!(destinations(&all, &[(0, 0)], 1.0, &[1, 2]).unwrap()[&(0, 0)], [2, 1]);
        assert!(destinations(&[((0, 0), vec![1])].into(), &[(0, 0)], 1.0, &[1]).is_err());
    }
}
