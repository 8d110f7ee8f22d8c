//! Replicas whose logs have fallen behind their leader's, or differ from it.

use std::fs;

use super::replicas::{
    NO_FENCING_BY_TIME, identical_logs, roles, send, stored_bytes, topic_on, values, wait_for_isr,
};
use crate::harness::{Batch, Cluster, EARLIEST, Record, eventually};

#[test]
fn a_broker_with_an_empty_disk_copies_everything_and_can_lead() {
    let mut cluster = Cluster::start(3, &NO_FENCING_BY_TIME);
    let [_, wiped, other] = roles(&cluster);
    let (topic, client) = (topic_on(&cluster, &[wiped, other], &[]), cluster.client());
    let idempotent = Batch::of(["a", "b"]).by(7, 0, 0);
    client.produce(&topic, 0, &idempotent);
    cluster.broker(wiped).stop();
    fs::remove_dir_all(cluster.broker(wiped).log_dir()).unwrap();
    client.produce(&topic, 0, &Batch::of(["c"]));

    cluster.broker(wiped).restart();
    wait_for_isr(&client, &topic, 0, &[wiped, other]);
    assert_eq!(values(&identical_logs(&cluster, &topic, 0, &[wiped, other])), ["a", "b", "c"]);

    cluster.broker(other).kill();
    wait_for_isr(&client, &topic, 0, &[wiped]);
    assert_eq!(client.produce(&topic, 0, &idempotent), 0);
    assert_eq!(client.values(&topic, 0), ["a", "b", "c"]);
}

#[test]
fn a_follower_behind_the_leaders_start_begins_again_there() {
    let mut cluster = Cluster::start(3, &NO_FENCING_BY_TIME);
    let [_, leader, follower] = roles(&cluster);
    let (topic, client) = (topic_on(&cluster, &[leader, follower], &[]), cluster.client());
    client.produce(&topic, 0, &Batch::of(["0"]));
    cluster.broker(follower).kill();
    wait_for_isr(&client, &topic, 0, &[leader]);
    for values in [["1", "2"], ["3", "4"], ["5", "6"]] {
        client.produce(&topic, 0, &Batch::of(values));
    }
    client.delete_records(&topic, 4);

    cluster.broker(follower).restart();
    wait_for_isr(&client, &topic, 0, &[leader, follower]);
    // This returns once the follower has the same start.
    client.delete_records(&topic, 4);
    cluster.broker(leader).kill();
    wait_for_isr(&client, &topic, 0, &[follower]);
    assert_eq!(client.offset(&topic, 0, EARLIEST), 4);
    assert_eq!(client.values(&topic, 0), ["3", "4", "5", "6"]);
}

#[test]
fn deleted_records_stay_deleted_when_both_replicas_crash_and_the_follower_leads() {
    let mut cluster = Cluster::start(3, &NO_FENCING_BY_TIME);
    let [_, leader, follower] = roles(&cluster);
    let (topic, client) = (topic_on(&cluster, &[leader, follower], &[]), cluster.client());
    for value in ["0", "1", "2"] {
        client.produce(&topic, 0, &Batch::of([value]));
    }
    client.delete_records(&topic, 2);
    cluster.broker(leader).kill();
    wait_for_isr(&client, &topic, 0, &[follower]);
    cluster.broker(follower).restart();
    assert_eq!(client.offset(&topic, 0, EARLIEST), 2);
    assert_eq!(client.values(&topic, 0), ["2"]);
}

#[test]
fn a_former_leader_cuts_what_only_it_had() {
    // A frozen follower then has at most one batch waiting in its socket.
    let mut cluster =
        Cluster::start(3, &[&NO_FENCING_BY_TIME[..], &["replica.fetch.max.bytes=1"]].concat());
    let [_, former, follower] = roles(&cluster);
    let (topic, client) = (topic_on(&cluster, &[former, follower], &[]), cluster.client());
    client.produce(&topic, 0, &Batch::of(["committed"]));
    cluster.broker(follower).freeze();
    for value in ["in doubt", "doomed", "doomed too"] {
        send(cluster.broker(former), &topic, 1, value).unwrap();
    }
    cluster.broker(former).kill();
    cluster.broker(follower).thaw();
    wait_for_isr(&client, &topic, 0, &[follower]);
    client.produce(&topic, 0, &Batch::of(["new", "new", "new", "new"]));

    cluster.broker(former).restart();
    wait_for_isr(&client, &topic, 0, &[former, follower]);
    let mut kept = values(&identical_logs(&cluster, &topic, 0, &[former, follower]));
    kept.retain(|value| value != "in doubt");
    assert_eq!(kept, ["committed", "new", "new", "new", "new"]);
}

#[test]
fn a_replica_out_of_sync_leads_only_where_unclean_election_is_on() {
    let mut cluster = Cluster::start(3, &NO_FENCING_BY_TIME);
    let [controller, complete, behind] = roles(&cluster);
    let client = cluster.broker(controller).client();
    let topics @ [safe, unclean] = &["false", "true"].map(|is_on| {
        topic_on(&cluster, &[complete, behind], &[("unclean.leader.election.enable", is_on)])
    });
    topics.iter().for_each(|topic| _ = client.produce(topic, 0, &Batch::of(["both"])));
    cluster.broker(behind).kill();
    for topic in topics {
        wait_for_isr(&client, topic, 0, &[complete]);
        client.produce(topic, 0, &Batch::of(["only one"]));
    }
    cluster.broker(complete).kill();
    eventually("there is no leader", || client.partition(unclean, 0).leader_id == -1);
    cluster.broker(behind).restart();

    assert_eq!(client.produce(unclean, 0, &Batch::of(["instead"])), 1);
    assert_eq!(client.partition(safe, 0).leader_id, -1);
    assert_eq!(values(&Batch::read_all(&stored_bytes(cluster.broker(behind), safe, 0))), ["both"]);

    cluster.broker(complete).restart();
    for (topic, second) in [(safe, "only one"), (unclean, "instead")] {
        wait_for_isr(&client, topic, 0, &[complete, behind]);
        assert_eq!(
            values(&identical_logs(&cluster, topic, 0, &[complete, behind])),
            ["both", second]
        );
    }
}

#[test]
fn a_tombstone_stays_until_every_replica_has_removed_what_it_deletes() {
    let mut cluster = Cluster::start(3, &["log.cleaner.backoff.ms=20"]);
    let [_, leader, follower] = roles(&cluster);
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "100"),
        ("delete.retention.ms", "1"),
        ("min.cleanable.dirty.ratio", "0.01"),
    ];
    let (topic, client) = (topic_on(&cluster, &[leader, follower], &settings), cluster.client());
    let mut let_follower_compact = |does: bool| {
        cluster.broker(follower).stop();
        cluster.broker(follower).set(&format!("log.cleaner.enable={does}"));
        cluster.broker(follower).restart();
        wait_for_isr(&client, &topic, 0, &[leader, follower]);
    };
    let produce = |record| client.produce(&topic, 0, &Batch::new([record]));
    let has = |offset| client.records(&topic, 0).iter().any(|record| record.offset == offset);
    let compact_away = |offset| {
        eventually("a record is gone", || {
            produce(Record::new("roll").keyed("roll"));
            !has(offset)
        });
    };

    let_follower_compact(false);
    let value = produce(Record::new("value").keyed("key"));
    let tombstone = produce(Record::tombstone("key"));
    compact_away(value);
    for _ in 0..3 {
        compact_away(produce(Record::new("roll").keyed("roll")));
    }
    assert!(has(tombstone));

    let_follower_compact(true);
    compact_away(tombstone);
}
