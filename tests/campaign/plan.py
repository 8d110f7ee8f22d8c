"""The rounds of faults that follow from a seed, within what the settings promise to survive."""

from collections.abc import Iterator
from itertools import cycle
from random import Random
from typing import NamedTuple

from . import faults, voters
from .faults import Fault

MOST_FAULTS_IN_A_ROUND = 3
SPREAD_SECONDS = 2.5

HARMLESS: tuple[Fault, ...] = (
    faults.kill_brokers,
    faults.stop_broker,
    faults.freeze_broker,
    faults.isolate_broker,
    faults.part_brokers,
    faults.part_brokers_one_way,
    faults.split_everything,
    faults.part_from_quorum,
    faults.part_from_quorum_one_way,
    faults.fail_quorum_member,
    faults.lose_quorum,
)
# A record may have only two copies. So a round has at most one of these, and starts only once the last is repaired.
DESTRUCTIVE: tuple[Fault, ...] = (
    faults.wipe_disk,
    faults.shorten_tails,
    faults.restore_directory,
    faults.leave_disk_unmounted,
    faults.cut_power,
    faults.cut_power_of_last_replica,
    faults.cut_all_power,
    faults.cancel_moves,
)
IN_EVERY_ROUND: tuple[Fault, ...] = (faults.move_replicas, faults.churn_clients)
# The quorum can do without one vote. Each of these lasts until the vote is back.
OF_VOTERS: tuple[Fault, ...] = (voters.wipe_voter, voters.replace_voter)


class Strike(NamedTuple):
    fault: Fault
    delay_seconds: float
    # Each has its own, so that what one finds in the cluster changes no other.
    seed: int


def is_destructive(strikes: list[Strike]) -> bool:
    return any(strike.fault in DESTRUCTIVE for strike in strikes)


def rounds(seed: int, is_synced: bool, changes_voters: bool) -> Iterator[list[Strike]]:
    """Deals from a shuffled deck, so that every fault comes before any comes again."""
    random = Random(f"plan {seed}")
    allowed = [fault for fault in HARMLESS + DESTRUCTIVE if is_synced or fault is not faults.cut_all_power]
    of_voters = cycle([*OF_VOTERS, None] if changes_voters else [None])
    while True:
        deck = random.sample(allowed, len(allowed))
        while deck:
            hand: list[Fault] = []
            for fault in deck[: random.randint(2, MOST_FAULTS_IN_A_ROUND)]:
                if fault in HARMLESS or set(hand).isdisjoint(DESTRUCTIVE):
                    hand.append(fault)
                    deck.remove(fault)
            hand += filter(None, (*IN_EVERY_ROUND, next(of_voters)))
            yield [Strike(fault, random.uniform(0, SPREAD_SECONDS), random.getrandbits(64)) for fault in hand]
