//! The records of `__transaction_state`, as Kafka reads them.

use super::producer::Producer;
use super::standalone::PROMPT;
use crate::harness::{Batch, Broker, Program};

#[test]
fn kafkas_formatter_reads_the_transaction_log() {
    let broker = Broker::start(&PROMPT);
    let client = broker.client();
    let topic = client.create_topic("orders", 2, 1, &[]);
    let mut producer = Producer::named(&client, "payments").successor();
    producer.write(&topic, 1, Batch::of(["value"]));
    producer.finish(5, true);

    let output = Program::kafka_tool("org.apache.kafka.tools.consumer.ConsoleConsumer")
        .args(["--bootstrap-server", client.bootstrap(), "--topic", "__transaction_state"])
        .args(["--formatter", "org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"])
        .args(["--from-beginning", "--max-messages", "4"])
        .run();
    let records = serde_json::Deserializer::from_str(&output).into_iter::<serde_json::Value>();
    let records: Vec<_> = records.map(Result::unwrap).collect();
    let field =
        |name: &str| Vec::from_iter(records.iter().map(|it| it["value"]["data"][name].clone()));
    assert_eq!(records[0]["key"]["data"]["transactionalId"], "payments", "{output}");
    assert_eq!(field("producerId"), [producer.id; 4]);
    assert_eq!(field("producerEpoch"), [0, 0, 1, 1]);
    assert_eq!(field("transactionStatus"), ["Empty", "Ongoing", "PrepareCommit", "CompleteCommit"]);
    assert_eq!(field("clientTransactionVersion")[1..], [2; 3]);
    let partitions = serde_json::json!([{"topic": "orders", "partitionIds": [1]}]);
    assert_eq!(field("transactionPartitions")[2], partitions);
}
