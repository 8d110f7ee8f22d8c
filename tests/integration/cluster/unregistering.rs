//! A broker that is unregistered while it only seems dead.

use kafka_protocol::messages::UnregisterBrokerRequest;

use super::replicas::{identical_logs, roles, topic_on, values, wait_for_isr};
use crate::harness::{Batch, Client, Cluster, eventually};

#[test]
fn a_frozen_broker_that_was_unregistered_stops_when_it_wakes_and_may_start_again() {
    let mut cluster = Cluster::start(3, &["broker.session.timeout.ms=3000"]);
    let [controller, away, _] = roles(&cluster);
    let topic = topic_on(&cluster, &[away, controller], &[]);
    let client = Client::new(&cluster.broker(controller).address());
    client.produce(&topic, 0, &Batch::of(["a"]));
    wait_for_isr(&client, &topic, 0, &[away, controller]);

    cluster.broker(away).freeze();
    let request = UnregisterBrokerRequest::default().with_broker_id(away.into());
    eventually("it is unregistered", || client.connect().call(0, &request).error_code == 0);
    cluster.broker(away).thaw();
    assert_eq!(cluster.broker(away).process().wait().code(), Some(1));
    assert!(cluster.broker(away).log().contains("was unregistered"));

    client.produce(&topic, 0, &Batch::of(["b"]));
    cluster.broker(away).restart();
    wait_for_isr(&client, &topic, 0, &[away, controller]);
    assert_eq!(values(&identical_logs(&cluster, &topic, 0, &[away, controller])), ["a", "b"]);
}
