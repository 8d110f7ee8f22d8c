//! A share session with one broker: a request lists only what changed, and what it acknowledges.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::share_acknowledge_request::{
    self as acknowledge, AcknowledgePartition, AcknowledgeTopic,
};
use kafka_protocol::messages::share_fetch_request::{
    self as fetch, FetchPartition, FetchTopic, ForgottenTopic,
};
use kafka_protocol::messages::{ShareAcknowledgeRequest, ShareFetchRequest};
use uuid::Uuid;

use super::acknowledgements::Acknowledgements;

const CLOSING_EPOCH: i32 = -1;

/// By partition.
pub type Owed = BTreeMap<usize, Acknowledgements>;

#[derive(Default)]
pub struct Session {
    /// Of the next request.
    epoch: i32,
    pub partitions: BTreeSet<usize>,
}

impl Session {
    pub fn is_open(&self) -> bool {
        self.epoch > 0
    }

    pub fn fetch(
        &mut self,
        topic: Uuid,
        wanted: BTreeSet<usize>,
        owed: &Owed,
    ) -> ShareFetchRequest {
        let listed: BTreeSet<_> = wanted.difference(&self.partitions).chain(owed.keys()).collect();
        let partition = |partition: &usize| {
            let batches = owed.get(partition).into_iter().flat_map(Acknowledgements::batches);
            let batches = batches.map(|(offsets, kind)| {
                fetch::AcknowledgementBatch::default()
                    .with_first_offset(offsets.start)
                    .with_last_offset(offsets.end - 1)
                    .with_acknowledge_types(vec![kind as i8])
            });
            FetchPartition::default()
                .with_partition_index(*partition as i32)
                .with_acknowledgement_batches(batches.collect())
        };
        let listed = FetchTopic::default()
            .with_topic_id(topic)
            .with_partitions(listed.into_iter().map(partition).collect());
        let forgotten = ForgottenTopic::default()
            .with_topic_id(topic)
            .with_partitions(self.partitions.difference(&wanted).map(|it| *it as i32).collect());
        let epoch = self.epoch;
        (self.epoch, self.partitions) = (epoch.checked_add(1).unwrap_or(1), wanted);
        ShareFetchRequest::default()
            .with_share_session_epoch(epoch)
            .with_topics(Vec::from_iter(Some(listed).filter(|it| !it.partitions.is_empty())))
            .with_forgotten_topics_data(Vec::from_iter(
                Some(forgotten).filter(|it| !it.partitions.is_empty()),
            ))
    }

    pub fn close(self, topic: Uuid, owed: &Owed) -> ShareAcknowledgeRequest {
        let partition = |(partition, owed): (&usize, &Acknowledgements)| {
            let batches = owed.batches().into_iter().map(|(offsets, kind)| {
                acknowledge::AcknowledgementBatch::default()
                    .with_first_offset(offsets.start)
                    .with_last_offset(offsets.end - 1)
                    .with_acknowledge_types(vec![kind as i8])
            });
            AcknowledgePartition::default()
                .with_partition_index(*partition as i32)
                .with_acknowledgement_batches(batches.collect())
        };
        let listed = AcknowledgeTopic::default()
            .with_topic_id(topic)
            .with_partitions(owed.iter().map(partition).collect());
        ShareAcknowledgeRequest::default()
            .with_share_session_epoch(CLOSING_EPOCH)
            .with_topics(Vec::from_iter(Some(listed).filter(|it| !it.partitions.is_empty())))
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::share_fetch_response::AcquiredRecords;

    use super::*;

    #[test]
    fn a_request_lists_what_is_new_or_acknowledged_and_forgets_what_is_gone() {
        let mut session = Session::default();
        let mut ask = |wanted: &[usize], owed: &Owed| {
            let request = session.fetch(Uuid::nil(), wanted.iter().copied().collect(), owed);
            let listed = request.topics.iter().flat_map(|topic| &topic.partitions);
            let listed = listed.map(|it| (it.partition_index, it.acknowledgement_batches.len()));
            let forgotten = request.forgotten_topics_data.iter().flat_map(|it| &it.partitions);
            (
                request.share_session_epoch,
                Vec::from_iter(listed),
                Vec::from_iter(forgotten.copied()),
            )
        };
        assert_eq!(ask(&[0, 1], &Owed::new()), (0, vec![(0, 0), (1, 0)], vec![]));
        assert_eq!(ask(&[0, 1], &Owed::new()), (1, vec![], vec![]));
        let owed = Owed::from([(1, Acknowledgements::for_acquired(&[AcquiredRecords::default()]))]);
        assert_eq!(ask(&[1, 2], &owed), (2, vec![(1, 1), (2, 0)], vec![0]));
    }
}
