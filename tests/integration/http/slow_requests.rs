//! What a slow request is said to have waited for. Each test holds one up for far longer than a
//! busy machine would.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::wait_for_page;
use crate::conformance::steps::{BROKER_RESOURCE, SET, alter_request};
use crate::groups::wire::Group;
use crate::harness::{Batch, Broker, Cluster, eventually, eventually_some, frame, http_get};
use crate::tenants::wire::{CLIENT, PRODUCE, alter_quotas};

pub const THRESHOLD: &str = "kring.slow.request.ms=1000";
pub const HELD: Duration = Duration::from_secs(2);

fn list(address: &str, query: &str) -> Value {
    serde_json::from_str(&http_get(address, &format!("/slow-requests{query}")).unwrap().1).unwrap()
}

/// The latest slow request of this API, once there is one.
#[track_caller]
pub fn latest(address: &str, api: &str) -> Value {
    eventually_some(&format!("a slow {api} is listed"), || {
        list(address, "")["requests"].as_array()?.iter().rfind(|it| it["api"] == api).cloned()
    })
}

fn cause(request: &Value) -> (&str, Option<i64>) {
    (request["waited_for"]["cause"].as_str().unwrap(), request["waited_for"]["broker"].as_i64())
}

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
fn a_request_that_lay_in_the_socket_of_a_stopped_broker_has_waited_for_a_stall() {
    let mut broker = Broker::start(&[THRESHOLD]);
    let (topic, mut connection) = (broker.client().new_topic(1, &[]), broker.connect());
    let request = topic.produce_request(0, Batch::of(["a"]).encode());
    connection.call(9, &request);
    broker.freeze();
    let pending = connection.send(9, &request);
    sleep(HELD);
    broker.thaw();
    connection.receive(pending);
    assert_eq!(cause(&latest(&broker.http_address(), "Produce")).0, "stall");
}

#[test]
fn a_quota_makes_a_request_slow_and_a_long_poll_does_not() {
    let broker = Broker::start(&[THRESHOLD]);
    let (topic, address) = (broker.client().new_topic(2, &[]), broker.http_address());
    let (mut producer, mut consumer) = (broker.connect(), broker.connect());
    let poll = topic.fetch_request(&[(1, 0)]).with_max_wait_ms(HELD.as_millis() as i32 * 2);
    let poll = consumer.send(12, &poll);
    assert_eq!(alter_quotas(&broker.client(), &[(CLIENT, None)], &[(PRODUCE, Some(1000.0))]), None);
    let request = topic.produce_request(0, Batch::of(["a".repeat(2000)]).encode());
    eventually("it is delayed", || producer.call(9, &request).throttle_time_ms > 1500);
    producer.call(9, &request);
    let slow = latest(&address, "Produce");
    assert!(
        cause(&slow).0 == "quota" && slow["stages_ms"]["unread"].as_f64() > Some(1000.0),
        "{slow}"
    );

    consumer.receive(poll);
    let all = list(&address, "");
    let mut fetches = all["requests"].as_array().unwrap().iter().filter(|it| it["api"] == "Fetch");
    assert!(fetches.all(|it| it["took_ms"].as_f64() < Some(3000.0)), "{all}");
}

#[test]
fn a_shard_keeps_the_latest_and_hides_their_names_under_an_authorizer() {
    let mut broker = Broker::start(&[
        "kring.shards=1",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found=true",
    ]);
    let lower = alter_request(BROKER_RESOURCE, "1", &[(SET, "kring.slow.request.ms", Some("1"))]);
    assert_eq!(broker.connect().call(1, &lower).responses[0].error_code, 0);
    let (topic, address) =
        (broker.client().create_topic("secret", 1, 1, &[]), broker.http_address());
    let mut connection = broker.connect();
    connection.client_id = "secret".into();
    let request = topic.produce_request(0, Batch::of(["a"]).encode());
    eventually("more were slow than are kept", || {
        broker.freeze();
        let pending: Vec<_> = (0..50).map(|_| connection.send(9, &request)).collect();
        sleep(Duration::from_millis(20));
        broker.thaw();
        pending.into_iter().for_each(|it| _ = connection.receive(it));
        broker.metric("kring_slow_requests_total", &[]) > 1100.0
    });
    eventually("it is full", || list(&address, "")["requests"].as_array().unwrap().len() == 1024);
    for path in ["/", "/slow-requests", "/metrics/kafka"] {
        assert!(!broker.get(path).1.contains("secret"), "{path}");
    }
    assert_eq!(broker.get("/slow-requests?since_ms=now").0, 400);
}

#[test]
fn a_produce_that_waits_for_the_budget_names_memory() {
    let budget = ["queued.max.request.bytes=100000", "kring.slow.client.ms=600000"];
    let broker = Broker::start(&[THRESHOLD, "kring.shards=1", budget[0], budget[1]]);
    let topic = broker.client().new_topic(1, &[]);
    let request = topic.produce_request(0, Batch::of(["x".repeat(300_000)]).encode());
    let (mut hog, mut other) = (broker.connect(), broker.connect());
    let whole = frame(&hog.encode(9, &request).0);
    hog.write(&whole[..whole.len() - 1]);
    eventually("the budget is spent", || broker.metric("kring_request_bytes", &[]) > 300_000.0);

    let reply = other.send(9, &topic.produce_request(0, Batch::of([[0; 40_000]]).encode()));
    assert!(other.is_silent_for(HELD));
    drop(hog);
    other.receive(reply);
    assert_eq!(cause(&latest(&broker.http_address(), "Produce")).0, "memory");
}
