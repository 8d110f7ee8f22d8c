//! Every fault is counted exactly, and nothing else is.

use crate::broker::Broker;
use crate::lab::{Lab, fates, number};
use crate::proxy::{Fault, Proxy};

/// Sends 200 records, one in each request, through a proxy.
fn through(producer: &str, exit: i32, choose: fn(usize) -> Fault) -> [u64; 4] {
    let (proxy, lab) = (
        Proxy::start(choose),
        Lab::with_workload("producerRate: 200\nduration: 1s\nconsumerMode: assigned"),
    );
    lab.write_driver(&format!("batch.size=0 {producer}"), "");
    let finished =
        lab.command(&format!("run w.yaml --driver d.yaml --output r.json {}", proxy.flag()));
    match exit {
        0 => finished.expect_health(),
        _ => finished.expect(exit, "records were lost, duplicated or reordered"),
    }
    fates(&lab.json("r.json"))
}

#[test]
fn lost_records_are_counted_also_at_the_end_of_the_log() {
    let choose =
        |request| if matches!(request, 10 | 50..53 | 198..) { Fault::Lose } else { Fault::None };
    assert_eq!(through("enable.idempotence=false", 1, choose), [200, 6, 0, 0]);
}

#[test]
fn duplicated_records_are_counted() {
    let choose = |request| if request % 50 == 49 { Fault::Duplicate } else { Fault::None };
    assert_eq!(through("enable.idempotence=false", 1, choose), [200, 0, 4, 0]);
}

#[test]
fn reordered_records_are_counted() {
    let choose = |request| if request % 70 == 20 { Fault::Reorder } else { Fault::None };
    assert_eq!(through("enable.idempotence=false", 1, choose), [200, 0, 0, 3]);
}

#[test]
fn a_retry_after_a_lost_reply_duplicates_only_without_idempotence() {
    let choose = |request| if matches!(request, 20 | 40) { Fault::Cut } else { Fault::None };
    assert_eq!(through("enable.idempotence=true", 0, choose), [200, 0, 0, 0]);
    assert_eq!(
        through("enable.idempotence=false max.in.flight.requests.per.connection=1", 1, choose),
        [200, 0, 2, 0]
    );
}

#[test]
fn a_failed_record_is_not_a_lost_one() {
    let choose = |request| if request == 20 { Fault::Cut } else { Fault::None };
    assert_eq!(
        through("retries=0 max.in.flight.requests.per.connection=1", 0, choose),
        [199, 0, 0, 0]
    );
}

#[test]
fn healthy_group_churn_raises_no_alarm() {
    let lab = Lab::with_workload(
        "partitionsPerTopic: 6\nkeyDistributor: ZIPF\nsubscriptionsPerTopic: 2\n\
         consumerPerSubscription: 2\n\
         producersPerTopic: 2\nproducerRate: 500\nduration: 3s\n\
         events: [{at: 500ms, join: {consumers: 2}}, {at: 1500ms, leave: {consumers: 3}}]",
    );
    lab.write_driver("", "heartbeat.interval.ms=100 enable.auto.commit=false");
    let broker = Broker::start();
    let result = lab.run(&format!("--driver d.yaml {}", broker.flag()));
    let [acked, faults @ ..] = fates(&result);
    assert!(acked >= 1500 && faults == [0; 3]);
    assert_eq!(number(&result, "/measured/delivered"), 2.0 * acked as f64);
    assert_eq!(result["measured"]["events"][1]["name"], "leave 3");
}

#[test]
fn every_codec_and_level_of_acknowledgement_is_verified() {
    let broker = Broker::start();
    let lab = Lab::with_workload(
        "topics: 2\npartitionsPerTopic: 3\nrandomBytesRatio: 0.5\nproducerRate: 400\n\
         duration: 500ms",
    );
    for (codec, acks) in [("gzip", "all"), ("snappy", "1"), ("lz4", "0"), ("zstd", "all")] {
        lab.write_driver(&format!("compression.type={codec} acks={acks} linger.ms=20"), "");
        let result = lab.run(&format!("--driver d.yaml {}", broker.flag()));
        assert_eq!(
            (fates(&result), number(&result, "/measured/delivered")),
            ([200, 0, 0, 0], 200.0),
            "{codec}"
        );
    }
}

#[test]
fn a_broker_that_is_killed_and_restarted_loses_nothing() {
    let lab = Lab::with_workload(
        "partitionsPerTopic: 4\npartitionDistributor: ZIPF\narrivals: poisson\n\
         producerRate: 500\nduration: 3s\n\
         events: [{at: 1s, kill: {broker: 1}}, {at: 1500ms, restart: {broker: 1}}]",
    );
    let result = lab.run("--launch kring:1");
    assert_eq!((&fates(&result)[1..], number(&result, "/measured/failed")), (&[0; 3][..], 0.0));
    let events = ["at_s", "duration_s"].map(|field| {
        [0, 1].map(|event| number(&result, &format!("/measured/events/{event}/{field}")))
    });
    assert!(
        events[0][0] + events[1][0] > events[0][1],
        "the kill is not over before the restart: {events:?}"
    );
}

#[test]
fn records_that_retention_takes_before_they_are_read_are_not_called_lost() {
    let lab = Lab::with_workload(
        "producerRate: 200\nduration: 250ms\nconsumerMode: assigned\nbacklogDrainRatio: 0.5",
    );
    lab.write("d.yaml", "topicConfig: {segment.bytes: 1000, retention.ms: 1}");
    lab.write(
        "server.properties",
        "log.retention.check.interval.ms=50\nlog.initial.task.delay.ms=0",
    );
    lab.command("run w.yaml --backlog 40KB --driver d.yaml --broker-config server.properties --output r.json")
        .expect(3, "retention deleted");
    assert_eq!(fates(&lab.json("r.json"))[1..], [0; 3]);
}
