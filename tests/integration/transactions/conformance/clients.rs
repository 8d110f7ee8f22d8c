//! librdkafka and Kafka's own tools.

use crate::harness::{Batch, Program, eventually, target};
use crate::transactions::producer::Producer;
use crate::transactions::reader::{marker, stable_offset};

#[test]
fn librdkafka_copies_a_topic_exactly_once() {
    let client = target();
    let (source, copy) = (client.new_topic(1, &[]), client.new_topic(1, &[]));
    client.produce(&source, 0, &Batch::of(["a", "b", "c"]));
    let arguments = [client.bootstrap(), &source.name, &copy.name, "3"];
    Program::python("transactions/copy_topic.py").args(arguments).run();

    eventually("the offsets are committed", || {
        stable_offset(&client, &copy.name, &source) == Ok(3)
    });
    eventually("the markers are written", || {
        client.batches(&copy, 0).iter().filter_map(marker).count() == 6
    });
    let read = |isolation: &str| {
        let kcat =
            Program::kcat(client.bootstrap()).args(["-C", "-e", "-D", " ", "-t", &copy.name]);
        kcat.args(["-X", &format!("isolation.level={isolation}")]).run()
    };
    assert_eq!(read("read_uncommitted"), "a a b b c c ");
    assert_eq!(read("read_committed"), "a b c ");
}

#[test]
fn kafkas_tool_aborts_an_open_transaction() {
    let client = target();
    let (topic, producer) = (client.new_topic(1, &[]), Producer::start(&client));
    producer.write(&topic, 0, Batch::of(["hanging"]));
    Program::kafka_tool("org.apache.kafka.tools.TransactionsCommand")
        .args(["--bootstrap-server", client.bootstrap(), "abort", "--topic", &topic.name])
        .args(["--partition", "0", "--start-offset", "0"])
        .run();
    assert_eq!(marker(&client.batches(&topic, 0)[1]), Some(false));
}
