"""A group member that prints the partition and offset of each record until it is killed.

The arguments are confluent-kafka or kafka-python, a topic, and the consumer's settings as key=value.
"""

import sys

import confluent_kafka
import kafka


def confluent_kafka_records(topic, settings):
    consumer = confluent_kafka.Consumer(settings)
    consumer.subscribe([topic])
    while True:
        message = consumer.poll()
        if message.error():
            print(message.error(), file=sys.stderr)
        else:
            yield message.partition(), message.offset()


def kafka_python_records(topic, settings):
    options = {key.replace(".", "_"): int(value) if value.isdigit() else value for key, value in settings.items()}
    consumer = kafka.KafkaConsumer(topic, **options)
    while True:
        try:
            for records in consumer.poll(timeout_ms=100).values():
                yield from ((record.partition, record.offset) for record in records)
        except kafka.errors.KafkaConnectionError as error:
            # It reaches the application when the broker is down while the coordinator is looked for.
            print(error, file=sys.stderr)


def main(client, topic, *settings):
    records = {"confluent-kafka": confluent_kafka_records, "kafka-python": kafka_python_records}[client]
    for partition, offset in records(topic, dict(setting.split("=", 1) for setting in settings)):
        print(partition, offset)


if __name__ == "__main__":
    main(*sys.argv[1:])
