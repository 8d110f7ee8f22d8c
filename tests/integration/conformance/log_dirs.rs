//! AlterReplicaLogDirs, and what DescribeLogDirs and Kafka's tools show of it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::*;

const RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

/// The throttle is the whole broker's, so these cases take turns.
fn broker() -> (MutexGuard<'static, ()>, Client) {
    static TURN: Mutex<()> = Mutex::new(());
    (TURN.lock().unwrap_or_else(PoisonError::into_inner), target_with_two_directories())
}

/// Too large to pass a throttle before that takes hold.
fn large_topic(client: &Client) -> Topic {
    let topic = client.new_topic(1, &[]);
    (0..8).for_each(|_| _ = client.produce(&topic, 0, &Batch::of([vec![7; 900_000]])));
    topic
}

fn throttle(client: &Client, bytes_per_second: &str) {
    let id = client.brokers().keys().next().unwrap().to_string();
    let request = alter_request(BROKER_RESOURCE, &id, &[(SET, RATE, Some(bytes_per_second))]);
    assert_eq!(client.connect().call(1, &request).responses[0].error_code, 0);
    // Changes take hold in order.
    client.new_topic(1, &[]);
}

#[test]
fn every_version_moves_a_replica_with_its_records_and_its_producers() {
    let (_turn, client) = broker();
    let (topic, mut connection) = (client.new_topic(1, &[]), client.connect());
    for (offset, version) in (0..).zip(versions::<AlterReplicaLogDirsRequest>()) {
        let batch = Batch::of([version.to_string()]).by(7, 0, offset);
        assert_eq!(client.produce(&topic, 0, &batch), i64::from(offset));
        let to = 1 - connection.directory_of(&topic, 0);
        let request = topic.move_request(0, &connection.log_dirs()[to].0);
        let [result] = &connection.call(version, &request).results[..] else { panic!() };
        let [partition] = &result.partitions[..] else { panic!("{result:?}") };
        assert_eq!(result.topic_name, topic.wire_name());
        assert_eq!((partition.partition_index, partition.error_code), (0, 0));

        eventually("it has moved", || connection.directory_of(&topic, 0) == to);
        assert_eq!(client.produce(&topic, 0, &batch), i64::from(offset), "a resend is recognised");
    }
    assert_eq!(client.values(&topic, 0), ["1", "2"]);
}

#[test]
fn what_cannot_move_gets_its_own_error() {
    let (_turn, client) = broker();
    let (topic, unknown) = (client.new_topic(1, &[]), Topic::unknown());
    let mut connection = client.connect();
    let here = connection.directory_of(&topic, 0);
    let path = connection.log_dirs().remove(here).0;
    let rows = [
        ("where it is", topic.move_request(0, &path), Ok(())),
        ("no such directory", topic.move_request(0, "/no/such"), Err(LogDirNotFound)),
        ("a slash at the end", topic.move_request(0, &format!("{path}/")), Err(LogDirNotFound)),
        ("no path", topic.move_request(0, ""), Err(LogDirNotFound)),
        ("neither", unknown.move_request(0, "/no/such"), Err(LogDirNotFound)),
        ("no such topic", unknown.move_request(0, &path), Err(UnknownTopicOrPartition)),
        ("no such partition", topic.move_request(1, &path), Err(UnknownTopicOrPartition)),
        ("a negative partition", topic.move_request(-1, &path), Err(UnknownTopicOrPartition)),
    ];
    check_table(rows, |request| {
        outcome(connection.call(2, &request).results[0].partitions[0].error_code, ())
    });
    assert_eq!(connection.directory_of(&topic, 0), here);
    assert_eq!(connection.call(2, &AlterReplicaLogDirsRequest::default()).results, []);
}

#[test]
fn replicas_that_do_not_exist_yet_are_made_where_they_were_asked_for() {
    let (_turn, client) = broker();
    let (coming, mut connection) = (Topic::unknown(), client.connect());
    let places = [1, 1, 1, 0, 1, 1];
    for (partition, place) in (0..).zip(places) {
        assert_eq!(connection.start_move(&coming, partition, place), Err(UnknownTopicOrPartition));
    }
    let topic = client.create_topic(&coming.name, 6, 1, &[]);
    assert_eq!([0, 1, 2, 3, 4, 5].map(|index| connection.directory_of(&topic, index)), places);
}

#[test]
fn a_throttled_move_shows_its_future_log_and_can_be_cancelled() {
    let (_turn, client) = broker();
    let (topic, mut connection) = (large_topic(&client), client.connect());
    let from = connection.directory_of(&topic, 0);
    throttle(&client, "1000");
    assert_eq!(connection.start_move(&topic, 0, 1 - from), Ok(()));
    eventually("the copy has begun", || connection.logs(&topic, 0)[1 - from].1.partition_size > 0);
    std::thread::sleep(A_MOMENT);
    let logs = connection.logs(&topic, 0);
    let (current, future) = (&logs[from].1, &logs[1 - from].1);
    assert_eq!((current.is_future_key, current.offset_lag, future.is_future_key), (false, 0, true));
    assert!((1..=8).contains(&future.offset_lag) && future.partition_size < current.partition_size);

    assert_eq!(connection.start_move(&topic, 0, from), Ok(()));
    assert_eq!(connection.directory_of(&topic, 0), from);
    throttle(&client, &i64::MAX.to_string());
    connection.move_across(&topic, 0);
    assert_eq!(client.records(&topic, 0).len(), 8);
}

#[cfg(feature = "peers")]
#[test]
fn the_reassignment_tool_moves_a_replica_and_the_log_dirs_tool_shows_it() {
    use serde_json::{Value, json};

    let (_turn, client) = broker();
    let (topic, mut connection) = (large_topic(&client), client.connect());
    let (id, from) = (*client.brokers().keys().next().unwrap(), connection.directory_of(&topic, 0));
    let (path, scratch) = (connection.log_dirs().remove(1 - from).0, scratch_directory());
    let moved = json!({"topic": topic.name, "partition": 0, "replicas": [id], "log_dirs": [path]});
    let plan = scratch.path().join("plan.json");
    std::fs::write(&plan, json!({"version": 1, "partitions": [moved]}).to_string()).unwrap();
    let tool = |class: &str| {
        Program::kafka_tool(&format!("org.apache.kafka.tools.{class}"))
            .args(["--bootstrap-server", client.bootstrap()])
    };
    let reassign =
        || tool("reassign.ReassignPartitionsCommand").arg("--reassignment-json-file").arg(&plan);

    let report = reassign().args(["--execute", "--replica-alter-log-dirs-throttle", "1000"]).run();
    assert!(report.contains(&format!("moving log directory to {path}")), "{report}");
    let listing = tool("LogDirsCommand").args(["--describe", "--topic-list", &topic.name]).run();
    let listing: Value = serde_json::from_str(listing.lines().last().unwrap()).unwrap();
    let directories = listing["brokers"][0]["logDirs"].as_array().unwrap();
    assert_eq!(directories.len(), 2);
    for directory in directories {
        let log = &directory["partitions"][0];
        assert_eq!(log["partition"], format!("{}-0", topic.name));
        assert_eq!(log["isFuture"], directory["logDir"] == path.as_str(), "{listing}");
    }

    throttle(&client, &i64::MAX.to_string());
    assert_eq!(connection.directory_of(&topic, 0), 1 - from);
    let report = reassign().arg("--verify").run();
    let done = format!("Reassignment of replica {}-0-{id} completed successfully", topic.name);
    assert!(report.contains(&done) && report.contains("Clearing broker-level"), "{report}");
}
