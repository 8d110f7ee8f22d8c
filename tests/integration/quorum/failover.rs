//! Voters fail under a real producer.

use kafka_protocol::ResponseError::RequestTimedOut;
use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableTopic;

use super::{ALL, describe_where, roles};
use crate::cluster::replicas::{NO_FENCING_BY_TIME, topic_on};
use crate::cluster::writer::Writer;
use crate::harness::{Batch, Broker, Cluster, text};

fn start_writing(cluster: &Cluster) -> Writer {
    Writer::start(
        cluster,
        &cluster.client().create_topic("steady", 3, 3, &["min.insync.replicas=2"]),
        3,
    )
}

#[test]
fn a_leader_that_is_killed_or_stopped_is_replaced_without_waiting_for_any_timeout() {
    let no_elections = "controller.quorum.fetch.timeout.ms=3600000";
    let mut cluster = Cluster::combined(3, &[NO_FENCING_BY_TIME[0], no_elections]).started();
    let mut writer = start_writing(&cluster);
    for end in [Broker::kill, Broker::stop, Broker::kill] {
        let [leader, others @ ..] = roles(&cluster);
        end(cluster.broker(leader));
        writer.wait_for_isr(&cluster, &others);
        writer.wait_for_progress();
        cluster.broker(leader).restart();
        writer.wait_for_isr(&cluster, &ALL);
    }
    writer.verify(&cluster, &ALL);
}

#[test]
fn a_frozen_leader_is_replaced_and_then_all_are_killed() {
    let mut cluster = Cluster::combined(3, &["broker.session.timeout.ms=3000"]).started();
    let mut writer = start_writing(&cluster);
    let [leader, other, _] = roles(&cluster);
    cluster.broker(leader).freeze();
    describe_where(&cluster.broker(other).client(), |status| status.leader_id != leader);
    writer.wait_for_progress();
    cluster.broker(leader).thaw();
    writer.wait_for_isr(&cluster, &ALL);

    cluster.kill_all();
    cluster.restart_all();
    writer.verify(&cluster, &ALL);
}

#[test]
fn without_a_majority_records_are_written_and_read_and_changes_wait() {
    let mut cluster = Cluster::combined(3, &["broker.session.timeout.ms=2000"]).started();
    let [leader, follower, survivor] = roles(&cluster);
    let extra = cluster.brokers.len() as i32;
    cluster.add_broker().restart();
    let topic = topic_on(&cluster, &[extra, survivor], &[("min.insync.replicas", "2")]);
    let client = cluster.broker(extra).client();
    client.produce(&topic, 0, &Batch::of(["before"]));

    [leader, follower].into_iter().for_each(|id| cluster.broker(id).freeze());
    [leader, follower].into_iter().for_each(|id| cluster.broker(id).kill());
    let wanted = CreatableTopic::default()
        .with_name(text("later").into())
        .with_num_partitions(1)
        .with_replication_factor(1);
    // That is longer than any session lasts.
    let request = CreateTopicsRequest::default().with_topics(vec![wanted]).with_timeout_ms(7000);
    assert_eq!(client.connect().call(7, &request).topics[0].error_code, RequestTimedOut.code());
    client.produce(&topic, 0, &Batch::of(["during"]));
    assert_eq!(client.values(&topic, 0), ["before", "during"]);

    cluster.broker(follower).restart();
    client.create_topic("afterwards", 1, 3, &[]);
}
