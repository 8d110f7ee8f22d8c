"""What the healed cluster holds in the end, by its answers and by its files."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic

from confluent_kafka import KafkaError

from .checker import differences
from .clients import new_consumer, place_of, starts_of, value_of
from .crew import SHARING_SEATS
from .history import FinalLog, History, Replica, ShareGroupDrained
from .shape import INTERNAL_TOPICS, TOPICS, partitions_of, topic_and_index
from .sharing import unsettled
from .stage import PATIENCE_SECONDS, Stage

# A batch's first offset, the length of all that follows this field, and its leader epoch.
BATCH_HEAD = struct.Struct(">qii")
LENGTH_END = 12
AGREEMENT_PATIENCE_SECONDS = 30


def audit(stage: Stage) -> None:
    ends: dict[str, int] = {}

    def transactions_have_ended() -> bool:
        ends.update(latest_offsets(stage, is_read_committed=False))
        stable = latest_offsets(stage, is_read_committed=True)
        return len(stable) == len(partitions_of(*TOPICS, *INTERNAL_TOPICS)) and stable == ends

    stage.wait_until("no transaction is open", transactions_have_ended)
    visible = read_all(stage, "read_committed", ends)
    stored = read_all(stage, "read_uncommitted", ends)
    stage.recorder.note(*(FinalLog(monotonic(), name, stored[name], visible[name]) for name in stored))
    drain_share_group(stage)
    compare_replicas(stage)


def drain_share_group(stage: Stage) -> None:
    """What has not come by the end of this, the checker takes for dropped."""
    history = History()

    def is_drained() -> bool:
        history.catch_up(stage.history_directory)
        return not any(unsettled(history))

    stage.say("waiting until the share group has had every record")
    for seat in SHARING_SEATS:
        stage.crew.replace(seat)
    stage.holds_within(PATIENCE_SECONDS, is_drained)
    stage.dismiss_crew()
    stage.recorder.note(ShareGroupDrained(monotonic()))


def latest_offsets(stage: Stage, is_read_committed: bool) -> dict[str, int]:
    offsets = {}
    for broker, admin in enumerate(stage.admins):
        epochs = {name: state.epoch for name, state in admin.view().partitions.items() if state.leader == broker}
        offsets.update(admin.latest_offsets(epochs, is_read_committed))
    return offsets


def read_all(stage: Stage, isolation: str, ends: dict[str, int]) -> dict[str, list[tuple[int, str]]]:
    records: dict[str, list[tuple[int, str]]] = {partition: [] for partition in partitions_of(*TOPICS)}
    unfinished = set(records)

    def has_read_all() -> bool:
        while unfinished and (message := consumer.poll(1)) is not None:
            if not (error := message.error()):
                partition, offset = place_of(message)
                records[partition].append((offset, value_of(message)))
            elif error.code() == KafkaError._PARTITION_EOF:
                partition, offset = place_of(message)
                if offset >= ends[partition]:
                    unfinished.discard(partition)
            else:
                stage.say(f"while reading: {error}")
                break
        return not unfinished

    settings = {"isolation.level": isolation, "enable.partition.eof": True, "fetch.wait.max.ms": 50}
    with new_consumer(stage.cluster.bootstrap, "auditor", settings) as consumer:
        consumer.assign(starts_of(*TOPICS))
        stage.wait_until(f"every partition is read to its end under {isolation}", has_read_all)
    return records


def compare_replicas(stage: Stage) -> None:
    """The brokers are running, so a difference counts only if it lasts."""
    replicas: list[Replica] = []

    def has_read_files() -> bool:
        # Compaction replaces files meanwhile.
        with suppress(FileNotFoundError):
            if states := stage.whole_state():
                replicas[:] = [read_replica(stage, name, it) for name in states for it in states[name].replicas]
                return True
        return False

    if not stage.holds_within(AGREEMENT_PATIENCE_SECONDS, lambda: has_read_files() and not any(differences(replicas))):
        stage.wait_until("every replica is in sync, and its files can be read", has_read_files)
    stage.recorder.note(*replicas)


def read_replica(stage: Stage, partition: str, broker: int) -> Replica:
    is_compacted = topic_and_index(partition)[0] in INTERNAL_TOPICS
    segments = sorted(
        it for it in (stage.cluster.brokers[broker].disk.data / partition).iterdir() if it.suffix == ".log"
    )
    # Compaction rewrites a batch, but keeps its first offset and its epoch.
    fingerprints = [
        (offset, epoch if is_compacted else zlib.crc32(batch))
        for segment in segments
        for offset, epoch, batch in batches(segment)
    ]
    return Replica(monotonic(), partition, broker, fingerprints, is_compacted)


def batches(segment: Path) -> Iterator[tuple[int, int, bytes]]:
    contents, start = segment.read_bytes(), 0
    while start + BATCH_HEAD.size <= len(contents):
        offset, length, epoch = BATCH_HEAD.unpack_from(contents, start)
        end = start + LENGTH_END + max(length, 0)
        yield offset, epoch, contents[start:end]
        start = end
