//! Transactions, and what verification makes of a broker that gets them wrong.

use serde_json::Value;

use crate::lab::{Finished, Lab, fates, number};
use crate::proxy::{Fault, Forgery, Proxy};

const PRODUCE: u8 = 0;
const API_VERSIONS: u8 = 18;
const END_TXN: u8 = 26;
const INVALID_TXN_STATE: u8 = 48;

/// 20 transactions of 10 records, of which every fourth is aborted.
pub fn lab(isolation: &str) -> Lab {
    let lab = Lab::with_workload(
        "partitionsPerTopic: 3\npartitionDistributor: UNIFORM\nconsumerMode: assigned\n\
         producerRate: 200\nduration: 1s\ndrainTimeout: 20s",
    );
    let clients = format!(
        "producerConfig: {{transactional.id: t}}\nconsumerConfig: {{isolation.level: {isolation}}}"
    );
    lab.write("d.yaml", format!("requestsPerTransaction: 10\nabortShare: 25%\n{clients}"));
    lab
}

fn count(result: &Value, name: &str) -> u64 {
    number(result, &format!("/measured/transactions/{name}")) as u64
}

/// A busy machine may keep the last records from being sent.
#[track_caller]
pub fn check_counts(result: &Value) {
    let [committed, aborted, failed, aborted_records] =
        ["committed", "aborted", "failed", "aborted_records"].map(|name| count(result, name));
    let [acked, faults @ ..] = fates(result);
    assert_eq!((faults, failed, count(result, "aborted_delivered")), ([0; 3], 0, 0));
    assert_eq!(acked + aborted_records + number(result, "/measured/unsent") as u64, 200);
    assert_eq!([acked, aborted_records].map(|it| it.div_ceil(10)), [committed, aborted]);
    assert!(committed.abs_diff(3 * aborted) <= 2 && count(result, "commit_us/p50") > 0);
    assert_eq!(number(result, "/measured/delivered") as u64, acked);
}

/// Runs through a proxy that changes what passes.
fn run_forged(lab: &Lab, forge: Forgery) -> Finished {
    let proxy = Proxy::forging(forge, |_| Fault::None);
    lab.command(&format!("run w.yaml --driver d.yaml --output r.json {}", proxy.flag()))
}

/// The flag is the last field, before the count of tagged ones.
fn set_outcome(api: u8, is_reply: bool, frame: &mut [u8], commits: bool) {
    if api == END_TXN && !is_reply {
        frame[frame.len() - 2] = commits.into();
    }
}

#[test]
fn only_committed_records_count_under_either_isolation() {
    for isolation in ["read_committed", "read_uncommitted"] {
        check_counts(&lab(isolation).run("--driver d.yaml"));
    }
}

#[test]
fn a_cluster_without_the_new_protocol_is_told_of_each_partition() {
    let lab = lab("read_committed");
    let finished = run_forged(&lab, |api, is_reply, frame| {
        assert!(is_reply || api != PRODUCE || frame[3] == 11);
        let feature = frame.windows(11).rposition(|name| name == b"transaction");
        feature.filter(|_| api == API_VERSIONS && is_reply).inspect(|&start| frame[start] = b'x');
    });
    finished.expect_health();
    check_counts(&lab.json("r.json"));
}

#[test]
fn an_abort_that_commits_and_a_commit_that_aborts_are_found() {
    let lab = lab("read_committed");
    run_forged(&lab, |api, is_reply, frame| set_outcome(api, is_reply, frame, true))
        .expect(1, "records of aborted transactions were delivered");
    assert!(count(&lab.json("r.json"), "aborted_delivered") >= 10);

    run_forged(&lab, |api, is_reply, frame| set_outcome(api, is_reply, frame, false))
        .expect(1, "records were lost");
}

#[test]
fn a_refused_commit_that_takes_effect_is_found() {
    let lab = lab("read_committed");
    run_forged(&lab, |api, is_reply, frame| {
        // The code follows the correlation id, a count of tags and the throttle time.
        if api == END_TXN && is_reply {
            frame[10] = INVALID_TXN_STATE;
        }
    })
    .expect(1, "records of aborted transactions were delivered");
}

#[test]
fn the_run_waits_for_a_slow_consumer_to_pass_what_was_aborted() {
    let lab = lab("read_committed");
    let slow = "isolation.level: read_committed, fetch.min.bytes: 1000000, fetch.max.wait.ms: 3000";
    lab.write(
        "d.yaml",
        format!("requestsPerTransaction: 10\nabortShare: 1\nconsumerConfig: {{{slow}}}"),
    );
    run_forged(&lab, |api, is_reply, frame| set_outcome(api, is_reply, frame, true))
        .expect(1, "records of aborted transactions were delivered");
}

#[test]
fn transactions_go_on_without_a_loss_when_their_brokers_are_killed() {
    let lab = Lab::with_workload(
        "partitionsPerTopic: 3\npartitionDistributor: UNIFORM\nconsumerMode: assigned\n\
         producersPerTopic: 3\nproducerRate: 150\nduration: 3s\nevents: [{at: 1s, kill: {broker: 1}}, \
         {restart: {broker: 1}}, {kill: {broker: 2}}]",
    );
    lab.write("server.properties", "transaction.state.log.num.partitions=3");
    lab.write(
        "d.yaml",
        "requestsPerTransaction: 20\nabortShare: 0.2\nconsumerConfig: {isolation.level: read_committed}",
    );
    let result = lab.run("--driver d.yaml --launch kring:3 --broker-config server.properties");
    assert_eq!(fates(&result)[1..], [0; 3]);
    assert!(number(&result, "/measured/phases/2/transactions/committed") > 0.0);
}
