//! What a cluster's nodes say about one that does not keep up.

use serde_json::json;

use super::slow_requests::{HELD, THRESHOLD, cause, latest, list};
use super::wait_for_page;
use crate::groups::wire::Group;
use crate::harness::{Batch, Cluster, eventually, eventually_some};

#[test]
fn a_frozen_follower_is_named_by_a_produce_a_timeout_and_a_commit() {
    let settings = [THRESHOLD, "broker.session.timeout.ms=60000", "offsets.topic.num.partitions=1"];
    let mut cluster = Cluster::start(3, &settings);
    let (client, topic) = (cluster.client(), cluster.client().create_topic("slow", 1, 3, &[]));
    let mut group = Group::named(&client, "readers");
    client.produce(&topic, 0, &Batch::of(["a"]));
    assert_eq!(group.commit(8, group.commit_request(&topic, 0)), None);
    let [leader, coordinator] =
        [&topic, &client.topic("__consumer_offsets")].map(|it| client.partition(it, 0).leader_id.0);
    let follower = (0..3).find(|id| ![leader, coordinator].contains(id)).unwrap();
    let (mut patient, mut hasty) = (client.leader(&topic, 0), client.leader(&topic, 0));
    let (address, named) =
        (cluster.broker(leader).http_address(), ("follower", Some(follower.into())));
    let request = topic.produce_request(0, Batch::of(["b"]).encode()).with_acks(-1);

    cluster.broker(follower).freeze();
    let commit = group.connection.send(8, &group.commit_request(&topic, 1));
    let produce = patient.send(9, &request);
    hasty.call(9, &request.with_timeout_ms(HELD.as_millis() as i32));
    assert_eq!(cause(&latest(&address, "Produce")), named);
    let labels = [("follower", &*follower.to_string())];
    assert!(cluster.broker(leader).metric("kring_follower_lag_seconds", &labels) >= 1.0);
    let since = list(&address, "")["until_ms"].clone();
    cluster.broker(follower).thaw();
    patient.receive(produce);
    group.connection.receive(commit);

    let slow = eventually_some("the second is listed", || {
        let later = list(&address, &format!("?since_ms={since}"));
        later["requests"].as_array()?.iter().find(|it| it["api"] == "Produce").cloned()
    });
    assert_eq!(
        (cause(&slow), &slow["topic"], &slow["partition"]),
        (named, &json!("slow"), &json!(0))
    );
    assert!(slow["stages_ms"]["acknowledge"].as_f64() > Some(1000.0), "{slow}");
    assert_eq!(cause(&latest(&cluster.broker(coordinator).http_address(), "OffsetCommit")), named);
    let leader = cluster.broker(leader);
    wait_for_page(
        leader,
        &[&format!(r"Produce \S+ slow-0 \d+ s ago [\d,]+ ms follower {follower}")],
    );
    assert!(leader.log().contains(&format!(" ms: follower {follower}")));
    assert!(leader.metric("kring_slow_requests_total", &[("cause", "follower")]) >= 2.0);
}

#[test]
fn a_voter_and_a_leader_that_fail_show_in_the_lags_and_the_elections() {
    let mut cluster = Cluster::combined(3, &[]).started();
    let topic = cluster.client().create_topic("replicated", 3, 3, &[]);
    let leads =
        |cluster: &mut Cluster, id| cluster.broker(id).metric("kring_quorum_leader", &[]) == 1.0;
    let leader = eventually_some("a voter leads", || (0..3).find(|&id| leads(&mut cluster, id)));
    let lost = (leader + 1) % 3;
    let others = (0..3).filter(|&id| id != lost);
    let count = |cluster: &mut Cluster| -> f64 {
        others
            .clone()
            .map(|id| cluster.broker(id).metric("kring_leader_elections_total", &[]))
            .sum()
    };
    let (before, led) = (count(&mut cluster), cluster.broker(lost).metric("kring_leaders", &[]));
    cluster.broker(lost).kill();
    eventually("its partitions have new leaders", || count(&mut cluster) >= before + led.max(1.0));

    let (client, lost) = (cluster.broker(leader).client(), lost.to_string());
    (0..3).for_each(|partition| _ = client.produce(&topic, partition, &Batch::of(["a"; 2])));
    let lags = others.map(|id| {
        cluster.broker(id).find_metric("kring_follower_lag_records", &[("follower", &lost)])
    });
    assert_eq!(lags.flatten().sum::<f64>(), 6.0);
    eventually("the leader knows what the voter lacks", || {
        let lag =
            |id| cluster.broker(id).find_metric("kring_quorum_lag_entries", &[("voter", &lost)]);
        (0..3).filter(|id| id.to_string() != lost).filter_map(lag).any(|lag| lag > 0.0)
    });
    assert_eq!(cluster.broker(leader).metric("kring_quorum_voters", &[]), 3.0);
}
