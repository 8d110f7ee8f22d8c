//! Single requests on one connection, for a topic that the workload leaves alone.

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, CreateTopicsRequest, DeleteRecordsRequest, ProduceRequest,
    TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use kring::link::Frames;
use kring_client::Connection;
use kring_runtime::{clock, control};
use kring_wire::BatchBuilder;

use crate::checkers::demand;
use crate::fail;
use crate::logs::StoredLog;
use crate::node::Node;

const TIMEOUT_MS: i32 = 5000;

/// Its broker must stay up.
pub struct Client {
    connection: Connection<Frames>,
    pub topic: &'static str,
    pub acks: i16,
}

impl Client {
    pub async fn connect(broker: &Node) -> Self {
        demand("a start", async || broker.is_ready()).await;
        let stream = control::connect(broker.address()).await.expect("a ready broker listens");
        Self {
            connection: Connection::new(Frames::new(stream), "scenario"),
            topic: "scenario",
            acks: -1,
        }
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let response = self.connection.call(version, request).await;
        response.unwrap_or_else(|error| fail("progress", format_args!("a call fails: {error}")))
    }

    /// It has one partition, which any one replica may lead and write to.
    pub async fn create_topic(&mut self, replicas: &[&Node]) {
        let assignment = CreatableReplicaAssignment::default()
            .with_broker_ids(replicas.iter().map(|broker| broker.id.into()).collect());
        let configs = [("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")];
        let configs = configs.map(|(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let topic = CreatableTopic::default()
            .with_name(self.topic_name())
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(vec![assignment])
            .with_configs(configs.into());
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let create = async || self.call(7, &request).await.topics[0].error_code == 0;
        demand("creating a topic", create).await;
    }

    /// Adds `records` empty records to the batch, and returns the error that it gets.
    pub async fn produce(
        &mut self,
        mut batch: BatchBuilder,
        records: i64,
    ) -> Option<ResponseError> {
        let now_ms = clock::wall_clock().as_millis() as i64;
        (0..records).for_each(|_| batch.push(now_ms, None, None));
        let data = PartitionProduceData::default().with_records(Some(batch.finish().to_bytes()));
        let topic = TopicProduceData::default()
            .with_name(self.topic_name())
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(self.acks)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![topic]);
        self.call(9, &request).await.responses[0].partition_responses[0].error_code.err()
    }

    /// Waits until the broker leads.
    pub async fn write(&mut self, records: i64) {
        demand("writing", async || self.produce(BatchBuilder::new(), records).await.is_none())
            .await;
    }

    pub async fn delete_records(&mut self, before: i64) {
        let partition = DeleteRecordsPartition::default().with_offset(before);
        let topic = DeleteRecordsTopic::default()
            .with_name(self.topic_name())
            .with_partitions(vec![partition]);
        let request =
            DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let delete = async || self.call(2, &request).await.topics[0].partitions[0].error_code == 0;
        demand("deleting records", delete).await;
    }

    /// Returns once the controller has taken the request.
    pub async fn move_to(&mut self, broker: &Node) {
        let partition =
            ReassignablePartition::default().with_replicas(Some(vec![broker.id.into()]));
        let topic = ReassignableTopic::default()
            .with_name(self.topic_name())
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MS);
        demand("moving a replica", async || self.call(0, &request).await.error_code == 0).await;
    }

    /// The log of its topic on `broker`.
    pub fn log_on(&self, broker: &Node) -> StoredLog {
        StoredLog::find(broker, &format!("{}-0", self.topic)).pop().expect("it has a replica")
    }

    pub fn frames(&mut self) -> &mut Frames {
        self.connection.stream()
    }

    fn topic_name(&self) -> TopicName {
        StrBytes::from_static_str(self.topic).into()
    }
}
