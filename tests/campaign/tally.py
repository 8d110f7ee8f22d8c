"""How much a run has put to the test."""

from collections import Counter
from typing import NamedTuple

from .checker import successive_answers
from .history import Acknowledged, Acquired, Ended, FinalLog, History, Read, Sent, SettlementConfirmed
from .shape import DELIVERY_LIMIT

LEAST_ACKNOWLEDGED = 2000
LEAST_ELECTIONS = 3


class Tally(NamedTuple):
    acknowledged: int
    committed: int
    aborted: int
    reads: int
    elections: int
    # Allowed, and a sign that the faults bite.
    lost_with_one_ack: int
    settled: int
    at_delivery_limit: int

    @staticmethod
    def of(history: History) -> "Tally":
        is_durable = {sent.value: sent.is_durable for sent in history.of(Sent)}
        stored = {value for log in history.of(FinalLog) for _, value in log.stored}
        acknowledged = [it.value for it in history.of(Acknowledged)]
        outcomes = Counter(ended.is_committed for ended in history.of(Ended))
        return Tally(
            acknowledged=sum(is_durable[value] for value in acknowledged),
            committed=outcomes[True],
            aborted=outcomes[False],
            reads=len(history.of(Read)),
            elections=sum(first.leader != second.leader for first, second in successive_answers(history)),
            lost_with_one_ack=sum(not is_durable[value] and value not in stored for value in acknowledged),
            settled=sum(len(it.offsets) for it in history.of(SettlementConfirmed)),
            at_delivery_limit=sum(it.delivery_count >= DELIVERY_LIMIT for it in history.of(Acquired)),
        )

    def proves_too_little(self) -> bool:
        return self.acknowledged < LEAST_ACKNOWLEDGED or self.elections < LEAST_ELECTIONS

    def __str__(self) -> str:
        return (
            f"{self.acknowledged} records acknowledged, {self.reads} read, {self.committed} transactions committed, "
            f"{self.aborted} aborted, {self.elections} elections, {self.lost_with_one_ack} records with acks=1 lost, "
            f"{self.settled} settled by the share group, {self.at_delivery_limit} at their delivery limit"
        )
