"""Just enough of Kafka's protocol to administer a cluster, and to send what a real client would not."""

import gzip
import socket
import struct
import time
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import NamedTuple

PATIENCE_SECONDS = 120
BROKER_RESOURCE = b"\4"
NULL = b"\xff\xff"


class Request(NamedTuple):
    key: int
    version: int
    body: bytes
    # Where the error code of the last element is, counted back from the reply's end if negative.
    error_at: int = -2

    def frame(self) -> bytes:
        return blob(struct.pack(">hhi", self.key, self.version, 1) + NULL + self.body)


def i32(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}i", *numbers)


def i64(number: int) -> bytes:
    return struct.pack(">q", number)


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def blob(content: bytes) -> bytes:
    return i32(len(content)) + content


def array(elements: Iterable[bytes]) -> bytes:
    listed = list(elements)
    return i32(len(listed)) + b"".join(listed)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


CRC_TABLE = [reduce(lambda crc, _: crc >> 1 ^ (0x82F63B78 if crc & 1 else 0), range(8), byte) for byte in range(256)]


def batch(records: Iterable[tuple[bytes, bytes]], compressed: bool = False) -> bytes:
    """Of keys and values."""

    def sized(content: bytes) -> bytes:
        return varint(2 * len(content)) + content

    encoded = [
        sized(b"\0\0" + varint(2 * at) + sized(key) + sized(value) + b"\0") for at, (key, value) in enumerate(records)
    ]
    now_ms, payload = round(time.time() * 1000), b"".join(encoded)
    checked = struct.pack(">hiqqqhii", compressed, len(encoded) - 1, now_ms, now_ms, -1, -1, -1, len(encoded))
    checked += gzip.compress(payload, 6) if compressed else payload
    crc = reduce(lambda crc, byte: CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8, checked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return i64(0) + blob(struct.pack(">ibI", 0, 2, crc) + checked)


def produce(topic: str, partitions: Iterable[int], records: bytes, acks: int = 1) -> Request:
    data = array([string(topic) + array(i32(index) + blob(records) for index in partitions)])
    return Request(0, 3, NULL + struct.pack(">hi", acks, 60_000) + data, error_at=-22)


def fetch(topics: Mapping[str, Iterable[int]], offset: int, wait_ms: int = 0) -> Request:
    """Asks for a new session."""
    position = i64(offset) + i64(-1) + i32(1 << 20)
    wanted = array(string(name) + array(i32(it) + position for it in indexes) for name, indexes in topics.items())
    return Request(1, 7, i32(-1, wait_ms, 1, 1 << 20) + b"\0" + i32(0, 0) + wanted + i32(0), error_at=4)


def all_metadata() -> Request:
    return Request(3, 1, i32(-1))


def commit(group: str, topic: str, partitions: Iterable[int], metadata: str = "") -> Request:
    offsets = array([string(topic) + array(i32(index) + i64(0) + string(metadata) for index in partitions)])
    return Request(8, 2, string(group) + i32(-1) + string("") + i64(-1) + offsets)


def find_coordinator(key: str, is_transactional: bool = False) -> Request:
    return Request(10, 1, string(key) + bytes([is_transactional]), error_at=4)


def join(group: str, subscription: bytes) -> Request:
    protocols = array([string("range") + blob(subscription)])
    return Request(11, 0, string(group) + i32(6000) + string("") + string("strain") + protocols, error_at=0)


def create_topic(
    name: str, partitions: int, settings: Mapping[str, object] | None = None, replicas: int = 1
) -> Request:
    pairs = array(string(key) + string(str(value)) for key, value in (settings or {}).items())
    topic = string(name) + struct.pack(">ihi", partitions, replicas, 0) + pairs
    return Request(19, 2, array([topic]) + i32(PATIENCE_SECONDS * 1000) + b"\0", error_at=10 + len(name))


def delete_topic(name: str) -> Request:
    return Request(20, 1, array([string(name)]) + i32(PATIENCE_SECONDS * 1000))


def init_producer(transactional_id: str, timeout_ms: int) -> Request:
    return Request(22, 0, string(transactional_id) + i32(timeout_ms), error_at=4)


def try_growing(topics: list[str], partitions: int) -> Request:
    """Only validates. All topics but the last must pass, and their names be of one length."""
    growths = array(string(name) + i32(partitions, -1) for name in topics)
    error_at = 8 + len(topics) * (len(topics[0]) + 6) - 4
    return Request(37, 0, growths + i32(PATIENCE_SECONDS * 1000) + b"\1", error_at)


def delete_group(group: str) -> Request:
    return Request(42, 0, array([string(group)]))


def elect_preferred(topic: str, partitions: int) -> Request:
    return Request(43, 0, array([string(topic) + array(map(i32, range(partitions)))]) + i32(PATIENCE_SECONDS * 1000))


def reassign(topic: str, replicas: list[list[int]]) -> Request:
    """It has only flexible versions, in which a length counts one more and every structure ends with its tags."""
    moves = (i32(index) + varint(len(some) + 1) + i32(*some) + b"\0" for index, some in enumerate(replicas))
    named = varint(len(topic) + 1) + topic.encode() + varint(len(replicas) + 1) + b"".join(moves) + b"\0"
    return Request(45, 0, b"\0" + i32(PATIENCE_SECONDS * 1000) + varint(2) + named + b"\0", error_at=5)


def configure_brokers(settings: Mapping[str, object]) -> Request:
    """Sets the defaults of the cluster."""
    changes = array(string(key) + b"\0" + string(str(value)) for key, value in settings.items())
    return Request(44, 0, array([BROKER_RESOURCE + string("") + changes]) + b"\0", error_at=8)


def describe_broker(broker: int, keys: Iterable[str]) -> Request:
    return Request(32, 1, array([BROKER_RESOURCE + string(str(broker)) + array(map(string, keys))]) + b"\0")


def set_quotas(client_id: str, quotas: Mapping[str, float]) -> Request:
    limits = array(string(name) + struct.pack(">d?", limit, False) for name, limit in quotas.items())
    return Request(49, 0, array([array([string("client-id") + string(client_id)]) + limits]) + b"\0", error_at=8)


class Connection(socket.socket):
    """The benchmarks and the fault campaign share it."""

    def __init__(
        self,
        port: int,
        source: str = "127.0.0.1",
        receive_bytes: int = 0,
        host: str = "127.0.0.1",
        timeout_seconds: float = PATIENCE_SECONDS,
    ) -> None:
        super().__init__()
        self.settimeout(timeout_seconds)
        if receive_bytes:
            self.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
        if source != "127.0.0.1":
            self.bind((source, 0))
        try:
            self.connect((host, port))
        except OSError:
            self.close()
            raise

    @staticmethod
    def to(servers: str) -> "Connection":
        """To the first of them."""
        host, _, port = servers.partition(",")[0].rpartition(":")
        return Connection(int(port), host=host)

    def exactly(self, count: int) -> bytes:
        content = bytearray()
        while len(content) < count:
            if not (more := self.recv(count - len(content))):
                raise ConnectionResetError("the broker has closed the connection")
            content += more
        return bytes(content)

    def frame(self) -> bytes:
        """Without its length."""
        return self.exactly(int.from_bytes(self.exactly(4), "big"))

    def reply(self) -> bytes:
        """Without its length and correlation id."""
        return self.frame()[4:]

    def call(self, request: Request) -> bytes:
        self.sendall(request.frame())
        return self.reply()

    def greet(self) -> "Connection":
        """Shows that the broker has accepted it."""
        self.call(Request(18, 0, b""))
        return self

    def insist(self, request: Request) -> bytes:
        """Repeats a request until it succeeds, as clients do while a topic or a coordinator is new."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while code := error_code(request, reply := self.call(request)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"API {request.key} keeps failing with error {code}")
            time.sleep(0.05)
        return reply

    def controller(self) -> int:
        """Without topics, a Metadata reply ends with the controller's id and their count."""
        return int.from_bytes(self.call(Request(3, 1, i32(0)))[-8:-4], "big", signed=True)


def error_code(request: Request, reply: bytes) -> int:
    return int.from_bytes(reply[request.error_at :][:2], "big", signed=True)
