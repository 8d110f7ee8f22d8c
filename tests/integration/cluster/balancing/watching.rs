//! What the metrics and the page say of a move and of a failure.

use super::super::replicas::{NO_FENCING_BY_TIME, roles, topic_on, wait_for_isr};
use super::*;
use crate::groups::wire::Group;
use crate::harness::{Cluster, eventually};
use crate::http::{wait_for_metric, wait_for_page};

#[test]
fn any_broker_shows_a_running_move_and_its_throttle() {
    let cluster = Cluster::start(3, &[&NO_FENCING_BY_TIME[..], &[SHORT_WINDOW]].concat());
    let ([_, from, to], client) = (roles(&cluster), cluster.client());
    let topic = topic_on(&cluster, &[from], &[]);
    fill(&client, &topic, 0, 20);
    super::plans::wait_until_idle(&client);
    let plan = PlanFile::of(&[entry(&topic, &[to])]);
    let _apply = plan.apply(&client, 1_000).spawn();

    let [sender, receiver] = [from, to].map(|id| &cluster.brokers[id as usize]);
    wait_for_page(
        receiver,
        &[
            "Brokers up 3 of 3 .* Under-replicated 0 Offline 0 Moving 1",
            "has done 0 of 1 moves",
            &format!(r"{}-0 {from} {to} [1-9]\S+ kB of 2.0 MB", topic.name),
            r"Imbalance 1 − least/most \S+ \S+ 100.0% 100.0% 100.0%",
        ],
    );
    assert_eq!(sender.metric("kring_moving_partitions", &[]), 1.0);
    let rate = sender.metric("kring_throttle_bytes_per_second", &[("throttle", "plan")]);
    assert!((1.0..=1_000.0).contains(&rate), "{rate}");
    for (broker, side) in [(sender, "leader"), (receiver, "follower")] {
        let bytes = || broker.metric("kring_throttled_bytes_total", &[("side", side)]);
        eventually("a batch is counted", || bytes() > 100_000.0);
    }
}

#[test]
fn a_dead_broker_shows_in_the_isr_the_offline_partitions_and_the_lag() {
    let settings = [&NO_FENCING_BY_TIME[..], &["offsets.topic.num.partitions=1"]].concat();
    let mut cluster = Cluster::start(3, &settings);
    let client = cluster.client();
    let mut group = Group::named(&client, "readers");
    let own = client.partition(&client.topic("__consumer_offsets"), 0).leader_id.0;
    let (own_place, other) = (own as usize, (own + 1) % 3);
    let shared = topic_on(&cluster, &[own, other], &[("min.insync.replicas", "2")]);
    let remote = topic_on(&cluster, &[other], &[]);
    client.produce(&remote, 0, &Batch::of(["a"; 5]));
    assert_eq!(group.commit(8, group.commit_request(&remote, 1)), None);
    wait_for_metric(&cluster.brokers[own_place], "kring_consumer_lag_records", &[], 4.0);

    cluster.broker(other).kill();
    let broker = &cluster.brokers[own_place];
    // The broker leads `shared` and the offsets' partition.
    for (name, expected) in [
        ("kring_isr_shrinks_total", 2.0),
        ("kring_under_replicated_partitions", 2.0),
        ("kring_under_min_isr_partitions", 1.0),
        ("kring_offline_partitions", 1.0),
        ("kring_active_brokers", 2.0),
        ("kring_consumer_lags_omitted", 1.0),
        ("kring_isr_expands_total", 0.0),
    ] {
        wait_for_metric(broker, name, &[], expected);
    }
    assert_eq!(broker.find_metric("kring_consumer_lag_records", &[]), None);
    wait_for_page(broker, &["Brokers up 2 of 3 .* Offline 1", &format!(" {other} down ")]);

    cluster.broker(other).restart();
    wait_for_isr(&client, &shared, 0, &[own, other]);
    wait_for_metric(&cluster.brokers[own_place], "kring_isr_expands_total", &[], 2.0);
    wait_for_metric(&cluster.brokers[own_place], "kring_consumer_lag_records", &[], 4.0);
}
