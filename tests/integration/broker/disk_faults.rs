//! What clients see of a disk that stalls or fails. The broker runs in this process, over the injector.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kring::server::{Hooks, ServeError, serve};
use kring_config::Config;
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::{PRODUCE_VERSION, outcome};
use crate::conformance::steps::{BROKER_RESOURCE, SET, alter_request};
use crate::harness::{Batch, Client, EARLIEST, LATEST, Port, Topic, eventually, scratch_directory};
use crate::http::slow_requests::{HELD, THRESHOLD, latest};
use crate::storage::injector::{Fault, Injector, Operation};
use crate::storage::journal::{JOURNAL, SEGMENT};

const STORAGE_ERROR: i16 = 56;
/// Long enough for a wrong reply to arrive, on all but a very busy machine.
const A_MOMENT: Duration = Duration::from_millis(100);

struct FaultyBroker {
    client: Client,
    http: Port,
    injector: Arc<Injector>,
    root: TempDir,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<(), ServeError>>,
}

impl FaultyBroker {
    fn start() -> Self {
        Self::start_in(scratch_directory(), &["one"])
    }

    fn start_in(root: TempDir, directories: &[&str]) -> Self {
        let paths: Vec<_> =
            directories.iter().map(|name| root.path().join(name).display().to_string()).collect();
        let log_dirs = format!("log.dirs={}", paths.join(","));
        let http = Port::reserve();
        let settings = [
            "listeners=PLAINTEXT://127.0.0.1:0",
            &format!("kring.http.listener={}", http.address()),
            THRESHOLD,
            "kring.shards=2",
            &log_dirs,
        ];
        let (config, _) = Config::load(None, &settings.map(String::from)).unwrap();
        let (injector, (on_ready, ready), (stop, stopped)) =
            (Injector::new(), oneshot::channel(), oneshot::channel());
        let faults = injector.clone();
        let thread = thread::spawn(|| {
            let hooks = Hooks { faults: Some(faults), on_ready: Some(on_ready), on_commit: None };
            serve(config, hooks, async { drop(stopped.await) })
        });
        let client = Client::new(&format!("127.0.0.1:{}", ready.blocking_recv().unwrap()[0].port));
        Self { client, http, injector, root, stop, thread }
    }

    fn stop(self) -> Result<TempDir, ServeError> {
        drop(self.stop);
        self.thread.join().unwrap().map(|()| self.root)
    }

    /// A broker on what was synced. Metadata files do their own syncing, and are taken as they are.
    fn after_power_cut(self) -> Self {
        let survivor = self.injector.after_power_cut(self.root.path());
        self.injector.heal();
        let original = self.stop().unwrap();
        for file in ["one/metadata.redb", "one/metadata.sequence"] {
            std::fs::copy(original.path().join(file), survivor.path().join(file)).unwrap();
        }
        Self::start_in(survivor, &["one"])
    }

    fn wait_until_synced(&self, topic: &Topic) {
        let segment = format!("one/{}-0/{:020}.log", topic.name, 0);
        eventually("a record would survive a power cut", || {
            let survivor = self.injector.after_power_cut(self.root.path());
            std::fs::metadata(survivor.path().join(&segment)).is_ok_and(|file| file.len() > 0)
        });
    }

    fn produce(&self, topic: &Topic, partition: i32, batch: &Batch) -> (i16, i64) {
        outcome(
            &self
                .client
                .connect()
                .call(PRODUCE_VERSION, &topic.produce_request(partition, batch.encode())),
        )
    }
}

#[test]
fn neither_a_batch_nor_its_resend_is_acknowledged_or_readable_before_it_is_synced() {
    let broker = FaultyBroker::start();
    for (settings, operation) in
        [(&[][..], Operation::Write), (&["flush.messages=1"], Operation::Sync)]
    {
        let topic = broker.client.new_topic(1, settings);
        let request = topic.produce_request(0, Batch::of(["a"]).by(1, 0, 0).encode()).with_acks(1);
        broker.injector.inject(operation, SEGMENT, Fault::Hold);
        let mut connections = [broker.client.connect(), broker.client.connect()];
        let pending =
            connections.each_mut().map(|connection| connection.send(PRODUCE_VERSION, &request));
        eventually("the disk is held", || broker.injector.is_holding());
        assert!(connections.iter_mut().all(|connection| connection.is_silent_for(A_MOMENT)));
        assert_eq!(broker.client.offset(&topic, 0, LATEST), 0);

        broker.injector.heal();
        for (connection, pending) in connections.iter_mut().zip(pending) {
            assert_eq!(outcome(&connection.receive(pending)), (0, 0));
        }
        assert_eq!(broker.client.values(&topic, 0), ["a"]);
    }
    broker.stop().unwrap();
}

#[test]
fn a_slow_request_tells_a_write_from_a_sync() {
    let cases =
        [(&[][..], Operation::Write, "disk"), (&["flush.messages=1"], Operation::Sync, "sync")];
    for (settings, operation, cause) in cases {
        let broker = FaultyBroker::start();
        let (topic, mut connection) =
            (broker.client.new_topic(1, settings), broker.client.connect());
        broker.injector.inject(operation, SEGMENT, Fault::Hold);
        let pending =
            connection.send(PRODUCE_VERSION, &topic.produce_request(0, Batch::of(["a"]).encode()));
        eventually("the disk is held", || broker.injector.is_holding());
        thread::sleep(HELD);
        broker.injector.heal();
        connection.receive(pending);
        assert_eq!(latest(&broker.http.address(), "Produce")["waited_for"]["cause"], cause);
        broker.stop().unwrap();
    }
}

#[test]
fn a_power_cut_keeps_what_the_flush_settings_and_delete_records_promised() {
    let broker = FaultyBroker::start();
    let settings = [&["flush.messages=1"][..], &["flush.ms=10"], &[], &[]];
    let [every, timed, trimmed, lazy] =
        settings.map(|settings| broker.client.new_topic(1, settings));
    for topic in [&every, &timed, &trimmed, &lazy] {
        broker.client.produce(topic, 0, &Batch::of(["a", "b"]));
    }
    broker.client.delete_records(&trimmed, 1);
    broker.wait_until_synced(&timed);

    let broker = broker.after_power_cut();
    assert_eq!(broker.client.values(&every, 0), ["a", "b"]);
    assert_eq!(broker.client.values(&timed, 0), ["a", "b"]);
    assert_eq!(broker.client.offset(&trimmed, 0, EARLIEST), 1);
    assert_eq!(broker.client.offset(&lazy, 0, LATEST), 0);
    broker.stop().unwrap();
}

/// Kafka needs `log.flush.scheduler.interval.ms` as well.
#[test]
fn the_brokers_flush_interval_alone_syncs_a_record() {
    let broker = FaultyBroker::start();
    let setting = [(SET, "log.flush.interval.ms", Some("10"))];
    let altered = broker.client.connect().call(1, &alter_request(BROKER_RESOURCE, "", &setting));
    assert_eq!(altered.responses[0].error_code, 0);
    let topic = broker.client.new_topic(1, &[]);
    broker.client.produce(&topic, 0, &Batch::of(["a"]));
    broker.wait_until_synced(&topic);
    broker.stop().unwrap();
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers() {
    let broker = FaultyBroker::start();
    let topic = broker.client.new_topic(1, &[]);
    let batch = |value, sequence| Batch::of([value]).by(1, 0, sequence);
    assert_eq!(broker.produce(&topic, 0, &batch("a", 0)), (0, 0));
    for files in [SEGMENT, JOURNAL] {
        broker.injector.inject(Operation::Write, files, Fault::FailAfter(30, libc::ENOSPC));
    }
    assert_eq!(broker.produce(&topic, 0, &batch("b", 1)), (STORAGE_ERROR, -1));
    assert_eq!(
        broker.produce(&topic, 0, &batch("b", 1)),
        (STORAGE_ERROR, -1),
        "a resend is no duplicate"
    );
    assert_eq!(broker.client.values(&topic, 0), ["a"]);

    broker.injector.heal();
    eventually("writes are taken again", || broker.produce(&topic, 0, &batch("b", 1)) == (0, 1));
    let broker = FaultyBroker::start_in(broker.stop().unwrap(), &["one"]);
    assert_eq!(broker.client.values(&topic, 0), ["a", "b"]);
    broker.stop().unwrap();
}

#[test]
fn a_later_sequence_does_not_get_in_ahead_of_a_refused_first_batch() {
    let broker = FaultyBroker::start();
    let topic = broker.client.new_topic(1, &["max.message.bytes=1000"]);
    broker.client.produce(&topic, 0, &Batch::of(["deleted"]));
    broker.client.delete_records(&topic, 1);
    let mut connection = broker.client.connect();
    let mut send = |value: &str, sequence| {
        let request = topic.produce_request(0, Batch::of([value]).by(1, 0, sequence).encode());
        outcome(&connection.call(PRODUCE_VERSION, &request))
    };
    assert_eq!(send(&"x".repeat(2000), 0), (ResponseError::MessageTooLarge.code(), -1));
    assert_eq!(send("b", 1), (ResponseError::OutOfOrderSequenceNumber.code(), -1));
    assert_eq!([send("a", 0), send("b", 1)], [(0, 1), (0, 2)]);

    let coming = Topic::unknown();
    let request =
        |sequence| coming.produce_request(0, Batch::of(["a"]).by(1, 0, sequence).encode());
    let mut error = |sequence| outcome(&connection.call(PRODUCE_VERSION, &request(sequence))).0;
    assert_eq!(error(0), ResponseError::UnknownTopicOrPartition.code());
    broker.client.create_topic(&coming.name, 1, 1, &[]);
    assert_eq!([1, 0, 1].map(&mut error), [ResponseError::UnknownTopicOrPartition.code(), 0, 0]);
    assert_eq!(error(3), ResponseError::OutOfOrderSequenceNumber.code(), "they are stored by now");
    broker.stop().unwrap();
}

#[test]
fn an_io_error_takes_only_its_directory_offline_and_is_recorded() {
    let broker = FaultyBroker::start_in(scratch_directory(), &["one", "two"]);
    let topic = broker.client.new_topic(4, &[]);
    (0..4).for_each(|partition| {
        assert_eq!(broker.produce(&topic, partition, &Batch::of(["a"])), (0, 0))
    });
    let is_in_two = |partition: &i32| {
        broker.root.path().join(format!("two/{}-{partition}", topic.name)).exists()
    };
    let (failing, healthy): (Vec<_>, Vec<_>) = (0..4).partition(is_in_two);
    assert_eq!(failing.len(), 2);

    broker.injector.inject(Operation::Write, "/two/", Fault::Fail(libc::EIO));
    assert_eq!(broker.produce(&topic, failing[0], &Batch::of(["b"])), (STORAGE_ERROR, -1));
    broker.injector.heal();
    eventually("the other partition there has no leader", || {
        broker.client.metadata(&[&topic.name]).topics[0].partitions[failing[1] as usize].leader_id.0
            == -1
    });
    assert_eq!(broker.produce(&topic, failing[1], &Batch::of(["b"])), (STORAGE_ERROR, -1));
    assert_eq!(broker.produce(&topic, healthy[0], &Batch::of(["b"])), (0, 1));

    let root = broker.stop().unwrap();
    assert!(!root.path().join("one/kring.state").exists(), "the stop does not count as clean");
    let broker = FaultyBroker::start_in(root, &["one", "two"]);
    assert_eq!(broker.client.values(&topic, failing[0]), ["a"]);
    broker.stop().unwrap();
}

#[test]
fn a_move_to_a_full_or_failing_directory_is_given_up_and_the_partition_goes_on() {
    let broker = FaultyBroker::start_in(scratch_directory(), &["one", "two"]);
    let (topic, mut connection) = (broker.client.new_topic(1, &[]), broker.client.connect());
    assert_eq!(broker.produce(&topic, 0, &Batch::of(["a"])), (0, 0));
    for (code, error) in [(libc::ENOSPC, None), (libc::EIO, Some(ResponseError::KafkaStorageError))]
    {
        broker.injector.inject(Operation::Write, "-future/0", Fault::Fail(code));
        assert_eq!(connection.start_move(&topic, 0, 1), Ok(()));
        assert_eq!(connection.directory_of(&topic, 0), 0);
        eventually("only an I/O error takes it offline", || connection.log_dirs()[1].1 == error);
        broker.injector.heal();
    }
    assert_eq!(broker.produce(&topic, 0, &Batch::of(["b"])), (0, 1));
    broker.stop().unwrap();
}

#[test]
fn a_partition_that_is_moved_off_a_full_disk_takes_writes_again() {
    let broker = FaultyBroker::start_in(scratch_directory(), &["one", "two"]);
    let topic = broker.client.new_topic(1, &[]);
    assert_eq!(broker.produce(&topic, 0, &Batch::of(["a"])), (0, 0));
    broker.injector.inject(Operation::Write, "/one/", Fault::Fail(libc::ENOSPC));
    assert_eq!(broker.produce(&topic, 0, &Batch::of(["b"])), (STORAGE_ERROR, -1));

    assert_eq!(broker.client.connect().move_across(&topic, 0), 1);
    eventually("writes are taken again", || broker.produce(&topic, 0, &Batch::of(["b"])) == (0, 1));
    assert_eq!(broker.client.values(&topic, 0), ["a", "b"]);
    broker.injector.heal();
    broker.stop().unwrap();
}

#[test]
fn a_failed_sync_in_the_only_directory_ends_the_broker() {
    let broker = FaultyBroker::start();
    let topic = broker.client.new_topic(1, &["flush.messages=1"]);
    broker.injector.inject(Operation::Sync, SEGMENT, Fault::Fail(libc::EIO));
    let reply = broker
        .client
        .connect()
        .try_call(PRODUCE_VERSION, &topic.produce_request(0, Batch::of(["a"]).encode()));
    assert!(reply.ok().is_none_or(|reply| outcome(&reply) == (STORAGE_ERROR, -1)));
    eventually("the broker ends", || broker.thread.is_finished());
    assert!(matches!(broker.stop(), Err(ServeError::NoDirectoryLeft(_))));
}

#[test]
fn a_later_sequence_does_not_get_in_ahead_of_a_first_batch_that_was_rolled_back() {
    let broker = FaultyBroker::start();
    let topic = broker.client.new_topic(1, &[]);
    let mut connection = broker.client.connect();
    let mut send = |sequence| {
        let request = topic.produce_request(0, Batch::of(["a"]).by(1, 0, sequence).encode());
        outcome(&connection.call(PRODUCE_VERSION, &request))
    };
    broker.injector.inject(Operation::Write, SEGMENT, Fault::Fail(libc::ENOSPC));
    assert_eq!(send(0), (STORAGE_ERROR, -1));
    broker.injector.heal();
    eventually("writes are taken again", || broker.produce(&topic, 0, &Batch::of(["b"])) == (0, 0));
    assert_eq!(send(1), (STORAGE_ERROR, -1));
    assert_eq!([send(0), send(1)], [(0, 1), (0, 2)]);
    broker.stop().unwrap();
}

#[test]
fn batches_behind_a_retriable_failure_get_its_error_until_they_come_without_it() {
    let broker = FaultyBroker::start();
    let topic = broker.client.new_topic(1, &[]);
    let mut connection = broker.client.connect();
    let mut send = |sequence| {
        let request = topic.produce_request(0, Batch::of(["a"]).by(1, 0, sequence).encode());
        outcome(&connection.call(PRODUCE_VERSION, &request)).0
    };
    let out_of_order = ResponseError::OutOfOrderSequenceNumber.code();
    assert_eq!([0, 2].map(&mut send), [0, out_of_order]);
    broker.injector.inject(Operation::Write, "/one/", Fault::Fail(libc::ENOSPC));
    assert_eq!(send(1), STORAGE_ERROR);
    broker.injector.heal();
    eventually("writes are taken again", || broker.produce(&topic, 0, &Batch::of(["b"])).0 == 0);
    assert_eq!([2, 3, 2].map(&mut send), [STORAGE_ERROR, STORAGE_ERROR, out_of_order]);
    assert_eq!([1, 2, 3].map(send), [0; 3]);
    broker.stop().unwrap();
}

#[test]
fn a_slow_deletion_holds_up_only_the_log_that_needs_its_name() {
    let broker = FaultyBroker::start();
    let topic = broker.client.create_topic("slow", 1, 1, &["flush.messages=1"]);
    broker.injector.inject(Operation::Sync, SEGMENT, Fault::Hold);
    let mut connection = broker.client.connect();
    _ = connection.send(PRODUCE_VERSION, &topic.produce_request(0, Batch::of(["a"]).encode()));
    eventually("the log is busy", || broker.injector.is_holding());

    broker.client.delete_topic(&topic);
    let other = broker.client.new_topic(1, &[]);
    assert_eq!(broker.produce(&other, 0, &Batch::of(["b"])), (0, 0));
    assert!(broker.root.path().join("one/slow-0").exists());

    let again = thread::scope(|scope| {
        let creation = scope.spawn(|| broker.client.create_topic("slow", 1, 1, &[]));
        thread::sleep(A_MOMENT);
        assert!(!creation.is_finished());
        broker.injector.heal();
        creation.join().unwrap()
    });
    assert_eq!(broker.produce(&again, 0, &Batch::of(["c"])), (0, 0));
    assert_eq!(broker.client.values(&again, 0), ["c"]);
    broker.stop().unwrap();
}
