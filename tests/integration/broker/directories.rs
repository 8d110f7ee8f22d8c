//! A broker with two log directories: placement, and moves that something interrupts.

use std::fs;

use crate::harness::{Batch, Broker, Topic, eventually};

const TWO: &str = "log.dirs=one,two/";
const CRAWL: &str = "replica.alter.log.dirs.io.max.bytes.per.second=1000";

fn entries_ending(broker: &Broker, ending: &str) -> usize {
    let entries = broker.log_dirs().into_iter().flat_map(|path| fs::read_dir(path).unwrap());
    entries.flatten().filter(|entry| entry.file_name().to_str().unwrap().ends_with(ending)).count()
}

/// A topic whose move would take a quarter of an hour, and the directory that it goes to.
fn crawling(broker: &Broker) -> (Topic, usize) {
    let (topic, mut connection) = (broker.client().new_topic(1, &[]), broker.connect());
    broker.client().produce(&topic, 0, &Batch::of([vec![7; 900_000]]));
    let to = 1 - connection.directory_of(&topic, 0);
    assert_eq!(connection.start_move(&topic, 0, to), Ok(()));
    (topic, to)
}

#[test]
fn each_topic_is_spread_over_the_directories_also_after_moves() {
    let broker = Broker::start(&[TWO]);
    let mut connection = broker.connect();
    assert!(connection.log_dirs()[1].0.ends_with("/two"));
    let lopsided = broker.client().new_topic(4, &[]);
    (0..4).for_each(|partition| assert_eq!(connection.start_move(&lopsided, partition, 0), Ok(())));
    (0..4).for_each(|partition| assert_eq!(connection.directory_of(&lopsided, partition), 0));

    let wide = broker.client().new_topic(6, &[]);
    assert_eq!((0..6).map(|index| connection.directory_of(&wide, index)).sum::<usize>(), 3);
    for _ in 0..3 {
        assert_eq!(connection.directory_of(&broker.client().new_topic(1, &[]), 0), 1);
    }
}

#[test]
fn a_move_goes_on_after_a_crash_and_after_a_stop() {
    let mut broker = Broker::start(&[TWO, CRAWL]);
    let (topic, to) = crawling(&broker);
    let wait_for_the_copy = |broker: &Broker| {
        eventually("the copy grows", || broker.connect().logs(&topic, 0)[to].1.partition_size > 0);
    };
    wait_for_the_copy(&broker);
    broker.restart();
    wait_for_the_copy(&broker);
    broker.stop();
    broker.set("replica.alter.log.dirs.io.max.bytes.per.second=100000000");
    broker.restart();

    assert_eq!(broker.connect().directory_of(&topic, 0), to);
    assert_eq!(broker.client().records(&topic, 0).len(), 1);
    eventually("one log is left", || {
        ["-0", "-future", "-delete"].map(|it| entries_ending(&broker, it)) == [1, 0, 0]
    });
}

#[test]
fn cancelling_a_move_or_deleting_its_topic_removes_the_copy_also_while_it_waits_for_its_turn() {
    let broker = Broker::start(&[TWO, CRAWL, "kring.shards=1"]);
    let moves = [(); 4].map(|()| crawling(&broker));
    eventually("every move has begun", || entries_ending(&broker, "-future") == 4);
    for (left, (topic, to)) in (0..4).zip(&moves).rev() {
        match left % 2 {
            0 => broker.client().delete_topic(topic),
            _ => assert_eq!(broker.connect().start_move(topic, 0, 1 - to), Ok(())),
        }
        eventually("its copy is gone", || entries_ending(&broker, "-future") == left);
    }
}
