"""The checker finds a share group's anomalies, and nothing in what Kafka's guarantees allow."""

from .checker import Kind
from .history import Acquired, Ended, SettlementConfirmed, SettlementSent, ShareGroupDrained
from .shape import DELIVERY_LIMIT
from .sharing import MOST_UNSEEN_DELIVERIES
from .test_checker import Story


class Sharing(Story):
    """The log is `abc`."""

    def setUp(self) -> None:
        super().setUp()
        self.write("abc")

    def acquire(self, values: str, count: int = 1, asked_at: float | None = None) -> None:
        for value in values:
            asked = next(self.clock) if asked_at is None else asked_at
            self.note(Acquired, "sharer", "p", "abc".index(value), value, count, asked)

    def settle(self, values: str, is_confirmed: bool = True) -> None:
        offsets = ["abc".index(value) for value in values]
        self.note(SettlementSent, "p", offsets)
        if is_confirmed:
            self.note(SettlementConfirmed, "p", offsets)

    def consume(self, values: str) -> None:
        self.acquire(values)
        self.settle(values)

    def assert_finds_in_the_end(self, *kinds: Kind) -> None:
        self.end_with("abc")
        self.note(ShareGroupDrained)
        self.assert_finds(*kinds)

    def test_records_may_come_in_any_order_and_again_until_a_settlement_is_confirmed(self) -> None:
        self.acquire("cab")
        self.settle("ab", is_confirmed=False)
        self.consume("ca")
        self.assert_finds_in_the_end()

    def test_a_settled_record_is_delivered_again(self) -> None:
        self.consume("abc")
        self.consume("b")
        self.assert_finds_in_the_end(Kind.REDELIVERED)

    def test_a_fetch_from_before_the_confirmation_may_bring_a_settled_record(self) -> None:
        asked_at = next(self.clock)
        self.consume("abc")
        self.acquire("b", count=2, asked_at=asked_at)
        self.assert_finds_in_the_end()

    def test_a_record_is_never_delivered(self) -> None:
        self.consume("ac")
        self.assert_finds_in_the_end(Kind.DROPPED)

    def test_a_record_is_given_up_short_of_its_limit(self) -> None:
        self.consume("ac")
        self.acquire("b", count=DELIVERY_LIMIT - MOST_UNSEEN_DELIVERIES - 1)
        self.assert_finds_in_the_end(Kind.DROPPED)

    def test_the_last_deliveries_before_the_limit_may_go_unseen(self) -> None:
        self.consume("a")
        self.acquire("b", count=DELIVERY_LIMIT - MOST_UNSEEN_DELIVERIES)
        self.acquire("c", count=DELIVERY_LIMIT)
        self.assert_finds_in_the_end()

    def test_nothing_is_known_of_a_group_that_was_not_drained(self) -> None:
        self.end_with("abc")
        self.assert_finds()

    def test_an_aborted_record_is_not_owed_and_must_not_be_delivered(self) -> None:
        self.consume("abc")
        self.write("d", first_offset=3, transaction="t")
        self.note(Ended, "t", False)
        self.end_with("abcd", hidden="d")
        self.note(ShareGroupDrained)
        self.assert_finds()
        self.note(Acquired, "sharer", "p", 3, "d", 1, 0)
        self.assert_finds(Kind.ABORTED_READ)

    def test_a_delivery_has_another_records_value(self) -> None:
        self.consume("abc")
        self.note(Acquired, "sharer", "p", 0, "b", 1, 0)
        self.assert_finds_in_the_end(Kind.TWO_VALUES)
