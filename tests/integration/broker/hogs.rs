//! Clients that send slowly, never read or take every descriptor hurt nobody else.

use std::io::Write;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;

use super::{FETCH_VERSION, PRODUCE_VERSION, outcome};
use crate::harness::{Batch, Broker, Connection, Topic, eventually, frame, text};

const HELD_BYTES: f64 = 1_048_576.0;
const LITTLE_TO_HOLD: [&str; 3] =
    ["kring.shards=1", "kring.max.held.bytes.per.shard=1048576", "socket.send.buffer.bytes=4096"];
const EVICTION: &str = "short of descriptors or past kring.max.held.bytes.per.shard";
const TOO_SLOW: &str = "too slow for the memory it holds";

fn held(broker: &Broker) -> f64 {
    broker.metric("kring_held_bytes", &[])
}

fn closed_for(broker: &Broker, reason: &str) -> usize {
    broker.log().matches(reason).count()
}

/// Sends all of a request but its last byte. The broker may close the connection at any time.
fn stall(broker: &Broker, encode: impl Fn(&mut Connection) -> Vec<u8>) -> Connection {
    let mut connection = broker.connect();
    let bytes = frame(&encode(&mut connection));
    _ = connection.stream.write_all(&bytes[..bytes.len() - 1]);
    connection
}

/// The request and its reply have 400 KB each.
fn large_metadata() -> MetadataRequest {
    let name = |number| Some(text(&format!("{number:020000}")).into());
    let topics = (0..20).map(|number| MetadataRequestTopic::default().with_name(name(number)));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

fn assert_serves(broker: &Broker, topic: &Topic) {
    let offset = broker.client().produce(topic, 0, &Batch::of(["served"]));
    assert_eq!(broker.client().values(topic, 0)[offset as usize], "served");
}

#[test]
fn a_slow_producer_is_closed_only_once_another_needs_its_memory() {
    let settings = ["kring.shards=1", "queued.max.request.bytes=100000", "kring.slow.client.ms=1"];
    let broker = Broker::start(&settings);
    let topic = broker.client().new_topic(1, &[]);
    let request = topic.produce_request(0, Batch::of(["x".repeat(300_000)]).encode());
    let mut hog = stall(&broker, |it| it.encode(PRODUCE_VERSION, &request).0);
    eventually("the budget is spent", || broker.metric("kring_request_bytes", &[]) > 300_000.0);
    assert!(hog.is_silent_for(std::time::Duration::from_millis(50)));
    assert_serves(&broker, &topic);
    assert!(hog.is_silent_for(std::time::Duration::from_millis(50)), "a small produce needs none");
    broker.client().produce(&topic, 0, &Batch::of(["x".repeat(50_000)]));
    assert!(hog.gets_closed());
    eventually("the log says why", || closed_for(&broker, TOO_SLOW) == 1);
}

#[test]
fn half_sent_requests_of_other_kinds_are_closed_past_the_limit() {
    let broker = Broker::start(&LITTLE_TO_HOLD);
    let topic = broker.client().new_topic(1, &[]);
    let _hogs = [(); 6].map(|()| stall(&broker, |it| it.encode(12, &large_metadata()).0));
    eventually("two are left", || closed_for(&broker, EVICTION) == 4 && held(&broker) > 800_000.0);
    assert!(held(&broker) <= HELD_BYTES);
    assert_serves(&broker, &topic);
}

#[test]
fn clients_that_never_read_are_closed_past_the_limit() {
    let broker = Broker::start(&LITTLE_TO_HOLD);
    let topic = broker.client().new_topic(1, &[]);
    let hogs = [(); 6].map(|()| {
        let mut hog = broker.connect();
        socket2::SockRef::from(&hog.stream).set_recv_buffer_size(4096).unwrap();
        _ = hog.try_send(12, &large_metadata());
        hog
    });
    eventually("two are left at most", || closed_for(&broker, EVICTION) >= 4);
    assert!(held(&broker) <= HELD_BYTES);
    assert_serves(&broker, &topic);
    drop(hogs);
    eventually("nothing is held", || held(&broker) == 0.0);
}

#[test]
fn a_producer_that_never_reads_is_closed_when_its_requests_fill_the_budget() {
    let mut broker = Broker::new(&["queued.max.request.bytes=50000", "kring.slow.client.ms=1"]);
    LITTLE_TO_HOLD.iter().for_each(|setting| broker.set(setting));
    broker.restart();
    let topic = broker.client().new_topic(1, &[]);
    // Each reply repeats the name, and each request fits the first read.
    let unknown = Topic { name: "x".repeat(900), ..Topic::unknown() };
    let request = unknown.produce_request(0, Batch::of(["a"]).encode());
    let mut hog = broker.connect();
    while hog.try_send(PRODUCE_VERSION, &request).is_ok() {}
    eventually("the log says why", || closed_for(&broker, TOO_SLOW) == 1);
    assert_serves(&broker, &topic);
}

#[test]
fn large_long_polls_stop_no_produce_and_are_answered_early_past_the_limit() {
    let mut broker = Broker::new(&["queued.max.request.bytes=1000"]);
    LITTLE_TO_HOLD.iter().for_each(|setting| broker.set(setting));
    broker.restart();
    let (idle, topic) = (broker.client().new_topic(40, &[]), broker.client().new_topic(1, &[]));
    let positions: Vec<_> = (0..40).map(|index| (index, 0)).collect();
    let poll = idle.fetch_request(&positions).with_max_wait_ms(i32::MAX);
    let mut pollers: Vec<_> = (0..120).map(|_| broker.connect()).collect();
    let replies: Vec<_> = pollers.iter_mut().map(|it| it.send(FETCH_VERSION, &poll)).collect();
    let answered =
        || broker.find_metric("kring_request_duration_seconds_count", &[("api", "Fetch")]);
    eventually("some are answered", || answered().is_some_and(|count| count > 0.0));
    assert!(held(&broker) <= HELD_BYTES);
    assert_serves(&broker, &topic);

    broker.client().produce(&idle, 0, &Batch::of(["wake"]));
    let has_records = pollers.iter_mut().zip(replies).map(|(poller, reply)| {
        let reply = poller.receive(reply);
        !reply.responses[0].partitions[0].records.as_ref().unwrap().is_empty()
    });
    assert!((1..120).contains(&has_records.filter(|&it| it).count()));
}

fn with_few_descriptors(settings: &[&str]) -> Broker {
    let mut broker = Broker::new(&["kring.shards=1", "kring.fetch.path=sendfile"]);
    settings.iter().for_each(|setting| broker.set(setting));
    broker.limit("nofile", 384);
    broker.restart();
    broker
}

#[test]
fn connections_leave_descriptors_for_the_logs() {
    let broker = with_few_descriptors(&[]);
    let topic = broker.client().new_topic(200, &[]);
    let mut early = broker.connect();
    assert!(early.try_metadata(&[]).is_ok());
    let admit = |_| Some(broker.connect()).and_then(|mut it| it.try_metadata(&[]).ok().map(|_| it));
    let admitted: Vec<_> = (0..200).filter_map(admit).collect();
    assert!((120..144).contains(&admitted.len()), "{}", admitted.len());
    assert!(broker.log().contains("raise `ulimit -n`"));

    for index in 0..200 {
        let request = topic.produce_request(index, Batch::of(["a"]).encode());
        assert_eq!(outcome(&early.call(PRODUCE_VERSION, &request)), (0, 0));
    }
    let positions: Vec<_> = (0..200).map(|index| (index, 0)).collect();
    let reply = early.call(FETCH_VERSION, &topic.fetch_request(&positions));
    let partitions = &reply.responses[0].partitions;
    assert!(partitions.iter().all(|partition| partition.error_code == 0));
    let filled = partitions.iter().filter(|it| !it.records.as_ref().unwrap().is_empty());
    assert!((1..384 / 8).contains(&filled.count()));
}

#[test]
fn unread_replies_give_their_files_back_when_descriptors_run_short() {
    let broker = with_few_descriptors(&["socket.send.buffer.bytes=4096", "kring.slow.client.ms=1"]);
    let (topic, mut producer) = (broker.client().new_topic(384, &[]), broker.connect());
    let batch = bytes::Bytes::from(Batch::of(["x".repeat(80_000)]).encode());
    let mut hogs = Vec::new();
    for first in (0..384).step_by(16) {
        let positions: Vec<_> = (first..first + 16).map(|index| (index, 0)).collect();
        for &(index, _) in &positions {
            let request = topic.produce_request(index, batch.clone());
            eventually("a write is taken", || {
                outcome(&producer.call(PRODUCE_VERSION, &request)).0 == 0
            });
        }
        let mut hog = broker.connect();
        socket2::SockRef::from(&hog.stream).set_recv_buffer_size(4096).unwrap();
        _ = hog.send(FETCH_VERSION, &topic.fetch_request(&positions));
        hog.stream.peek(&mut [0]).unwrap();
        hogs.push(hog);
    }
    eventually("one is closed", || closed_for(&broker, EVICTION) > 0);
}
