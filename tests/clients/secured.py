"""The round trips that tests/integration/authentication/clients.rs describes, with confluent-kafka."""

import sys
from pathlib import Path

import confluent_kafka

VALUES = [b"%05d" % number * 1000 for number in range(300)]


def round_trip(settings, topic, partition):
    producer = confluent_kafka.Producer({"enable.idempotence": True, **settings})
    for value in VALUES:
        producer.produce(topic, value, partition=partition)
    producer.flush()
    # librdkafka wants a group id even when it neither joins nor commits.
    reading = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
    consumer = confluent_kafka.Consumer(reading | settings)
    consumer.assign([confluent_kafka.TopicPartition(topic, partition, 0)])
    right = sum(consumer.poll().value() == value for value in VALUES)
    consumer.close()
    return right


def main(topic, *files):
    for partition, file in enumerate(files):
        print(round_trip(dict(line.split("=", 1) for line in Path(file).read_text().splitlines()), topic, partition))


if __name__ == "__main__":
    main(*sys.argv[1:])
