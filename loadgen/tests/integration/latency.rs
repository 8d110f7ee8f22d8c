//! Latency counts from the time at which a record was due.

use crate::broker::Broker;
use crate::lab::{Lab, fates, number};

#[test]
fn a_freeze_of_one_second_in_ten_gives_a_p99_of_nine_tenths() {
    let lab = Lab::with_workload(
        "producerRate: 200\nduration: 10s\nevents: [{at: 4s, freeze: {broker: 1, for: 1s}}]",
    );
    // The buffer fills at once, so nearly all of the stall is spent before the send.
    lab.write_driver("buffer.memory=2000", "");
    let result = lab.run("--launch kring:1 --driver d.yaml");
    let stall = number(&result, "/measured/events/0/duration_s") * 1e6;
    for kind in ["produce_us", "end_to_end_us"] {
        let p99 = number(&result, &format!("/measured/{kind}/p99"));
        assert!((850_000.0..stall).contains(&p99), "{kind}: {p99}, in a stall of {stall}");
    }
    assert!(number(&result, "/measured/events/0/longest_ack_gap_us") > 900_000.0);
    assert!(number(&result, "/measured/phases/1/produce_us/max") > 900_000.0);
    // Timed from the send, the same run hides it.
    assert!(
        number(&result, "/aggregatedPublishLatency99pct") * 1000.0
            < number(&result, "/measured/produce_us/p99")
    );
}

#[test]
fn a_rate_beyond_reach_is_said_to_be_missed() {
    let lab =
        Lab::with_workload("producerRate: 500000000\nduration: 250ms\nsubscriptionsPerTopic: 0");
    lab.command("run w.yaml --output r.json").expect(3, "the rate was missed");
    let result = lab.json("r.json");
    let [acked, failed, unsent] =
        ["acked", "failed", "unsent"].map(|name| number(&result, &format!("/measured/{name}")));
    assert_eq!(acked + failed + unsent, 125_000_000.0);
    assert!(number(&result, "/measured/produce_us/p50") >= 120e6, "unsent records rank last");
}

#[test]
fn a_backlog_is_built_and_drained_before_the_duration_begins() {
    let lab = Lab::with_workload("producerRate: 1000\nduration: 1s\nconsumerMode: assigned");
    let broker = Broker::start();
    let result = lab.run(&format!("--backlog 150000 {}", broker.flag()));
    assert!(number(&result, "/measured/phases/1/end_to_end_us/max") > 1_000_000.0);
    assert_eq!(number(&result, "/measured/phases/2/acked"), 1000.0);
    assert_eq!(fates(&result)[1..], [0; 3]);
}

#[test]
fn a_search_steps_down_and_says_when_no_rate_holds() {
    let lab = Lab::with_workload(
        "producerRate: 2560\nduration: 200ms\nconsumerMode: assigned\nsearch: {p99: 1us}",
    );
    let broker = Broker::start();
    lab.command(&format!("run w.yaml --output r.json {}", broker.flag())).expect(3, "no rate held");
    let result = lab.json("r.json");
    assert_eq!(
        [0, 1, 8].map(|step| number(&result, &format!("/run/search/{step}/offered_per_sec"))),
        [2560.0, 1280.0, 10.0]
    );
    assert_eq!(broker.topics(), [""; 0]);
}
