//! The embedded store.

use std::fs;

use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, InitProducerIdRequest};
use redb::{Database, TableDefinition};

use super::{LINK_HEADER, refusal_of};
use crate::harness::{Batch, Broker, frame};

const STORE: &str = "metadata.redb";

fn new_producer_id(broker: &Broker) -> i64 {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let reply = broker.connect().call(4, &request);
    assert_eq!(reply.error_code.err(), None);
    reply.producer_id.0
}

#[test]
fn what_was_acknowledged_survives_a_kill() {
    let mut broker = Broker::start(&[]);
    let client = broker.client();
    let cluster = client.metadata(&[]).cluster_id;
    let (kept, deleted) =
        (client.new_topic(3, &["max.message.bytes=200"]), client.new_topic(1, &[]));
    client.delete_topic(&deleted);
    let producer = new_producer_id(&broker);

    broker.restart();
    assert_eq!(client.metadata(&[]).cluster_id, cluster);
    assert_eq!(client.topic(&kept.name).id, kept.id);
    assert_eq!(client.partition(&kept, 2).leader_epoch, 1);
    assert_ne!(client.metadata(&[&deleted.name]).topics[0].error_code, 0);
    assert!(new_producer_id(&broker) > producer);
    let large = kept.produce_request(0, Batch::of(["x".repeat(300)]).encode());
    let reply = client.leader(&kept, 0).call(11, &large);
    assert_ne!(reply.responses[0].partition_responses[0].error_code, 0);
}

#[test]
fn a_missing_foreign_or_newer_store_is_refused_and_the_logs_stay() {
    let (mut broker, mut other) = (Broker::start(&[]), Broker::start(&[]));
    let topic = broker.client().new_topic(1, &[]);
    broker.client().produce(&topic, 0, &Batch::of(["kept"]));
    broker.stop();
    other.stop();
    let store = broker.log_dir().join(STORE);
    let original = fs::read(&store).unwrap();

    let database = Database::open(&store).unwrap();
    let transaction = database.begin_write().unwrap();
    let root = TableDefinition::<&str, &[u8]>::new("root");
    transaction.open_table(root).unwrap().insert("format", &b"5"[..]).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(refusal_of(&broker).contains("format version 5"));

    fs::copy(other.log_dir().join(STORE), &store).unwrap();
    assert!(refusal_of(&broker).contains("holds cluster"));

    fs::remove_file(&store).unwrap();
    assert!(refusal_of(&broker).contains("hold no metadata store"));
    assert!(!store.exists());

    fs::write(&store, original).unwrap();
    broker.restart();
    assert_eq!(broker.client().values(&topic, 0), ["kept"]);
}

#[test]
fn a_topic_cannot_grow_beyond_the_limit() {
    let broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &[]);
    let growth = CreatePartitionsTopic::default()
        .with_name(topic.wire_name())
        .with_count(i32::MAX)
        .with_assignments(None);
    let reply =
        broker.connect().call(3, &CreatePartitionsRequest::default().with_topics(vec![growth]));
    assert_eq!(reply.results[0].error_code.err(), Some(PolicyViolation));
}

#[test]
fn a_standalone_broker_serves_no_link() {
    let broker = Broker::start(&[]);
    let mut connection = broker.connect();
    connection.write(&frame(&[&LINK_HEADER[..], &[0]].concat()));
    assert!(connection.gets_closed());
}

#[test]
fn a_store_from_a_backup_is_refused_before_it_deletes_later_topics() {
    let mut broker = Broker::start(&[]);
    broker.stop();
    let store = broker.log_dir().join(STORE);
    let backup = fs::read(&store).unwrap();
    broker.restart();
    let topic = broker.client().new_topic(1, &[]);
    broker.client().produce(&topic, 0, &Batch::of(["kept"]));
    broker.stop();

    fs::write(store, backup).unwrap();
    assert!(refusal_of(&broker).contains("older than this broker's logs"));
    assert!(broker.log_dir().join(format!("{}-0", topic.name)).exists());
}

#[test]
fn a_store_from_before_a_producer_got_its_id_does_not_issue_that_id_again() {
    let mut broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &[]);
    let store = broker.log_dir().join(STORE);
    let backup = fs::read(&store).unwrap();
    let first = new_producer_id(&broker);
    broker.client().produce(&topic, 0, &Batch::of(["first"]).by(first, 0, 0));
    broker.kill();

    fs::write(store, backup).unwrap();
    fs::remove_file(broker.log_dir().join("metadata.sequence")).unwrap();
    broker.restart();
    let second = new_producer_id(&broker);
    assert!(second > first);
    broker.client().produce(&topic, 0, &Batch::of(["second"]).by(second, 0, 0));
    assert_eq!(broker.client().values(&topic, 0), ["first", "second"]);
}
