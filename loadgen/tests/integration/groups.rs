//! Static members, the sticky assignors, fetching from followers, and logging in again.

use serde_json::Value;

use crate::broker::{Broker, free_addresses};
use crate::lab::{Lab, fates, number};

pub const CHURN: &str = "partitionsPerTopic: 6\npartitionDistributor: UNIFORM\nconsumerPerSubscription: 2\n\
    producerRate: 300\nduration: 1s\n";
pub const COOPERATIVE: &str =
    "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor";

/// The new assignments that a broker has made.
fn rebalances(broker: &Broker) -> f64 {
    broker.metric("kring_group_rebalances_total")
}

#[track_caller]
pub fn check_delivered(result: &Value) {
    let [acked, faults @ ..] = fates(result);
    assert!(acked > 0 && faults == [0; 3] && number(result, "/measured/delivered") == acked as f64);
}

#[test]
fn a_cooperative_join_takes_two_rebalances_and_a_sticky_one_takes_one() {
    let lab = Lab::with_workload(
        &format!("{CHURN}events: [{{at: 200ms, join: {{}}}}]")
            .replace("Subscription: 2", "Subscription: 1"),
    );
    let counts = [COOPERATIVE, "partition.assignment.strategy=StickyAssignor"].map(|assignor| {
        let broker = Broker::start();
        lab.write_driver("", &format!("{assignor} heartbeat.interval.ms=100"));
        check_delivered(&lab.run(&format!("--driver d.yaml {}", broker.flag())));
        rebalances(&broker)
    });
    assert_eq!(counts, [3.0, 2.0]);
}

#[test]
fn a_static_member_that_comes_back_gets_its_partitions_before_its_session_ends() {
    let lab = Lab::with_workload(&format!(
        "{CHURN}eventTimeout: 100s\nevents: [{{at: 200ms, leave: {{}}}}, {{at: 4s, join: {{}}}}]"
    ).replace("duration: 1s", "duration: 5s"));
    let broker = Broker::with(
        None,
        "group.consumer.max.session.timeout.ms=600000\n\
        group.consumer.session.timeout.ms=600000\ngroup.consumer.min.heartbeat.interval.ms=100\n\
        group.consumer.heartbeat.interval.ms=100",
    );
    for protocol in ["classic", "consumer"] {
        let settings = "group.instance.id=app session.timeout.ms=600000 heartbeat.interval.ms=100";
        lab.write_driver("", &format!("group.protocol={protocol} {settings}"));
        let result = lab.run(&format!("--driver d.yaml {}", broker.flag()));
        check_delivered(&result);
        // Nobody else has read its partitions meanwhile.
        assert!(number(&result, "/measured/end_to_end_us/max") > 2e6, "{protocol}");
    }
}

#[test]
fn a_consumer_with_a_rack_fetches_from_the_broker_there() {
    let lab = Lab::with_workload(
        "partitionsPerTopic: 4\npartitionDistributor: UNIFORM\nconsumerMode: assigned\nprobe: true\n\
         producerRate: 200\nduration: 2s",
    );
    lab.write_driver("", "client.rack=rack-2");
    let result = lab.run("--driver d.yaml --launch kring:2");
    check_delivered(&result);
    let fetched = |broker: &str| -> u64 {
        let slots = result["run"]["slots"].as_array().unwrap().iter();
        slots.filter_map(|slot| slot["brokers"][broker]["fetched"].as_u64()).sum()
    };
    assert!(fetched("2") > 10 * fetched("1"), "{} and {}", fetched("1"), fetched("2"));
}

#[test]
fn a_login_is_renewed_on_its_connection() {
    let [address] = free_addresses();
    let plain = "org.apache.kafka.common.security.plain.PlainLoginModule required";
    let _broker = Broker::with(
        None,
        &format!(
            "listeners=PLAINTEXT://{{address}},SASL_PLAINTEXT://{address}\nadvertised.listeners=PLAINTEXT://{{address}}\n\
         sasl.enabled.mechanisms=PLAIN\nconnections.max.reauth.ms=4000\n\
         listener.name.sasl_plaintext.plain.sasl.jaas.config={plain} user_al=\"pw\";"
        ),
    );
    let lab = Lab::with_workload("consumerMode: assigned\nproducerRate: 100\nduration: 6s");
    lab.write(
        "d.yaml",
        format!(
            "commonConfig: |\n  security.protocol=SASL_PLAINTEXT\n  sasl.mechanism=PLAIN\n  \
         sasl.jaas.config={plain} username=\"al\" password=\"pw\";\n\
         producerConfig: {{max.in.flight.requests.per.connection: 1}}"
        ),
    );
    let result = lab.run(&format!("--driver d.yaml --bootstrap-server {address}"));
    check_delivered(&result);
    // A stall of the machine may cost one connection its turn, but not both.
    assert!(
        result["run"]["troubles"].as_object().unwrap().len() < 2,
        "{}",
        result["run"]["troubles"]
    );
}
