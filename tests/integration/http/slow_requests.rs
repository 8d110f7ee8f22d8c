//! What a slow request is said to have waited for. Each test holds one up for far longer than a
//! busy machine would.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::conformance::steps::{BROKER_RESOURCE, SET, alter_request};
use crate::harness::{Batch, Broker, eventually, eventually_some, frame, http_get};
use crate::tenants::wire::{CLIENT, PRODUCE, alter_quotas};

pub const THRESHOLD: &str = "kring.slow.request.ms=1000";
pub const HELD: Duration = Duration::from_secs(2);

pub fn list(address: &str, query: &str) -> Value {
    serde_json::from_str(&http_get(address, &format!("/slow-requests{query}")).unwrap().1).unwrap()
}

/// The latest slow request of this API, once there is one.
#[track_caller]
pub fn latest(address: &str, api: &str) -> Value {
    eventually_some(&format!("a slow {api} is listed"), || {
        list(address, "")["requests"].as_array()?.iter().rfind(|it| it["api"] == api).cloned()
    })
}

pub fn cause(request: &Value) -> (&str, Option<i64>) {
    (request["waited_for"]["cause"].as_str().unwrap(), request["waited_for"]["broker"].as_i64())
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
