"""Produces with librdkafka's defaults, and prints the latencies of the deliveries in milliseconds, sorted.

Arguments: SERVERS TOPIC PARTITIONS RATE WARMUP SECONDS. It needs confluent-kafka, which the peers have.
"""

import sys
import time

from confluent_kafka import KafkaError, Message, Producer

RECORD = bytes(1024)
PATIENCE_SECONDS = 60


def main(servers: str, topic: str, partitions: int, rate: float, warmup: float, seconds: float) -> None:
    producer, latencies = Producer({"bootstrap.servers": servers}), []

    def note(error: KafkaError | None, message: Message) -> None:
        if error:
            sys.exit(f"a record has failed: {error}")
        latencies.append(1000 * (message.latency() or 0))

    started = time.monotonic()
    for number in range(round(rate * (warmup + seconds))):
        time.sleep(max(0, started + number / rate - time.monotonic()))
        producer.produce(topic, RECORD, partition=number % partitions, on_delivery=note)
        producer.poll(0)
        if number == round(rate * warmup):
            latencies.clear()
    if producer.flush(PATIENCE_SECONDS):
        sys.exit("records are left undelivered")
    print(*sorted(latencies))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), *map(float, sys.argv[4:]))
