"""The round trip that tests/integration/clients/round_trips.rs describes, with a Python client.

The first argument chooses the client: confluent-kafka or kafka-python.
"""

import sys
from pathlib import Path

import confluent_kafka
import kafka

PARTITIONS = 3


def records_of(lines, codec):
    """Keyword arguments that both producers take."""
    headers = [("codec", codec.encode())]
    for number, line in enumerate(lines):
        yield {"partition": number % PARTITIONS, "key": b"%d" % number, "value": line, "headers": headers}


class ConfluentKafka:
    @staticmethod
    def produce(bootstrap, codec, lines):
        settings = {"bootstrap.servers": bootstrap, "compression.type": codec, "enable.idempotence": True}
        producer = confluent_kafka.Producer(settings)
        offsets = {}

        def note(error, message):
            offsets[int(message.key())] = error or message.offset()

        for record in records_of(lines, codec):
            producer.produce(codec, on_delivery=note, **record)
        producer.flush()
        return [offsets[number] for number in range(len(lines))]

    @staticmethod
    def consume(bootstrap, topic, count):
        # librdkafka wants a group id even when it neither joins nor commits.
        settings = {"group.id": "unused", "enable.auto.commit": False, "check.crcs": True, "fetch.wait.max.ms": 50}
        consumer = confluent_kafka.Consumer({"bootstrap.servers": bootstrap, **settings})
        start = confluent_kafka.OFFSET_BEGINNING
        consumer.assign([confluent_kafka.TopicPartition(topic, index, start) for index in range(PARTITIONS)])
        for _ in range(count):
            message = consumer.poll()
            if message.error():
                raise confluent_kafka.KafkaException(message.error())
            yield message.headers(), message.partition(), message.offset(), message.key(), message.value()
        consumer.close()


class KafkaPython:
    @staticmethod
    def produce(bootstrap, codec, lines):
        compression = None if codec == "none" else codec
        producer = kafka.KafkaProducer(bootstrap_servers=bootstrap, compression_type=compression, linger_ms=20)
        sent = [producer.send(codec, **record) for record in records_of(lines, codec)]
        offsets = [future.get().offset for future in sent]
        producer.close()
        return offsets

    @staticmethod
    def consume(bootstrap, topic, count):
        consumer = kafka.KafkaConsumer(bootstrap_servers=bootstrap, fetch_max_wait_ms=50)
        consumer.assign([kafka.TopicPartition(topic, index) for index in range(PARTITIONS)])
        consumer.seek_to_beginning()
        for _ in range(count):
            record = next(consumer)
            yield record.headers, record.partition, record.offset, record.key, record.value
        consumer.close()


def main(client_name, bootstrap, path, *codecs):
    client = {"confluent-kafka": ConfluentKafka, "kafka-python": KafkaPython}[client_name]
    lines = Path(path).read_bytes().split(b"\n")[:-1]
    for codec in codecs:
        for number, offset in enumerate(client.produce(bootstrap, codec, lines)):
            if offset != number // PARTITIONS:
                sys.exit(f"line {number} got offset {offset}")
        for headers, *fields in client.consume(bootstrap, codec, len(lines)):
            sys.stdout.buffer.write(b"%s %d %d %s %s\n" % (dict(headers)["codec"], *fields))


if __name__ == "__main__":
    main(*sys.argv[1:])
