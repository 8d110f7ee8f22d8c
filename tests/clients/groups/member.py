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
    for record in kafka.KafkaConsumer(topic, **options):
        yield record.partition, record.offset


def main(client, topic, *settings):
    records = {"confluent-kafka": confluent_kafka_records, "kafka-python": kafka_python_records}[client]
    for partition, offset in records(topic, dict(setting.split("=", 1) for setting in settings)):
        print(partition, offset)


if __name__ == "__main__":
    main(*sys.argv[1:])
