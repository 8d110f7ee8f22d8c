"""The workloads, one to a process: `python -m campaign.clients ROLE NAME BOOTSTRAP DIRECTORY REBALANCING`.

NAME is `SEAT.NUMBER`, and the processes of one seat share a transactional id. SIGTERM ends a client after its current
step. One that cannot go on, as when it is fenced, exits with `GAVE_UP`.
"""

import signal
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random
from time import monotonic, sleep
from typing import Any

from confluent_kafka import (
    AcknowledgeType,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    ShareConsumer,
    TopicPartition,
)

from .history import (
    Acknowledged,
    Acquired,
    Assigned,
    CommitAsked,
    Ended,
    OffsetCommitted,
    OffsetSent,
    Read,
    Recorder,
    Sent,
    SettlementConfirmed,
    SettlementSent,
)
from .shape import COPIES, PLAIN, TOPICS, TRANSACTIONAL, partitions_of, topic_and_index

GAVE_UP = 3
READERS, COPIERS = GROUPS = ("readers", "copiers")
SHARERS = "sharers"
SHARERS_SETTINGS = {"share.auto.offset.reset": "earliest", "share.isolation.level": "read_committed"}
VALUE_BYTES = 100
STEP_SECONDS = 0.2
COMMIT_INTERVAL_SECONDS = 0.5
CALL_SECONDS = 5
# After a coordinator's failover, librdkafka can wait for ever with no request under way. SIGALRM ends such a step.
STUCK_SECONDS = 15
ABORTED_SHARE = 0.2
RELEASE = AcknowledgeType.RELEASE
ACKNOWLEDGE_WEIGHTS = {AcknowledgeType.ACCEPT: 96, RELEASE: 3, AcknowledgeType.REJECT: 1}
# One record in so many is always released, and so reaches its delivery limit.
POISON_ONE_IN = 1000
HOLD_SECONDS = 0.05
MOST_UNACKNOWLEDGED = 20_000
MOST_RECORDS_AT_ONCE = 500

CONNECTION_SETTINGS = {
    "socket.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 2000,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.max.ms": 500,
    "topic.metadata.refresh.interval.ms": 2000,
    "enable.metrics.push": False,
    "log_level": 4,
}
# A batch must fit into the smallest segment.
PRODUCER_SETTINGS = {"request.timeout.ms": 2000, "batch.size": 8192}
CONSUMER_SETTINGS = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    # A deposed leader may call a valid offset out of range, and a reset would look like the broker's fault.
    "auto.offset.reset": "error",
    "check.crcs": True,
}
MEMBER = {"max.poll.interval.ms": 15_000}
CLASSIC = {**MEMBER, "session.timeout.ms": 4000, "heartbeat.interval.ms": 500}
REBALANCING: dict[str, dict[str, Any]] = {
    "eager": {**CLASSIC, "partition.assignment.strategy": "range"},
    "cooperative": {**CLASSIC, "partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {**MEMBER, "group.protocol": "consumer"},
}


def name_of(partition: TopicPartition) -> str:
    return f"{partition.topic}-{partition.partition}"


def place_of(message: Message) -> tuple[str, int]:
    offset = message.offset()
    assert offset is not None
    return f"{message.topic()}-{message.partition()}", offset


def value_of(message: Message) -> str:
    return (message.value() or b"").decode(errors="backslashreplace").rstrip()


def starts_of(*topics: str) -> list[TopicPartition]:
    return [TopicPartition(*topic_and_index(partition), 0) for partition in partitions_of(*topics)]


def positions_after(messages: Iterable[Message]) -> list[TopicPartition]:
    positions = []
    for message in {place_of(message)[0]: message for message in messages}.values():
        (partition, offset), epoch = place_of(message), message.leader_epoch()
        positions.append(TopicPartition(*topic_and_index(partition), offset + 1, "", -1 if epoch is None else epoch))
    return positions


def new_consumer(bootstrap: str, group: str, settings: dict[str, Any]) -> Consumer:
    own = {"bootstrap.servers": bootstrap, "group.id": group}
    return Consumer(CONNECTION_SETTINGS | CONSUMER_SETTINGS | own | settings)


def commit(consumer: Consumer, positions: list[TopicPartition], recorder: Recorder) -> None:
    recorder.note(*(OffsetSent(monotonic(), recorder.client, name_of(it), it.offset) for it in positions))
    accepted = (it for it in consumer.commit(offsets=positions, asynchronous=False) if not it.error)
    recorder.note(*(OffsetCommitted(monotonic(), recorder.client, name_of(it), it.offset) for it in accepted))


def drain(producer: Producer) -> None:
    """librdkafka's own `flush` spins while a leader is missing."""
    while len(producer):
        producer.poll(STEP_SECONDS)


def insist(call: Callable[[float], None]) -> None:
    """librdkafka resumes a call that timed out when it is made again."""
    while True:
        try:
            return call(CALL_SECONDS)
        except KafkaException as exception:
            if not exception.args[0].retriable():
                raise


class Client:
    def __init__(self, name: str, bootstrap: str, directory: Path, rebalancing: str) -> None:
        self.name = name
        self.bootstrap = bootstrap
        self.rebalancing = rebalancing
        self.recorder = Recorder(directory, name)
        self.random = Random(name)
        self.numbers = count()
        self.is_stopping = False
        self.delivery_error: KafkaError | None = None
        # What has been read and not committed.
        self.pending: list[Message] = []

    def stop(self, *_: object) -> None:
        self.is_stopping = True

    def goes_on(self, pause_seconds: float = STEP_SECONDS) -> bool:
        signal.alarm(STUCK_SECONDS)
        sleep(pause_seconds)
        return not self.is_stopping

    def remark(self, what: object) -> None:
        print(f"{monotonic():.3f} {self.name}: {what}", file=sys.stderr)

    def new_name(self) -> str:
        return f"{self.name}/{next(self.numbers)}"

    def producer(self, settings: dict[str, Any]) -> Producer:
        own = {"bootstrap.servers": self.bootstrap, "client.id": self.name}
        return Producer(CONNECTION_SETTINGS | PRODUCER_SETTINGS | own | settings)

    def transactional_producer(self) -> Producer:
        producer = self.producer({"transactional.id": self.name.partition(".")[0], "transaction.timeout.ms": 10_000})
        insist(producer.init_transactions)
        return producer

    def record(self, partition: str, **fields: Any) -> Sent:
        return Sent(monotonic(), self.name, partition, self.new_name(), **fields)

    def send(self, producer: Producer, records: list[Sent]) -> None:
        self.recorder.note(*records)
        for record in records:
            topic, index = topic_and_index(record.partition)
            producer.produce(topic, record.value.ljust(VALUE_BYTES), partition=index, on_delivery=self.on_delivery)
        producer.poll(0)

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self.delivery_error = error
        else:
            self.recorder.note(Acknowledged(monotonic(), value_of(message), message.offset()))

    def transact(
        self, producer: Producer, records: list[Sent], send_offsets: Callable[[float], None] = lambda _: None
    ) -> bool:
        """Returns whether it committed."""
        transaction = self.new_name()
        producer.begin_transaction()
        try:
            records = [record._replace(transaction=transaction) for record in records]
            # A fault should find it open, with a part still to come.
            self.send(producer, records[: len(records) // 2])
            sleep(STEP_SECONDS)
            self.send(producer, records[len(records) // 2 :])
            insist(send_offsets)
            drain(producer)
            if self.random.random() >= ABORTED_SHARE:
                self.recorder.note(CommitAsked(monotonic(), transaction))
                insist(producer.commit_transaction)
                self.recorder.note(Ended(monotonic(), transaction, True))
                return True
        except KafkaException as exception:
            self.remark(f"aborting {transaction}: {exception}")
        insist(producer.abort_transaction)
        self.recorder.note(Ended(monotonic(), transaction, False))
        if self.delivery_error:
            # librdkafka may use the sequences of records that it has dropped again, in the same epoch. If those were
            # stored after all, the broker must take the next records for repeats.
            raise KafkaException(self.delivery_error)
        return False

    def poll(self, consumer: Consumer) -> None:
        # One at a time, since a batch from librdkafka can span a rebalance.
        while (message := consumer.poll(0)) is not None:
            if error := message.error():
                # librdkafka does not ask for its partitions' offsets again when their coordinator has moved.
                if error.fatal() or error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.NOT_COORDINATOR):
                    raise KafkaException(error)
                self.remark(error)
                return
            self.recorder.note(Read(monotonic(), self.name, *place_of(message), value_of(message)))
            self.pending.append(message)
            if len(self.pending) >= MOST_RECORDS_AT_ONCE:
                return

    def on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.recorder.note(*(Assigned(monotonic(), self.name, name_of(it)) for it in partitions))

    def on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        revoked = set(map(name_of, partitions))
        self.pending = [message for message in self.pending if place_of(message)[0] not in revoked]


def write(client: Client) -> None:
    """Idempotently, and without ever giving up on a record."""
    producer = client.producer({"enable.idempotence": True, "message.timeout.ms": 0})
    # Kafka takes any sequence from a producer that it does not know, so nothing may overtake the first batch.
    client.send(producer, [client.record(partition) for partition in partitions_of(PLAIN)])
    drain(producer)
    while client.goes_on():
        if len(producer) < MOST_UNACKNOWLEDGED:
            client.send(producer, [client.record(partition) for partition in 3 * partitions_of(PLAIN)])
        producer.poll(0)
    drain(producer)


def write_with_one_ack(client: Client) -> None:
    """These records may be lost, until somebody has read them."""
    producer = client.producer({"acks": 1, "retries": 0, "message.timeout.ms": 3000})
    while client.goes_on():
        client.send(producer, [client.record(client.random.choice(partitions_of(PLAIN)), is_durable=False)])


def write_transactions(client: Client) -> None:
    producer = client.transactional_producer()
    while client.goes_on():
        partitions = client.random.choices(partitions_of(TRANSACTIONAL), k=client.random.randint(1, 8))
        client.transact(producer, [client.record(partition) for partition in partitions])


def copy(client: Client) -> None:
    """Exactly once, from each plain partition to one of the copies."""
    producer = client.transactional_producer()
    consumer = new_consumer(client.bootstrap, COPIERS, REBALANCING["eager"])
    membership = None

    def on_assign(consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Asked later, it could be that of an expelled member: empty, which no coordinator checks.
        nonlocal membership
        # A consumer that is closing has none, and confluent-kafka turns that error into a SystemError.
        with suppress(RuntimeError):
            membership = consumer.consumer_group_metadata()
        client.on_assign(consumer, partitions)

    def send_offsets(timeout: float) -> None:
        producer.send_offsets_to_transaction(positions_after(client.pending), membership, timeout)

    with consumer:
        consumer.subscribe([PLAIN], on_assign, client.on_revoke, client.on_revoke)
        while client.goes_on():
            client.poll(consumer)
            records = [
                client.record(source.replace(PLAIN, COPIES), source=source, source_offset=offset)
                for source, offset in map(place_of, client.pending)
            ]
            if records and client.transact(producer, records, send_offsets):
                client.pending.clear()


def read(client: Client) -> None:
    """As a member of the group whose offsets are checked."""
    with new_consumer(client.bootstrap, READERS, REBALANCING[client.rebalancing]) as consumer:
        consumer.subscribe(list(TOPICS), client.on_assign, client.on_revoke, client.on_revoke)
        due = 0.0
        while client.goes_on():
            client.poll(consumer)
            if client.pending and (monotonic() > due or len(client.pending) >= MOST_RECORDS_AT_ONCE):
                with suppress(KafkaException):
                    commit(consumer, positions_after(client.pending), client.recorder)
                client.pending.clear()
                due = monotonic() + COMMIT_INTERVAL_SECONDS


def tail(client: Client) -> None:
    """Without a group, so that it sees a record as soon as any leader shows it."""
    consumer = new_consumer(client.bootstrap, client.name, {})
    client.on_assign(consumer, starts_of(*TOPICS))
    consumer.assign(starts_of(*TOPICS))
    while client.goes_on():
        client.poll(consumer)
        client.pending.clear()


def share(client: Client) -> None:
    """As a member of the share group."""
    own = {"bootstrap.servers": client.bootstrap, "group.id": SHARERS, "client.id": client.name}
    settings = {"share.acknowledgement.mode": "explicit", "check.crcs": True, "fetch.wait.max.ms": 100}
    with ShareConsumer(CONNECTION_SETTINGS | own | settings) as consumer:
        consumer.subscribe(list(TOPICS))
        # librdkafka fetches from the first poll after a delivery until the next delivery, and never ahead.
        asked_at = monotonic()
        while client.goes_on(0):
            if messages := acquire(client, consumer, asked_at):
                # A fault should find them locked.
                sleep(HOLD_SECONDS)
                acknowledge(client, consumer, messages)
                asked_at = monotonic()


def acquire(client: Client, consumer: ShareConsumer, asked_at: float) -> list[Message]:
    try:
        messages = list(consumer.poll(STEP_SECONDS))
    except KafkaException as exception:
        if exception.args[0].fatal():
            raise
        client.remark(exception)
        return []
    for message in messages:
        if error := message.error():
            raise KafkaException(error)
    client.recorder.note(
        *(
            Acquired(monotonic(), client.name, *place_of(it), value_of(it), it.delivery_count() or 0, asked_at)
            for it in messages
        )
    )
    return messages


def acknowledge_type_of(message: Message, random: Random) -> AcknowledgeType:
    if zlib.crc32(message.value() or b"") % POISON_ONE_IN == 0:
        return RELEASE
    return random.choices(list(ACKNOWLEDGE_WEIGHTS), list(ACKNOWLEDGE_WEIGHTS.values()))[0]


def acknowledge(client: Client, consumer: ShareConsumer, messages: list[Message]) -> None:
    kinds = [acknowledge_type_of(message, client.random) for message in messages]
    settled = defaultdict(list)
    for partition, offset in (place_of(it) for it, kind in zip(messages, kinds, strict=True) if kind != RELEASE):
        settled[partition].append(offset)
    client.recorder.note(*(SettlementSent(monotonic(), *it) for it in settled.items()))
    for message, kind in zip(messages, kinds, strict=True):
        consumer.acknowledge(message, kind)
    for answered, error in consumer.commit_sync(CALL_SECONDS).items():
        partition = name_of(answered)
        if error:
            client.remark(f"acknowledging {partition}: {error}")
        else:
            client.recorder.note(SettlementConfirmed(monotonic(), partition, settled[partition]))


ROLES = {role.__name__: role for role in (write, write_with_one_ack, write_transactions, copy, read, tail, share)}


def main(role: str, name: str, bootstrap: str, directory: str, rebalancing: str) -> int:
    client = Client(name, bootstrap, Path(directory), rebalancing)
    signal.signal(signal.SIGTERM, client.stop)
    signal.alarm(STUCK_SECONDS)
    try:
        ROLES[role](client)
    except (KafkaException, SystemError) as exception:
        # confluent-kafka runs signal handlers while its own exception is pending, and Python then wraps that.
        cause = exception.__cause__ if isinstance(exception, SystemError) else exception
        if not isinstance(cause, KafkaException):
            raise
        client.remark(f"giving up: {cause}")
        return GAVE_UP
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
