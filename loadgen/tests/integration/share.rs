//! Share consumers, and what verification makes of a broker that gets them wrong.
//!
//! `KRING_CONFORMANCE=kafka` runs the module `conformance` on Apache Kafka.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{
    ListGroupsRequest, ResponseHeader, ShareFetchRequest, ShareFetchResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
use serde_json::Value;

use crate::broker::{Broker, is_kafka_chosen};
use crate::lab::{Finished, Lab, fates, number};
use crate::proxy::{Fault, Forgery, Proxy};

const SHARE_FETCH: u8 = 78;
const VERSION: i16 = 2;
const FLEXIBLE_HEADER: i16 = 1;

/// So that groups form, and locks run out, within a test's time.
const SETTINGS: &str = "share.coordinator.state.topic.num.partitions=1\n\
    group.share.min.heartbeat.interval.ms=100\ngroup.share.heartbeat.interval.ms=100\n\
    group.share.min.record.lock.duration.ms=1000\n";
const ONE_REPLICA: &str =
    "share.coordinator.state.topic.replication.factor=1\nshare.coordinator.state.topic.min.isr=1";
const LOAD: &str = "consumerMode: share\nproducerRate: 200\nduration: 1s\n";

fn broker(advertised: Option<&str>) -> Broker {
    Broker::chosen(advertised, &format!("{SETTINGS}{ONE_REPLICA}"))
}

fn count(result: &Value, name: &str) -> u64 {
    number(result, &format!("/measured/{name}")) as u64
}

#[track_caller]
fn check_delivered(result: &Value, groups: u64) {
    let [acked, faults @ ..] = fates(result);
    assert_eq!((faults, count(result, "share/delivered_after_acceptance")), ([0; 3], 0));
    assert!(acked > 0 && count(result, "share/accepted") > 0, "{}", result["run"]["troubles"]);
    assert_eq!(count(result, "delivered"), groups * acked);
}

/// Runs one consumer on one partition through a proxy.
fn through(forge: Forgery, fields: &str) -> (Lab, Finished) {
    let proxy = Proxy::before(broker, forge, |_| Fault::None);
    let lab = Lab::with_workload(&format!("{LOAD}{fields}"));
    let consumer = "fetch.max.wait.ms=50 share.record.lock.duration.ms=1000 max.poll.records=10";
    lab.write_driver("batch.size=0", consumer);
    let arguments = format!("run w.yaml --driver d.yaml --output r.json {}", proxy.flag());
    let finished = lab.command(&arguments);
    (lab, finished)
}

/// Changes the partitions of a reply that has acquired records.
fn forge_reply(frame: &mut Vec<u8>, change: impl FnOnce(&mut Vec<PartitionData>)) {
    let mut body = Bytes::from(frame.clone());
    ResponseHeader::decode(&mut body, FLEXIBLE_HEADER).unwrap();
    frame.truncate(frame.len() - body.len());
    let mut reply = ShareFetchResponse::decode(&mut body, VERSION).unwrap();
    let partitions = reply.responses.first_mut().map(|topic| &mut topic.partitions);
    partitions.filter(|all| all.iter().any(|it| !it.acquired_records.is_empty())).map(change);
    reply.encode(frame, VERSION).unwrap();
}

fn acquired(data: &PartitionData) -> usize {
    data.acquired_records.iter().map(|it| (it.last_offset + 1 - it.first_offset) as usize).sum()
}

mod conformance {
    use super::*;

    #[test]
    fn each_group_gets_every_record_once_while_members_come_and_go() {
        let broker = broker(None);
        let lab = Lab::with_workload(&format!(
            "{LOAD}partitionsPerTopic: 2\nsubscriptionsPerTopic: 2\nconsumerPerSubscription: 3\n\
             probe: true\nevents: [{{at: 200ms, join: {{consumers: 2}}}}, {{leave: {{consumers: 3}}}}]"
        ));
        // Members then acquire parts of one batch.
        lab.write_driver(
            "linger.ms=50 compression.type=lz4",
            "share.acquire.mode=record_limit max.poll.records=3 fetch.max.wait.ms=50",
        );
        let result = lab.run(&format!("--driver d.yaml --html r.html {}", broker.flag()));
        check_delivered(&result, 2);
        assert_eq!(count(&result, "redelivered"), 0, "{}", result["run"]["troubles"]);
        assert!(lab.read("r.html").contains("acceptances confirmed, 0 delivered again"));
        assert_eq!(broker.call(&ListGroupsRequest::default(), 4).groups, []);

        let lab = Lab::with_workload(&format!("{LOAD}consumerPerSubscription: 2"));
        let driver = "requestsPerTransaction: 10\nabortShare: 25%\nconsumerConfig: \
                      {isolation.level: read_committed, fetch.max.wait.ms: 50}";
        lab.write("d.yaml", driver);
        let result = lab.run(&format!("--driver d.yaml {}", broker.flag()));
        check_delivered(&result, 1);
        assert!(count(&result, "transactions/aborted_records") > 0);
    }

    #[test]
    fn records_that_the_group_never_gets_are_lost() {
        static WITHHELD: AtomicUsize = AtomicUsize::new(0);
        let withhold = |api, is_reply, frame: &mut Vec<u8>| {
            if (api, is_reply) == (SHARE_FETCH, true) && WITHHELD.load(Ordering::Relaxed) == 0 {
                forge_reply(frame, |partitions| {
                    WITHHELD.store(acquired(&partitions[0]), Ordering::Relaxed);
                    partitions[0].records = Some(Bytes::new());
                });
            }
        };
        let (lab, finished) = through(withhold, "drainTimeout: 6s");
        finished.expect(1, "records were lost");
        assert_eq!(
            fates(&lab.json("r.json"))[1..],
            [WITHHELD.load(Ordering::Relaxed) as u64, 0, 0]
        );
    }

    #[test]
    fn a_delivery_after_a_confirmed_acceptance_fails_the_run_and_its_comparison() {
        static REPLIES: Mutex<Vec<PartitionData>> = Mutex::new(Vec::new());
        let replay = |api, is_reply, frame: &mut Vec<u8>| {
            if (api, is_reply) == (SHARE_FETCH, true) {
                forge_reply(frame, |partitions| {
                    let replies = &mut *REPLIES.lock().unwrap();
                    replies.push(partitions[0].clone());
                    if replies.len() == 3 {
                        partitions.insert(0, replies[0].clone());
                    }
                });
            }
        };
        let (lab, finished) = through(replay, "");
        let fault = "delivered again after their acceptance was confirmed";
        finished.expect(1, fault);
        let (result, replayed) = (lab.json("r.json"), acquired(&REPLIES.lock().unwrap()[0]));
        assert_eq!(count(&result, "share/delivered_after_acceptance"), replayed as u64);
        assert_eq!(fates(&result)[1..], [0; 3]);
        lab.command("compare --baseline r.json --candidate r.json").expect(1, fault);
        lab.command("merge r.json --output merged.json").expect(1, fault);
    }

    #[test]
    fn a_delivery_after_a_refused_acceptance_is_no_fault() {
        static ACKNOWLEDGING: AtomicUsize = AtomicUsize::new(0);
        let break_session = |api, is_reply, frame: &mut Vec<u8>| {
            if (api, is_reply) != (SHARE_FETCH, false) {
                return;
            }
            let mut body = Bytes::from(frame.clone());
            decode_request_header_from_buffer(&mut body).unwrap();
            frame.truncate(frame.len() - body.len());
            let mut request = ShareFetchRequest::decode(&mut body, VERSION).unwrap();
            let mut partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
            if partitions.any(|it| !it.acknowledgement_batches.is_empty())
                && ACKNOWLEDGING.fetch_add(1, Ordering::Relaxed) == 1
            {
                request.share_session_epoch += 1;
            }
            request.encode(frame, VERSION).unwrap();
        };
        let (lab, finished) = through(break_session, "");
        finished.expect_health();
        check_delivered(&lab.json("r.json"), 1);
        assert!(count(&lab.json("r.json"), "redelivered") > 0);
    }

    #[test]
    fn consumers_follow_leaders_through_a_move_and_a_failover() {
        let lab = Lab::with_workload(&format!(
            "{LOAD}partitionsPerTopic: 3\npartitionDistributor: UNIFORM\nconsumerPerSubscription: 4\n\
             probe: true\nevents: [{{at: 500ms, elect: {{share: 1}}}}, {{kill: {{broker: 2}}}}]"
        ));
        lab.write_driver("", "fetch.max.wait.ms=50 share.record.lock.duration.ms=2000");
        lab.write("server.properties", format!("{SETTINGS}offsets.topic.num.partitions=1"));
        let product = if is_kafka_chosen() { "kafka" } else { "kring" };
        let flags =
            format!("--driver d.yaml --launch {product}:3 --broker-config server.properties");
        let result = lab.run(&flags);
        check_delivered(&result, 1);
        let settings = &result["run"]["launched"]["settings"];
        assert_eq!(settings["share.coordinator.state.topic.min.isr"], "2");
    }
}
