"""The checker finds each kind of anomaly, and nothing in what Kafka's guarantees allow."""

import tempfile
from itertools import count
from pathlib import Path
from typing import Any
from unittest import TestCase

from .checker import Kind, find_anomalies
from .history import (
    Acknowledged,
    Assigned,
    CommitAsked,
    Crashed,
    Ended,
    Event,
    FinalLog,
    Healed,
    History,
    Latest,
    OffsetCommitted,
    OffsetSent,
    Read,
    Recorder,
    Replica,
    Sent,
    Stalled,
)
from .tally import Tally


class Story(TestCase):
    """Events happen in the order of the calls. A value is one letter, and the partition is `p` unless named."""

    def setUp(self) -> None:
        self.events: list[Event] = []
        self.clock = count()

    def note(self, kind: type[Event], *fields: Any, **named: Any) -> None:
        self.events.append(kind(next(self.clock), *fields, **named))

    def send(self, values: str, partition: str = "p", client: str = "writer", **fields: Any) -> None:
        for value in values:
            self.note(Sent, client, partition, value, **fields)

    def write(self, values: str, first_offset: int = 0, **fields: Any) -> None:
        self.send(values, **fields)
        for offset, value in enumerate(values, first_offset):
            self.note(Acknowledged, value, offset)

    def end_with(self, log: str, partition: str = "p", hidden: str = "") -> None:
        """A space is an offset without a record, such as a marker's."""
        stored = [(offset, value) for offset, value in enumerate(log) if value != " "]
        self.note(FinalLog, partition, stored, [record for record in stored if record[1] not in hidden])

    def join(self, client: str, **reads: int) -> None:
        self.note(Assigned, client, "p")
        for value, offset in reads.items():
            self.note(Read, client, "p", offset, value)

    def commit(self, client: str, offset: int) -> None:
        self.note(OffsetSent, client, "p", offset)
        self.note(OffsetCommitted, client, "p", offset)

    def assert_finds(self, *kinds: Kind) -> None:
        anomalies = find_anomalies(History(self.events))
        self.assertEqual({anomaly.kind for anomaly in anomalies}, set(kinds), anomalies)


class Records(Story):
    def test_a_record_without_an_answer_may_be_stored_or_not(self) -> None:
        self.write("a")
        self.send("bcd")
        self.note(Acknowledged, "d", None)
        self.end_with("abd")
        self.assert_finds()

    def test_an_acknowledged_record_is_missing(self) -> None:
        self.write("abc")
        self.end_with("ab")
        self.assert_finds(Kind.LOST)

    def test_a_record_with_one_ack_may_be_lost_repeated_or_overtaken(self) -> None:
        self.write("abc", is_durable=False)
        self.end_with("cbb")
        self.assert_finds()

    def test_a_record_that_was_read_is_missing(self) -> None:
        self.write("ab", is_durable=False)
        self.join("reader", a=0, b=1)
        self.end_with("a")
        self.assert_finds(Kind.LOST)

    def test_a_record_is_stored_twice(self) -> None:
        self.write("ab")
        self.end_with("aba")
        self.assert_finds(Kind.DUPLICATED)

    def test_a_producers_records_change_places(self) -> None:
        self.send("abc")
        self.end_with("acb")
        self.assert_finds(Kind.REORDERED)

    def test_producers_may_overtake_each_other(self) -> None:
        self.send("ab")
        self.send("x", client="other")
        self.end_with("axb")
        self.assert_finds()

    def test_a_record_was_never_sent(self) -> None:
        self.end_with("a")
        self.assert_finds(Kind.INVENTED)

    def test_a_record_is_in_another_partition(self) -> None:
        self.send("a", "q")
        self.end_with("a")
        self.assert_finds(Kind.INVENTED)

    def test_an_offset_is_acknowledged_for_two_records(self) -> None:
        self.write("a")
        self.write("b", client="other")
        self.end_with("ab")
        self.assert_finds(Kind.TWO_VALUES)

    def test_two_readers_see_two_values_at_an_offset(self) -> None:
        self.send("ab")
        self.join("one", a=0)
        self.join("other", b=0)
        self.assert_finds(Kind.TWO_VALUES)


class Transactions(Story):
    def setUp(self) -> None:
        super().setUp()
        self.write("a", transaction="t")
        self.write("b", partition="q", transaction="t")

    def end_hiding(self, hidden: str) -> None:
        self.end_with("a", "p", hidden)
        self.end_with("b", "q", hidden)

    def test_an_unanswered_commit_may_show_all(self) -> None:
        self.note(CommitAsked, "t")
        self.end_hiding("")
        self.assert_finds()

    def test_an_unanswered_commit_may_show_nothing(self) -> None:
        self.note(CommitAsked, "t")
        self.end_hiding("ab")
        self.assert_finds()

    def test_an_unanswered_commit_shows_a_part(self) -> None:
        self.note(CommitAsked, "t")
        self.end_hiding("b")
        self.assert_finds(Kind.TORN)

    def test_a_committed_transaction_is_hidden(self) -> None:
        self.note(CommitAsked, "t")
        self.note(Ended, "t", True)
        self.end_hiding("ab")
        self.assert_finds(Kind.LOST)

    def test_an_aborted_transaction_is_visible(self) -> None:
        self.note(CommitAsked, "t")
        self.note(Ended, "t", False)
        self.end_hiding("")
        self.assert_finds(Kind.ABORTED_READ)

    def test_an_abandoned_transaction_is_visible(self) -> None:
        self.end_hiding("")
        self.assert_finds(Kind.ABORTED_READ)

    def test_an_aborted_transaction_was_read(self) -> None:
        self.join("reader", a=0)
        self.note(Ended, "t", False)
        self.assert_finds(Kind.ABORTED_READ)

    def test_a_transaction_was_read_and_is_hidden_in_the_end(self) -> None:
        self.note(CommitAsked, "t")
        self.join("reader", a=0)
        self.end_hiding("ab")
        self.assert_finds(Kind.ABORTED_READ)


class Copies(Story):
    def copy(self, *offsets: int) -> None:
        self.write("abc")
        self.end_with("abc")
        for value, offset in zip("wxyz", offsets, strict=False):
            self.send(value, "q", client=f"copier of {value}", source="p", source_offset=offset)
        self.end_with("wxyz"[: len(offsets)], "q")

    def test_the_copy_may_lag(self) -> None:
        self.copy(0, 1)
        self.assert_finds()

    def test_a_record_is_copied_twice(self) -> None:
        self.copy(0, 1, 1, 2)
        self.assert_finds(Kind.DUPLICATED)

    def test_a_record_is_passed_over(self) -> None:
        self.copy(0, 2)
        self.assert_finds(Kind.LOST)

    def test_copies_change_places(self) -> None:
        self.copy(1, 0)
        self.assert_finds(Kind.REORDERED)


class Readers(Story):
    def setUp(self) -> None:
        super().setUp()
        self.send("abcd")
        self.end_with("ab cd")
        self.commit("conductor", 0)

    def test_a_reader_goes_back(self) -> None:
        self.join("one", a=0, b=1)
        self.note(Read, "one", "p", 1, "b")
        self.assert_finds(Kind.BACKWARDS)

    def test_a_reader_misses_a_record(self) -> None:
        self.join("one", a=0, c=3)
        self.assert_finds(Kind.LOST)

    def test_what_was_not_committed_may_be_read_again(self) -> None:
        self.join("one", a=0, b=1, c=3, d=4)
        self.commit("one", 2)
        self.join("one", c=3, d=4)
        self.commit("one", 5)
        self.assert_finds()

    def test_a_member_resumes_before_the_groups_commit(self) -> None:
        self.join("one", a=0, b=1)
        self.commit("one", 1)
        self.commit("one", 2)
        self.join("other", b=1)
        self.commit("other", 2)
        self.assert_finds(Kind.BACKWARDS)

    def test_a_member_resumes_beyond_the_groups_commit(self) -> None:
        self.join("one", b=1)
        self.commit("one", 2)
        self.assert_finds(Kind.LOST)

    def test_an_unanswered_commit_may_take_effect_late(self) -> None:
        self.join("one", a=0, b=1)
        self.note(OffsetSent, "one", "p", 1)
        self.commit("one", 2)
        self.join("other", b=1)
        self.commit("other", 2)
        self.assert_finds()

    def test_a_member_that_cannot_commit_may_have_asked_a_deposed_coordinator(self) -> None:
        self.join("one", a=0, b=1)
        self.commit("one", 2)
        self.join("other", a=0)
        self.note(OffsetSent, "other", "p", 1)
        self.assert_finds()


class Servers(Story):
    def test_a_new_leader_has_a_lower_end(self) -> None:
        self.note(Latest, "p", epoch=1, leader=0, offset=10)
        self.note(Latest, "p", epoch=2, leader=1, offset=9)
        self.assert_finds(Kind.BACKWARDS)

    def test_a_deposed_leader_may_have_a_lower_end(self) -> None:
        self.note(Latest, "p", epoch=2, leader=1, offset=10)
        self.note(Latest, "p", epoch=1, leader=0, offset=9)
        self.assert_finds()

    def test_two_brokers_lead_in_one_epoch(self) -> None:
        self.note(Latest, "p", epoch=1, leader=0, offset=10)
        self.note(Latest, "p", epoch=1, leader=1, offset=10)
        self.assert_finds(Kind.TWO_LEADERS)

    def test_replicas_have_different_batches(self) -> None:
        self.note(Replica, "p", 0, [(0, 7), (4, 8)], is_compacted=True)
        self.note(Replica, "p", 1, [(0, 7), (4, 9)], is_compacted=True)
        self.assert_finds(Kind.DIVERGED)

    def test_a_replica_lacks_a_batch(self) -> None:
        self.note(Replica, "p", 0, [(0, 7), (4, 8)])
        self.note(Replica, "p", 1, [(4, 8)])
        self.assert_finds(Kind.DIVERGED)

    def test_a_compacted_replica_may_lack_a_batch(self) -> None:
        self.note(Replica, "p", 0, [(0, 7), (4, 8)], is_compacted=True)
        self.note(Replica, "p", 1, [(4, 8)], is_compacted=True)
        self.assert_finds()

    def test_progress_is_a_new_record_that_the_group_has_passed(self) -> None:
        self.commit("conductor", 0)
        self.write("a")
        self.note(Healed, ["p"])
        self.join("reader", a=0)
        self.commit("reader", 1)
        self.assert_finds(Kind.NO_PROGRESS)
        self.write("b", 1)
        self.note(Read, "reader", "p", 1, "b")
        self.assert_finds(Kind.NO_PROGRESS)
        self.commit("reader", 2)
        self.assert_finds()

    def test_the_conductor_gave_up(self) -> None:
        self.write("a")
        self.note(Stalled, "every replica is in sync")
        self.assert_finds(Kind.NO_PROGRESS)

    def test_a_server_ended_by_itself(self) -> None:
        self.note(Crashed, "broker-0", 1)
        self.assert_finds(Kind.CRASH)


class Bookkeeping(Story):
    def test_a_quiet_run_proves_too_little(self) -> None:
        self.write("ab")
        self.write("c", 2, is_durable=False)
        self.end_with("ab")
        for epoch, leader in enumerate((0, 0, 1)):
            self.note(Latest, "p", epoch, leader, 2)
        tally = Tally.of(History(self.events))
        self.assertEqual((tally.acknowledged, tally.elections, tally.lost_with_one_ack), (2, 1, 1))
        self.assertTrue(tally._replace(elections=100).proves_too_little())
        self.assertTrue(tally._replace(acknowledged=100_000).proves_too_little())
        self.assertFalse(tally._replace(elections=100, acknowledged=100_000).proves_too_little())

    def test_a_history_file_is_read_up_to_its_last_whole_line(self) -> None:
        with tempfile.TemporaryDirectory() as name:
            directory, history = Path(name), History()
            Recorder(directory, "client").note(Ended(1, "a", True))
            with (directory / "client.jsonl").open("a") as file:
                for piece, expected in (('["Ended", 2, "b"', "a"), (", false]\n", "ab"), ("", "ab")):
                    print(piece, end="", file=file, flush=True)
                    history.catch_up(directory)
                    self.assertEqual("".join(ended.transaction for ended in history.of(Ended)), expected)
