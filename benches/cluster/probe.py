"""A bare producer that retries every 10 ms, so that no client's backoff hides a broker's speed."""

import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

from kafka.record.memory_records import MemoryRecordsBuilder
from servers import PATIENCE_SECONDS

RETRY_SECONDS = 0.01
PRODUCE, VERSION, ACKS_ALL = 0, 3, -1
PARTITION_REPLY = struct.Struct(">ihqq")


def produce_request(topic: str, partitions: set[int]) -> bytes:
    builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=1024)
    builder.append(None, None, b"probe")
    builder.close()
    batch = bytes(builder.buffer())
    request = struct.pack(">hhihhhii", PRODUCE, VERSION, 0, -1, -1, ACKS_ALL, 30_000, 1)
    request += struct.pack(">h", len(topic)) + topic.encode() + struct.pack(">i", len(partitions))
    request += b"".join(struct.pack(">ii", partition, len(batch)) + batch for partition in partitions)
    return struct.pack(">i", len(request)) + request


def acknowledged(connection: socket.socket, topic: str, partitions: set[int]) -> set[int]:
    connection.sendall(produce_request(topic, partitions))
    with connection.makefile("rb") as stream:
        reply = stream.read(int.from_bytes(stream.read(4), "big"))
    # Before the partitions come the correlation id, two counts and the topic; after them, the throttle time.
    answers = PARTITION_REPLY.iter_unpack(reply[14 + len(topic) : -4])
    return {partition for partition, error, _, _ in answers if error == 0}


def write_to_each(ports: list[int], topic: str, partitions: set[int]) -> None:
    """Returns once each partition has acknowledged a record, with acks=all, on one of these brokers."""
    waiting = set(partitions)
    deadline = time.monotonic() + PATIENCE_SECONDS

    def keep_trying(port: int) -> None:
        with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_SECONDS) as connection:
            while wanted := waiting.copy():
                waiting.difference_update(acknowledged(connection, topic, wanted))
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{len(waiting)} partitions take no writes")
                time.sleep(RETRY_SECONDS if waiting else 0)

    with ThreadPoolExecutor() as pool:
        list(pool.map(keep_trying, ports))
