"""What the clients and the conductor saw, as one file of JSON lines for each process.

`at` is the monotonic clock, which all processes share. A partition is named `TOPIC-INDEX`. A client's name is unique to
its process, and a value or a transaction to the whole run. An intention is noted before the act, so a process may be
killed at any moment.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args


class Sent(NamedTuple):
    at: float
    client: str
    partition: str
    value: str
    transaction: str | None = None
    # Idempotent, with acks=all. Otherwise acks=1.
    is_durable: bool = True
    # The partition and offset of the record that this one copies, exactly once.
    source: str | None = None
    source_offset: int = -1


class Acknowledged(NamedTuple):
    at: float
    value: str
    # librdkafka has none when it concludes the success from that of a later batch.
    offset: int | None


class CommitAsked(NamedTuple):
    at: float
    transaction: str


class Ended(NamedTuple):
    at: float
    transaction: str
    is_committed: bool


class Assigned(NamedTuple):
    """The client starts to read a partition, from its group's offset."""

    at: float
    client: str
    partition: str


class Read(NamedTuple):
    """Under read_committed."""

    at: float
    client: str
    partition: str
    offset: int
    value: str


class OffsetSent(NamedTuple):
    at: float
    client: str
    partition: str
    offset: int


class OffsetCommitted(NamedTuple):
    """The answer to the client's latest `OffsetSent` for this partition."""

    at: float
    client: str
    partition: str
    offset: int


class Acquired(NamedTuple):
    """A delivery to a member of the share group, under read_committed."""

    at: float
    client: str
    partition: str
    offset: int
    value: str
    delivery_count: int
    # The fetch that brought it was sent no earlier.
    asked_at: float


class SettlementSent(NamedTuple):
    """A member of the share group accepts or rejects these records."""

    at: float
    partition: str
    offsets: list[int]


class SettlementConfirmed(NamedTuple):
    at: float
    partition: str
    offsets: list[int]


class ShareGroupDrained(NamedTuple):
    """The share group has had its time to get all of the final logs."""

    at: float


class Latest(NamedTuple):
    """A leader's answer to ListOffsets, in a leader epoch that it has confirmed."""

    at: float
    partition: str
    epoch: int
    leader: int
    offset: int


class Healed(NamedTuple):
    """From here on no fault is in force, and these partitions must make progress."""

    at: float
    partitions: list[str]


class Stalled(NamedTuple):
    at: float
    awaited: str


class Crashed(NamedTuple):
    at: float
    server: str
    status: int


class FinalLog(NamedTuple):
    """A partition's offsets and values in the end, under read_uncommitted and read_committed."""

    at: float
    partition: str
    stored: list[tuple[int, str]]
    visible: list[tuple[int, str]]


class Replica(NamedTuple):
    """A broker's files in the end, as each batch's first offset and fingerprint."""

    at: float
    partition: str
    broker: int
    batches: list[tuple[int, int]]
    is_compacted: bool = False


Event = (
    Sent
    | Acknowledged
    | CommitAsked
    | Ended
    | Assigned
    | Read
    | OffsetSent
    | OffsetCommitted
    | Acquired
    | SettlementSent
    | SettlementConfirmed
    | ShareGroupDrained
    | Latest
    | Healed
    | Stalled
    | Crashed
    | FinalLog
    | Replica
)
Kind = TypeVar("Kind", bound=Event)
KINDS = {kind.__name__: kind for kind in get_args(Event)}


class Recorder:
    """The writing end of one process."""

    def __init__(self, directory: Path, client: str) -> None:
        self.client = client
        self.file = os.open(directory / f"{client}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def note(self, *events: Event) -> None:
        lines = "".join(json.dumps([type(event).__name__, *event]) + "\n" for event in events).encode()
        while lines:
            lines = lines[os.write(self.file, lines) :]


class History:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events: dict[type, list[Any]] = defaultdict(list)
        self.positions: dict[Path, int] = {}
        for event in events:
            self.events[type(event)].append(event)

    def of(self, kind: type[Kind]) -> list[Kind]:
        """Those of one client are in their order."""
        return self.events[kind]

    def catch_up(self, directory: Path) -> None:
        for lines in self.new_lines(directory):
            # One document is parsed several times faster than its lines.
            for name, *fields in json.loads(b"[%s]" % lines.replace(b"\n", b",")):
                self.events[KINDS[name]].append(KINDS[name](*fields))

    def new_lines(self, directory: Path) -> list[bytes]:
        """Takes the whole lines that each file has gained."""
        gains = []
        for path in directory.glob("*.jsonl"):
            with path.open("rb") as file:
                position = file.seek(self.positions.get(path, 0))
                lines, newline, _ = file.read().rpartition(b"\n")
            self.positions[path] = position + len(lines) + len(newline)
            gains.append(lines)
        return gains
