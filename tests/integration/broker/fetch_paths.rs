//! Each way in which records reach a socket.

use std::fs;

use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::FETCH_VERSION;
use crate::harness::{Batch, Broker, Topic, eventually};

const PATHS: [&str; 4] = ["memory", "sendfile", "splice", "copy"];
/// Far more than the kernel holds for a client that does not read.
const LARGE_BATCHES: usize = 24;

fn carried(broker: &Broker) -> [usize; 4] {
    PATHS.map(|path| broker.metric("kring_fetched_bytes_total", &[("path", path)]) as usize)
}

fn only(path: &str, bytes: usize) -> [usize; 4] {
    PATHS.map(|other| if other == path { bytes } else { 0 })
}

fn large_batch(number: usize) -> Batch {
    Batch::of([format!("{number:08}").repeat(64 << 10)])
}

fn segment(broker: &Broker, topic: &Topic) -> std::path::PathBuf {
    broker.log_dir().join(format!("{}-0/{:020}.log", topic.name, 0))
}

fn fetch_all(topic: &Topic) -> FetchRequest {
    let mut request = topic.fetch_request(&[(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    request
}

fn records(response: &FetchResponse) -> &[u8] {
    response.responses[0].partitions[0].records.as_ref().unwrap()
}

fn large_topic(broker: &Broker) -> (Topic, Vec<u8>) {
    let client = broker.client();
    let topic = client.new_topic(1, &[]);
    (0..LARGE_BATCHES).for_each(|number| _ = client.produce(&topic, 0, &large_batch(number)));
    let stored = fs::read(segment(broker, &topic)).unwrap();
    (topic, stored)
}

#[test]
fn a_tail_that_is_read_comes_from_memory_and_the_rest_by_splice() {
    let mut broker = Broker::start(&[]);
    let (client, mut connection) = (broker.client(), broker.connect());
    let (topic, mut size) = (client.new_topic(1, &[]), 0);
    for value in ["a".into(), "x".repeat(100_000)] {
        // On a busy machine the reader may count as gone before the batch is written.
        eventually("a batch comes from memory", || {
            let offset = client.produce(&topic, 0, &Batch::of([&value]));
            let before = carried(&broker)[0];
            let tail = connection.call(FETCH_VERSION, &topic.fetch_request(&[(0, offset)]));
            size += records(&tail).len();
            carried(&broker)[0] - before == records(&tail).len()
        });
    }

    broker.restart();
    assert_eq!(records(&broker.connect().call(FETCH_VERSION, &fetch_all(&topic))).len(), size);
    assert_eq!(carried(&broker), only("splice", size));
}

#[test]
fn on_every_path_a_slow_reader_gets_a_segment_that_is_deleted_under_it() {
    for path in ["sendfile", "splice", "copy"] {
        let broker = Broker::start(&["kring.shards=1", &format!("kring.fetch.path={path}")]);
        let (topic, stored) = large_topic(&broker);
        let mut slow = broker.connect();
        let pending = slow.send(FETCH_VERSION, &fetch_all(&topic));
        eventually("the send has begun", || carried(&broker) != [0; 4]);

        broker.client().delete_topic(&topic);
        eventually("the files are gone", || {
            fs::read_dir(broker.log_dir()).unwrap().all(|entry| !entry.unwrap().path().is_dir())
        });
        assert!(carried(&broker).iter().sum::<usize>() < stored.len(), "the send is not over");
        assert!(records(&slow.receive(pending)) == stored);
        assert_eq!(carried(&broker), only(path, stored.len()));
    }
}

#[test]
fn a_slow_reader_of_many_small_replies_gets_them_all_from_memory() {
    let broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &[]);
    let mut slow = broker.connect();
    let produce = || broker.client().produce(&topic, 0, &Batch::of(["x".repeat(12_000)]));
    // Only a log that is being read keeps its batches.
    produce();
    slow.call(FETCH_VERSION, &fetch_all(&topic));
    (0..5).for_each(|_| _ = produce());
    let request = topic.fetch_request(&[(0, 1)]);
    let (first, before) = (slow.call(FETCH_VERSION, &request), carried(&broker));
    let pending: Vec<_> = (0..200).map(|_| slow.send(FETCH_VERSION, &request)).collect();
    broker.client().new_topic(1, &[]);
    assert!(pending.into_iter().all(|pending| records(&slow.receive(pending)) == records(&first)));
    assert!(records(&first).len() > 60_000);
    assert_eq!(carried(&broker)[0] - before[0], 200 * records(&first).len());
}

#[test]
fn readers_that_hold_every_pipe_make_others_copy_and_leave_nothing_behind() {
    let broker = Broker::start(&["kring.shards=1", "kring.fetch.path=splice"]);
    let (topic, stored) = large_topic(&broker);
    let mut stalled: Vec<_> = (0..9).map(|_| broker.connect()).collect();
    stalled
        .iter_mut()
        .for_each(|connection| _ = connection.send(FETCH_VERSION, &fetch_all(&topic)));
    eventually("a send has no pipe", || carried(&broker)[3] > 0);
    assert!(records(&broker.connect().call(FETCH_VERSION, &fetch_all(&topic))) == stored);

    drop(stalled);
    eventually("the pipes are free", || {
        let spliced = carried(&broker)[2];
        assert!(records(&broker.connect().call(FETCH_VERSION, &fetch_all(&topic))) == stored);
        carried(&broker)[2] == spliced + stored.len()
    });
}

#[test]
fn a_send_that_fails_part_way_closes_the_connection() {
    for path in ["sendfile", "splice", "copy"] {
        let broker = Broker::start(&[&format!("kring.fetch.path={path}")]);
        let (topic, _) = large_topic(&broker);
        let mut slow = broker.connect();
        let pending = slow.send(FETCH_VERSION, &fetch_all(&topic));
        eventually("the send has begun", || carried(&broker) != [0; 4]);
        fs::File::options().write(true).open(segment(&broker, &topic)).unwrap().set_len(0).unwrap();
        assert_eq!(
            slow.try_receive(pending).unwrap_err().kind(),
            std::io::ErrorKind::UnexpectedEof
        );
    }
}
