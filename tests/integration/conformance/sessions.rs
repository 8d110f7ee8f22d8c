//! Incremental fetch sessions.

use std::collections::BTreeMap;

use kafka_protocol::messages::fetch_request::ForgottenTopic;

use super::*;

const OPEN: i32 = 0;
const CLOSE: i32 = -1;

struct Session {
    connection: Connection,
    topic: Topic,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    /// A session for all partitions of a new, empty topic.
    fn open(version: i16, partitions: i32) -> Self {
        let topic = target().new_topic(partitions, &[]);
        let mut session =
            Self { connection: target().connect(), topic, version, id: 0, epoch: OPEN };
        let positions: Vec<_> = (0..partitions).map(|partition| (partition, 0)).collect();
        let reply = session.fetch(&positions);
        assert_ne!(reply.session_id, 0, "version {version} opened no session");
        assert_eq!(reply.responses[0].partitions.len(), positions.len());
        session.id = reply.session_id;
        session
    }

    /// The next request, which adds or moves these partitions.
    fn request(&mut self, positions: &[(i32, i64)]) -> FetchRequest {
        let mut request = self.topic.fetch_request(positions);
        request.topics.retain(|topic| !topic.partitions.is_empty());
        self.epoch += 1;
        request.with_session_id(self.id).with_session_epoch(self.epoch - 1)
    }

    fn call(&mut self, request: &FetchRequest) -> FetchResponse {
        self.connection.call(self.version, request)
    }

    fn fetch(&mut self, positions: &[(i32, i64)]) -> FetchResponse {
        let request = self.request(positions);
        self.call(&request)
    }

    fn write(&self, partition: i32, value: &str) {
        target().produce(&self.topic, partition, &Batch::of([value]));
    }
}

/// What a reply holds, by partition.
#[track_caller]
fn news(reply: &FetchResponse) -> Vec<(i32, Outcome<Vec<String>>)> {
    assert_eq!(reply.error_code.err(), None);
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    let mut news: Vec<_> =
        partitions.map(|answer| (answer.partition_index, fetched(answer))).collect();
    news.sort_by_key(|&(index, _)| index);
    news
}

#[test]
fn in_every_version_a_session_reports_only_what_changed() {
    for version in 7..=newest::<FetchRequest>() {
        let mut session = Session::open(version, 3);
        let quiet = session.fetch(&[]);
        assert_eq!((quiet.session_id, quiet.responses), (session.id, vec![]));

        session.write(1, "a");
        assert_eq!(news(&session.fetch(&[])), [(1, values(&["a"]))]);
        assert_eq!(news(&session.fetch(&[(1, 1)])), []);
    }
}

#[test]
fn records_are_sent_again_until_the_client_moves_on() {
    let mut session = Session::open(12, 2);
    session.write(0, "a");
    for _ in 0..3 {
        assert_eq!(news(&session.fetch(&[])), [(0, values(&["a"]))]);
    }
    assert_eq!(news(&session.fetch(&[(0, 1)])), []);
    assert_eq!(news(&session.fetch(&[(0, 0)])), [(0, values(&["a"]))]);
}

#[test]
fn partitions_can_be_forgotten_and_added() {
    for version in [12, 13] {
        let mut session = Session::open(version, 2);
        let forgotten = ForgottenTopic::default()
            .with_topic(session.topic.wire_name())
            .with_topic_id(session.topic.id)
            .with_partitions(vec![0]);
        let request = session.request(&[]).with_forgotten_topics_data(vec![forgotten]);
        assert_eq!(news(&session.call(&request)), []);
        session.write(0, "unseen");
        assert_eq!(news(&session.fetch(&[])), []);
        assert_eq!(news(&session.fetch(&[(0, 1)])), [(0, values(&[]))]);
    }
}

#[test]
fn a_session_that_forgets_its_last_partition_ends() {
    let mut session = Session::open(12, 1);
    let forgotten =
        ForgottenTopic::default().with_topic(session.topic.wire_name()).with_partitions(vec![0]);
    let request = session.request(&[]).with_forgotten_topics_data(vec![forgotten]);
    let reply = session.call(&request);
    assert_eq!((news(&reply), reply.session_id), (vec![], 0));
    assert_eq!(session.fetch(&[]).error_code.err(), Some(FetchSessionIdNotFound));
}

#[test]
fn a_moved_high_watermark_is_reported_even_when_no_records_fit() {
    let mut session = Session::open(12, 4);
    (0..4).for_each(|partition| session.write(partition, "a"));
    let request = session.request(&[]).with_max_bytes(1);
    let reply = session.call(&request);
    let partitions: Vec<_> = reply.responses.iter().flat_map(|topic| &topic.partitions).collect();
    assert_eq!(partitions.iter().map(|answer| answer.high_watermark).collect::<Vec<_>>(), [1; 4]);
    assert_eq!(partitions.iter().flat_map(|answer| fetched(answer).unwrap()).count(), 1);
}

#[test]
fn a_moved_log_start_is_reported_once() {
    let mut session = Session::open(12, 2);
    session.write(0, "a");
    assert_eq!(news(&session.fetch(&[(0, 1)])), [(0, values(&[]))]);
    delete_records(&session.topic, 1);
    assert_eq!(only_partition(session.fetch(&[])).log_start_offset, 1);
    assert_eq!(news(&session.fetch(&[])), []);
}

#[test]
fn an_error_is_reported_every_time() {
    let mut session = Session::open(12, 2);
    let errors = [(1, Err(OffsetOutOfRange)), (2, Err(UnknownTopicOrPartition))];
    assert_eq!(news(&session.fetch(&[(1, 5), (2, 0)])), errors);
    assert_eq!(news(&session.fetch(&[])), errors);
    assert_eq!(news(&session.fetch(&[(1, 0)]))[0], (1, values(&[])));
}

#[test]
fn partitions_take_turns_when_only_one_batch_fits() {
    let mut session = Session::open(12, 6);
    (0..18).for_each(|number| session.write(number % 6, "a"));
    let (mut turns, mut moved) = (BTreeMap::new(), Vec::new());
    for round in 1..=3 {
        for _ in 0..6 {
            let request = session.request(&moved).with_max_bytes(1);
            let mut served = news(&session.call(&request));
            served.retain(|(_, records)| *records != values(&[]));
            let [(partition, _)] = served[..] else { panic!("{served:?}") };
            let offset = turns.entry(partition).or_insert(0);
            *offset += 1;
            moved = vec![(partition, *offset)];
        }
        assert_eq!(turns, (0..6).map(|partition| (partition, round)).collect());
    }
}

#[test]
fn an_incremental_fetch_waits_on_the_whole_session() {
    let mut session = Session::open(13, 4);
    let mut moved = Vec::new();
    for partition in [2, 0, 3, 1] {
        let request = session.request(&moved).with_max_wait_ms(FOR_EVER_MS);
        let pending = session.connection.send(13, &request);
        assert!(session.connection.is_silent_for(A_MOMENT));
        session.write(partition, "a");
        assert_eq!(news(&session.connection.receive(pending)), [(partition, values(&["a"]))]);
        moved = vec![(partition, 1)];
    }
}

#[test]
fn a_wrong_epoch_is_refused_and_leaves_the_session_as_it_was() {
    let mut session = Session::open(12, 1);
    session.fetch(&[]);
    let next = session.request(&[]);
    for epoch in [next.session_epoch - 1, next.session_epoch + 1] {
        let reply = session.call(&next.clone().with_session_epoch(epoch));
        assert_eq!(reply.error_code.err(), Some(InvalidFetchSessionEpoch));
        assert_eq!((reply.session_id, reply.responses), (0, vec![]));
    }
    assert_eq!(news(&session.call(&next)), []);
}

#[test]
fn an_unknown_session_is_refused_at_once() {
    let request = topic_with(&[]).fetch_request(&[(0, 0)]).with_max_wait_ms(FOR_EVER_MS);
    for id in [0, -5] {
        let reply = call(&request.clone().with_session_id(id).with_session_epoch(1));
        assert_eq!(
            (reply.error_code.err(), reply.responses),
            (Some(FetchSessionIdNotFound), vec![])
        );
    }
}

#[test]
fn a_full_fetch_ends_the_session_that_it_names() {
    for epoch in [CLOSE, OPEN] {
        let mut session = Session::open(12, 2);
        let full = session.topic.fetch_request(&[(1, 0)]).with_session_id(session.id);
        let reply = session.call(&full.with_session_epoch(epoch));
        assert_eq!(news(&reply), [(1, values(&[]))]);
        assert_eq!(reply.session_id == 0, epoch == CLOSE);
        assert_eq!(session.fetch(&[]).error_code.err(), Some(FetchSessionIdNotFound));
    }
}

#[test]
fn a_session_cannot_switch_between_names_and_ids() {
    for (opened_with, continued_with) in [(12, 13), (13, 12)] {
        let mut session = Session::open(opened_with, 1);
        session.version = continued_with;
        assert_eq!(session.fetch(&[]).error_code.err(), Some(FetchSessionTopicIdError));
    }
}

#[test]
fn a_session_by_id_never_reads_the_successor_of_its_topic() {
    let mut session = Session::open(13, 1);
    target().delete_topic(&session.topic);
    let successor = target().create_topic(&session.topic.name, 1, 1, &[]);
    target().produce(&successor, 0, &Batch::of(["new"]));
    // Either code sends the client to refresh its metadata.
    let error = fetched(&only_partition(session.fetch(&[]))).unwrap_err();
    assert!([InconsistentTopicId, UnknownTopicId].contains(&error), "{error:?}");
}
