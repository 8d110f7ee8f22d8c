"""Copies a topic in transactions with librdkafka, which speaks the classic protocol.

Each record is first copied in a transaction that aborts. Arguments: the bootstrap servers, the
source, the target, and the number of records.
"""

import sys

from confluent_kafka import Consumer, Producer

PATIENCE_SECONDS = 100

bootstrap, source, target, count = sys.argv[1:]
consumer = Consumer(
    {
        "bootstrap.servers": bootstrap,
        "group.id": target,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
)
consumer.subscribe([source])
producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": target})
producer.init_transactions(PATIENCE_SECONDS)

for _ in range(int(count)):
    message = consumer.poll(PATIENCE_SECONDS)
    for end in (producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(target, message.value())
        producer.flush(PATIENCE_SECONDS)
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()),
            consumer.consumer_group_metadata(),
            PATIENCE_SECONDS,
        )
        end(PATIENCE_SECONDS)
consumer.close()
