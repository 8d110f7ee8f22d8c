//! Request time counts on whichever thread the work is done.

use std::fs;

use super::wire::*;
use crate::groups::wire::Group;
use crate::harness::{Batch, Broker, Connection, text, unique};

/// With this window and limit, a client has saved half a second.
const WINDOW: [&str; 2] = ["quota.window.num=2", "quota.window.size.seconds=1000"];
const PERCENTAGE: f64 = 0.05;
const SAVED_TICKS: u64 = 50;

/// The CPU time of all the broker's threads, in hundredths of a second.
fn ticks(broker: &mut Broker) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/stat", broker.process().id())).unwrap();
    let fields = status.rsplit_once(')').unwrap().1.split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn limited(broker: &Broker) -> Connection {
    let mut connection = broker.connect();
    connection.client_id = unique("limited");
    let entity = [(CLIENT, Some(connection.client_id.as_str()))];
    assert_eq!(alter_quotas(&broker.client(), &entity, &[(REQUEST, Some(PERCENTAGE))]), None);
    connection
}

/// A busy machine only brings the delay sooner, since a quota counts a thread's time on the clock.
#[track_caller]
fn assert_is_throttled_in_time(broker: &mut Broker, mut throttle_ms: impl FnMut() -> i32) {
    let before = ticks(broker);
    while throttle_ms() == 0 {
        assert!(ticks(broker) - before < 4 * SAVED_TICKS, "the work is not counted");
    }
}

#[test]
fn compressing_on_a_worker_thread_counts() {
    let mut broker = Broker::start(&WINDOW);
    let settings = ["compression.type=zstd", "compression.zstd.level=19"];
    let topic = broker.client().new_topic(1, &settings);
    let mut random = fastrand::Rng::with_seed(1);
    let value: String = (0..100_000).map(|_| random.digit(4)).collect();
    let request = topic.produce_request(0, Batch::of([value]).encode());
    let mut connection = limited(&broker);
    assert_is_throttled_in_time(&mut broker, || connection.call(12, &request).throttle_time_ms);
}

#[test]
fn a_coordinators_work_on_another_shard_counts() {
    let mut broker = Broker::start(&[&WINDOW[..], &["offsets.topic.num.partitions=1"]].concat());
    let group = Group::new(&broker.client());
    // New connections go to the shard that has the fewest, so these are on both.
    for mut connection in [(); 3].map(|()| limited(&broker)) {
        assert_is_throttled_in_time(&mut broker, || {
            let pattern = text(&unique(r"(\w{1,249}x){20}"));
            let request =
                group.entry_request("member", &[]).with_subscribed_topic_regex(Some(pattern));
            let reply = connection.call(1, &request);
            assert_eq!(reply.error_code, 0);
            reply.throttle_time_ms
        });
    }
}
