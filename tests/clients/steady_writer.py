"""Writes 0, 1, 2, ... to every partition of a topic with confluent-kafka, until standard input closes.

The producer is idempotent, waits for all replicas and never gives up. Each acknowledgement is printed as
`PARTITION OFFSET NUMBER`. A value is its number, padded with spaces. Arguments like KEY=VALUE are settings.
The offset is -1 if a batch's answer was lost or an error, and librdkafka took the next one's success for both.
"""

import select
import sys

import confluent_kafka

PAUSE_SECONDS = 0.005
MOST_UNACKNOWLEDGED = 3000
VALUE_BYTES = 200

SETTINGS = {
    "enable.idempotence": True,
    "acks": "all",
    "message.timeout.ms": 0,
    "batch.num.messages": 50,
    "request.timeout.ms": 2000,
    "socket.timeout.ms": 2000,
    "socket.connection.setup.timeout.ms": 2000,
    "retry.backoff.ms": 10,
    "retry.backoff.max.ms": 200,
    "reconnect.backoff.ms": 10,
    "reconnect.backoff.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 500,
}


def report(error, message):
    if error:
        sys.exit(f"record {int(message.value())} of partition {message.partition()} failed: {error}")
    offset = -1 if message.offset() is None else message.offset()
    sys.stdout.write(f"{message.partition()} {offset} {int(message.value())}\n")


def main(bootstrap, topic, partitions, *settings):
    given = dict(setting.split("=", 1) for setting in settings)
    producer = confluent_kafka.Producer({"bootstrap.servers": bootstrap, **SETTINGS, **given})
    number = 0
    while not select.select([sys.stdin], [], [], PAUSE_SECONDS)[0]:
        if len(producer) < MOST_UNACKNOWLEDGED:
            for partition in range(int(partitions)):
                producer.produce(topic, str(number).ljust(VALUE_BYTES), partition=partition, on_delivery=report)
            number += 1
        producer.poll(0)
    producer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
