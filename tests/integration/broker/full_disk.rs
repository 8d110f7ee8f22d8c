//! A broker on a file system that is really full.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, InitProducerIdRequest};

use super::{PRODUCE_VERSION, outcome};
use crate::harness::{Batch, Broker, EARLIEST, LATEST, SmallDisk, Topic, eventually, text};

const TOPIC_RESOURCE: i8 = 2;

struct Stage {
    broker: Broker,
    topic: Topic,
    /// How many records are acknowledged.
    end: i64,
    disk: SmallDisk,
}

impl Stage {
    fn new() -> Option<Self> {
        let disk = SmallDisk::mount()?;
        let log_dirs = format!("log.dirs={}", disk.log_dir().display());
        let broker = Broker::start(&[&log_dirs, "log.retention.check.interval.ms=50"]);
        let topic = broker.client().new_topic(1, &["segment.bytes=1000000"]);
        Some(Self { broker, topic, end: 0, disk })
    }

    fn value(offset: i64) -> String {
        format!("{offset:>4}").repeat(75_000)
    }

    /// Each record is a batch whose sequence is its offset.
    fn send(&self, topic: &Topic, offset: i64) -> bool {
        let batch = Batch::of([Self::value(offset)]).by(1, 0, offset as i32);
        let request = topic.produce_request(0, batch.encode());
        let answer = outcome(&self.broker.connect().call(PRODUCE_VERSION, &request));
        assert!(
            [(0, offset), (ResponseError::KafkaStorageError.code(), -1)].contains(&answer),
            "{answer:?}"
        );
        answer.0 == 0
    }

    fn produce_until_refused(&mut self) {
        while self.send(&self.topic, self.end) {
            self.end += 1;
        }
    }

    /// The topic takes all that it can, and something else the rest.
    fn fill(&mut self) {
        self.produce_until_refused();
        self.disk.fill();
    }

    fn wait_for_writes(&mut self) {
        eventually("writes are taken again", || self.send(&self.topic, self.end));
        self.end += 1;
    }

    #[track_caller]
    fn assert_holds_all_from(&self, start: i64) {
        let expected: Vec<_> = (start..self.end).map(Self::value).collect();
        assert!(self.broker.client().values(&self.topic, 0) == expected);
        assert_eq!(self.broker.client().offset(&self.topic, 0, LATEST), self.end);
    }
}

#[test]
fn reads_go_on_through_a_stop_and_a_crash_and_deleting_records_makes_room() {
    let Some(mut stage) = Stage::new() else { return };
    stage.fill();
    assert!(stage.end > 10);
    stage.assert_holds_all_from(0);
    for end_run in [Broker::stop, Broker::kill] {
        end_run(&mut stage.broker);
        stage.disk.fill();
        stage.broker.restart();
        stage.fill();
        stage.assert_holds_all_from(0);
    }

    let start = stage.end - 2;
    stage.broker.client().delete_records(&stage.topic, start);
    stage.wait_for_writes();
    stage.broker.restart();
    stage.assert_holds_all_from(start);
}

#[test]
fn retention_can_be_lowered_to_make_room_and_the_offsets_and_producers_outlast_it() {
    let Some(mut stage) = Stage::new() else { return };
    stage.fill();
    let setting =
        AlterableConfig::default().with_name(text("retention.ms")).with_value(Some(text("1")));
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(text(&stage.topic.name))
        .with_configs(vec![setting]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    assert_eq!(stage.broker.connect().call(1, &request).responses[0].error_code, 0);
    eventually("all has expired", || {
        stage.broker.client().offset(&stage.topic, 0, EARLIEST) == stage.end
    });

    stage.broker.stop();
    stage.broker.restart();
    assert!(stage.send(&stage.topic, stage.end - 1), "a resend gets its first offset");
    stage.wait_for_writes();
}

#[test]
fn topics_are_made_and_deleted_and_that_makes_room() {
    let Some(mut stage) = Stage::new() else { return };
    stage.fill();
    let (client, request) = (stage.broker.client(), InitProducerIdRequest::default());
    assert_eq!(client.connect().call(4, &request.with_transactional_id(None)).error_code, 0);
    let old = std::mem::replace(&mut stage.topic, client.new_topic(1, &[]));
    stage.end = 0;
    stage.fill();

    client.delete_topic(&old);
    stage.wait_for_writes();
    stage.broker.restart();
    stage.assert_holds_all_from(0);
}

#[test]
fn without_inodes_a_log_cannot_roll_until_records_are_deleted() {
    let Some(mut stage) = Stage::new() else { return };
    (0..7).for_each(|_| stage.wait_for_writes());
    stage.broker.stop();
    stage.broker.restart();
    stage.disk.use_up_inodes();
    stage.produce_until_refused();
    assert!(stage.end >= 9 && stage.end % 3 == 0, "three batches fill a segment");
    stage.assert_holds_all_from(0);

    stage.broker.client().delete_records(&stage.topic, 6);
    stage.wait_for_writes();
    stage.assert_holds_all_from(6);
}

#[test]
fn changes_wait_for_room_once_the_metadata_store_has_used_up_its_own() {
    let Some(mut stage) = Stage::new() else { return };
    stage.wait_for_writes();
    let store =
        File::options().write(true).open(stage.disk.log_dir().join("metadata.redb")).unwrap();
    store.set_len(store.metadata().unwrap().len()).unwrap();
    stage.disk.fill();

    let replicas: Vec<_> = (0..1000).map(|index| format!("{index}:1")).collect();
    let long = format!("leader.replication.throttled.replicas={}", replicas.join(","));
    let (client, has_room) = (stage.broker.client(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !has_room.load(Ordering::Relaxed) {
                client.new_topic(1, &[&long]);
            }
        });
        eventually("a change waits", || stage.broker.log().contains("wait until there is room"));
        has_room.store(true, Ordering::Relaxed);
        stage.assert_holds_all_from(0);
        stage.disk.make_room();
    });
    stage.wait_for_writes();
}
