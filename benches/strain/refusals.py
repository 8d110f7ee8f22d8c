"""Input past each limit that one request or connection can pass, and how soon it is refused."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from versus import wire
from versus.wire import Connection, Request, array, i32, string

from .broker import Broker, judge

DEADLINE_SECONDS = 1
BARRED_ADDRESS = "127.0.0.2"
CLOSED = "closed"
ERRORS = {
    10: "MESSAGE_TOO_LARGE",
    12: "OFFSET_METADATA_TOO_LARGE",
    17: "INVALID_TOPIC_EXCEPTION",
    24: "INVALID_GROUP_ID",
    28: "INVALID_COMMIT_OFFSET_SIZE",
    37: "INVALID_PARTITIONS",
    42: "INVALID_REQUEST",
    44: "POLICY_VIOLATION",
    50: "INVALID_TRANSACTION_TIMEOUT",
    128: "INVALID_REGULAR_EXPRESSION",
}


def requests(topics: list[str]) -> Iterator[tuple[str, Request, str]]:
    topic = topics[0]
    yield "elements of an array", Request(3, 1, array([string("")] * 131_073)), CLOSED
    yield "fields of a request", wire.fetch(dict.fromkeys("abc", range(100_000)), 0), CLOSED
    yield "a name in a Fetch", wire.fetch({"x" * 513: [0]}, 0), CLOSED
    yield "message.max.bytes", wire.produce(topic, [0], wire.batch([(b"", bytes(1 << 20))])), ERRORS[10]
    bomb = wire.batch([(b"", bytes(128 << 20))], compressed=True)
    yield "kring.max.decompressed.batch.bytes", wire.produce(topic, [0], bomb), ERRORS[10]
    yield "a topic's name", wire.create_topic("x" * 250, 1), ERRORS[17]
    yield "partitions in one CreateTopics", wire.create_topic("large", 10_001), ERRORS[44]
    yield "partitions in a topic", wire.try_growing([topic], 20_001), ERRORS[44]
    yield "partitions in a cluster", wire.try_growing(topics, 20_000), ERRORS[44]
    yield "a group id", wire.commit("x" * 4097, topic, [0]), ERRORS[24]
    yield "a subscription", wire.join("g", bytes(4 << 20)), ERRORS[42]
    yield "offset.metadata.max.bytes", wire.commit("g", topic, [0], "x" * 4097), ERRORS[12]
    yield "the records of a commit", wire.commit("x" * 4096, topic, [0] * 4096), ERRORS[28]
    removal = string("x" * 4096) + array([string(topic) + array([i32(0)] * 4096)])
    yield "the records of an OffsetDelete", Request(47, 0, removal, error_at=0), ERRORS[42]
    yield "transaction.max.timeout.ms", wire.init_producer("t", 900_001), ERRORS[50]
    pattern = b"\0\1\1" + wire.i64(-1) + wire.varint(4098) + b"x" * 4097 + b"\0"
    yield "a ListTransactions pattern", Request(66, 2, pattern, error_at=5), ERRORS[128]


def timed(what: str, expected: str, attempt: Callable[[], str]) -> bool:
    started = time.monotonic()
    try:
        outcome = attempt()
    except ConnectionError:
        outcome = CLOSED
    seconds = time.monotonic() - started
    remark = "" if outcome == expected else f", not {expected}"
    return judge(f"{what:36}{seconds * 1000:7.1f} ms  {outcome}{remark}", not remark and seconds < DEADLINE_SECONDS)


def refuses(broker: Broker, what: str, frame: bytes, expected: str, read: Callable[[bytes], str]) -> bool:
    def attempt() -> str:
        connection.sendall(frame)
        return read(connection.reply())

    with Connection(broker.port) as connection:
        return timed(what, expected, attempt)


def refuses_request(broker: Broker, what: str, request: Request, expected: str) -> bool:
    def read(reply: bytes) -> str:
        code = wire.error_code(request, reply)
        return ERRORS.get(code, f"error {code}")

    return refuses(broker, what, request.frame(), expected, read)


def refuses_connection(broker: Broker, what: str, source: str = "127.0.0.1") -> bool:
    def attempt() -> str:
        with Connection(broker.port, source) as connection:
            connection.greet()
        return "admitted"

    return timed(what, CLOSED, attempt)


def check_all(broker: Broker, topics: list[str], max_connections: int) -> bool:
    """`topics` are ten, with names of one length."""
    with Connection(broker.port) as connection:
        connection.insist(wire.find_coordinator("g"))
        connection.insist(wire.find_coordinator("t", is_transactional=True))
        connection.insist(wire.commit("x" * 4096, topics[0], [0]))
        connection.insist(wire.init_producer("t", 1000))
    held = [refuses_request(broker, *case) for case in requests(topics)]
    held.append(refuses(broker, "socket.request.max.bytes", i32(104_857_601), CLOSED, lambda _: "answered"))
    session = wire.fetch(dict.fromkeys("ab", range(125_001)), 0).frame()
    held.append(
        refuses(
            broker,
            "partitions in fetch sessions",
            session,
            "session 0",
            lambda it: f"session {int.from_bytes(it[6:10], 'big')}",
        )
    )
    held.append(
        timed("the head of an HTTP request", "431", lambda: http_status(broker, "/ HTTP/1.0\r\nA: " + "x" * 16_384))
    )
    held.append(refuses_connection(broker, "max.connections.per.ip.overrides", BARRED_ADDRESS))
    with ExitStack() as stack:
        while (free := max_connections - int(broker.metric("kring_connections"))) > 0:
            for _ in range(free):
                stack.enter_context(Connection(broker.port)).greet()
        held.append(refuses_connection(broker, "max.connections"))
    return all(held)


def http_status(broker: Broker, rest: str) -> str:
    with Connection(broker.http_port) as http:
        http.sendall(f"GET {rest}\r\n\r\n".encode())
        return http.exactly(len("HTTP/1.0 431"))[-3:].decode()
