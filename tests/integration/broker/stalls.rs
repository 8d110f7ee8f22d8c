//! A broker whose threads lose the CPU at arbitrary points.

use crate::harness::{Batch, Broker};

/// An executor that is descheduled between its poll and its first task must still run that task.
#[test]
fn a_broker_that_is_stopped_and_continued_in_mid_request_answers_every_time() {
    let mut broker = Broker::start(&["kring.shards=4"]);
    let topic = broker.client().new_topic(4, &[]);
    let mut connection = broker.connect();
    for number in 0..400 {
        let request = topic.produce_request(number % 4, Batch::of(["a"]).encode());
        let pending = connection.send(9, &request);
        broker.freeze();
        broker.thaw();
        let answer = connection.receive(pending).responses.remove(0).partition_responses.remove(0);
        assert_eq!((answer.error_code, answer.base_offset), (0, i64::from(number / 4)));
    }
}
