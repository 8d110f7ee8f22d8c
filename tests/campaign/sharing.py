"""What a share group is promised, as questions to a history."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

from .history import Acquired, FinalLog, History, SettlementConfirmed, SettlementSent
from .shape import DELIVERY_LIMIT

# A delivery counts even if its reply dies with a client, a broker or a connection. A fault costs a record one such
# delivery, so this many in a row take more faults than a round has.
MOST_UNSEEN_DELIVERIES = 4

Place = tuple[str, int]


def deliveries_after_settlement(history: History) -> Iterator[tuple[Acquired, float]]:
    """Each with the time of the confirmation. A fetch that may have been sent before that proves nothing."""
    confirmed: dict[Place, float] = {}
    for settled in history.of(SettlementConfirmed):
        for offset in settled.offsets:
            place = (settled.partition, offset)
            confirmed[place] = min(settled.at, confirmed.get(place, inf))
    for acquired in history.of(Acquired):
        if (at := confirmed.get((acquired.partition, acquired.offset), inf)) < acquired.asked_at:
            yield acquired, at


def unsettled(history: History) -> Iterator[tuple[Place, int]]:
    """The records that the group is still owed, each with the highest delivery count that it was seen with.

    A settlement without an answer may have taken effect.
    """
    settled = {(sent.partition, offset) for sent in history.of(SettlementSent) for offset in sent.offsets}
    counts: dict[Place, int] = defaultdict(int)
    for acquired in history.of(Acquired):
        place = (acquired.partition, acquired.offset)
        counts[place] = max(counts[place], acquired.delivery_count)
    for place in ((log.partition, offset) for log in history.of(FinalLog) for offset, _ in log.visible):
        if place not in settled and counts[place] + MOST_UNSEEN_DELIVERIES < DELIVERY_LIMIT:
            yield place, counts[place]
