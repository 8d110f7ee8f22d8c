//! CreatePartitions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use kring_rules::link::Command;
use kring_rules::metadata::ResourceType::Topic;

use super::forwarding::{broker_ids, denied, distinct, error_fields, forward, invalid_request};
use crate::api::{Context, Handler};

impl Handler for CreatePartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=3;

    async fn handle(self, context: &Context) -> CreatePartitionsResponse {
        let topics = distinct(self.topics, |topic| topic.name.clone());
        let items = topics.iter().map(|(topic, repeated)| match repeated {
            true => Err(invalid_request("Duplicate topic name.")),
            false => context.check(Topic, &topic.name).map(|()| command(topic)).map_err(denied),
        });
        let outcomes =
            forward(context, items.collect(), self.validate_only, Some(self.timeout_ms)).await;

        let results = topics.into_iter().zip(outcomes).map(|((topic, _), outcome)| {
            let (code, message) = error_fields(&outcome);
            CreatePartitionsTopicResult::default()
                .with_name(topic.name)
                .with_error_code(code)
                .with_error_message(message)
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}

fn command(topic: &CreatePartitionsTopic) -> Command {
    let assignments = (topic.assignments.as_ref())
        .map(|lists| lists.iter().map(|list| broker_ids(&list.broker_ids)).collect());
    Command::GrowTopic { name: topic.name.to_string(), count: topic.count, assignments }
}
