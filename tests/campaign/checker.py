"""Finds the anomalies in a history. It allows whatever an unanswered request leaves open."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from itertools import combinations, pairwise
from math import inf
from typing import NamedTuple, TypeVar

from .history import (
    Acknowledged,
    Acquired,
    Assigned,
    CommitAsked,
    Crashed,
    Ended,
    FinalLog,
    Healed,
    History,
    Latest,
    OffsetCommitted,
    OffsetSent,
    Read,
    Replica,
    Sent,
    ShareGroupDrained,
    Stalled,
)
from .shape import DELIVERY_LIMIT
from .sharing import deliveries_after_settlement, unsettled


class Kind(Enum):
    LOST = "lost record"
    DUPLICATED = "duplicated record"
    REORDERED = "reordered records"
    INVENTED = "invented record"
    TWO_VALUES = "one offset with two values"
    ABORTED_READ = "aborted read"
    TORN = "torn transaction"
    REDELIVERED = "settled record delivered again"
    DROPPED = "record dropped before its delivery limit"
    BACKWARDS = "offset going backwards"
    TWO_LEADERS = "two leaders in one epoch"
    DIVERGED = "replicas that differ"
    NO_PROGRESS = "no progress"
    CRASH = "crash"


class Anomaly(NamedTuple):
    kind: Kind
    detail: str


Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class Commit(NamedTuple):
    offset: int
    sent_at: float
    # Without an answer it may take effect at any later time.
    answered_at: float = inf


@dataclass
class Tenure:
    """What one client did with one partition, from its assignment to the next."""

    assigned: Assigned
    reads: list[Read] = field(default_factory=list)
    # An accepted commit proves that the client was the partition's owner, and had asked the true coordinator.
    is_confirmed: bool = False


class Facts:
    """The history, indexed."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.sent = {sent.value: sent for sent in history.of(Sent)}
        self.deliveries: list[Read | Acquired] = [*history.of(Read), *history.of(Acquired)]
        self.logs = {log.partition: log for log in history.of(FinalLog)}
        self.stored = {value for log in self.logs.values() for _, value in log.stored}
        self.visible = {value for log in self.logs.values() for _, value in log.visible}
        self.visible_offsets = {name: [offset for offset, _ in log.visible] for name, log in self.logs.items()}
        self.commits: dict[str, list[Commit]] = defaultdict(list)
        self.tenures: list[Tenure] = []
        self.follow_readers()

        # True if committed and False if aborted. One whose commit got no answer is left out.
        self.outcomes = {sent.transaction: False for sent in self.sent.values() if sent.transaction}
        for asked in history.of(CommitAsked):
            self.outcomes.pop(asked.transaction, None)
        self.outcomes.update((ended.transaction, ended.is_committed) for ended in history.of(Ended))

    def follow_readers(self) -> None:
        of = self.history.of
        events: list[Assigned | Read | OffsetSent | OffsetCommitted]
        events = [*of(Assigned), *of(Read), *of(OffsetSent), *of(OffsetCommitted)]
        events.sort(key=lambda event: event.at)
        for (_, partition), own in grouped(events, lambda event: (event.client, event.partition)).items():
            commits, tenure = self.commits[partition], None
            for event in own:
                if isinstance(event, Assigned):
                    self.tenures.append(tenure := Tenure(event))
                elif isinstance(event, OffsetSent):
                    commits.append(Commit(event.offset, event.at))
                elif isinstance(event, OffsetCommitted):
                    commits[-1] = commits[-1]._replace(answered_at=event.at)
                    if tenure:
                        tenure.is_confirmed = True
                elif tenure:
                    tenure.reads.append(event)

    def visible_between(self, partition: str, start: int, end: int) -> list[int]:
        offsets = self.visible_offsets.get(partition, [])
        return offsets[bisect_left(offsets, start) : bisect_left(offsets, end)]

    def is_gone(self, sent: Sent, among: set[str]) -> bool:
        """Of a partition that could not be read in the end, nothing is known."""
        return sent.partition in self.logs and sent.value not in among

    def sightings(self) -> Iterator[tuple[str, int, str]]:
        """Every partition, offset and value that a broker has served."""
        yield from ((read.partition, read.offset, read.value) for read in self.deliveries)
        for log in self.logs.values():
            yield from ((log.partition, offset, value) for offset, value in log.stored + log.visible)


def acknowledged_records(facts: Facts) -> Iterator[Anomaly]:
    for acknowledged in facts.history.of(Acknowledged):
        sent = facts.sent[acknowledged.value]
        if sent.is_durable and facts.is_gone(sent, facts.stored if sent.transaction else facts.visible):
            yield Anomaly(Kind.LOST, f"{sent.value} was acknowledged at {sent.partition}@{acknowledged.offset}")


def offsets_and_values(facts: Facts) -> Iterator[Anomaly]:
    places = set(facts.sightings())
    for partition, offset, value in sorted(places):
        if value not in facts.sent or facts.sent[value].partition != partition:
            yield Anomaly(Kind.INVENTED, f"nobody sent {value!r} to {partition}, but it is at {offset}")
    for acknowledged in facts.history.of(Acknowledged):
        sent = facts.sent[acknowledged.value]
        if sent.is_durable and acknowledged.offset is not None:
            places.add((sent.partition, acknowledged.offset, sent.value))
    for (partition, offset), claims in grouped(sorted(places), lambda place: place[:2]).items():
        if len(claims) > 1:
            yield Anomaly(Kind.TWO_VALUES, f"{partition}@{offset} is {' and '.join(it[2] for it in claims)}")


def producers_sequences(facts: Facts) -> Iterator[Anomaly]:
    ranks = {value: rank for rank, value in enumerate(facts.sent)}
    for log in facts.logs.values():
        records = [facts.sent[value] for _, value in log.visible if value in facts.sent]
        for client, own in grouped((it for it in records if it.is_durable), lambda sent: sent.client).items():
            counts = Counter(sent.value for sent in own)
            for value in (value for value, count in counts.items() if count > 1):
                yield Anomaly(Kind.DUPLICATED, f"{value} is in {log.partition} {counts[value]} times")
            for first, second in pairwise(counts):
                if ranks[first] > ranks[second]:
                    yield Anomaly(Kind.REORDERED, f"{log.partition} has {first} before {second}, both of {client}")


def transactions(facts: Facts) -> Iterator[Anomaly]:
    for transaction, records in grouped(facts.sent.values(), lambda sent: sent.transaction).items():
        if transaction is None:
            continue
        outcome = facts.outcomes.get(transaction)
        shown = [sent.value for sent in records if sent.value in facts.visible]
        hidden = [sent.value for sent in records if facts.is_gone(sent, facts.visible)]
        if shown and hidden:
            yield Anomaly(Kind.TORN, f"{transaction} shows {shown[0]} but not {hidden[0]}")
        if shown and outcome is False:
            yield Anomaly(Kind.ABORTED_READ, f"{shown[0]} is visible, but {transaction} did not commit")
        if hidden and outcome is True:
            yield Anomaly(Kind.LOST, f"{hidden[0]} is not visible, but {transaction} committed")


def records_read(facts: Facts) -> Iterator[Anomaly]:
    for read in facts.deliveries:
        if not (sent := facts.sent.get(read.value)):
            continue
        what = f"{read.client} read {read.value} at {read.partition}@{read.offset}"
        if sent.transaction and facts.outcomes.get(sent.transaction) is False:
            yield Anomaly(Kind.ABORTED_READ, f"{what}, but {sent.transaction} did not commit")
        elif facts.is_gone(sent, facts.stored):
            yield Anomaly(Kind.LOST, f"{what}, which is gone")
        elif facts.is_gone(sent, facts.visible):
            yield Anomaly(Kind.ABORTED_READ, f"{what}, which is hidden in the end")


def readers_sequences(facts: Facts) -> Iterator[Anomaly]:
    for tenure in facts.tenures:
        for first, second in pairwise(tenure.reads):
            what = f"{first.client} read {first.partition}@{second.offset} after {first.offset}"
            if second.offset <= first.offset:
                yield Anomaly(Kind.BACKWARDS, what)
            elif facts.visible_between(first.partition, first.offset + 1, second.offset):
                yield Anomaly(Kind.LOST, f"{what}, and missed the records between")


def group_offsets(facts: Facts) -> Iterator[Anomaly]:
    """A member resumes from a commit, and not from one that was answered before a later answered one was sent."""
    for tenure in facts.tenures:
        if not (tenure.is_confirmed and tenure.reads):
            continue
        first, commits = tenure.reads[0], facts.commits[tenure.assigned.partition]
        horizon = max((it.sent_at for it in commits if it.answered_at < tenure.assigned.at), default=-inf)
        starts = sorted(it.offset for it in commits if it.answered_at >= horizon and it.sent_at < first.at)
        what = f"{first.client} resumed {first.partition} at {first.offset}"
        if not (below := starts[: bisect_right(starts, first.offset)]):
            yield Anomaly(Kind.BACKWARDS, f"{what}, but the group had committed one of {starts}")
        elif facts.visible_between(first.partition, below[-1], first.offset):
            yield Anomaly(Kind.LOST, f"{what}, and missed the records from {below[-1]}")


def copies(facts: Facts) -> Iterator[Anomaly]:
    """The committed copies are the start of their source, although the copiers abort, die and trade partitions."""
    records = (facts.sent.get(value) for log in facts.logs.values() for _, value in log.visible)
    for source, own in grouped((it for it in records if it), lambda sent: sent.source).items():
        if source is None:
            continue
        counts = Counter(sent.source_offset for sent in own)
        for offset in (offset for offset, count in counts.items() if count > 1):
            yield Anomaly(Kind.DUPLICATED, f"{source}@{offset} was copied {counts[offset]} times")
        for first, second in pairwise(counts):
            if first > second:
                yield Anomaly(Kind.REORDERED, f"{source}@{first} was copied before {second}")
        for offset in facts.visible_between(source, 0, max(counts)):
            if offset not in counts:
                yield Anomaly(Kind.LOST, f"{source}@{offset} was not copied, but later records were")


def share_group(facts: Facts) -> Iterator[Anomaly]:
    for acquired, confirmed_at in deliveries_after_settlement(facts.history):
        what = f"{acquired.client} got {acquired.partition}@{acquired.offset} at {acquired.at:.3f}"
        yield Anomaly(Kind.REDELIVERED, f"{what}, but its settlement was confirmed at {confirmed_at:.3f}")
    if facts.history.of(ShareGroupDrained):
        for (partition, offset), count in unsettled(facts.history):
            yield Anomaly(Kind.DROPPED, f"{partition}@{offset} did not come after delivery {count} of {DELIVERY_LIMIT}")


def leaders(facts: Facts) -> Iterator[Anomaly]:
    for first, second in successive_answers(facts.history):
        what = f"{first.partition} ended at {first.offset} under broker {first.leader} in epoch {first.epoch}"
        if second.offset < first.offset:
            yield Anomaly(Kind.BACKWARDS, f"{what}, then at {second.offset} in epoch {second.epoch}")
        if second.epoch == first.epoch and second.leader != first.leader:
            yield Anomaly(Kind.TWO_LEADERS, f"{what}, in which broker {second.leader} leads too")


def successive_answers(history: History) -> Iterator[tuple[Latest, Latest]]:
    """By epoch first, since a deposed leader may go on answering."""
    for answers in grouped(history.of(Latest), lambda latest: latest.partition).values():
        yield from pairwise(sorted(answers, key=lambda latest: (latest.epoch, latest.at)))


def differences(replicas: Iterable[Replica]) -> Iterator[Anomaly]:
    for partition, own in grouped(replicas, lambda replica: replica.partition).items():
        for one, other in combinations(own, 2):
            ours, theirs = dict(one.batches), dict(other.batches)
            # Each replica compacts in its own time.
            offsets = ours.keys() & theirs.keys() if one.is_compacted else ours.keys() | theirs.keys()
            if unequal := [offset for offset in offsets if ours.get(offset) != theirs.get(offset)]:
                yield Anomaly(Kind.DIVERGED, f"{partition}@{min(unequal)} on brokers {one.broker} and {other.broker}")


def idle_partitions(history: History, healed: Healed) -> list[str]:
    """Those in which the group has committed past no durable record that was sent after the healing."""
    fresh = {sent.value for sent in history.of(Sent) if sent.at > healed.at and sent.is_durable}
    first_fresh: dict[str, float] = defaultdict(lambda: inf)
    for read in history.of(Read):
        if read.value in fresh:
            first_fresh[read.partition] = min(first_fresh[read.partition], read.offset)
    passed = {it.partition for it in history.of(OffsetCommitted) if it.offset > first_fresh[it.partition]}
    return [partition for partition in healed.partitions if partition not in passed]


def servers(facts: Facts) -> Iterator[Anomaly]:
    history = facts.history
    yield from differences(history.of(Replica))
    yield from (Anomaly(Kind.CRASH, f"{it.server} ended with status {it.status}") for it in history.of(Crashed))
    yield from (Anomaly(Kind.NO_PROGRESS, f"gave up waiting until {it.awaited}") for it in history.of(Stalled))
    for healed in history.of(Healed):
        for partition in idle_partitions(history, healed):
            yield Anomaly(Kind.NO_PROGRESS, f"after the healing, nothing new was written to and read from {partition}")


CHECKS = (
    servers,
    acknowledged_records,
    offsets_and_values,
    producers_sequences,
    transactions,
    records_read,
    readers_sequences,
    group_offsets,
    copies,
    share_group,
    leaders,
)


def find_anomalies(history: History) -> list[Anomaly]:
    facts = Facts(history)
    return [anomaly for check in CHECKS for anomaly in check(facts)]
